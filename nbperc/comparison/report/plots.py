"""The public plotting methods of a study."""

from collections.abc import Collection

from nbperc.comparison.analysis.study_analysis import StudyAnalysis
from nbperc.comparison.curves import COSTS
from nbperc.errors import format_unknown_name
lazy from nbperc.comparison.analysis.dataset_runs import DatasetRuns
lazy from nbperc.comparison.analysis.pairwise import SUBSETS
lazy from nbperc.comparison.report import curve_figures, score_figures
lazy from nbperc.comparison.report.drawing import draw_chart
lazy from nbperc.utils.plotting import Figure


class StudyPlots(StudyAnalysis):
    """The figures of a study. Each learner has the same colour, dash pattern and marker in all of them."""

    def plot_convergence(self, dataset: str | None = None, cost: str | None = None) -> Figure:
        """Plot each learner's median convergence curve with its interquartile band.

        Parameters
        ----------
        dataset : str, optional
            The data set's name. Required if the study has several.
        cost : {"passes", "seconds"}, optional
            The x axis. By default there is a panel for each.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return draw_chart(curve_figures.build_convergence_chart(self._select_dataset(dataset), _select_costs(cost)))

    def plot_run_times(self, dataset: str | None = None, cost: str | None = None) -> Figure:
        """Plot the fraction of runs that have reached the goal against their cost.

        Parameters
        ----------
        dataset : str, optional
            The data set's name. Required if the study has several.
        cost : {"passes", "seconds"}, optional
            The x axis. By default there is a panel for each.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return draw_chart(curve_figures.build_run_time_chart(self._select_dataset(dataset), _select_costs(cost)))

    def plot_profiles(self, cost: str | None = None) -> Figure:
        """Plot performance profiles over all data sets and seeds.

        Parameters
        ----------
        cost : {"passes", "seconds"}, optional
            The cost to compare. By default there is a panel for each.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return draw_chart(curve_figures.build_profile_chart(list(self.datasets.values()), _select_costs(cost)))

    def plot_boxes(self, dataset: str | None = None) -> Figure:
        """Plot the final metrics of the runs, with one box per learner.

        Parameters
        ----------
        dataset : str, optional
            The data set's name. Required if the study has several.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return draw_chart(score_figures.build_box_chart(self._select_dataset(dataset)))

    def plot_ranks(self) -> Figure:
        """Plot mean ranks over the data sets, or over the seeds if there is only one data set.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return draw_chart(score_figures.build_rank_chart(self))

    def plot_critical_difference(self, rows: str = "test") -> Figure:
        """Plot mean ranks over the data sets, joining the learners that are within Nemenyi's critical difference.

        Parameters
        ----------
        rows : {"test", "training"}
            The rows whose metric is ranked.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return draw_chart(score_figures.build_critical_difference_chart(self, _select_name("rows", rows, SUBSETS)))

    def plot_series(self, name: str, dataset: str | None = None) -> Figure:
        """Plot the median and quartiles of a recorded series against passes.

        Parameters
        ----------
        name : str
            "diversity", "validation_loss", or a name that a solver passed to `objective.record`.
        dataset : str, optional
            The data set's name. Required if the study has several.

        Returns
        -------
        matplotlib.figure.Figure
        """
        runs = self._select_dataset(dataset)
        return draw_chart(curve_figures.build_series_chart(runs, _select_name("series", name, runs.series_by_name)))

    def plot_sensitivity(self, key: str | None = None) -> Figure:
        """Plot the mean of the tested metrics against the values of a swept key.

        Parameters
        ----------
        key : str, optional
            A key of the sweep. Required if it has several.

        Returns
        -------
        matplotlib.figure.Figure
        """
        key = _select_name("swept key", key, self.study.sweep_columns, parameter="key")
        return draw_chart(score_figures.build_sensitivity_chart(self, key))

    def _select_dataset(self, name: str | None) -> DatasetRuns:
        return self.datasets[_select_name("data set", name, self.datasets, parameter="dataset")]


def _select_name(kind: str, name: str | None, names: Collection[str], parameter: str = "name") -> str:
    """Return `name` if it is among `names`, or the only one if it is None."""
    if not names:
        raise ValueError(f"The study has no {kind}.")
    if name is None and len(names) > 1:
        raise ValueError(f"{parameter} is required, because the study has several: {', '.join(names)}.")
    if name is not None and name not in names:
        raise ValueError(format_unknown_name(kind, name, names))
    return next(iter(names)) if name is None else name


def _select_costs(cost: str | None) -> tuple[str, ...]:
    return COSTS if cost is None else (_select_name("cost", cost, COSTS),)
