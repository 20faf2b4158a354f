"""The study directory.

The primary files are study.json (the settings) and log.jsonl (one line per run, appended when the run finishes). All
other files are derived from them and can be regenerated. Files are replaced atomically, and a lock admits one writer.
"""

import contextlib
import json
import re
import shutil
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

lazy import filelock

from nbperc.comparison.records import RUN_COLUMNS, RunKey, RunRecord
from nbperc.comparison.store.schema import CHECKSUM_KEY, compute_key_checksum, validate_record, validate_study_document
from nbperc.comparison.study import Study
from nbperc.utils import atomic
from nbperc.utils.csv_writer import encode_csv_rows

FORMAT_VERSION = 2

_LOCK_FILE = ".lock"
_STUDY_FILE = "study.json"
_LOG_FILE = "log.jsonl"
_RUNS_FILE = "runs.csv"
_STAGING_DIRECTORY = ".replacement"  # The new runs of an unfinished `compare(replace=)`.
# A complete new version of the three files above. They take precedence until they are moved into the study directory.
_COMMIT_DIRECTORY = ".commit"
_REPORT_FILE = "report.html"
_REPORT_DIRECTORIES = "figures", "tables"
RESERVED_NAMES = _STUDY_FILE, _LOG_FILE, _RUNS_FILE, _REPORT_FILE, *_REPORT_DIRECTORIES
# A path listed in study.json is read or deleted only if it matches, so it cannot point outside the directory.
_DERIVED_FILE_PATTERN = re.compile(r"(?:figures/|tables/)?\w[\w.\-]*")


def check_output_directory(path: Path, overwrite: bool) -> None:
    """Raise OSError unless a comparison can write to `path` now, which includes acquiring its lock."""
    _validate_output_directory(path, overwrite)
    if (path / _LOCK_FILE).exists():
        with StudyStore(path).acquire_lock(overwrite):
            pass


def _validate_output_directory(path: Path, overwrite: bool) -> None:
    """Raise OSError unless `path` is writable and, without `overwrite`, is new, empty or a study directory."""
    if path.exists() and not path.is_dir():
        raise FileExistsError(f"{path} is a file, but the output of a comparison must be a directory.")
    atomic.check_writable(path / _STUDY_FILE, overwrite=True)
    if not overwrite and not (path / _STUDY_FILE).exists() and any(path.glob("[!.]*")):
        raise FileExistsError(
            f"{path} contains other files. Choose another directory, or write to this one anyway (--force)."
        )


