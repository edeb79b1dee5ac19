"""All that a consumer remembers of one stream: its open requests, and what they share."""

from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from monitor.config import Settings
from monitor.consumer.diagnoses.calibration import Calibration
from monitor.consumer.diagnoses.diagnostician import Diagnostician
from monitor.consumer.measuring import Measurement, check
from monitor.consumer.noise import Noise
from monitor.consumer.request import RequestState
from monitor.consumer.state import dump, load
from monitor.consumer.tally import Tally
from monitor.errors import InputError
from monitor.lru import remember
from monitor.records import Frame, Keyframe, Record
from monitor.window import most_requests


class _Shared(Struct):
    """What describes the model or the connection, and so outlives any one request."""

    tally: Tally
    generated_noise: Noise = field(default_factory=Noise)
    whole_noise: Noise = field(default_factory=Noise)
    diagnostician: Diagnostician | None = None


class StreamState:
    """Takes a stream's frames in order, and turns their measurements into records."""

    def __init__(
        self, settings: Settings, first: Frame, first_seq: int, calibration: Calibration | None
    ) -> None:
        self._settings, self._calibration = settings, calibration
        self._shared = _Shared(
            Tally(first_seq), diagnostician=Diagnostician.start(first, calibration)
        )
        self.requests: dict[str | None, RequestState] = {}
        """The one that has been silent longest comes first."""
        self.crowded = False
        """A request has been let go, without its end, to make room."""

    @property
    def tally(self) -> Tally:
        return self._shared.tally

    def snapshot(self, request: str | None, seekable: bool) -> dict[str, Any]:
        """The state for a keyframe. With the window, it is all that the next reading needs.

        The stream's normal is large, so only a keyframe at which measuring can start holds it.
        """
        own = self.requests.get(request) or RequestState(self._settings)
        shared = self._shared if seekable else replace(self._shared, diagnostician=None)
        return {**dump(shared), **own.snapshot()}

    def restore_shared(self, keyframe: Keyframe) -> None:
        self._shared = load(keyframe.state, _Shared)

    def restore_request(self, keyframe: Keyframe) -> None:
        """Take up a request from its keyframe, unless it has been measured here already."""
        held = self.requests.get(keyframe.frame.request)
        if held is None or held.progress.smoother is None:
            self.requests[keyframe.frame.request] = RequestState(self._settings, keyframe.state)

    def link(self, frame: Frame) -> Frame:
        """`frame` with the `previous` that its producer left out, if no loss puts that in doubt."""
        held, tally = self.requests.get(frame.request), self.tally
        if frame.previous is not None or held is None or held.progress.seq == frame.follows:
            return frame
        unbroken = frame.seq == tally.next_seq and not (tally.gap or held.progress.unsure)
        return replace(frame, previous=held.progress.seq) if unbroken else frame

    def admit(self, frame: Frame) -> Frame:
        """Count a frame and widen it to whole windows, or raise why it is invalid."""
        tally = self.tally
        request = self.requests.get(frame.request) or RequestState(self._settings)
        self.crowded |= remember(self.requests, frame.request, request, most_requests(frame))
        tally.received += 1
        if frame.cycle <= request.progress.cycle:
            raise InputError(f"it came out of order, after cycle {request.progress.cycle}")
        if frame.seq < tally.next_seq:
            raise InputError(f"it came out of order, after frame {tally.next_seq - 1}")
        tally.expect(frame.seq)
        for each in self.requests.values() if tally.gap else ():
            each.progress.unsure = True
        tally.next_seq, tally.gap, tally.empty = frame.seq + 1, False, frame.empty
        request.advance(frame)
        check(frame)
        return request.assembler.add(frame)

    def skip(self, frame: Frame) -> None:
        self.tally.skipped += 1
        self.requests[frame.request].progress.gap = True

    def refuse(self, frame: Frame) -> bool:
        """Count an invalid frame, and return whether it is the first of its request's streak."""
        request = self.requests[frame.request]
        self.tally.invalid += 1
        first, request.refusing, request.progress.gap = not request.refusing, True, True
        return first

    def read(self, frame: Frame, measurement: Measurement) -> list[Record]:
        """The reading of a measured frame, then any transition and events that it brings."""
        shared, request = self._shared, self.requests[frame.request]
        if shared.diagnostician is None or not shared.diagnostician.fits(frame):
            shared.diagnostician = Diagnostician.start(frame, self._calibration)
        per_head = measurement.detail.per_head
        found = shared.diagnostician.examine(frame, per_head, request.progress.history)
        measurement = Measurement(
            measurement.fields | found.fields,
            replace(measurement.detail, per_head=per_head | found.per_head),
        )
        noise = shared.generated_noise if frame.growing else shared.whole_noise
        reading, transition = request.read(frame, measurement, self.tally, noise)
        return [reading, *([transition] if transition else []), *found.events]
