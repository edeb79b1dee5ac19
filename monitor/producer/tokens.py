"""Gives rows their token text and the user's group labels."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from monitor.errors import InputError
from monitor.records import Block

TokenDecoder = Callable[[int], str]
Groups = Sequence[str] | Callable[[int, int | None], str]

_UNKNOWN = "\N{REPLACEMENT CHARACTER}"
_SLACK = 1.1
"""An embedding table is often padded to a round size, a little past its tokenizer's."""


class Labeller:
    """Puts token text and group labels on a block, given the token id of each row."""

    def __init__(self, decode: TokenDecoder | None, groups: Groups | None) -> None:
        self._decode, self._groups = decode, groups

    def __call__(self, block: Block, ids: list[int] | None) -> Block:
        if self._decode and ids:
            block = replace(block, tokens=tuple(map(self._decode, ids)))
        if self._groups:
            known: Sequence[int | None] = ids or [None] * block.size
            labels = map(self._group, range(block.start, block.end), known)
            block = replace(block, groups=tuple(labels))
        return block

    def _group(self, position: int, token: int | None) -> str:
        groups = self._groups
        assert groups
        if callable(groups):
            return str(groups(position, token))
        return groups[min(position, len(groups) - 1)]


def check_groups(groups: Any) -> Groups | None:
    if groups is None or callable(groups):
        return groups  # type: ignore[no-any-return]
    if isinstance(groups, str | dict | set) or not hasattr(groups, "__len__") or not len(groups):
        raise InputError(
            "`groups` must be a label for each position, or a function of a position and a token id"
        )
    return tuple(map(str, groups.tolist() if hasattr(groups, "tolist") else groups))


def token_decoder(tokenizer: Any) -> TokenDecoder:
    """The text of a token id, from anything that users call a tokenizer."""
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

    @cache
    def text(token: int) -> str:
        try:
            return str(read(token)).encode(errors="replace").decode()
        except (LookupError, OverflowError, ValueError):
            return _UNKNOWN

    return text


def find_decoder(name: str, vocabulary: int) -> TokenDecoder | None:
    """From the tokenizer that is saved with a model, unless it is for another vocabulary."""
    saved = _from_disk(name) if name else None
    if saved is None:
        return None
    least, most = saved.get_vocab_size(with_added_tokens=False), _SLACK * saved.get_vocab_size()
    return token_decoder(saved) if least <= vocabulary <= most else None


def _reader(tokenizer: Any) -> Callable[[int], Any]:
    if hasattr(tokenizer, "id_to_token"):

        def read(token: int) -> str:
            if (piece := tokenizer.id_to_token(token)) is None:
                return _UNKNOWN
            text: str = tokenizer.decode([token], skip_special_tokens=False)
            # SentencePiece drops the space before what it takes for the first word.
            spaced = piece.startswith("▁")
            return " " + text if spaced and not text.startswith(" ") else text

        return read
    if hasattr(tokenizer, "decode") and not isinstance(tokenizer, bytes):
        return lambda token: tokenizer.decode([token])
    if callable(tokenizer):
        return tokenizer  # type: ignore[no-any-return]
    if isinstance(tokenizer, Sequence | dict):
        return tokenizer.__getitem__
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
