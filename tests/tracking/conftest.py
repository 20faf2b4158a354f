import json
import os
import subprocess

import pytest

from nbperc.cli import main


class TemporaryRepository:
    def __init__(self, root):
        self.root = root
        root.mkdir()
        self.run_git("init", "--quiet", "--initial-branch=main")

    def run_git(self, *arguments):
        config = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
        return subprocess.check_output(["git", *config, *arguments], cwd=self.root, text=True).strip()

    def commit_files(self, subject, files=()):
        """Write `files`, a mapping from path to text, commit all changes, and return the commit hash."""
        for path, text in dict(files).items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(text)
        self.run_git("add", "--all")
        self.run_git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.run_git("rev-parse", "HEAD")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A repository with an asv configuration and no commits. It becomes the working directory."""
    repository = TemporaryRepository(tmp_path / "repository")
    asv_config = {
        "version": 1,
        "repo": ".",
        "benchmark_dir": "suite",
        "env_dir": ".asv/env",
        "results_dir": ".asv/results",
    }
    (repository.root / "asv.conf.json").write_text(json.dumps(asv_config))
    (repository.root / ".gitignore").write_text(".asv/\n")
    monkeypatch.chdir(repository.root)
    return repository


@pytest.fixture
def run_cli(capfd):
    """A function that runs `nbperc` in this process and returns (exit status, stdout, stderr)."""

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([os.fspath(argument) for argument in arguments])
        return exit_info.value.code, *capfd.readouterr()

    return run_command
