import numpy as np
import pandas as pd

from nbperc import read_table


def draw_noise(row_count, seed=0):
    return np.random.default_rng(seed).normal(size=row_count).round(3)


def write_columns(directory, columns, name="table.csv"):
    path = directory / name
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def read_columns(directory, columns, **options):
    """Write a dict of columns as CSV, and read it back as a `Table`."""
    return read_table(write_columns(directory, columns), **options)
