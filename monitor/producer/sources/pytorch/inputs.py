"""What the calls around a stack say of its sequences: token ids, padding, documents and length.

These are better evidence than the attention itself, which may ignore a token that is real.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from monitor.producer.sources.pytorch import caches, private
from monitor.producer.sources.pytorch.calls import ModuleCall

_IDS = ("input_ids", "idx", "ids", "tokens", "x")
_SIGNALS = {"pixel_values", "input_features", "input_values"}
_BOUNDS = ("cu_seq_lens_q", "cu_seqlens", "cu_seqlens_q")
_INTEGERS = (torch.int64, torch.int32)


class Inputs:
    """The arguments of the calls from a stack's first layer out to the one that took its tokens."""

    def __init__(self, running: Sequence[ModuleCall], causal: bool) -> None:
        given = [_of_decoder(call) if causal else call.arguments for call in running]
        self._outermost = given[-1]
        # Beyond that call, a mask or ids of the same shape would be another stack's.
        last = next((at for at, one in enumerate(given) if _takes_tokens(one)), len(given) - 1)
        self._given, self._config = given[: last + 1], vars(running[last].module).get("config")
        values = (value for call in running for value in call.arguments.values())
        self.cache: Any = caches.find_cache(values) if causal else None

    @property
    def asks_for_cache(self) -> bool:
        """Whether the caller means to continue. Models make a cache even when it does not."""
        given = self._outermost
        return "labels" not in given and (
            given.get("use_cache") is True or "cache" in given or "past_key_values" in given
        )

    @property
    def has_labels(self) -> bool:
        return "labels" in self._outermost

    @property
    def images(self) -> int | None:
        """How many a stack was given, if it was given no text."""
        given = self._given[-1]
        pixels = None if "input_ids" in given else given.get("pixel_values")
        return len(pixels) if isinstance(pixels, Tensor) and pixels.ndim > 3 else None

    def is_step(self, batch: int) -> bool:
        """Whether the outermost call brings one token for each sequence."""
        first = next(self._tensors("inputs_embeds", *_IDS), None)
        return first is not None and first.shape[:2] == (batch, 1)

    def ids(
        self, shape: tuple[int, int], embedded: Sequence[Any] = (), taken: Sequence[Tensor] = ()
    ) -> Tensor | None:
        """[B, L]. `embedded` went into the model's embeddings, and `taken` are another stack's."""

        def fitting(values: Iterable[Any]) -> list[Tensor]:
            tensors = (private.unwrapped(one) for one in values if isinstance(one, Tensor))
            fit = (one for one in tensors if one.dtype in _INTEGERS and one.shape == shape)
            return [one for one in fit if not any(one is other for other in taken)]

        # A model may shift its input before it embeds it. Compiled, it shows no embedding's call.
        first = list(self._outermost.values())[:1] if self._given[-1] is self._outermost else []
        found = fitting(self._tensors("input_ids")) or fitting(embedded)
        return next(iter(found or fitting([*self._tensors(*_IDS), *first])), None)

    def padding_mask(self, batch: int, keys: int, *, exact: bool) -> Tensor | None:
        """[B, S], 0 at padding. Unless `exact`, it may go back further than the keys do."""
        for mask in self._tensors("attention_mask"):
            fits = mask.ndim == 2 and len(mask) == batch and mask.shape[1] >= keys
            # On its way in, a mask of floats may have been turned into one to add.
            plain = not mask.is_floating_point() or mask is self._given[-1].get("attention_mask")
            if fits and plain and not (exact and mask.shape[1] > keys):
                return mask[:, -keys:]
        return None

    @property
    def is_unmasked(self) -> bool:
        """Whether this is a transformers model that was given ids, and no mask of any kind."""
        given = self._given[-1]
        plain = "input_ids" in given and not any("mask" in name for name in given)
        return plain and self._config is not None

    def surely_real(self, batch: int, queries: int) -> Tensor | None:
        """[B, L], for such a model: all but its padding token."""
        if not self.is_unmasked or (ids := self.ids((batch, queries))) is None:
            return None
        pad = getattr(self._config, "pad_token_id", None)
        return ids != (pad if isinstance(pad, int) else -1)

    @property
    def bounds(self) -> Tensor | None:
        """Where each document of a packed batch starts, as flash attention takes it."""
        return next(self._tensors(*_BOUNDS), None)

    def document_starts(self, sample: int, batch: int, queries: int) -> Tensor | None:
        """[L], true where positions restart or `cu_seqlens` begins a document."""
        if (bounds := self.bounds) is not None and bounds.ndim == 1:
            tokens = torch.arange(queries, device=bounds.device) + sample * queries
            return (tokens[:, None] == bounds).any(1)
        for positions in self._tensors("position_ids"):
            if positions.shape in ((1, queries), (batch, queries)):
                own = positions[sample % len(positions)]
                return (own == 0) | (own.diff(prepend=own[:1]) < 0)
        return None

    def ends_in_token(self, sample: int) -> int | Tensor:
        """0 if the last column is padding, which a kernel's mask cannot tell from a spare slot."""
        mask = self._given[-1].get("attention_mask")
        return mask[sample, -1] != 0 if isinstance(mask, Tensor) and mask.ndim == 2 else 1

    def length(self, sample: int, keys: int) -> int | Tensor | None:
        """A cached sequence's real tokens. 0 if `keys` holds them all; None if nothing tells."""
        positions, mask = map(self._given[-1].get, ("position_ids", "attention_mask"))
        total = caches.length(self.cache)
        # A static layer counts in a tensor, and has a slot for every token.
        if total <= keys if isinstance(total, int) else hasattr(self.cache, "layers"):
            return 0
        if isinstance(mask, Tensor) and mask.ndim == 2:
            return mask[sample].count_nonzero()
        if isinstance(positions, Tensor) and positions.ndim == 2:
            return positions[sample % len(positions), -1] + 1
        return total if mask is None and isinstance(total, int) else None

    def _tensors(self, *names: str) -> Iterator[Tensor]:
        """Those of these names, innermost first."""
        for given in self._given:
            for name in names:
                if isinstance(value := given.get(name), Tensor):
                    yield private.unwrapped(value)


def _takes_tokens(given: dict[str, Any]) -> bool:
    return "input_ids" in given or not _SIGNALS.isdisjoint(given)


def _of_decoder(call: ModuleCall) -> dict[str, Any]:
    """A call's arguments; of an encoder-decoder's, those for its decoder, without their prefix."""
    given, parts = call.arguments, private.children(private.original(call.module))
    own = {name[8:]: value for name, value in given.items() if name.startswith("decoder_")}
    if own or "encoder_outputs" in given or ("encoder" in parts and "decoder" in parts):
        return {name: given[name] for name in ("use_cache", "labels") if name in given} | own
    return given
