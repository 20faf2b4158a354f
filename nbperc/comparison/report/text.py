"""The plain-text output of a study, for the terminal."""

import textwrap

from nbperc.comparison.analysis.study_analysis import StudyAnalysis
from nbperc.comparison.report import tables
from nbperc.comparison.report.method import describe_settings
from nbperc.comparison.report.verdict import build_verdict_sections
from nbperc.utils.escaping import escape_terminal

_LINE_WIDTH = 120


def format_verdict(analysis: StudyAnalysis) -> str:
    """Return the verdict as headings with bulleted sentences."""
    return "\n\n".join(
        "\n".join([f"{escape_terminal(heading)}:", *(f"- {escape_terminal(sentence)}" for sentence in sentences)])
        for heading, sentences in build_verdict_sections(analysis)
    )


def format_summary(analysis: StudyAnalysis) -> str:
    """Return each data set's settings and summary table, followed by the verdict."""
    blocks = []
    for name, dataset in analysis.datasets.items():
        blocks.append(f"{escape_terminal(name)}: {describe_settings(dataset)}")
        blocks.append(str(tables.build_summary_table(dataset)))
        if dataset.goal and dataset.goal.source != "automatic" and (table := tables.build_fixed_target_table(dataset)):
            blocks += [f"{table.title}:", str(table)]
    wrapper = textwrap.TextWrapper(_LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False, break_long_words=False)
    blocks.append("\n".join(map(wrapper.fill, format_verdict(analysis).splitlines())))
    return "\n\n".join(blocks)
