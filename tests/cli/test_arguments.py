"""Argument checks that apply to every command."""

import pytest

from nbperc import cli
from tests.cli.test_help import COMMANDS
from tests.storage.models import STORED_MODELS

MODEL = str(STORED_MODELS / "v1-MLPClassifier-table.npz")


def run_main(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        cli.main(arguments)
    return exit_info.value.code, capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "first", "second"),
    [
        ("fit --data xor", "--hidden 4", "--hidden 8"),
        ("compare lm --data xor", "--passes=5", "--max-passes 9"),
        ("export absent.npz", "--out a.py", "--out b.py"),
    ],
)
def test_repeated_single_valued_flag_is_rejected(capsys, command, first, second):
    status, stderr = run_main(capsys, *f"{command} {first} {second}".split())
    assert status == 2 and second.split()[0] in stderr and "takes one value, but was given 2 times" in stderr


def test_repeatable_and_boolean_flags_can_be_repeated():
    arguments = ["--data", "a.csv", "--drop", "a", "--drop", "b", "--force", "--force"]
    assert list(COMMANDS["fit"].make_context("fit", arguments).params["drop"]) == ["a", "b"]


@pytest.mark.parametrize("name", ["model.c", "model.onnx", "model.txt"])
def test_export_rejects_other_extensions(capsys, tmp_path, name):
    status, stderr = run_main(capsys, "export", MODEL, "--out", str(tmp_path / name))
    assert status == 2 and "exported as Python" in stderr and not any(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "expected_status"), [("a.json", 2), ("a.csv.gz", 2), ("a.txt", 0), ("a.CSV", 0)])
def test_predict_rejects_extension_of_another_format(capsys, tmp_path, name, expected_status):
    status, _ = run_main(capsys, "predict", MODEL, str(STORED_MODELS / "table.csv"), "--out", str(tmp_path / name))
    assert status == expected_status and (tmp_path / name).exists() == (status == 0)
