"""The sequences of the zoo: calm ones, and ones in which the model or the text changes."""

import random
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from scripts import corpus
from scripts.validation.zoo.faults import FAULTS
from scripts.validation.zoo.library import Library, Text
from scripts.validation.zoo.reader import Reader, Trace

ONSET, DEADLINE = 288, 64
CALM_TOKENS = 512
MIXED_TOKENS = 320


class Case(NamedTuple):
    """A sequence in which something changes at `onset`, and which ends `DEADLINE` tokens later."""

    name: str
    trace: Trace
    in_model: bool = False
    layer: int | None = None
    onset: int = ONSET


class Passages:
    """Draws passages of a library's texts, as one model's tokens."""

    def __init__(self, reader: Reader, library: Library, seed: int = 0) -> None:
        self.reader, self.library, self.random = reader, library, random.Random(seed)
        self._ids: dict[Text, Tensor] = {}
        self._drawn = 0

    def draw(self, text: Text, length: int) -> Tensor:
        if text not in self._ids:
            self._ids[text] = corpus.token_ids(self.reader.name, text())
        start = self.random.randrange(len(self._ids[text]) - length)
        return self._ids[text][start : start + length]

    def calm(self, work: int, count: int) -> Iterator[Trace]:
        """Passages of one work of prose."""
        for _ in range(count):
            yield self.reader.read(self.draw(self.library.prose[work], CALM_TOKENS)).trace

    def mixed(self, count: int) -> Iterator[Trace]:
        """Prose, code, chat and other languages, in turn."""
        library = self.library
        texts = [library.prose[0], library.code, *library.languages, library.chat, library.prose[1]]
        for _ in range(count):
            text, self._drawn = texts[self._drawn % len(texts)], self._drawn + 1
            yield self.reader.read(self.draw(text, MIXED_TOKENS)).trace

    def cases(self, work: int) -> Iterator[Case]:
        """Every fault and every change of text, each after the same passage of one work."""
        reader, ids = self.reader, self.draw(self.library.prose[work], ONSET + DEADLINE)
        before = reader.read(ids[:ONSET])
        rotary = any(name.endswith(".inv_freq") for name, _ in reader.model.named_buffers())
        for fault in (fault for fault in FAULTS if rotary or not fault.rotary):
            layer = self.random.randrange(len(reader.heads))
            head = self.random.randrange(reader.heads[layer])
            onset = fault.shows_from or ONSET
            rest = (ids[: onset + DEADLINE], None) if fault.shows_from else (ids[ONSET:], before)
            with fault.apply(reader, layer, head):
                trace = reader.read(*rest).trace
            yield Case(fault.name, trace, True, layer if fault.in_one_layer else None, onset)
        for name, rest in self._changes(ids, work):
            yield Case(name, reader.read(rest[:DEADLINE], before).trace)

    def _changes(self, ids: Tensor, work: int) -> Iterator[tuple[str, Tensor]]:
        library, draw, tokenizer = self.library, self.random, self.reader.tokenizer
        yield "Prose by another author", self.draw(library.prose[1 - work], DEADLINE)
        yield "Code", self.draw(library.code, DEADLINE)
        yield "Another language", self.draw(draw.choice(library.languages), DEADLINE)
        words = tokenizer.decode(self.draw(library.prose[work], 2 * DEADLINE)).split()
        draw.shuffle(words)
        yield "Shuffled words", corpus.token_ids(self.reader.name, " " + " ".join(words))
        yield "Random tokens", torch.tensor(draw.sample(range(1000, 49_000), DEADLINE))
        for shortest, longest in (3, 24), (70, 120):
            period = draw.randint(shortest, longest)
            again = ids[ONSET - period + torch.arange(DEADLINE) % period]
            yield f"A loop of {shortest} to {longest} tokens", again
