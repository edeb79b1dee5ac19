"""Loads a Hugging Face model for `probe`, and runs it on embeddings of the caller's choice."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

from monitor import pretrained
from monitor.errors import InputError

PROMPT = (
    "The lighthouse keeper climbed the stairs each evening, trimmed the wick, and wrote the "
    "weather in a book that nobody read. When the storm came in March, the supply boat stayed "
    "away for nine days, and he learned to make bread from what was left in the cellar. "
    "Afterwards he wrote to his sister about it."
)
MAX_TOKENS = 256


class Stimulus(NamedTuple):
    """One input to a model, in the form that `perturbational_complexity` takes."""

    respond: Callable[[Tensor], Tensor]
    embeddings: Tensor
    description: str


def load_model(name: str, *, to_run: bool) -> tuple[Any, set[str]]:
    """The model without its task's head, and the modules that its checkpoint has no weights for.

    One that is to run gets float32: 16-bit rounding would pass for a response to a perturbation.
    """
    pretrained.quieten()  # Leaving the head out is not news.
    return pretrained.load_weights(
        name, transformers.AutoModel, torch.float32 if to_run else "auto"
    )


def stimulus(model: Any, missing: set[str], name: str, prompt: str | None) -> Stimulus | str:
    """A text for a text model and noise for an image model; otherwise why there is none."""
    stack = model.get_encoder() if model.config.is_encoder_decoder else model
    # A pooler, which many checkpoints leave out, comes after every state that is read here.
    absent = {model.get_submodule(module) for module in missing if "pooler" not in module}
    if absent.intersection(stack.modules()):
        return "the checkpoint lacks some of the model's weights"
    size = getattr(model.config, "image_size", None)
    if model.main_input_name == "input_ids":
        inputs, description = _text(model.config, name, prompt)
    elif model.main_input_name == "pixel_values" and isinstance(size, int):
        shape = (1, getattr(model.config, "num_channels", 3), size, size)
        inputs = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        description = "an image of noise"
    else:
        return f"needs a model of text or of image patches, and this takes {model.main_input_name}"

    def run(replace: Callable[[Tensor], Tensor | None]) -> Tensor:
        def hook(module: Any, arguments: Any, output: Tensor) -> Tensor | None:
            return replace(output)

        with torch.no_grad(), stack.get_input_embeddings().register_forward_hook(hook):
            return torch.cat(stack(inputs, output_hidden_states=True).hidden_states[1:])

    seen: list[Tensor] = []
    try:
        run(lambda output: seen.append(output.clone()))
        [[embeddings]] = seen
    except Exception as error:  # Such as a model of two towers, or of layers that shrink.
        return f"cannot get layers × tokens states from {type(model).__name__}: {error}"
    return Stimulus(lambda pushed: run(lambda _: pushed[None]), embeddings, description)


def _text(config: Any, name: str, prompt: str | None) -> tuple[Tensor, str]:
    limit = min(pretrained.context_length(config) or MAX_TOKENS, MAX_TOKENS)
    config = config.get_text_config()
    ids = _token_ids(name, PROMPT if prompt is None else prompt)
    if ids is None and prompt is not None:
        raise InputError(f"{name} has no tokenizer, so it cannot read --prompt")
    if ids is None:
        generator = torch.Generator().manual_seed(0)
        shape = (1, min(limit, 64))
        return torch.randint(config.vocab_size, shape, generator=generator), "random tokens"
    if prompt is not None and not 0 < len(ids) <= limit:
        raise InputError(f"the prompt is {len(ids):,} tokens; it must be 1 to {limit}")
    return torch.tensor([ids[:limit]]), "a built-in text" if prompt is None else "the prompt"


def _token_ids(name: str, text: str) -> list[int] | None:
    tokenizer = pretrained.load_tokenizer(name)
    return None if tokenizer is None else list(tokenizer(text)["input_ids"])
