"""Makes one saved model read a text, with the monitor attached."""

from collections.abc import Iterator
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from tqdm import tqdm

from monitor import pretrained
from monitor.checkpoints.job import Checkpoint, ReadingJob
from monitor.config import ENCODER_WINDOW, Settings
from monitor.consumer.device import find_device
from monitor.errors import InputError
from monitor.producer.attach import attach

_ASSUMED_CONTEXT = 2048
_CACHE_NAMES = "cache", "past_key_values"
"""What transformers calls the cache, by its version."""


class Prepared(NamedTuple):
    """A checkpoint that is known to be usable, before its weights are loaded."""

    checkpoint: Checkpoint
    config: Any
    tokenizer_name: str

    @property
    def is_decoder(self) -> bool:
        return not self.config.is_encoder_decoder and bool(pretrained.generating_class(self.config))


def prepare(checkpoint: Checkpoint, tokenizer: str | None) -> Prepared:
    """Check the configuration and find the tokenizer, so that a mistake shows at the start."""
    model = checkpoint.model
    config = pretrained.load_config(model, checkpoint.revision)
    # Trainer often leaves the tokenizer in the folder above its checkpoints.
    above = [str(Path(model).resolve().parent)] if Path(model).is_dir() else []
    for name in [tokenizer] if tokenizer else [model, *above]:
        if pretrained.load_tokenizer(name) is not None:
            return Prepared(checkpoint, config, name)
    if tokenizer:
        raise InputError(f"cannot load a tokenizer from {tokenizer}")
    raise InputError(f"{model} has no tokenizer; name one with --tokenizer")


def read(prepared: Prepared, text: str, job: ReadingJob, settings: Settings) -> None:
    """Publish the model's attention on `text`, as a run of its own."""
    checkpoint = prepared.checkpoint
    tokenizer: Any = pretrained.load_tokenizer(prepared.tokenizer_name)
    context = pretrained.context_length(prepared.config) or _ASSUMED_CONTEXT
    if not prepared.is_decoder:  # An encoder's window is its first tokens; the rest would be lost.
        context = min(context, tokenizer.model_max_length, settings.window or ENCODER_WINDOW)
    pieces = _pieces(tokenizer, text, context, job.tokens)
    device = find_device(settings.device)
    model = _load(prepared, job.dtype).to(device)
    if max(map(max, pieces)) >= (known := model.get_input_embeddings().num_embeddings):
        raise InputError(
            f"the tokenizer of {prepared.tokenizer_name} gives ids past the {known:,} that "
            f"{checkpoint.model} knows; name its own with --tokenizer"
        )
    bar = tqdm(desc=checkpoint.run, total=sum(map(len, pieces)), unit=" tokens", disable=None)
    with bar, torch.no_grad(), attach(model, tokenizer=tokenizer, name=checkpoint.run) as handle:
        handle.wait()
        for piece in pieces:
            ids = torch.tensor([piece], device=device)
            for count in _feed(model, ids, job.stride if prepared.is_decoder else None):
                if checkpoint.step is not None:
                    handle.log(step=checkpoint.step)
                bar.update(count)


def _load(prepared: Prepared, dtype: str) -> Any:
    """A decoder with its language head, or else the encoder alone."""
    name, revision = prepared.checkpoint.model, prepared.checkpoint.revision
    kind = transformers.AutoModelForCausalLM if prepared.is_decoder else transformers.AutoModel
    model, missing = pretrained.load_weights(name, kind, getattr(torch, dtype, dtype), revision)
    # A pooler, which many checkpoints leave out, comes after all attention.
    if absent := sorted(module for module in missing if "pooler" not in module):
        raise InputError(f"{name} has no weights for {absent[0]}, which would be left random")
    model = model.get_encoder() if prepared.config.is_encoder_decoder else model
    if model.main_input_name != "input_ids":
        raise InputError(f"{name} takes {model.main_input_name}, so it cannot read a text")
    return model


def _pieces(tokenizer: Any, text: str, context: int, most: int | None) -> list[list[int]]:
    """The text's first `most` tokens in pieces that fit `context`, each with its special tokens."""
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"][:most]
    if len(ids) < 2:
        raise InputError("the text has fewer than two tokens; give a few hundred words or more")
    sample = tokenizer("a", return_special_tokens_mask=True)
    added, mask = sample["input_ids"], sample["special_tokens_mask"]
    leading = mask.index(0) if 0 in mask else 0
    before, after = added[:leading], added[leading + mask.count(0) :]
    room = max(1, context - len(before) - len(after))
    return [before + ids[start : start + room] + after for start in range(0, len(ids), room)]


def _feed(model: Any, ids: torch.Tensor, stride: int | None) -> Iterator[int]:
    """Call the model on `ids` whole, or `stride` at a time on a cache. Yields each length."""
    if stride is None:
        model(input_ids=ids)
        yield ids.shape[1]
        return
    name = next((n for n in _CACHE_NAMES if n in signature(model.forward).parameters), "cache")
    cache = None
    for part in ids.split(stride, dim=1):
        output = model(input_ids=part, use_cache=True, return_dict=True, **{name: cache})
        if (cache := next((output[n] for n in _CACHE_NAMES if n in output), None)) is None:
            raise InputError(f"{type(model).__name__} keeps no cache of attention's keys")
        yield part.shape[1]
