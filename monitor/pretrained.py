"""Loads Hugging Face models by name or from a folder. No code that comes with a model is run."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from transformers.models.auto import modeling_auto as auto

from monitor.errors import InputError

_VERSION = tuple(int(part) for part in transformers.__version__.split(".")[:2])
_DTYPE_ARGUMENT = "dtype" if _VERSION >= (4, 56) else "torch_dtype"


@contextmanager
def _loading(name: str) -> Iterator[None]:
    if not Path(name).is_dir() and (Path(name).exists() or name.startswith(("/", "."))):
        raise InputError(
            f"{name} is not a folder; give one from save_pretrained, or a model's name"
        )
    try:
        yield
    except Exception as error:  # The hub, safetensors and pickle each have errors of their own.
        reason = " ".join(str(error).split())
        raise InputError(f"cannot load the model {name}: {reason}") from None


def quieten() -> None:
    """Keep transformers' advice off stderr, and its progress bars unless that is a terminal."""
    transformers.logging.set_verbosity_error()
    if not sys.stderr.isatty():
        transformers.logging.disable_progress_bar()


def load_config(name: str, revision: str = "main") -> Any:
    with _loading(name):
        return transformers.AutoConfig.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )


def load_tokenizer(name: str, revision: str = "main") -> Any | None:
    """The model's tokenizer, or None if it has none."""
    try:
        with _loading(name):
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, revision=revision, trust_remote_code=False
            )
    except InputError:
        return None
    # With no files for it, transformers builds a tokenizer that knows only its special tokens.
    return tokenizer if len(tokenizer) > len(tokenizer.all_special_ids) + 1 else None


def load_weights(
    name: str, auto_class: Any, dtype: Any = "auto", revision: str = "main"
) -> tuple[Any, set[str]]:
    """The model in eval mode, and the modules that its checkpoint has no weights for."""
    with _loading(name):
        model, report = auto_class.from_pretrained(
            name,
            revision=revision,
            trust_remote_code=False,
            output_loading_info=True,
            **{_DTYPE_ARGUMENT: dtype},
        )
    missing = (key for key in report["missing_keys"] if key.endswith(".weight"))
    return model.eval(), {key.removesuffix(".weight") for key in missing}


def generating_class(config: Any) -> Any | None:
    """The auto class with which this model continues a text, or None if it cannot."""
    if config.is_encoder_decoder:
        known = auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING.get(type(config), None)
        return transformers.AutoModelForSeq2SeqLM if known else None
    # BERT and its like have a causal class too, but not the weights for it.
    if type(config) in auto.MODEL_FOR_MASKED_LM_MAPPING and not getattr(
        config, "is_decoder", False
    ):
        return None
    known = auto.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    return transformers.AutoModelForCausalLM if known else None


def context_length(config: Any) -> int | None:
    """The most tokens that the model takes, if it says."""
    length = getattr(config.get_text_config(), "max_position_embeddings", None)
    return length if isinstance(length, int) and length > 0 else None
