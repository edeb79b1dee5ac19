"""Turns each stack's windows into the rows of a named stream, and tells requests apart."""

import threading
import weakref
from collections import deque
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from monitor.producer.requests import Request
from monitor.producer.session import NewRows, Session
from monitor.producer.sources.pytorch import spans
from monitor.producer.sources.pytorch.stack import SequenceWindow, StackInfo, StackWindows
from monitor.producer.streams import CallSnapshot
from monitor.producer.tokens import CONTEXT, Labeller
from monitor.records import Block

SHARED_CACHE = (
    "has several sequences in one row on a cache, as in continuous batching or tree decoding, and "
    "their windows cannot be told apart; use generate(), which gives each sequence a row"
)
_MANY_RESTARTS = 32
_RESTARTS = (
    "no decode step continues the one before, so windows never fill. A thread that takes turns "
    "between caches of its own, or edits them at every step, does that; give each sequence a "
    "thread or a transformers cache"
)


@dataclass
class _Progress:
    """Where the watched sequences of one request stood after its last captured call."""

    request: Request
    call: CallSnapshot
    ends: dict[int, int] = field(default_factory=dict)
    sequences: dict[int, SequenceWindow] = field(default_factory=dict)
    ids: list[int] = field(default_factory=list)
    """Those of the first watched row's window."""
    newest_ids: dict[int, list[int]] = field(default_factory=dict)
    """Each row's last few, which may hold the start of a character."""


Requests = dict[str, _Progress]
"""By stream."""


class Owners(NamedTuple):
    """The requests that a call may continue: those of its thread, and of any cache that it has."""

    thread: Requests
    cache: Requests


