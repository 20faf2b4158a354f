"""Queries of the git repository whose commits are benchmarked."""

import io
import subprocess
import zipfile
from pathlib import Path

BASELINE_PATH = "benchmarks/BASELINE"


class Repository:
    """The git clone that contains `directory`. A failed git command raises ValueError."""

    def __init__(self, directory: Path) -> None:
        self.root = directory
        try:
            self.root = Path(self._run_git("rev-parse", "--show-toplevel"))
        except ValueError as error:
            raise ValueError(f"Run this command inside a git clone of nbperc. {error}") from None

    def resolve_commit(self, revision: str) -> str:
        """Return the full hash of the commit that `revision` names."""
        try:
            return self._run_git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except ValueError:
            hint = ""
            if self._is_shallow():
                hint = " This clone is shallow: fetch the full history with `git fetch --unshallow`."
            elif self._run_git("rev-list", "--count", "--max-count=2", "--all") == "1":
                hint = " The first commit has no parent to compare with."
            raise ValueError(f"There is no commit {revision!r}.{hint}") from None

    def find_baseline(self, head: str) -> str:
        """Return the last commit, up to and including `head`, that modified the baseline file."""
        commit = self._run_git("rev-list", "--max-count=1", head, "--", BASELINE_PATH)
        # The oldest commit of a shallow clone appears to add every file, and would be mistaken for a new baseline.
        if self._is_shallow() and (not commit or self.is_root_commit(commit)):
            raise ValueError(
                f"This clone is shallow, and may lack the last commit that modified {BASELINE_PATH}. "
                "Fetch the full history with `git fetch --unshallow`."
            )
        if not commit:
            raise ValueError(f"No commit up to {head[:8]} has {BASELINE_PATH}. Specify a base commit.")
        return commit

    def is_root_commit(self, commit: str) -> bool:
        return not self._run_git("rev-parse", f"{commit}^@")

    def describe_commit(self, commit: str) -> str:
        """Return the 8-character hash and the subject line."""
        return f"{commit[:8]} {self._run_git('log', '--max-count=1', '--no-show-signature', '--format=%s', commit)}"

    def list_commits(self) -> list[str]:
        """Return HEAD and its ancestors, oldest first."""
        return self._run_git("rev-list", "--topo-order", "--reverse", "HEAD").split()

    def has_uncommitted_changes(self, *paths: str) -> bool:
        return bool(self._run_git("status", "--porcelain", "--", *paths))

    def get_tree_hash(self, commit: str, directory: str) -> str | None:
        """Return the hash of `directory` at `commit`, or None if it does not exist there."""
        fields = self._run_git("ls-tree", commit, "--", directory).split()
        return fields[2] if fields else None

    def export_tree(self, tree_hash: str, output_directory: Path) -> None:
        with zipfile.ZipFile(io.BytesIO(self._run_git_binary("archive", "--format=zip", tree_hash))) as archive:
            archive.extractall(output_directory)

    def _is_shallow(self) -> bool:
        return self._run_git("rev-parse", "--is-shallow-repository") == "true"

    def _run_git(self, *arguments: str) -> str:
        return self._run_git_binary(*arguments).decode(errors="replace").strip()

    def _run_git_binary(self, *arguments: str) -> bytes:
        process = subprocess.run(["git", *arguments], cwd=self.root, capture_output=True)
        if process.returncode:
            raise ValueError(f"git {arguments[0]} failed: {process.stderr.decode(errors='replace').strip()}")
        return process.stdout
