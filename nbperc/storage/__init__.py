"""Save, load and export fitted models. docs/reference.md specifies the format, which all later releases must read."""

from nbperc.storage.models import load, save

__all__ = ["load", "save"]
