"""The settings under which a recording is measured again."""

from collections.abc import Mapping
from itertools import islice

from msgspec.structs import replace

from monitor.config import Settings, with_overrides
from monitor.errors import ConfigError
from monitor.recording.read.run import RecordedRun

_MEASURING = "method", "window", "smoothing", "levels"


def is_measuring(key: str) -> bool:
    """Whether readings depend on the setting with this dotted key."""
    return key.partition(".")[0] in _MEASURING


def measures_alike(one: Settings, other: Settings) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in _MEASURING)


def settings_for(run: RecordedRun, local: Settings, changes: Mapping[str, object]) -> Settings:
    """`local`, but measuring as `run` was measured, and then with `changes` by dotted key."""
    recorded = {name: getattr(run.settings, name) for name in _MEASURING}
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
