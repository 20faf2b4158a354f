"""The report: a self-contained HTML page, and its figures and tables as separate files."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import jinja2

import nbperc
from nbperc.comparison.analysis.dataset_runs import DatasetRuns
from nbperc.comparison.analysis.pairwise import SUBSETS
from nbperc.comparison.analysis.study_analysis import StudyAnalysis
from nbperc.comparison.curves import COSTS
from nbperc.comparison.report import curve_figures, score_figures, study_tables, tables
from nbperc.comparison.report.formatting import create_slugs
from nbperc.comparison.report.method import describe_method, describe_settings
from nbperc.comparison.report.rendering import ChartBuilder, render_figures
from nbperc.comparison.report.table import ReportTable, label_table
from nbperc.comparison.report.verdict import build_verdict_sections

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("nbperc.comparison.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["base64"] = lambda content: base64.b64encode(content).decode()

_BANDS_CAPTION = (
    "Each line is the median over the runs, and its band is the interquartile range; with more than six lines, only "
    "the control has a band. A finished run keeps its final value."
)
_CAPTIONS = {
    "convergence": f"Convergence. {_BANDS_CAPTION}",
    "series": f"A series that was recorded during training. {_BANDS_CAPTION}",
    "sensitivity": "Sensitivity to a swept key. A point is the mean over a learner’s finished runs, and a line joins "
    "learners that differ in that key. A control that is not swept is a horizontal line.",
    "critical-difference": "Critical-difference diagram. A bar joins learners whose mean ranks differ by less than "
    "Nemenyi’s critical difference. That test depends on which other learners are included, so the verdict uses sign "
    "tests instead.",
    "run-times": "Run-time distributions: the fraction of runs that have reached the goal. If a line ends below 100%, "
    "some runs never reached it.",
    "boxes": "The final results of the runs. A box shows the quartiles and the median; whiskers extend to the "
    "furthest run within 1.5 times the interquartile range.",
    "ranks": "Mean ranks. Each p-value is from the paired test against the best learner, after Holm’s correction.",
    "profiles": "Performance profiles: the fraction of problems (a data set, a split and initial weights) on which a "
    "network reached the goal within a multiple of the best network’s cost. Higher is better; the value at 1 shows "
    "how often it was the best.",
}


@dataclass(frozen=True)
class ReportFigure:
    """A figure that has not been plotted yet. `kind` selects the caption, and `variant` distinguishes file names."""

    kind: str
    build_chart: ChartBuilder
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.variant}" if self.variant else self.kind

    @property
    def caption(self) -> str:
        return _CAPTIONS[self.kind]


@dataclass
class ReportSection:
    title: str
    file_prefix: str
    datasets: list[DatasetRuns]
    items: list[ReportTable | ReportFigure]
    paragraphs: list[str] = field(default_factory=list)
    attachment_captions: dict[str, str] = field(default_factory=dict)  # By file name.


def render_report_files(analysis: StudyAnalysis, core_count: int) -> dict[str, bytes]:
    """Return the file contents by relative path. report.html is last, so its links are valid once it is written."""
    sections = list(_build_sections(analysis))
    items = {section.file_prefix + item.name: item for section in sections for item in section.items}
    builders = {name: item.build_chart for name, item in items.items() if isinstance(item, ReportFigure)}
    files: dict[str, bytes] = {}
    for name, contents in zip(builders, render_figures(list(builders.values()), core_count), strict=True):
        files |= {f"figures/{name}.{extension}": content for extension, content in contents.items()}
    for section in sections:
        for item in section.items:
            if isinstance(item, ReportTable):
                table, path = label_table(item, section.datasets), f"tables/{section.file_prefix}{item.name}"
                files |= {f"{path}.csv": table.to_csv(), f"{path}.tex": table.to_latex()}
    html = _TEMPLATES.get_template("report.html").render(
        analysis=analysis,
        verdict_sections=build_verdict_sections(analysis),
        sections=sections,
        files=files,
        method_paragraphs=list(describe_method(analysis)),
        commands=list(dict.fromkeys(session["command"] for session in analysis.study.sessions if session["command"])),
        version=nbperc.__version__,
    )
    return files | {"report.html": html.encode()}


def render_notebook_summary(analysis: StudyAnalysis) -> str:
    """Return the verdict and the summary tables as an HTML fragment."""
    summaries = [
        (name, describe_settings(dataset), tables.build_summary_table(dataset))
        for name, dataset in analysis.datasets.items()
    ]
    return _TEMPLATES.get_template("notebook.html").render(
        analysis=analysis, verdict_sections=build_verdict_sections(analysis), summaries=summaries
    )


def _build_sections(analysis: StudyAnalysis) -> Iterator[ReportSection]:
    datasets, slugs = list(analysis.datasets.values()), create_slugs(analysis.datasets)
    if len(datasets) > 1:
        yield ReportSection("Across the data sets", "", datasets, _build_study_items(analysis))
    for name, dataset in analysis.datasets.items():
        items = _build_dataset_items(analysis, dataset)
        paragraphs = [describe_settings(dataset), *dataset.description["notes"]]
        yield ReportSection(name, f"{slugs[name]}-", [dataset], items, paragraphs, dataset.description["attachments"])
    if len(datasets) == 1:
        yield ReportSection("Results and ranks", "", datasets, _build_study_items(analysis))
    if datasets:
        yield ReportSection("Learners", "", datasets, [study_tables.build_parameters_table(analysis.study)])


def _build_study_items(analysis: StudyAnalysis) -> list[ReportTable | ReportFigure]:
    items: list[ReportTable | ReportFigure | None] = []
    for subset in SUBSETS:
        items += [
            study_tables.build_results_table(analysis, subset),
            study_tables.build_extremes_table(analysis, subset),
            *study_tables.build_control_tables(analysis, subset),
        ]
    if analysis.rankings:
        items.append(tables.build_ranks_table(analysis.rankings, analysis.ranks()))
        items += map(tables.build_rank_pairs_table, analysis.rankings)
    for subset in SUBSETS:
        build_chart = partial(score_figures.build_critical_difference_chart, analysis, subset)
        items.append(ReportFigure("critical-difference", build_chart, subset))
    items += [
        ReportFigure("ranks", partial(score_figures.build_rank_chart, analysis)),
        ReportFigure("profiles", partial(curve_figures.build_profile_chart, list(analysis.datasets.values()), COSTS)),
        *(
            ReportFigure("sensitivity", partial(score_figures.build_sensitivity_chart, analysis, key), slug)
            for key, slug in create_slugs(analysis.study.sweep_columns).items()
        ),
    ]
    return [item for item in items if item is not None]


def _build_dataset_items(analysis: StudyAnalysis, dataset: DatasetRuns) -> list[ReportTable | ReportFigure]:
    trials = analysis.trials
    items = [
        tables.build_summary_table(dataset),
        tables.build_metrics_table(dataset),
        tables.build_fixed_target_table(dataset),
        tables.build_fixed_budget_table(dataset),
        tables.build_tuning_table(trials[trials["dataset"] == dataset.name], analysis.study.learners),
        *(tables.build_pairs_table(comparison, dataset) for comparison in analysis.comparisons[dataset.name]),
        ReportFigure("convergence", partial(curve_figures.build_convergence_chart, dataset, COSTS)),
        ReportFigure("run-times", partial(curve_figures.build_run_time_chart, dataset, COSTS)),
        ReportFigure("boxes", partial(score_figures.build_box_chart, dataset)),
        *(
            ReportFigure("series", partial(curve_figures.build_series_chart, dataset, name), slug)
            for name, slug in create_slugs(dataset.series_by_name).items()
        ),
    ]
    return [item for item in items if item is not None]
