"""The sizes past which input is refused at once."""

from monitor.errors import LimitError

MAX_WINDOW = 1024
MAX_HEADS = 16_384
MAX_FRAME_BYTES = 512 << 20
MAX_CONFIG_BYTES = 1 << 20
MAX_REQUEST_LENGTH = 256
MAX_SIGNALS = 64


def check_request(request: str | None) -> None:
    """Refuse a request id that is empty or too long."""
    if request is not None and not 0 < len(request) <= MAX_REQUEST_LENGTH:
        raise LimitError(
            f"a request id has {len(request):,} characters, and the limit is 1 to "
            f"{MAX_REQUEST_LENGTH}; use a shorter id, such as a hash, or none"
        )


def check_window(heads: int, tokens: int) -> None:
    """Refuse a window with too many tokens or heads."""
    if tokens > MAX_WINDOW:
        raise LimitError(
            f"{tokens:,} tokens is past the limit of {MAX_WINDOW:,} a window; "
            "set a smaller `window`, or crop the maps"
        )
    if heads > MAX_HEADS:
        raise LimitError(
            f"{heads:,} heads is past the limit of {MAX_HEADS:,}; select fewer with `layers`"
        )


def check_frame(heads: int, tokens: int, samples: int = 1) -> None:
    """Refuse a shape whose whole windows, in float16, would not fit in one frame."""
    check_window(heads, tokens)
    size = 2 * samples * heads * tokens * tokens
    if size > MAX_FRAME_BYTES:
        raise LimitError(
            f"a frame of {size >> 20:,} MiB is past the limit of {MAX_FRAME_BYTES >> 20} MiB; "
            "set a smaller `window`, or fewer `layers` or `samples`"
        )
