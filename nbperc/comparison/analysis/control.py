"""Wins, ties and losses of the control against each other learner.

The tests are those of all pairs, but Holm's correction covers only the control's pairs (Demšar, 2006).
"""

import numpy as np
import pandas as pd

from nbperc.comparison.analysis import pairwise

CONTROL_COLUMNS = "control", "learner", "pairs", "p", "p_holm", "control_outcome"
OUTCOMES = "win", "tie", "loss"


def select_control_pairs(pairs: pd.DataFrame, control: str) -> pd.DataFrame:
    """Return `CONTROL_COLUMNS` for the `pairs` that include `control`. A non-significant difference is a tie."""
    pairs = pairwise.add_holm_columns(pairs[(pairs["first"] == control) | (pairs["second"] == control)])
    win, tie, loss = OUTCOMES
    return pairs.assign(
        control=control,
        learner=pairs["second"].where(pairs["first"] == control, pairs["first"]),
        control_outcome=np.select([pairs["better"] == control, pairs["better"].isna()], [win, tie], loss),
    )[list(CONTROL_COLUMNS)]
