"""`compare(replace=)`: new runs for some learners of a stored study.

The new runs are logged in a subdirectory, and the study changes only when they are all finished. After a kill it
therefore still has the old runs, and repeating the command resumes the new ones.
"""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping
from typing import override

from nbperc.comparison.records import RunKey, RunRecord
from nbperc.comparison.runner.conflicts import find_changed_learners, find_shared_conflicts
from nbperc.comparison.runner.resumption import add_automatic_goals
from nbperc.comparison.store import StudyStore
from nbperc.comparison.study import Study, merge_seeds


class ReplacementStore(StudyStore):
    """A view of a locked `store` without the runs of `labels`. It writes to the staging directory until `commit`."""

    def __init__(self, store: StudyStore, new_study: Study, labels: Collection[str]) -> None:
        super().__init__(store.path)
        self._store, self._staging = store, store.get_staging_store()
        self._stored_study, records = store.read_study()
        study = add_automatic_goals(self._stored_study, records.values()) if store.has_report else self._stored_study
        labels = study.split_labels(labels)
        self._new_labels = new_study.resolve_labels(labels)
        old_labels = {*study.resolve_labels(labels), *self._new_labels}
        learners = {
            label: new_study.learners[label] if label in old_labels else learner
            for label, learner in study.learners.items()
            if label not in old_labels or label in new_study.learners
        }
        skipped = [entry for entry in study.skipped_learners if entry["learner"] not in old_labels]
        self._study = dataclasses.replace(study, learners=learners, skipped_learners=skipped)
        self._kept_records = {key: record for key, record in records.items() if key.learner not in old_labels}
        self._staged_records: dict[RunKey, RunRecord] = {}
        with contextlib.suppress(FileNotFoundError, ValueError):  # Without usable staged runs, all are executed.
            self._resume_staged_runs(new_study)

    @override
    def read_study(self) -> tuple[Study, dict[RunKey, RunRecord]]:
        return self._study, self._kept_records | self._staged_records

    @override
    def write_snapshot(
        self, study: Study, records: Collection[RunRecord], attachments: Mapping[str, bytes], discard_existing: bool
    ) -> None:
        # The log is first, so that a kill cannot leave the runs of an earlier attempt with the new settings.
        self._staging.write_log(record for record in records if self._kept_records.get(record.key) is not record)
        self._staging.write_study_file(study)

    @override
    def append_encoded(self, log_lines: bytes, csv_rows: bytes) -> None:
        self._staging.append_to_log(log_lines)

    @override
    def write_study_file(self, study: Study) -> None:
        """Do nothing, because `commit` stores the final settings."""

    def commit(self, study: Study, records: Collection[RunRecord], attachments: Mapping[str, bytes]) -> None:
        """Replace the stored study. Raise ValueError, and keep it, if a new learner could not run at all."""
        if labels_without_runs := set(self._new_labels) - {record.key.learner for record in records}:
            skipped = next(entry for entry in study.skipped_learners if entry["learner"] in labels_without_runs)
            raise ValueError(f"{skipped['learner']} was not replaced, because it cannot run: {skipped['reason']}")
        self._store.check_inputs_preserved(study.input_paths, attachments)
        self._store.replace_derived_files(self._stored_study, attachments)  # Delete the report of the old runs.
        self._store.replace_study(study, records)

    def _resume_staged_runs(self, new_study: Study) -> None:
        staged_study, records = self._staging.read_study()
        if any(find_shared_conflicts(staged_study, new_study)):
            return
        labels = new_study.learners.keys() - find_changed_learners(staged_study, new_study).keys()
        self._staged_records = {
            key: record for key, record in records.items() if key.learner in labels and key not in self._kept_records
        }
        seeds = merge_seeds(self._study.seeds, staged_study.seeds)
        sessions = [session for session in staged_study.sessions if session not in self._study.sessions]
        if self._staged_records:
            self._study = dataclasses.replace(self._study, seeds=seeds, sessions=[*self._study.sessions, *sessions])
