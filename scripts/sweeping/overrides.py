"""What the general rules get wrong for some types."""

from typing import Any

CONFIGS: dict[str, dict[str, Any]] = {}
"""Values to set after shrinking, wherever a configuration of the type occurs."""
