"""Real inputs for the benchmarks and the validation. No constant of Φ was tuned on these texts."""

import contextlib
import inspect
import io
import json.decoder
import logging
import textwrap
from functools import cache
from pydoc_data.topics import topics

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging as transformers_logging

GPT2 = "openai-community/gpt2"
DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYTHIA = "EleutherAI/pythia-70m"
BERT = "google-bert/bert-base-uncased"
VIT = "google/vit-base-patch16-224"

transformers_logging.set_verbosity_error()
transformers_logging.disable_progress_bar()


@cache
def prose() -> str:
    """The running paragraphs of the language reference that ships with Python."""
    paragraphs = (part for topic in topics.values() for part in topic.split("\n\n"))
    running = (p for p in paragraphs if len(p) > 250 and p[0].isupper() and "\n " not in p)
    return "\n\n".join(dict.fromkeys(" ".join(p.replace('"', "").split()) for p in running))


def code() -> str:
    """Source from Python's standard library."""
    return "\n".join(inspect.getsource(module) for module in (json.decoder, textwrap, logging))


@cache
def tokenizer(name: str):
    return AutoTokenizer.from_pretrained(name)


def token_ids(name: str, text: str) -> Tensor:
    return torch.tensor(tokenizer(name)(text, add_special_tokens=False).input_ids)


@cache
def model(name: str):
    return AutoModel.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)


@torch.no_grad()
def attention(name: str, ids: Tensor) -> Tensor:
    """[heads, L, L] of one sequence, with the start and end tokens that an encoder expects."""
    words = tokenizer(name)
    if words.cls_token_id is not None:
        ids = torch.tensor([words.cls_token_id, *ids[1:-1], words.sep_token_id])
    return torch.cat(model(name)(ids[None], output_attentions=True).attentions, dim=1)[0]


def passages(ids: Tensor, length: int, count: int) -> list[Tensor]:
    """Stretches of `ids`, evenly spaced."""
    starts = torch.linspace(0, len(ids) - length, count).long().tolist()
    return [ids[start : start + length] for start in starts]


def prose_maps(name: str, length: int, count: int) -> list[Tensor]:
    return [attention(name, ids) for ids in passages(token_ids(name, prose()), length, count)]


def peer():
    """The published implementation: `PhiFromAttention` of neuroconscious-transformer."""
    with contextlib.redirect_stdout(io.StringIO()):  # It prints on import.
        from nct_modules.nct_metrics import PhiFromAttention
    return PhiFromAttention()
