"""The model types that transformers has, and the classes that each can be built as."""

import importlib
from collections.abc import Iterator

import transformers
from transformers.models.auto import configuration_auto, modeling_auto

_WRITERS = ("IMAGE_TEXT_TO_TEXT", "SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ")


def model_types() -> list[str]:
    return sorted(configuration_auto.CONFIG_MAPPING_NAMES)


def classes(model_type: str) -> list[type[transformers.PreTrainedModel]]:
    """Those that can generate come first, unless the type is at heart an encoder."""
    tasks = [*_WRITERS, "CAUSAL_LM"]
    if _names("MODEL_FOR_MASKED_LM_MAPPING_NAMES", model_type):
        tasks.pop()
    tables = [*(f"MODEL_FOR_{task}_MAPPING_NAMES" for task in tasks), "MODEL_MAPPING_NAMES"]
    names = [name for table in tables for name in _names(table, model_type)]
    listed = [getattr(transformers, name) for name in names if hasattr(transformers, name)]
    return list(dict.fromkeys(listed or _unlisted(model_type)))[:3]


def _names(table: str, model_type: str) -> list[str]:
    found = getattr(modeling_auto, table, {}).get(model_type, ())
    return [found] if isinstance(found, str) else list(found)


def _unlisted(model_type: str) -> Iterator[type[transformers.PreTrainedModel]]:
    """The models beside the type's configuration that take it."""
    config = configuration_auto.CONFIG_MAPPING[model_type]
    module = importlib.import_module(config.__module__.replace(".configuration_", ".modeling_"))
    for name, found in vars(module).items():
        is_model = isinstance(found, type) and issubclass(found, transformers.PreTrainedModel)
        if is_model and found.config_class is config and "pretrained" not in name.lower():
            yield found
