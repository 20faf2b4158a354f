"""Time reading, fitting and predicting on large CSV files: `python -m benchmarks.tables`.

`read_table` is timed against `pandas.read_csv` in the same process. The commands run in subprocesses, to measure their
peak memory, and for a fixed number of iterations, so that their cost is proportional to the row count.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.markdown import print_header, print_row
from benchmarks.measurement import measure_min_seconds, measure_process
from nbperc import read_table

COLUMN_COUNT = 20
DISTINCT_ROW_COUNT = 20_000  # The rows are repeated, because formatting a million would dominate the run time.
# For each file variant, the keyword arguments of `to_csv` and `read_csv`.
CSV_OPTIONS: dict[str, dict[str, Any]] = {
    "numbers": {},
    "17 digits": {},
    "decimal commas": {"sep": ";", "decimal": ","},
    "text and missing values": {},
}


def write_csv(path: Path, variant: str, row_count: int) -> None:
    rng = np.random.default_rng(0)
    values = rng.normal(size=(DISTINCT_ROW_COUNT, COLUMN_COUNT))
    values[:, -1] = np.sin(values[:, 0]) + values[:, 1] * values[:, 2]
    frame = pd.DataFrame(values if variant == "17 digits" else values.round(4)).add_prefix("v")
    if variant == "text and missing values":
        frame["v3"], frame["v4"] = rng.choice(["north", "south", "east"], (2, DISTINCT_ROW_COUNT))
        frame["v5"] = frame["v5"].mask(frame["v5"] > 1.5)
        frame["v19"] = np.where(frame["v19"] > 0, "pass", "fail")
    header, _, body = frame.to_csv(index=False, **CSV_OPTIONS[variant]).partition("\n")
    path.write_text(f"{header}\n{body * (row_count // DISTINCT_ROW_COUNT)}")


def time_reading(path: Path, variant: str, row_count: int) -> None:
    write_csv(path, variant, row_count)
    readers = [lambda: read_table(path), lambda: pd.read_csv(path, **CSV_OPTIONS[variant])]
    nbperc_seconds, pandas_seconds = measure_min_seconds(readers, rounds=3)
    timings = f"{nbperc_seconds:.3f}", f"{pandas_seconds:.3f}", f"{nbperc_seconds / pandas_seconds:.2f}"
    print_row([variant, f"{row_count:,}", f"{path.stat().st_size / 1e6:.0f}", *timings])


def time_commands(path: Path, row_count: int) -> None:
    write_csv(path, "numbers", row_count)
    model_path = path.with_suffix(".npz")
    fit_command = "fit", "lm", "--data", path, "--max-iter", 10, "--out", model_path
    predict_command = "predict", model_path, path, "--out", path.with_name("predicted.csv")
    cells = [f"{row_count:,}"]
    for command in fit_command, predict_command:
        usage = measure_process("-m", "nbperc", *command, "--force")
        cells += [f"{usage.seconds:.1f}", f"{usage.peak_megabytes:.0f}"]
    print_row(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--only", choices=["reading", "commands"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        # The commands run first, because on Linux a child's peak memory includes its parent's at the time of the fork.
        if arguments.only != "reading":
            print_header(["Rows", "`fit`, s", "`fit`, peak MB", "`predict`, s", "`predict`, peak MB"])
            for row_count in [DISTINCT_ROW_COUNT, *arguments.rows]:
                time_commands(path, row_count)
        if arguments.only != "commands":
            print()
            print_header(["File", "Rows", "MB", "nbperc, s", "pandas, s", "Ratio"])
            for variant in CSV_OPTIONS:
                for row_count in arguments.rows:
                    time_reading(path, variant, row_count)


if __name__ == "__main__":
    main()