class Sequences:
    """A request belongs to its cache, and ends with it. Without one, it belongs to its thread."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._requests: weakref.WeakKeyDictionary[Any, Requests] = weakref.WeakKeyDictionary()
        self._orphans: deque[Requests] = deque()
        self._streams: weakref.WeakKeyDictionary[StackInfo, dict[tuple[bool, bool], str]]
        self._streams = weakref.WeakKeyDictionary()
        self._names: set[str] = set()
        self._restarts = 0

    def owners(self, cache: Any) -> Owners:
        thread = self._requests_of(threading.current_thread())
        return Owners(thread, thread if cache is None else self._requests_of(cache))

    def _requests_of(self, owner: Any) -> Requests:
        if (requests := self._requests.get(owner)) is None:
            requests = self._requests[owner] = {}
            # The collector may run in the middle of a send, so it only leaves a note.
            weakref.finalize(owner, self._orphans.append, requests).atexit = False
        return requests

    def finish_all(self) -> None:
        self._orphans.extend(self._requests.values())
        self.finish_orphans()

    def finish_orphans(self) -> None:
        """End the requests whose caches have gone."""
        while self._orphans:
            try:
                requests = self._orphans.popleft()
            except IndexError:  # Another thread was quicker.
                return
            for batch in list(requests.values()):
                self._session.finish(batch.request)

    def new_rows(
        self,
        stack: StackWindows,
        owners: Owners,
        call: CallSnapshot,
        label: Labeller,
        *,
        evaluating: bool,
    ) -> NewRows:
        """`evaluating` says that the program trains, though not in this call."""
        answer = spans.UNCLEAR if stack.direction is None else int(stack.direction)
        causal = stack.info.causal = stack.causal if answer == spans.UNCLEAR else bool(answer)
        if evaluating:  # The plain name is kept for training, even if that comes second.
            self._stream(stack.info, causal, True)
        stream = self._stream(stack.info, causal, call.series.training)
        rows = NewRows(
            stream=stream,
            causal=causal,
            growing=False,
            blocks={},
            shown=(),
            layers=stack.layers,
            heads=stack.heads,
            window=stack.window,
        )
        if causal != stack.causal:  # The guess took the window from the wrong end. The next won't.
            return rows
        if any(sequence.restarts for sequence in stack.sequences.values()):
            self._session.channel.tell("no_attention", f"`{stream}` {SHARED_CACHE}", about=stream)
            return rows
        blocks, ids, live = {}, {}, _unfinished(stack)
        requests = owners.cache if stack.on_cache else owners.thread
        before = requests[stream].newest_ids if stack.cached and stream in requests else {}
        newest_ids, reordered = {}, stack.generation.parents
        for row in live:
            sequence = stack.sequences[row]
            if block := _block(sequence, stack.window, causal):
                ids[row] = [] if sequence.ids is None else sequence.ids.tolist()[-block.size :]
                earlier = before.get(row if reordered is None else int(reordered[row]), [])
                blocks[row] = label(block, ids[row], earlier)
                newest_ids[row] = (earlier + ids[row])[-CONTEXT:]
        rows.blocks, rows.shown = blocks, [row for row in stack.shown if row in blocks]
        rows.empty = bool(live) and not (blocks or stack.cached)
        rows.leaks = any(stack.sequences[row].leaks for row in rows.shown)
        for row in rows.shown[:1]:
            if (each := stack.sequences[row].surprisals) is not None and blocks[row].size > 1:
                rows.surprisal = float(each[1 - blocks[row].size :].mean())
        if not live and (batch := requests.pop(stream, None)):
            self._session.finish(batch.request)
        if rows.shown and (stack.generating or (causal and not call.series.training)):
            same = self._follow(rows, stack, requests, call, ids[rows.shown[0]])
            if not same and requests is not owners.cache:  # The model made a cache unasked.
                self._follow(rows, stack, owners.cache, call, ids[rows.shown[0]])
            requests[stream].newest_ids = newest_ids
        return rows

    def _follow(
        self,
        rows: NewRows,
        stack: StackWindows,
        requests: Requests,
        call: CallSnapshot,
        ids: list[int],
    ) -> bool:
        """Join `rows` to the request that they continue, or else begin one and return False."""
        first, batch = rows.shown[0], requests.get(rows.stream)
        end, same = rows.blocks[first].end, False
        if batch and not stack.cached:
            same = _is_longer(batch, first, end, ids, call, stack.generation.active)
        elif batch and batch.call.missed != call.missed:
            # With no cache to know it by, only a token for each call shows that it is the same.
            grown = end - batch.ends.get(first, end)
            same = grown > 0 if stack.has_cache else grown == 1 + call.missed - batch.call.missed
        elif batch:
            rows.parents = _parents(batch, stack, rows)
            same = first in rows.parents
        if batch and same:
            rows.surprisal = _surprisal(batch, stack, rows, call, ids)
        self._restarts = self._restarts + 1 if stack.cached and not same else 0
        if self._restarts == _MANY_RESTARTS:
            self._session.channel.tell("window_restarts", _RESTARTS)
        if batch and not same:
            self._session.finish(batch.request)
        if not (batch and same):
            batch = requests[rows.stream] = _Progress(Request(), call)
        batch.call, batch.ids = call, ids
        for row, block in rows.blocks.items():
            batch.ends[row], batch.sequences[row] = block.end, stack.sequences[row]
        rows.request, rows.growing = batch.request, stack.generating or same
        return same

    def _stream(self, stack: StackInfo, causal: bool, training: bool) -> str:
        """`decoder`, `decoder2` for another stack, and `decoder/eval` for another mode."""
        streams = self._streams.setdefault(stack, {})
        if (causal, training) not in streams:
            if other := streams.get((causal, not training)):
                name = f"{other}/{'train' if training else 'eval'}"
            else:
                kind = "decoder" if causal else "encoder"
                names = (f"{kind}{number}" if number > 1 else kind for number in count(1))
                self._names.add(name := next(one for one in names if one not in self._names))
            streams[causal, training] = name
        return streams[causal, training]


def _unfinished(stack: StackWindows) -> list[int]:
    flags, beams = stack.generation.unfinished, stack.generation.beams
    known = [] if flags is None else flags.flatten().tolist()
    return [row for row in stack.sequences if row // beams >= len(known) or known[row // beams]]


def _block(sequence: SequenceWindow, window: int, causal: bool) -> Block | None:
    """None if every new row is padding."""
    weights, seen = sequence.weights.numpy(), [int(keys) for _, keys in sequence.seen]
    end = max(*seen, 0 if sequence.length is None else int(sequence.length))
    rows, keys = min(int(sequence.fresh), weights.shape[1]), min(end, weights.shape[2] - 1)
    if not (rows and keys):
        return None
    sink = weights[:, -rows:, 0].copy()
    if min(seen) < end:  # A sliding layer's first key is no longer the first token.
        sink[np.repeat(np.less(seen, end), [heads for heads, _ in sequence.seen])] = 0
    own = np.ascontiguousarray(weights[:, -rows:, -keys:])
    signals = {} if sequence.max_logit is None else {"max_logit": sequence.max_logit.numpy()}
    return Block(rows=own, sink=sink, end=end if causal else min(end, window), signals=signals)


def _surprisal(
    batch: _Progress, stack: StackWindows, rows: NewRows, call: CallSnapshot, ids: list[int]
) -> float | None:
    """That of the newest token, if the request's last call predicted it."""
    row = rows.shown[0]
    if stack.cached:
        parent = rows.parents.get(row, -1)
        follows = batch.ends.get(parent) == rows.blocks[row].start == rows.blocks[row].end - 1
    else:
        parent, follows = row, call.missed == batch.call.missed
    predicted = batch.sequences[parent].next_token if follows else None
    if predicted is None or not ids or not 0 <= ids[-1] < len(predicted):
        return rows.surprisal
    return -float(predicted[ids[-1]])


