"""Checks for the optional dependencies, and says how to install those that are missing."""

from importlib.util import find_spec

from monitor.errors import ConfigError

_MODULES = {
    "hf": ("transformers", "tqdm"),
    "report": ("matplotlib", "jinja2"),
    "tensorboard": ("tensorboard",),
}


def require_extra(extra: str, feature: str) -> None:
    """Raise unless the packages of `extra`, which `feature` needs, are installed."""
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise ConfigError(
            f"{feature} needs {' and '.join(missing)}: "
            f"in your clone of phi-monitor, run pip install '.[{extra}]'"
        )
