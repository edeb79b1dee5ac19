"""Gives rows their token text and the user's group labels."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from monitor.errors import InputError
from monitor.records import Block

TokenDecoder = Callable[[tuple[int, ...]], str]
Groups = Sequence[str] | Callable[[int, int | None], str]

_UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_NO_SUCH_TOKEN = "<?>"
CONTEXT = 3
"""The tokens before its last that one character can span."""
_SLACK = 1.1
"""An embedding table is often padded to a round size, a little past its tokenizer's."""


class Labeller:
    """Puts token text and group labels on a block, given the token id of each row."""

    def __init__(self, decode: TokenDecoder | None, groups: Groups | None) -> None:
        self._decode, self._groups = decode, groups

    def __call__(self, block: Block, ids: list[int] | None, before: Sequence[int] = ()) -> Block:
        """`before` are the last few ids that came before the block's."""
        if (decode := self._decode) and ids:
            known = (*before, *ids)
            places = range(len(before), len(known))
            texts = (_own_text(decode, known[max(0, at - CONTEXT) : at + 1]) for at in places)
            block = replace(block, tokens=tuple(texts))
        if self._groups:
            tokens: Sequence[int | None] = ids or [None] * block.size
            labels = map(self._group, range(block.start, block.end), tokens)
            block = replace(block, groups=tuple(labels))
        return block

    def _group(self, position: int, token: int | None) -> str:
        groups = self._groups
        assert groups
        if callable(groups):
            return str(groups(position, token))
        return groups[min(position, len(groups) - 1)]


def _own_text(decode: TokenDecoder, ids: tuple[int, ...]) -> str:
    """The text of the last of `ids`. A character that spans tokens goes to the one that ends it."""
    if _UNKNOWN not in (alone := decode(ids[-1:])):
        return alone
    texts = [alone.strip(_UNKNOWN)]
    for start in range(len(ids) - 1):
        before, after = (decode(part).strip(_UNKNOWN) for part in (ids[start:-1], ids[start:]))
        texts += [after[len(before) :]] * after.startswith(before)
    return max((text for text in texts if _UNKNOWN not in text), key=len, default=alone)


def check_groups(groups: Any) -> Groups | None:
    if groups is None or callable(groups):
        return groups  # type: ignore[no-any-return]
    if isinstance(groups, str | dict | set) or not hasattr(groups, "__len__") or not len(groups):
        raise InputError(
            "`groups` must be a label for each position, or a function of a position and a token id"
        )
    return tuple(map(str, groups.tolist() if hasattr(groups, "tolist") else groups))


def token_decoder(tokenizer: Any) -> TokenDecoder:
    """The text of some token ids, from anything that users call a tokenizer."""
    if isinstance(tokenizer, str | Path):
        name, tokenizer = tokenizer, _from_disk(str(tokenizer))
        if tokenizer is None:
            raise InputError(
                f"no tokenizer.json for `{name}` on disk or in the Hugging Face cache; "
                "load the tokenizer and pass it to attach()"
            )
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # A processor has one inside.
    tokenizer = getattr(tokenizer, "backend_tokenizer", tokenizer)
    read = _reader(tokenizer)

    @lru_cache(1 << 16)
    def text(ids: tuple[int, ...]) -> str:
        try:
            return read(list(ids)).encode(errors="replace").decode()
        except (LookupError, OverflowError, ValueError):
            return _NO_SUCH_TOKEN

    return text


def find_decoder(name: str, vocabulary: int) -> TokenDecoder | None:
    """From the tokenizer that is saved with a model, unless it is for another vocabulary."""
    saved = _from_disk(name) if name else None
    if saved is None:
        return None
    least, most = saved.get_vocab_size(with_added_tokens=False), _SLACK * saved.get_vocab_size()
    return token_decoder(saved) if least <= vocabulary <= most else None


def _reader(tokenizer: Any) -> Callable[[list[int]], str]:
    if hasattr(tokenizer, "id_to_token"):

        def read(ids: list[int]) -> str:
            if (piece := tokenizer.id_to_token(ids[0])) is None:
                return _NO_SUCH_TOKEN
            text: str = tokenizer.decode(ids, skip_special_tokens=False)
            # SentencePiece drops the space before what it takes for the first word.
            spaced = piece.startswith("▁")
            return " " + text if spaced and not text.startswith(" ") else text

        return read
    if hasattr(tokenizer, "decode") and not isinstance(tokenizer, bytes):
        return lambda ids: str(tokenizer.decode(ids))
    if callable(tokenizer) or isinstance(tokenizer, Sequence | dict):
        one = tokenizer if callable(tokenizer) else tokenizer.__getitem__
        return lambda ids: "".join(str(one(token)) for token in ids)
    raise InputError(
        "`tokenizer` must have a decode() method, or be a function, list or dict from id to text, "
        f"or a model's name; got {type(tokenizer).__name__}"
    )


def _from_disk(name: str) -> Any:
    """A folder's or a cached model's tokenizer, or None. The network is never asked."""
    try:
        path: Any = Path(name, "tokenizer.json") if Path(name).is_dir() else name
        if not Path(path).is_file():
            path = import_module("huggingface_hub").try_to_load_from_cache(name, "tokenizer.json")
        return import_module("tokenizers").Tokenizer.from_file(str(path))
    except Exception:  # `tokenizers` raises nothing narrower.
        return None
