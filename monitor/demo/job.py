"""What `phi-monitor demo` asks of its child process."""

from msgspec import Struct

TRAINING_STEPS = 480
FAULT_STEPS = 800
"""Midway through these, the model has learned to copy and has settled."""
TOKENS_PAST_WINDOW = 256
PROMPT = "The most surprising thing about the human brain is"


class Job(Struct, frozen=True, kw_only=True):
    model: str | None = None
    """A Hugging Face model to generate with, or None to train the demo model."""
    prompt: str = PROMPT
    steps: int | None = None
    seed: int = 0
    fault_at: int | None = None
    """The first cycle in which one head is broken."""
    paced: bool = False
    """Go slowly enough for a person to follow."""
