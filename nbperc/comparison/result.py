"""`Result`: the analysis of a study, with its text output, figures and storage."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self, override

from nbperc.comparison.records import RunKey
from nbperc.comparison.report.plots import StudyPlots
from nbperc.comparison.store import StudyStore
from nbperc.comparison.store.export import check_export_directory, write_export
from nbperc.comparison.study import Study
from nbperc.errors import format_unknown_name
from nbperc.parallel.prange_scheduler import get_thread_count
lazy from nbperc.comparison.report.ioh import render_ioh_files
lazy from nbperc.comparison.report.page import render_notebook_summary, render_report_files
lazy from nbperc.comparison.report.text import format_summary, format_verdict
lazy from nbperc.comparison.runner.refit import refit_run
lazy from nbperc.comparison.runner.run_config import RunConfigs


class Result(StudyPlots):
    """The runs of a comparison, with their tables, statistical tests and figures.

    `compare` and `load_result` return one. Printing it shows the summary tables and the verdict.

    Attributes
    ----------
    runs : DataFrame
        One row per run, with the columns of runs.csv.
    curves : DataFrame
        Each run's lowest training loss so far against passes and seconds.
    trials : DataFrame
        One row per tuning trial.
    skipped : list of str
        The learners that could not run on a data set, with the reason.
    study : Study
        The settings.
    folder : Path or None
        The study directory, if the result is stored.
    """

    folder: Path | None = None
    run_configs: RunConfigs = MappingProxyType({})  # The data and learners, if this process executed the study.

    def verdict(self) -> str:
        """Return the conclusions of the statistical tests as text."""
        return format_verdict(self)

    def select_learners(self, labels: str | Iterable[str]) -> Self:
        """Return a copy with only some learners. Its tests and ranks are computed among them.

        Parameters
        ----------
        labels : str or list of str
            The learners' labels. The base label of a sweep selects all its learners.

        Returns
        -------
        Result
        """
        return self._copy_with_study(self.study.select_learners(labels))

    @override
    def with_goal(self, goal: float | Mapping[str, float]) -> Self:
        return self._copy_with_study(super().with_goal(goal).study)

    def refit_model(self, learner: str, dataset: str, seed: int, fold: int = 0) -> Any:
        """Repeat one run, with its training rows, initial weights and tuned options, and return its estimator.

        A loaded study reads its data file and executes its custom solver's file again.

        Parameters
        ----------
        learner, dataset : str
            The learner's label and the data set's name.
        seed, fold : int
            The run's seed and fold index, as in `runs`.

        Returns
        -------
        estimator
            The fitted model. It takes the data set's `X`, and predicts its labels or targets.

        Raises
        ------
        ValueError
            If the study has no such run, or was loaded and its data or learner cannot be found unchanged.
        DivergenceError
            If the run diverged.
        """
        if learner not in self.study.learners:
            raise ValueError(format_unknown_name("learner label", learner, self.study.learners))
        if dataset not in self.study.datasets:
            raise ValueError(format_unknown_name("data set", dataset, self.study.datasets))
        key = RunKey(learner, dataset, seed, fold)
        if (record := next((record for record in self.records if record.key == key), None)) is None:
            raise ValueError(f"The study has no run of {learner} on {dataset} with seed={seed!r} and fold={fold!r}.")
        return refit_run(self.study, record, self.run_configs, self.folder)

    def save(self, path: str | os.PathLike, overwrite: bool = False) -> Path:
        """Write the runs, figures, tables and `report.html` to a directory.

        Parameters
        ----------
        path : str or path
            The output directory.
        overwrite : bool
            Write to `path` even if it is not empty, and discard any study in it.

        Returns
        -------
        Path
            The path of `report.html`.

        Raises
        ------
        FileExistsError
            If `path` contains a study or other files, and `overwrite` is false.
        """
        with StudyStore(Path(path)).acquire_lock(overwrite) as store:
            if store.has_study and not overwrite:
                raise FileExistsError(f"{path} contains a study. Choose another directory, or pass overwrite=True.")
            store.write_snapshot(self.study, self.records, self.attachments, discard_existing=True)
            return self.write_report(store)

    def write_report(self, store: StudyStore, core_count: int = 1, subset: Result | None = None) -> Path:
        """Write all derived files and return the path of `report.html`. `store` must be locked and have this study.

        With a `subset` of the learners, the report shows only those, but study.json and runs.csv keep all.
        """
        files = render_report_files(subset or self, core_count)
        store.replace_derived_files(self.study, self.attachments | files)
        store.write_runs_csv(self.records)
        self.folder = store.path
        return store.path / "report.html"

    def _copy_with_study(self, study: Study) -> Self:
        result = type(self)(study, self.records, self.attachments)
        result.folder, result.run_configs = self.folder, self.run_configs
        return result

    def __getstate__(self) -> dict[str, Any]:
        """Omit the data and the learners, which can be large or impossible to pickle."""
        return {name: value for name, value in vars(self).items() if name != "run_configs"}

    def __repr__(self) -> str:
        return format_summary(self)

    def _repr_html_(self) -> str:
        return render_notebook_summary(self)


def load_result(path: str | os.PathLike) -> Result:
    """Load a finished or unfinished study.

    Parameters
    ----------
    path : str or path
        A directory written by `compare` or `Result.save`.

    Returns
    -------
    Result

    Raises
    ------
    FileNotFoundError
        If `path` has no study.json.
    ValueError
        If the study is corrupt, has a newer format version, or has no finished run.
    """
    store = StudyStore(Path(path))
    study, records = store.read_study()
    result = Result(study, records.values(), store.read_attachments(study))
    if all(key.trial is not None for key in records):
        raise ValueError(f"{path} contains no finished run. Repeat the original command to resume the study.")
    result.folder = store.path
    return result


def rebuild_report(
    path: Path,
    goal: Any = None,
    n_jobs: int | None = None,
    metric: str | None = None,
    control: str | None = None,
    only: Iterable[str] | None = None,
    ioh_directory: Path | None = None,
) -> Result:
    """Regenerate the report in a study directory, without training, and return the result that it shows.

    `goal`, `metric` and `control` are stored. `only` restricts the report and the export to some learners.
    """
    store = StudyStore(path)
    store.require_study()
    if ioh_directory:
        check_export_directory(ioh_directory, store.path)
    with store.acquire_lock():
        loaded = load_result(path).with_goal(goal)
        result = loaded._copy_with_study(loaded.study.with_analysis(metric, control))
        shown = result.select_learners(only) if only else result
        if not shown.records:
            raise ValueError(f"{path} contains no finished run of {', '.join(shown.study.learners)}.")
        if control and shown.study.control != result.study.control:
            raise ValueError(f"The control, {result.study.control}, must be among the learners of --only.")
        if ioh_directory:
            export_ioh(shown, ioh_directory)
        result.write_report(store, get_thread_count(n_jobs), shown)
    return shown


def export_ioh(result: Result, directory: Path) -> None:
    """Write the curves of a stored `result` to `directory` in IOHprofiler's format."""
    assert result.folder is not None
    write_export(directory, result.folder, render_ioh_files(result))
