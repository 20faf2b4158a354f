"""Replicate published experiments. NBPERC_REFERENCE_DATA must be set to the reference data directory."""

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks.markdown import print_header, print_row
from benchmarks.published import encoders, matlab, proben1, sonar

EXPERIMENTS = {"proben1": proben1, "encoders": encoders, "sonar": sonar, "matlab": matlab}


def main(argv: Sequence[str] | None = None) -> int:
    """Print each experiment's table. Return 1 if a PROBEN1 test error exceeds its bound, and otherwise 0."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.published", description=__doc__)
    parser.add_argument("experiments", nargs="*", metavar="EXPERIMENT", help=f"{', '.join(EXPERIMENTS)} (default: all)")
    parser.add_argument("--runs", type=int, help="runs per table row (default: depends on the experiment)")
    arguments = parser.parse_args(argv)
    data_directory = Path(os.environ.get("NBPERC_REFERENCE_DATA", ""))
    if not (data_directory / "published").is_dir():
        parser.error("set NBPERC_REFERENCE_DATA to the directory that contains proben1/ and published/")
    if unknown_names := set(arguments.experiments) - set(EXPERIMENTS):
        parser.error(f"unknown experiment {min(unknown_names)!r}; choose from {', '.join(EXPERIMENTS)}")
    if arguments.runs is not None and arguments.runs < 2:
        parser.error(f"--runs must be at least 2 to compute a standard deviation; got {arguments.runs}")
    exit_status = 0
    for name in arguments.experiments or EXPERIMENTS:
        experiment = EXPERIMENTS[name]
        table = experiment.run_experiment(data_directory, arguments.runs or experiment.DEFAULT_RUN_COUNT)
        print(f"## {name}\n")
        print_header(list(table.columns))
        for row in table.itertuples(index=False):
            print_row(row)
        print(flush=True)
        if experiment is proben1 and (table["Within bound"] == "no").any():
            exit_status = 1
    return exit_status


if __name__ == "__main__":
    sys.exit(main())
