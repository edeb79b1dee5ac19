"""The ways in which a model is run, and the truth of each."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel

from scripts.sweeping.inputs import START_TOKEN, Inputs, padded, special_tokens
from scripts.sweeping.oracle import Map, true_maps
from scripts.sweeping.specimens import Specimen, call
from scripts.sweeping.windows import Truth, ignores_mask

NEW_TOKENS = 4
_TYPE_OF_NEW_TOKENS = {"paligemma": 1}


class NotJudgedError(Exception):
    """The model itself does not do what the mode assumes."""


@dataclass(frozen=True)
class Mode:
    name: str
    padding: str | None = None
    generating: bool = False

    def inputs(self, specimen: Specimen) -> Inputs | None:
        """None if the mode does not apply."""
        if self.generating and not _can_write(specimen.model, specimen.inputs):
            return None
        if self.padding is None:
            return specimen.inputs
        return padded(specimen.inputs, specimen.row, self.padding)

    def run(self, model: PreTrainedModel, inputs: Inputs) -> Any:
        return _generate(model, inputs) if self.generating else call(model, inputs)

    def truth(self, model: PreTrainedModel, inputs: Inputs, output: Any, batch: int) -> Truth:
        """That of generation is from one pass over the finished text, with no cache."""
        row = batch // 2
        if self.generating:
            if output["sequences"].shape[1] != inputs[_written(inputs)].shape[1] + NEW_TOKENS:
                raise NotJudgedError("`generate` alters its prompt, or stops early")
            inputs = _continued(model, inputs, output["sequences"][:, -NEW_TOKENS:-1])
            maps = _replay(model, inputs, torch.stack(output["logits"], 1)[row], row)
        else:
            maps, _ = true_maps(model, inputs)
        masks = {
            mask.shape[1]: mask[row].bool()
            for name, mask in inputs.items()
            if name.endswith("attention_mask") and mask.ndim == 2
        }
        lengths = [found.weights.shape[-1] for found in maps if found.weights is not None]
        written = lengths[-1] if lengths and _can_write(model, inputs) else None
        truth = Truth(maps, batch, row, masks, written, (NEW_TOKENS - 1) * self.generating)
        if deaf := [found.path for found in maps if ignores_mask(found, truth)]:
            raise NotJudgedError(f"{deaf[0]} does not follow its mask")
        return truth


MODES = (
    Mode("plain"),
    Mode("left-padded", "left"),
    Mode("right-padded", "right"),
    Mode("generating", generating=True),
    Mode("generating left-padded", "left", generating=True),
)


def _written(inputs: Inputs) -> str:
    return "decoder_input_ids" if "decoder_input_ids" in inputs else "input_ids"


def _can_write(model: PreTrainedModel, inputs: Inputs) -> bool:
    return model.can_generate() and _written(inputs) in inputs


def _generate(model: PreTrainedModel, inputs: Inputs) -> dict[str, Any]:
    model.generation_config = GenerationConfig(pad_token_id=0, decoder_start_token_id=START_TOKEN)
    torch.manual_seed(0)
    output = model.generate(
        **copy.deepcopy(inputs),
        max_new_tokens=NEW_TOKENS,
        do_sample=False,
        suppress_tokens=special_tokens(model),
        output_logits=True,
        return_dict_in_generate=True,
    )
    return {"sequences": output.sequences, "logits": output.logits}


def _replay(model: PreTrainedModel, inputs: Inputs, logits: Tensor, row: int) -> list[Map]:
    """The maps of a pass that gives the same logits as the steps did."""
    prefix = _written(inputs).removesuffix("input_ids")
    attempts = [inputs]
    if (mask := inputs.get(f"{prefix}attention_mask")) is not None and not mask.all():
        # `generate` numbers the tokens from the first real one, which a plain call does not.
        attempts.append(inputs | {f"{prefix}position_ids": (mask.cumsum(1) - 1).clamp(min=0)})
    for attempt in attempts:
        maps, output = true_maps(model, attempt)
        if torch.allclose(output.logits[row, -NEW_TOKENS:], logits, atol=1e-3):
            return maps
    raise NotJudgedError("its steps do not give the logits of a single pass")


def _continued(model: PreTrainedModel, inputs: Inputs, new: Tensor) -> Inputs:
    ids = _written(inputs)
    more = {ids: new, ids.replace("input_ids", "attention_mask"): torch.ones_like(new)}
    if ids == "input_ids":
        kind = _TYPE_OF_NEW_TOKENS.get(model.config.model_type, 0)
        more |= dict.fromkeys(("token_type_ids", "mm_token_type_ids"), torch.full_like(new, kind))
    return inputs | {
        name: torch.cat([inputs[name], more[name]], 1) for name in more.keys() & inputs
    }