def _parents(batch: _Progress, stack: StackWindows, rows: NewRows) -> dict[int, int]:
    """For each row, that of the last call which it can be shown to continue."""
    parents, reordered = {}, stack.generation.parents
    for row, block in rows.blocks.items():
        parent, sequence = row if reordered is None else int(reordered[row]), stack.sequences[row]
        if parent not in batch.ends or block.end == int(sequence.fresh):
            continue
        taken_back = batch.ends[parent] - block.start
        # Only a known length shows that tokens were taken back, not that a cache is full.
        if taken_back and sequence.length is None:
            continue
        now, before = sequence.fingerprints, batch.sequences[parent].fingerprints
        if now is None or before is None or taken_back < 0:
            parents[row] = parent
            continue
        shared = min(block.start, len(now) - block.size, len(before) - taken_back)
        stop = len(before) - taken_back
        if shared <= 0 or _same_keys(now[: -block.size][-shared:], before[stop - shared : stop]):
            parents[row] = parent
    return parents


def _same_keys(now: Tensor, before: Tensor) -> bool:
    """A quantised cache rounds its older keys, which leaves each nearest to what it was."""
    if now.equal(before) or now.nan_to_num().equal(before.nan_to_num()):
        return True
    if now.shape != before.shape or not now[-1].equal(before[-1]):
        return False
    nearest = torch.cdist(now.float(), before.float()).argmin(1)
    return nearest.tolist() == list(range(len(now)))


def _is_longer(
    batch: _Progress, row: int, end: int, ids: list[int], call: CallSnapshot, generating: bool
) -> bool:
    """Whether a call is the last with a token more a step, as in generation with no cache."""
    steps, before = 1 + call.missed - batch.call.missed, batch.ends.get(row)
    cropped = generating and end == before and bool(ids)  # The context is full.
    if before is None or not (end - before == steps or cropped):
        return False
    shared = ids[: max(0, len(ids) - steps)]
    return shared == batch.ids[len(batch.ids) - len(shared) :]
