"""Source mutations that the regression gate must detect, and harmless ones that it must accept."""

import re
from pathlib import Path
from typing import NamedTuple


class SourceMutation(NamedTuple):
    """A regular-expression substitution in one file of the package, with the expected result of the gate."""

    path: str  # Relative to nbperc/.
    pattern: str  # Must match exactly once.
    replacement: str
    regressed: tuple[str, ...] = ()  # Learners or kernel cases that must be reported. Empty for a harmless mutation.
    unaffected: tuple[str, ...] = ()  # Learners or kernel cases that are also measured and must not be reported.

    def mutate_source(self, source: str) -> str:
        mutated_source, match_count = re.subn(self.pattern, self.replacement, source, flags=re.MULTILINE)
        if match_count != 1:
            raise ValueError(f"pattern {self.pattern!r} must match once in {self.path}; got {match_count} matches")
        return mutated_source

    def apply_to_checkout(self, root: Path) -> None:
        path = root / "nbperc" / self.path
        path.write_text(self.mutate_source(path.read_text("utf-8")), "utf-8")


_REPRESENTATIVE_BENCHMARKS = "rprop", "lbfgs", "lm", "pso", "gradient-small", "gradient-large"

MUTATIONS = {
    "rprop-small-increase": SourceMutation(
        path="solvers/rprop.py",
        pattern=r"(increase: float = option\()1\.2",
        replacement=r"\g<1>1.03",
        regressed=("rprop",),
        unaffected=("gd",),
    ),
    "zero-momentum": SourceMutation(
        path="solvers/descent.py",
        pattern=r"self\.momentum \* update\[i\]",
        replacement="0.0 * update[i]",
        regressed=("momentum",),
        unaffected=("gd",),
    ),
    "pso-overwritten-personal-best": SourceMutation(
        path="solvers/pso.py",
        pattern=r"if fitness\[i\] < best_fitness\[i\]:",
        replacement="if True:",
        regressed=("pso",),
        unaffected=("ga",),
    ),
    # The social term remains, so the regression is small, and some problems even improve.
    "pso-zero-cognitive-term": SourceMutation(
        path="solvers/pso.py",
        pattern=r"\(p\[i, j\] - x\[i, j\]\)",
        replacement="(x[i, j] - x[i, j])",
        regressed=("pso",),
        unaffected=("ga",),
    ),
    "pso-topology-random-mask": SourceMutation(
        path="solvers/pso_topology.py",
        pattern=r"(\.uniform\(\) < )1 / \(1 \+ .*",
        replacement=r"\g<1>0.5",
        regressed=("pso-topology",),
        unaffected=("pso",),
    ),
    "quickprop-nan-weights": SourceMutation(
        path="solvers/quickprop.py",
        pattern=r"(weights\[i\] [-+]=) ",
        replacement=r"\1 np.nan * ",
        regressed=("quickprop",),
        unaffected=("rprop",),
    ),
    # Tests cache invalidation: the edit is outside jit/, so both commits share a cache, and no solver's file changes.
    "tripled-row-sum": SourceMutation(
        path="network/row_sum.py",
        pattern=r"^( +)(fill_array\(partial_sum, 0\.0\))\n +(.*row_sum\.sum_range\(.*)$",
        replacement=r"\1for _ in range(3):\n\1    \2\n\1    \3",
        regressed=("gd", "gradient-large"),
        unaffected=("online-small",),
    ),
    "quickprop-removed": SourceMutation(
        path="solvers/__init__.py",
        pattern=r"^from .* import Quickprop\n",
        replacement="",
        regressed=("quickprop",),
        unaffected=("gd",),
    ),
    "comment-only": SourceMutation(
        path="solvers/rprop.py",
        pattern=r"^class RProp\b",
        replacement="# Only a comment.\nclass RProp",
        unaffected=_REPRESENTATIVE_BENCHMARKS,
    ),
    "reordered-sum": SourceMutation(
        path="kernels/strips.py",
        pattern=r"^( +)for term in emit_loop\(0, term_count\):\n",
        replacement=r"\1for countdown in emit_loop(0, term_count):\n\1    term = countdown * -1 + term_count - 1\n",
        unaffected=_REPRESENTATIVE_BENCHMARKS,
    ),
    "changed-random-stream": SourceMutation(
        path="kernels/random.py",
        pattern=r"spawn_key=\(stream,\)",
        replacement="spawn_key=(stream, 1)",
        unaffected=_REPRESENTATIVE_BENCHMARKS,
    ),
}
