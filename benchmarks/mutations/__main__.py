"""Commit each source mutation on top of HEAD in a scratch clone, and check what `nbperc regressions` reports."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measurement import PROJECT_ROOT
from benchmarks.mutations.definitions import MUTATIONS, SourceMutation

_MARKER_FILE = "mutation-clone"  # Created in the scratch clone's .git, so that no other clone is ever reset.
_GIT_CONFIG = "-c", "user.name=mutations", "-c", "user.email=mutations@example.invalid", "-c", "commit.gpgsign=false"
_REGRESSION_LABELS = "WORSE", "FAILS", "DISAPPEARED"


def run_git(repository: Path, *arguments: str) -> None:
    subprocess.run(["git", *_GIT_CONFIG, *arguments], cwd=repository, check=True, stdout=subprocess.DEVNULL)


def prepare_clone(clone: Path) -> None:
    marker_path = clone / ".git" / _MARKER_FILE
    if not marker_path.exists():
        run_git(PROJECT_ROOT, "clone", "--quiet", ".", str(clone))
        marker_path.touch()
    run_git(clone, "fetch", "--quiet", str(PROJECT_ROOT), "HEAD")


def parse_regressed_names(output: str) -> set[str]:
    """Return the learners and kernel cases that the table printed by `nbperc regressions` reports as regressed."""
    rows = [line.split() for line in output.splitlines()]
    return {row[1] for row in rows if row and row[0] in _REGRESSION_LABELS}


def check_mutation(clone: Path, name: str, mutation: SourceMutation, run_all_benchmarks: bool) -> bool:
    """Commit the mutation, run the gate, and return whether its exit status and its table are as expected."""
    run_git(clone, "checkout", "--quiet", "--force", "--detach", "FETCH_HEAD")
    mutation.apply_to_checkout(clone)
    run_git(clone, "commit", "--quiet", "--all", "--message", f"Apply mutation {name}")
    command = [sys.executable, "-m", "nbperc", "regressions", "HEAD~1", "HEAD"]
    if not run_all_benchmarks:
        command += ["--bench", f"'({'|'.join(mutation.regressed + mutation.unaffected)})'"]
    start_time = time.monotonic()
    process = subprocess.run(command, cwd=clone, stdout=subprocess.PIPE, encoding="utf-8")
    reported_names = parse_regressed_names(process.stdout)
    expected_status = 1 if mutation.regressed else 0
    passed = (
        process.returncode == expected_status
        and reported_names.issuperset(mutation.regressed)
        and reported_names.isdisjoint(mutation.unaffected)
    )
    summary = f"{name}: {'as expected' if passed else 'UNEXPECTED'}, exit status {process.returncode}"
    print(f"{process.stdout}==> {summary}, {time.monotonic() - start_time:.0f} s\n", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutations", description=__doc__)
    parser.add_argument("mutations", nargs="*", help=f"default: all of {', '.join(MUTATIONS)}")
    parser.add_argument("--whole", action="store_true", help="run all benchmarks, not only those a mutation lists")
    parser.add_argument("--repeats", type=int, default=1, help="number of gate runs per mutation")
    parser.add_argument("--scratch", type=Path, help="keep the clone in this directory, to reuse its compiled code")
    arguments = parser.parse_args()
    if unknown_names := sorted(set(arguments.mutations) - set(MUTATIONS)):
        parser.error(f"unknown mutation: {', '.join(unknown_names)}")
    names = [name for name in arguments.mutations or MUTATIONS for _ in range(arguments.repeats)]
    with tempfile.TemporaryDirectory() as temporary_directory:
        clone = (arguments.scratch or Path(temporary_directory)).absolute()
        prepare_clone(clone)
        passed_count = sum(check_mutation(clone, name, MUTATIONS[name], arguments.whole) for name in names)
    print(f"{passed_count} of {len(names)} gate runs gave the expected result.")
    return int(passed_count < len(names))


if __name__ == "__main__":
    sys.exit(main())
