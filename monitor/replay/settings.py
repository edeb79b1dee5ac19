"""The settings under which a recording is measured again."""

from collections.abc import Mapping
from itertools import islice

from msgspec.structs import replace

from monitor.config import Settings, with_overrides
from monitor.errors import ConfigError
from monitor.recording import Recording
from monitor.recording.format.codec import MEASURING
from monitor.recording.read.run import RecordedRun

_CAPTURING = "layers", "every", "sequence", "samples"
"""The settings that decide what is captured, and so cannot be changed afterwards."""


def refuse_recapture(settings: Settings, origins: Mapping[str, str], recording: Recording) -> None:
    """Refuse a capture setting that is in force, unless the recording was made with it."""
    for key in _CAPTURING:
        value = getattr(settings, key)
        if key in origins and any(getattr(part.settings, key) != value for part in recording.parts):
            raise ConfigError(
                f"{origins[key]}: `{key}` is applied while a run is captured, so it cannot change "
                f"what {recording.name} holds; leave it out"
            )


def measures_alike(one: Settings, other: Settings) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in MEASURING)


def settings_for(run: RecordedRun, local: Settings, changes: Mapping[str, object]) -> Settings:
    """`local`, but measuring as `run` was measured, and then with `changes` by dotted key."""
    recorded = {name: getattr(run.settings, name) for name in MEASURING}
    settings = with_overrides(replace(local, **recorded), changes)
    if settings.window is None or settings.window == run.settings.window:
        return settings
    firsts = (frame for key in run.extents for frame in islice(run.stored_frames(key), 1))
    held = max((frame.window for frame in firsts), default=settings.window)
    if settings.window > held:
        raise ConfigError(
            f"{run.parts[0].path} holds windows of {held} tokens, so it cannot be measured with "
            f"a `window` of {settings.window}; choose {held} or fewer"
        )
    # Naming the window that was in force anyway changes nothing.
    as_recorded = settings.window == held and (run.settings.window or held) >= held
    return replace(settings, window=run.settings.window) if as_recorded else settings
