"""Every setting, with its type and default. The root `config.yaml` explains each one."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from monitor.limits import MAX_WINDOW

DECODER_WINDOW = 64
ENCODER_WINDOW = 320

Count = Annotated[int, Meta(ge=1)]
Index = Annotated[int, Meta(ge=0)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Share = Annotated[float, Meta(gt=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]


class Smoothing(Struct, frozen=True, kw_only=True):
    kind: Literal["ema", "nct"] = "ema"
    alpha: Share = 0.5


class Levels(Struct, frozen=True, kw_only=True):
    moderate: Fraction = 0.3
    full: Fraction = 0.5
    meta_aware: Fraction = 0.7
    margin: Fraction = 0.02
    hold: Count = 3
    noise: Annotated[float, Meta(ge=0, le=100)] = 4.0
    """Half the width of the noise band, in deviations of smoothed Φ; 0 for no band."""

    def __post_init__(self) -> None:
        if not self.moderate < self.full < self.meta_aware:
            raise ValueError("the thresholds must rise: moderate < full < meta_aware")

    @property
    def thresholds(self) -> tuple[float, float, float]:
        return self.moderate, self.full, self.meta_aware


class Curve(Struct, frozen=True, kw_only=True):
    secret_key: str | None = None
    """This side's secret key file, from `keygen`."""
    server_key: str | None = None
    """For a monitor: the producer's public key file."""
    clients: str | None = None
    """For a producer: the folder of public keys that may connect."""


class Mqtt(Struct, frozen=True, kw_only=True):
    url: str | None = None
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    rate: Positive = 5.0
    """The most readings a second for each stream."""
    tokens: bool = False
    """Whether token text may leave for the broker."""


class Alert(Struct, frozen=True, kw_only=True):
    command: str | None = None
    event_command: str | None = None
    timeout: Positive = 10.0
    per_minute: Positive = 12.0


class Settings(Struct, frozen=True, kw_only=True):
    # Measuring
    method: Literal["mip", "nct"] = "mip"
    window: Annotated[int, Meta(ge=2, le=MAX_WINDOW)] | None = None
    """None gives `DECODER_WINDOW` or `ENCODER_WINDOW`."""
    device: str = "auto"
    threads: Annotated[int, Meta(ge=1, le=1024)] = 1
    """The consumer's CPU threads. It usually shares the machine with the model."""
    max_latency: Positive = 0.5
    smoothing: Smoothing = Smoothing()
    levels: Levels = Levels()

    # Capturing
    name: str | None = None
    tokenizer: str | None = None
    sequence: Index = 0
    """The first watched sequence of the batch."""
    samples: Count = 1
    layers: Annotated[tuple[int, ...], Meta(min_length=1)] | None = None
    every: Count = 1
    budget: Share | None = None
    lossless: bool = False
    ranks: tuple[Index, ...] | Literal["all"] = (0,)

    # Moving
    endpoint: str | None = None
    runtime_dir: str | None = None
    """Where local runs put their sockets, and are found."""
    insecure: bool = False
    curve: Curve = Curve()
    mqtt: Mqtt = Mqtt()

    # Reacting
    alert: Alert = Alert()
    tensorboard: str | None = None

    # Showing
    theme: Literal["dark", "light"] = "dark"
    ascii: bool = False
