"""The output and the import cost of `--help`."""

import subprocess
import sys

import pytest
import typer

from nbperc import cli

COMMANDS = typer.main.get_command(cli.app).commands
# Prints the help for sys.argv, then writes the names of all imported modules to stderr.
LIST_MODULES_SCRIPT = """
import sys
from nbperc.cli import main
try:
    main()
finally:
    print(*sys.modules, file=sys.stderr)
"""


@pytest.mark.parametrize("command_name", COMMANDS)
def test_help_shows_untruncated_flags_without_python_types(command_name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        cli.main([command_name, "--help"])
    help_text = capsys.readouterr().out
    parameters = COMMANDS[command_name].params
    names = {name for parameter in parameters for name in (*parameter.opts, *parameter.secondary_opts)}
    assert {name for name in names if name.startswith("-")} <= set(help_text.replace(",", " ").split())
    assert not any(type_name in help_text for type_name in ("<bool>", "<str>", "<list", "<path>"))


@pytest.mark.parametrize("arguments", ["--help", *(f"{name} --help" for name in COMMANDS)])
def test_help_does_not_import_numpy_rich_or_numba(arguments):
    command = [sys.executable, "-c", LIST_MODULES_SCRIPT, *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_packages = {name.partition(".")[0] for name in process.stderr.split()}
    assert process.stdout.startswith("Usage: nbperc")
    assert "typer" in imported_packages
    assert imported_packages.isdisjoint({"numpy", "rich", "numba"})
