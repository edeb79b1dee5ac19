"""Makes up a model's inputs from its signature and its configuration."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel

from scripts.sweeping.configs import parts

Inputs = dict[str, Any]

TOKENS = 23
DECODER_TOKENS = 19
"""Unlike `TOKENS`, so that cross-attention is not square."""
LEFT_PADDING = 5
RIGHT_PADDING = 13
"""Leaves fewer real tokens than a window holds."""
START_TOKEN = 3
_FIRST_PLACEHOLDER = LEFT_PADDING + 1
_FRAMES = 128
_SAMPLES = 9600


def setting(model: PreTrainedModel, *names: str, part: str = "", default: Any = None) -> Any:
    """The first of `names` in any configuration, starting with those whose class has `part`."""
    for config in sorted(parts(model.config), key=lambda c: part not in type(c).__name__):
        for name in names:
            if (value := vars(config).get(name)) is not None:
                return value
    return default


def guesses(model: PreTrainedModel, batch: int) -> Iterator[Inputs]:
    """Inputs that the model may take, those that reach the most of it first."""
    takes = set(inspect.signature(model.forward).parameters)
    extras = {name: make() for name, make in _extras(model, batch).items() if name in takes}
    yield from (inputs | extras for inputs in _usual(model, takes, batch))


def _usual(model: PreTrainedModel, takes: set[str], batch: int) -> Iterator[Inputs]:
    media = [*_images(model, takes, batch), *_sounds(model, takes, batch)]
    text = _text(model, takes, batch)
    answer = {}
    if "decoder_input_ids" in takes and not setting(model, "use_decoder_only_language_model"):
        answer["decoder_input_ids"] = _ids(model, batch, DECODER_TOKENS)
        # Without it, `generate` would put a token of its own in front.
        answer["decoder_input_ids"][:, 0] = START_TOKEN
        if "decoder_attention_mask" in takes:
            answer["decoder_attention_mask"] = torch.ones(batch, DECODER_TOKENS, dtype=torch.long)
    if text and answer and model.main_input_name == "input_ids" and "pixel_values" not in takes:
        yield text | answer
    for medium in media:
        for words in _with_placeholders(model, takes, text, medium) if text else [{}]:
            yield medium | words | answer
    if text:
        yield text | answer
        yield from (medium | answer for medium in media)
    yield from _others(model, takes, batch, answer)


def _extras(model: PreTrainedModel, batch: int) -> dict[str, Callable[[], Tensor]]:
    """Arguments that the few types that take them cannot do without."""
    return {
        "qformer_input_ids": lambda: _ids(model, batch, 3),
        "task_inputs": lambda: _ids(model, batch, setting(model, "task_seq_len")),
        "visual_feats": lambda: torch.randn(batch, 15, setting(model, "visual_feat_dim")),
        "visual_pos": lambda: torch.rand(batch, 15, 4),
    }


def padded(inputs: Inputs, row: int, side: str) -> Inputs | None:
    """`inputs` with one row padded, or None if they have no mask."""
    masks = {name: inputs[name].clone() for name in inputs if name.endswith("attention_mask")}
    masks = {name: mask for name, mask in masks.items() if mask.ndim == 2}
    for mask in masks.values():
        length = mask.shape[1]
        scale = length / TOKENS if length >= _FRAMES else 1
        if side == "left":
            mask[row, : round(LEFT_PADDING * scale)] = 0
        else:
            mask[row, max(length - round(RIGHT_PADDING * scale), LEFT_PADDING + 4) :] = 0
    return inputs | masks if masks else None


def special_tokens(model: PreTrainedModel) -> list[int]:
    """Padding, placeholders and the like, which are kept out of made-up and generated text."""
    return [0] + [
        value
        for config in parts(model.config)
        for name, value in vars(config).items()
        if "token_i" in name and type(value) is int
    ]


def _ids(model: PreTrainedModel, *shape: int) -> Tensor:
    size = min(setting(model, "vocab_size", part="Text", default=100), 100)
    plain = torch.tensor(sorted(set(range(3, size)) - set(special_tokens(model))) or [0])
    return plain[torch.randint(len(plain), shape)]


def _text(model: PreTrainedModel, takes: set[str], batch: int) -> Inputs:
    if "input_ids" not in takes:
        return {}
    text = {"input_ids": _ids(model, batch, TOKENS)}
    if "attention_mask" in takes:
        text["attention_mask"] = torch.ones_like(text["input_ids"])
    if "bbox" in takes:
        text["bbox"] = torch.randint(100, (batch, TOKENS, 4)).sort().values
    return text


def _with_placeholders(
    model: PreTrainedModel, takes: set[str], text: Inputs, medium: Inputs
) -> Iterator[Inputs]:
    """The text with each likely number of the tokens that stand for an image or a sound."""
    kind = "image" if "pixel_values" in medium else "audio"
    token = setting(model, f"{kind}_token_id", f"{kind}_token_index")
    if token is None or token < 0:
        yield text
        return
    ids = text["input_ids"]
    for count in dict.fromkeys([*_feature_counts(model, kind, medium, len(ids)), 4, 14, 16, 32]):
        marks = torch.full((len(ids), count), token)
        spliced = torch.cat([ids[:, :_FIRST_PLACEHOLDER], marks, ids[:, _FIRST_PLACEHOLDER:]], 1)
        words = {"input_ids": spliced, "attention_mask": torch.ones_like(spliced)}
        if "mm_token_type_ids" in takes:
            words["mm_token_type_ids"] = (spliced == token).long()
        if "token_type_ids" in takes:
            is_prefix = model.config.model_type == "paligemma"
            words["token_type_ids"] = (spliced == token).long() * (not is_prefix)
        yield words


def _feature_counts(model: PreTrainedModel, kind: str, medium: Inputs, batch: int) -> list[int]:
    try:
        encode = getattr(model, f"get_{kind}_features", None)
        features = (encode or getattr(model.model, f"get_{kind}_features"))(**medium)
        features = getattr(features, "pooler_output", features)
        count = sum(each.numel() // each.shape[-1] for each in features) // batch
    except Exception:
        return []
    return [count] if count < 300 else []


def _side(value: Any) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)[-2:]


def _images(model: PreTrainedModel, takes: set[str], batch: int) -> Iterator[Inputs]:
    def vision(*names: str, default: Any) -> Any:
        return setting(model, *names, part="Vision", default=default)

    name = next((name for name in ("pixel_values", "pixel_values_videos") if name in takes), None)
    grid = next((name for name in ("image_grid_thw", "grid_thw") if name in takes), None)
    if name is None and grid is None:
        return
    name = name or "hidden_states"
    channels = vision("num_channels", "in_channels", default=3)
    channels = channels if isinstance(channels, int) else 3
    patch = _side(vision("patch_size", default=16))
    size = _side(vision("image_size", default=64))
    if grid:
        grids = {grid: torch.tensor([[1, 4, 4]] * batch)}
        depth = channels * vision("temporal_patch_size", default=1)
        yield {name: torch.randn(batch * 16, depth * patch[0] * patch[1]), **grids}
        yield {name: torch.randn(batch * 16, channels, *patch), **grids}
        yield {name: torch.randn(batch * 16, 2 * depth * patch[0] * patch[1]), **grids}
        return
    if "spatial_shapes" in takes:
        mask = "pixel_attention_mask" if "pixel_attention_mask" in takes else "attention_mask"
        yield {
            name: torch.randn(batch, 16, channels * patch[0] * patch[1]),
            "spatial_shapes": torch.tensor([[4, 4]] * batch),
            mask: torch.ones(batch, 16, dtype=torch.long),
        }
    sizes = {"image_sizes": torch.tensor([size] * batch)} if "image_sizes" in takes else {}
    frames = vision("num_frames", "frames_per_clip", default=1)
    if max(size) > 128 and not sizes:
        yield {name: torch.randn(batch, channels, 64, 64)}
        yield {name: torch.randn(batch, channels, 128, 128)}
    for between in ([], [frames], [2]):
        image = {name: torch.randn(batch, *between, channels, *size)}
        yield from [image | sizes] * bool(sizes) + [image]
    yield {name: torch.randn(batch, 16, channels * patch[0] * patch[1])}


def _sounds(model: PreTrainedModel, takes: set[str], batch: int) -> Iterator[Inputs]:
    names = ("num_mel_bins", "feature_projection_input_dim", "input_feat_per_channel", "input_dim")
    bins = setting(model, *names, "feature_size", "input_feat_size", "input_size", default=80)
    frames = 2 * setting(model, "max_source_positions", default=0)
    spectra = setting(model, "max_length", default=_FRAMES)
    shapes = {
        "input_features": [(bins, _FRAMES), (_FRAMES, bins), (bins, frames), (bins, 100)],
        "input_values": [(_SAMPLES,), (1, _SAMPLES), (spectra, bins)],
    }
    masks = ["input_features_mask", "feature_attention_mask"]
    masks += ["attention_mask"] * ("input_ids" not in takes)
    mask = next((name for name in masks if name in takes), None)
    for name in sorted(takes & shapes.keys()):
        for shape in shapes[name]:
            sound = {name: torch.randn(batch, *shape)}
            if mask:
                length = shape[0] if shape[-1] == bins else shape[-1]
                yield sound | {mask: torch.ones(batch, length, dtype=torch.long)}
            yield sound


def _others(
    model: PreTrainedModel, takes: set[str], batch: int, answer: Inputs
) -> Iterator[Inputs]:
    if "flattened_patches" in takes:
        patches = torch.randn(batch, TOKENS, 2 + setting(model, "patch_embed_hidden_size"))
        patches[..., :2] = 1
        yield {"flattened_patches": patches, "attention_mask": torch.ones(batch, TOKENS)} | answer
    if "past_time_features" in takes:
        past, future = torch.randn(batch, TOKENS + 1), torch.randn(batch, DECODER_TOKENS)
        yield {
            "past_values": past,
            "past_time_features": past[..., None][..., :0],
            "past_observed_mask": torch.ones_like(past),
            "future_values": future,
            "future_time_features": future[..., None][..., :0],
        }
    if "past_values" in takes:
        length = setting(model, "context_length", default=_FRAMES)
        yield {"past_values": torch.randn(batch, length, setting(model, "num_input_channels") or 1)}
        yield {"past_values": torch.randn(batch, length)}
    for name in sorted(takes & {"inputs_embeds", "hidden_states", "inputs"}):
        yield {name: torch.randn(batch, TOKENS, setting(model, "hidden_size", "d_model") or 1)}
