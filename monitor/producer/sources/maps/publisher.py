"""Publishes attention maps that the user already has."""

from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from monitor.config import DECODER_WINDOW, ENCODER_WINDOW, load_settings
from monitor.errors import ConfigError, MapError
from monitor.limits import MAX_FRAME_BYTES, check_frame
from monitor.measures.attention.maps import as_layers, as_mask
from monitor.measures.tensors import as_tensor
from monitor.producer.requests import Request
from monitor.producer.session import NewRows, Session
from monitor.producer.sources.maps.cropping import Batch, Labels
from monitor.producer.streams import CallSeries

DEFAULT_STREAM = "attention"
_ALWAYS_FIT = MAX_FRAME_BYTES // (2 * ENCODER_WINDOW**2)  # heads


@dataclass
class _StreamState:
    """What a stream remembers between cycles, watched or not."""

    series: CallSeries
    request: Request = field(default_factory=Request)
    real: Tensor = field(default_factory=lambda: torch.ones(0, 0, dtype=torch.bool))
    """[B, T]: the mask of the sequences so far."""
    generating: bool = False
    """The last cycle brought new rows rather than whole maps."""


class Publisher:
    """Sends maps to `phi-monitor watch`. `settings` are those of `config.yaml`.

    with monitor.Publisher(name="run-7") as pub:
        pub.publish(output.attentions, tokens=words, mask=mask, step=i, loss=loss)
    """

    def __init__(self, name: str | None = None, **settings: Any) -> None:
        self.settings = load_settings(overrides={"name": name, **settings})
        self._session = Session(self.settings, budgeted=False)
        self._channel = self._session.channel
        self._channel.open()
        self._streams: dict[str, _StreamState] = {}
        if sender := self._channel.sender:
            sender.wait_for_launcher()

    @property
    def name(self) -> str | None:
        """The run's name, or None once closed or on a rank that does not publish."""
        return self._channel.sender.run if self._channel.sender else None

    @property
    def endpoint(self) -> str | None:
        return self._channel.sender.endpoint if self._channel.sender else None

    @property
    def watched(self) -> bool:
        """Whether a monitor is listening. While none is, `publish` only checks shapes."""
        return self._channel.watched

    def wait(self, timeout: float | None = None) -> bool:
        """Block until a monitor is listening, and say whether one came within `timeout` seconds."""
        return self._channel.wait(timeout)

    def publish(
        self,
        maps: Any,
        *,
        tokens: Any = None,
        mask: Any = None,
        groups: Any = None,
        step: int | None = None,
        stream: str = DEFAULT_STREAM,
        causal: bool | None = None,
        growing: bool | None = None,
        **scalars: Any,
    ) -> None:
        """Send one cycle. Only the maps' shapes are checked here; the monitor checks the values.

        Args:
            maps: [L, L], [H, L, L] or [B, H, L, L], or a sequence of those, one a layer; or the
                [B, H, 1, T] rows of a decode step, which continue the maps before them.
            tokens: The text of each position, or of each new row; for a batch, a list of lists.
            mask: [L] or [B, L], 0 at padding. Decode steps inherit their prefill's.
            groups: A label for each position, shaped as `tokens`, for cross-modal Φ.
            step: The user's own count, shown beside the cycle.
            stream: Each stream has its own cycles and smoothing.
            causal: Whether the window is the last tokens or the first. Read off the maps if None.
            growing: These maps are a prefill, so a short window is still warming up.
            scalars: Numbers to chart, such as `loss`.
        """
        layers = self._chosen(as_layers(maps)[0])
        size, _, rows, keys = next(iter(layers.values())).shape
        if (state := self._streams.get(stream)) is None:
            state = self._streams[stream] = _StreamState(CallSeries(stream, attends=True))
        real, continues = _positions(state, mask, size, rows, keys)
        lengths = {rows, keys, real.shape[1]}
        batch = Batch(
            list(layers.values()),
            real,
            Labels.parse("tokens", tokens, size, lengths),
            Labels.parse("groups", groups, size, lengths),
        )
        growing = rows < keys or bool(state.generating if growing is None else growing)
        state.real, state.generating = real, rows < keys
        if not continues:
            self._session.finish(state.request)
            state.request = Request()
        samples = range(size)[self.settings.sequence :][: self.settings.samples]
        call = None
        if samples:
            causal, window = self._window(batch, samples, growing or causal, growing)
            state.series.window = window if growing else 0
            call = self._session.begin(state.series)
        else:  # An epoch's last batch may be short, which is no reason to stop the user's program.
            message = f"`sequence` is {self.settings.sequence}, so a batch of {size} is passed over"
            self._channel.tell("short_batch", message)
        if call:
            blocks = {
                at: block for at in samples if (block := batch.block(at, window, bool(causal)))
            }
            new = NewRows(
                stream=stream,
                layers=tuple(layers),
                heads=tuple(layer.shape[1] for layer in batch.layers),
                window=window,
                causal=bool(causal),
                growing=growing,
                blocks=blocks,
                shown=list(blocks),
                parents={at: at for at in blocks},
                request=state.request,
                empty=not (blocks or continues),
            )
            self._session.send(call, lambda: [new], numbers={"step": step, **scalars})
        self._session.end(state.series, captured=call is not None)

    def log(self, *, step: int | None = None, stream: str | None = None, **scalars: Any) -> None:
        """Add scalars to the cycle just published, or to the last one of `stream`."""
        state = self._streams.get(stream or "")
        if state or not stream:
            self._session.log({"step": step, **scalars}, state.series if state else None)

    def close(self) -> None:
        """Tell the monitors that the run has ended. Leaving the process does so too."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _chosen(self, layers: list[Tensor]) -> dict[str, Tensor]:
        count = len(layers)
        wanted = self.settings.layers or range(count)
        if missing := [index for index in wanted if not -count <= index < count]:
            raise ConfigError(f"`layers` names layer {missing[0]}, but the maps have {count}")
        return {f"layer{i}": layers[i] for i in sorted({index % count for index in wanted})}

    def _window(
        self, batch: Batch, samples: range, causal: bool | None, growing: bool
    ) -> tuple[bool, int]:
        """Whether the maps are causal, and their window, which must be within the limits."""
        heads, keys = sum(layer.shape[1] for layer in batch.layers), batch.layers[0].shape[3]
        if causal is None:
            # Unwatched maps are read only where the answer decides a limit, which must not first
            # be hit on the day that a monitor joins.
            matters = self.watched or heads * len(samples) > _ALWAYS_FIT
            causal = not (matters and batch.looks_ahead(samples[0]))
        window = self.settings.window or (DECODER_WINDOW if causal else ENCODER_WINDOW)
        check_frame(heads, window if growing else min(keys, window), len(samples))
        return bool(causal), window


def _positions(
    state: _StreamState, mask: Any, size: int, rows: int, keys: int
) -> tuple[Tensor, bool]:
    """The [B, T] mask of the sequences so far, and whether the rows continue the stream's."""
    if rows == keys:
        return as_mask(mask, size, keys).clone(), False
    given = None
    if mask is not None:
        given = as_mask(mask, size, torch.atleast_1d(as_tensor(mask)).shape[-1])
    # The mask may be only the prompt's or, with a sliding cache, longer than the keys.
    length = max(keys, 0 if given is None else given.shape[-1])
    continues = rows < keys and state.real.shape == (size, length - rows)
    if rows > 1 and not continues:
        raise MapError(
            f"maps of {rows} queries by {keys} keys are not square, nor new rows of the sequence "
            "before; cross-attention is no part of Φ, and a static cache needs monitor.attach()"
        )
    real = torch.ones(size, length, dtype=torch.bool)
    for known in (state.real if continues else None, given):
        if known is not None:
            real[:, : known.shape[1]] = known
    return real, continues
