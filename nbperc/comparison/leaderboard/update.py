"""Execution of the leaderboard's missing runs, and output of its files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nbperc import catalog
from nbperc.comparison.compare import compare
from nbperc.comparison.store import StudyStore
from nbperc.data.standard import STANDARD_NAMES
from nbperc.utils.atomic import write_atomically
from nbperc.utils.escaping import escape_terminal
lazy from nbperc.comparison.leaderboard.page import describe_conditions, render_leaderboard_files
lazy from nbperc.comparison.leaderboard.scores import Leaderboard
lazy from nbperc.comparison.leaderboard.tables import build_summary_table

DEFAULT_SEED_COUNT = 10
# The variants that are published as algorithms of their own.
_VARIANT_LEARNERS = "bfgs", "cmaes", "shade"
_ADAMW = "adam:weight_decay=0.01"  # PyTorch's default decay.


def list_baselines() -> list[str]:
    """Return the specs of the learners that every leaderboard has."""
    names = catalog.expand("all")
    specs = [spec for name in names for spec in (catalog.variants(name) if name in _VARIANT_LEARNERS else [name])]
    return [*specs, _ADAMW]


def update_leaderboard(
    added_learners: Sequence[str], directory: Path, seed_count: int | None = None, **options: Any
) -> str:
    """Execute the runs that the study in `directory` lacks, write the leaderboard there, and return its summary.

    `seed_count` defaults to that of the stored study. `options` are passed to `compare`.
    """
    store, baselines = StudyStore(directory), list_baselines()
    seeds: Sequence[int] = range(seed_count or DEFAULT_SEED_COUNT)
    if store.has_study and not options.get("overwrite"):
        stored_seeds = store.read_settings().seeds
        seeds = sorted({*stored_seeds, *seeds}) if seed_count else stored_seeds
    learners = [*baselines, *added_learners]
    result = compare(learners, STANDARD_NAMES, seeds=seeds, out=directory, write_report=False, **options)
    leaderboard = Leaderboard(result.study, result.records, baselines)
    scores = leaderboard.compute_scores()
    for name, content in render_leaderboard_files(leaderboard, scores).items():
        write_atomically(store.path / name, content, overwrite=True)
    notes = map(escape_terminal, describe_conditions(leaderboard, scores))
    return "\n".join([build_summary_table(scores).to_text(), "", *notes])
