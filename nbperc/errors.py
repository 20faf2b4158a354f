"""The package's exceptions and warnings, and the message for an unknown name."""

from collections.abc import Iterable
lazy import difflib


class DivergenceError(RuntimeError):
    """Training produced non-finite or exploding weights or losses.

    Attributes
    ----------
    iterations : int
        The iterations completed before the divergence.
    passes, seconds : float
        The cost of the training up to that point.
    """

    iterations = 0
    passes = 0.0
    seconds = 0.0


class ExtrapolationWarning(UserWarning):
    """Some rows to predict have inputs far outside the range of the training rows."""


class UnfitLearnerError(ValueError):
    """The learner does not support this task or network, although another learner does."""


def format_unknown_name(category: str, name: object, valid_names: Iterable[str]) -> str:
    """Return the error message for an unknown name, with the closest valid name or else all of them."""
    valid_names = list(valid_names)
    if matches := difflib.get_close_matches(str(name).lower(), valid_names, n=1):
        return f"Unknown {category} {name!r}. Did you mean {matches[0]!r}?"
    return f"Unknown {category} {name!r}. Choose from: {', '.join(valid_names)}."
