"""Loads a Hugging Face model and generates with it, token by token."""

from collections.abc import Callable
from typing import Any

import transformers

from monitor import pretrained
from monitor.errors import InputError


def load_config(name: str) -> Any:
    """The configuration of a model that can continue a text."""
    config = pretrained.load_config(name)
    if pretrained.generating_class(config) is None:
        raise InputError(
            f"{name} is a {config.model_type} model, which cannot continue a text; try "
            "openai-community/gpt2, or watch your own script with `phi-monitor run`"
        )
    return config


def load_tokenizer(name: str) -> Any:
    if (tokenizer := pretrained.load_tokenizer(name)) is None:
        raise InputError(f"{name} has no tokenizer, so it cannot read a prompt")
    return tokenizer


def load_model(name: str, config: Any) -> Any:
    return pretrained.load_weights(name, pretrained.generating_class(config))[0]


def fit_steps(config: Any, prompt: int, steps: int | None, default: int) -> int:
    """How many tokens to generate after a prompt of `prompt` tokens, within the model's context."""
    if not prompt:
        raise InputError("the prompt has no tokens; does the model come with its tokenizer?")
    context = pretrained.context_length(config)
    if context is None:
        return steps or default
    if prompt >= context:
        raise InputError(f"the prompt is {prompt:,} tokens, and the model holds {context:,} in all")
    room = context - (1 if config.is_encoder_decoder else prompt)
    if steps and steps > room:
        raise InputError(
            f"--steps {steps} is too many: the model holds {context:,} tokens, "
            f"which leaves room for {room:,}"
        )
    return steps or min(default, room)


def generate(
    model: Any, tokenizer: Any, inputs: Any, steps: int, each_token: Callable[[], None]
) -> None:
    """Print exactly `steps` new tokens as they come, with the model's own decoding settings."""

    def notify(input_ids: Any, scores: Any) -> Any:
        each_token()
        return scores

    model.generate(
        **inputs.to(model.device),
        min_new_tokens=steps,
        max_new_tokens=steps,
        num_beams=1,
        pad_token_id=tokenizer.pad_token_id or tokenizer.eos_token_id,
        logits_processor=transformers.LogitsProcessorList([notify]),
        streamer=transformers.TextStreamer(tokenizer, skip_special_tokens=True),
    )