class StudyStore:
    """Reads and writes a study directory. Call the methods that write only inside `acquire_lock`."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()
        self._derived_files: list[str] = []
        self._sweep_columns: dict[str, dict[str, Any]] = {}  # Those of the study that was last written.

    @property
    def has_study(self) -> bool:
        return (self.path / _STUDY_FILE).exists()

    @property
    def has_report(self) -> bool:
        return (self.path / _REPORT_FILE).exists()

    def check_inputs_preserved(self, input_paths: Iterable[Path], attachment_names: Iterable[str] = ()) -> None:
        """Raise ValueError if an input is, or is linked to, a file that a study here may replace or delete."""
        if not (existing_inputs := [path for path in input_paths if path.is_file()]):
            return
        names = _LOCK_FILE, *RESERVED_NAMES, *attachment_names, *self._read_derived_names()
        output_paths = [self.path / name for name in names]
        output_paths += [path for name in _REPORT_DIRECTORIES for path in (self.path / name).glob("*")]
        for output_path in filter(Path.is_file, output_paths):
            if any(map(output_path.samefile, existing_inputs)):
                raise ValueError(
                    f"{output_path} is an input of this study, and its output in {self.path} could overwrite it. "
                    "Choose another directory, or move the file."
                )

    def require_study(self) -> None:
        if not self.has_study:
            raise FileNotFoundError(f"{self.path} is not a study directory: it has no {_STUDY_FILE}.")

    @contextlib.contextmanager
    def acquire_lock(self, overwrite: bool = False) -> Iterator[Self]:
        """Lock the directory for writing. The operating system releases the lock if the process is killed."""
        _validate_output_directory(self.path, overwrite)
        is_new_directory = not self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / _LOCK_FILE).acquire(blocking=False)
        except filelock.Timeout:
            raise BlockingIOError(
                f"Another comparison is writing to {self.path}. Wait for it to finish, or choose another directory."
            ) from None
        try:
            with lock:
                self._finish_commit()
                self._derived_files = self._read_derived_names()
                yield self
        finally:
            if not self.has_study:
                with contextlib.suppress(OSError):
                    (self.path / _LOCK_FILE).unlink(missing_ok=True)
                    if is_new_directory:
                        self.path.rmdir()

    def read_study(self) -> tuple[Study, dict[RunKey, RunRecord]]:
        """Return the study and the records of its finished runs and trials."""
        study = self.read_settings()
        return study, self._read_log(study)

    def read_settings(self) -> Study:
        """Return the contents of study.json. Raise ValueError if it is damaged or has a newer format version."""
        self.require_study()
        try:
            document = json.loads(self._locate_file(_STUDY_FILE).read_bytes())
            if document["format"] <= FORMAT_VERSION:
                validate_study_document(document)
                return Study.from_dict(document)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                f"{self.path / _STUDY_FILE} is damaged, or was not written by nbperc: {_describe_damage(error)}."
            ) from error
        raise ValueError(
            f"{self.path} has format version {document['format']}, but this nbperc reads versions up to "
            f"{FORMAT_VERSION}. Upgrade nbperc."
        )

    def read_attachments(self, study: Study) -> dict[str, bytes]:
        names = [name for dataset in study.datasets.values() for name in dataset["attachments"]]
        paths = [self.path / name for name in names if _DERIVED_FILE_PATTERN.fullmatch(name)]
        return {path.name: path.read_bytes() for path in paths if path.is_file()}

    def write_snapshot(
        self, study: Study, records: Collection[RunRecord], attachments: Mapping[str, bytes], discard_existing: bool
    ) -> None:
        """Write the study and its records so far, and delete the report, which further runs would make stale."""
        self.check_inputs_preserved(study.input_paths, attachments)
        if discard_existing and self.has_study:
            self.write_log([])  # Truncate first, so that a kill cannot leave the old runs with the new settings.
            self._delete_staged_runs()
        self.replace_derived_files(study, attachments)
        self.write_log(records)
        self.write_runs_csv(records)

    def append_encoded(self, log_lines: bytes, csv_rows: bytes) -> None:
        """Append the result of `encode_records` to log.jsonl and runs.csv."""
        self.append_to_log(log_lines)
        self._append_to_file(_RUNS_FILE, csv_rows)

    def append_to_log(self, log_lines: bytes) -> None:
        self._append_to_file(_LOG_FILE, log_lines)

    def get_staging_store(self) -> StudyStore:
        """Return the store for runs that are not yet part of the study. `replace_study` deletes it."""
        return StudyStore(self.path / _STAGING_DIRECTORY)

    def replace_study(self, study: Study, records: Collection[RunRecord]) -> None:
        """Replace the settings and the records together: after a kill, readers get all the old or all the new."""
        draft = StudyStore(self.path / _STAGING_DIRECTORY / _COMMIT_DIRECTORY)
        draft._derived_files = self._derived_files
        draft.write_log(records)
        draft.write_study_file(study)
        draft.write_runs_csv(records)
        with self._explain_write_errors(_COMMIT_DIRECTORY) as path:
            draft.path.replace(path)
        self._finish_commit()

    def replace_derived_files(self, study: Study, files: Mapping[str, bytes]) -> None:
        """Write `files` and delete the previous derived files. Files that study.json does not list are preserved."""
        for name in set(self._derived_files) - files.keys():
            with self._explain_write_errors(name) as path:
                path.unlink(missing_ok=True)
        self._derived_files = list(files)
        self.write_study_file(study)
        for name, content in files.items():
            self._write_file(name, content)

    def write_study_file(self, study: Study) -> None:
        self._sweep_columns = study.sweep_columns
        document = {"format": FORMAT_VERSION} | study.to_dict() | {"files": self._derived_files}
        document[CHECKSUM_KEY] = compute_key_checksum(document)
        self._write_file(_STUDY_FILE, json.dumps(document, indent=2).encode() + b"\n")

    def write_log(self, records: Iterable[RunRecord]) -> None:
        with self._explain_write_errors(_LOG_FILE) as path, atomic.open_atomic_writer(path, overwrite=True) as log_file:
            log_file.writelines(record.to_json_line() for record in records)

    def write_runs_csv(self, records: Iterable[RunRecord]) -> None:
        """Write runs.csv. Call `write_study_file` first, because the study determines the columns."""
        with self._explain_write_errors(_RUNS_FILE) as path, atomic.open_atomic_writer(path, overwrite=True) as file:
            file.write(encode_csv_rows([(*RUN_COLUMNS, *self._sweep_columns)]))
            file.write(encode_csv_rows(_generate_csv_rows(self._sweep_columns, records)))

    def _locate_file(self, name: str) -> Path:
        committed_path = self.path / _COMMIT_DIRECTORY / name
        return committed_path if committed_path.exists() else self.path / name

    def _finish_commit(self) -> None:
        """Move the files that `replace_study` committed into the study directory, also after a kill."""
        if (commit_directory := self.path / _COMMIT_DIRECTORY).is_dir():
            self._delete_staged_runs()
            for name in _LOG_FILE, _RUNS_FILE, _STUDY_FILE:
                with self._explain_write_errors(name) as path, contextlib.suppress(FileNotFoundError):
                    (commit_directory / name).replace(path)
            shutil.rmtree(commit_directory)

    def _delete_staged_runs(self) -> None:
        shutil.rmtree(self.path / _STAGING_DIRECTORY, ignore_errors=True)

    @contextlib.contextmanager
    def _explain_write_errors(self, name: str) -> Iterator[Path]:
        """Yield the path of the file `name`. An OSError is re-raised with that path and the steps to resume."""
        try:
            yield self.path / name
        except OSError as error:
            explained = type(error)(
                f"Cannot write {self.path / name}: {(error.strerror or str(error)).rstrip('.')}. Stored runs are kept. "
                f"To resume, fix the cause and repeat the command with --out {self.path} and without --force."
            )
            explained.errno = error.errno
            raise explained from error

    def _write_file(self, name: str, content: bytes) -> None:
        with self._explain_write_errors(name) as path:
            atomic.write_atomically(path, content, overwrite=True)

    def _append_to_file(self, name: str, content: bytes) -> None:
        with self._explain_write_errors(name) as path, path.open("ab") as file:
            file.write(content)

    def _read_log(self, study: Study) -> dict[RunKey, RunRecord]:
        log_path = self._locate_file(_LOG_FILE)
        if not log_path.exists():
            if not (self.path / _RUNS_FILE).exists():  # The process was killed before its first run.
                return {}
            raise ValueError(f"{log_path}, the log of the runs, is missing. Restore it, or choose another directory.")
        records, problems = {}, []
        with log_path.open("rb") as log_file:
            for line_number, line in enumerate(log_file, 1):
                try:
                    record = RunRecord.from_json_line(line)
                    validate_record(record, study)
                except (ValueError, KeyError, TypeError) as error:
                    if line.endswith(b"\n") and not line.isspace():  # A kill can truncate the last line.
                        problems.append(f"line {line_number}: {_describe_damage(error)}")
                else:
                    records[record.key] = record
        if problems:
            warnings.warn(
                f"{log_path} is damaged ({problems[0]}). The runs on damaged lines ({len(problems):,}) count as "
                "missing. Repeat the study's command to execute them again.",
                stacklevel=3,
            )
        return records

    def _read_derived_names(self) -> list[str]:
        """Return the files that study.json lists, or none if it is unreadable, which `read_settings` reports."""
        try:
            listed_names = json.loads((self.path / _STUDY_FILE).read_bytes())["files"]
            return list(filter(_DERIVED_FILE_PATTERN.fullmatch, listed_names if isinstance(listed_names, list) else []))
        except OSError, ValueError, KeyError, TypeError:
            return []


def encode_records(sweep_columns: Mapping[str, dict], records: Collection[RunRecord]) -> tuple[bytes, bytes]:
    """Return the lines of log.jsonl and the rows of runs.csv. Workers call this, so that the parent only writes."""
    log_lines = b"".join(record.to_json_line() for record in records)
    return log_lines, encode_csv_rows(_generate_csv_rows(sweep_columns, records))


def _generate_csv_rows(sweep_columns: Mapping[str, dict], records: Iterable[RunRecord]) -> Iterator[list[Any]]:
    for record in records:
        if record.key.trial is None:
            swept_values = [values.get(record.key.learner) for values in sweep_columns.values()]
            yield [*map(record.to_row().get, RUN_COLUMNS), *swept_values]


def _describe_damage(error: Exception) -> str:
    return f"the key {error} is missing" if isinstance(error, KeyError) else str(error)
