"""Command output: to the `--out` file, to standard output, or to a new directory."""

import contextlib
import datetime
import itertools
import sys
from collections.abc import Iterable
from pathlib import Path

from nbperc.utils import atomic
from nbperc.utils.escaping import escape_terminal
lazy from nbperc.comparison.result import Result

_DEFAULT_RUNS_DIRECTORY = Path("reports", "runs")
_FORMAT_SUFFIXES = frozenset(
    {".arff", ".db", ".feather", ".h5", ".hdf5", ".mat", ".npy", ".npz", ".ods", ".parquet", ".tsv", ".xls", ".xlsx"}
    | {".joblib", ".keras", ".onnx", ".pickle", ".pkl", ".pmml", ".pt", ".pth", ".safetensors", ".tflite"}
    | {".c", ".cpp", ".h", ".js", ".m", ".py", ".html", ".json", ".jsonl", ".pdf", ".png", ".xml", ".yaml"}
    | {".bz2", ".gz", ".xz", ".zip", ".zst"}
)


def check_output_suffix(output_path: Path | None, suffix: str, description: str, is_strict: bool = False) -> None:
    """Raise ValueError if the extension names a format other than `suffix`, or with `is_strict`, if it differs."""
    if output_path is None or (actual := output_path.suffix.lower()) in ("", suffix):
        return
    if is_strict or actual in _FORMAT_SUFFIXES:
        raise ValueError(
            f"{description}, but --out has the extension {output_path.suffix}. Use {output_path.with_suffix(suffix)}."
        )


def check_output_path(output_path: Path | None, force: bool, input_paths: Iterable[Path | None]) -> None:
    """Raise an error if `output_path` cannot be written, or if it is one of `input_paths`, even with `force`."""
    if output_path is None:
        return
    expanded_paths = (path.expanduser() for path in input_paths if path is not None)
    if output_path.is_file() and any(path.is_file() and output_path.samefile(path) for path in expanded_paths):
        raise ValueError(f"--out {output_path} would overwrite an input of this command. Choose another path.")
    atomic.check_writable(output_path, force)


def write_output(content: bytes, output_path: Path | None, force: bool) -> None:
    """Write `content` to `output_path`, or to standard output if that is None."""
    if output_path is not None:
        return atomic.write_atomically(output_path, content, force)
    sys.stdout.flush()
    sys.stdout.buffer.write(content)  # Bypass the locale's encoding, so that the bytes equal those written to a file.
    sys.stdout.buffer.flush()


def create_run_directory(parent: Path = _DEFAULT_RUNS_DIRECTORY) -> Path:
    """Create a directory named after the current time. `mkdir` is atomic, so concurrent commands get distinct ones."""
    parent.mkdir(parents=True, exist_ok=True)
    timestamp = datetime.datetime.now().strftime("%Y-%m-%d-%H%M%S")
    for attempt in itertools.count(1):
        directory = parent / (timestamp if attempt == 1 else f"{timestamp}-{attempt}")
        with contextlib.suppress(FileExistsError):
            directory.mkdir()
            break
    return directory


def print_result(result: Result) -> None:
    """Print a comparison's summary to standard output, and its skipped learners and report path to standard error."""
    print(result)
    for reason in result.skipped:
        print(f"Skipped {escape_terminal(reason)}", file=sys.stderr)
    print(f"Report: {Path(result.folder or '', 'report.html')}", file=sys.stderr)
