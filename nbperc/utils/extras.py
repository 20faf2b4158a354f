"""The check for optional dependencies."""

import importlib.util


def require_extra(extra: str, module: str, feature: str) -> None:
    """Raise ValueError if `module` is not installed, naming the `extra` that `feature` needs."""
    if importlib.util.find_spec(module) is None:
        raise ValueError(f'{feature} needs {module}. In a clone of nbperc, run: pip install ".[{extra}]"')
