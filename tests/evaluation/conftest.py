import shlex
from importlib import resources
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from nbperc.cli import main


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs an nbperc command line, asserts its exit status, and returns its output.

    The working directory holds concrete.csv and flowers.csv. The latter has an identifier, a categorical input, a
    missing value, and labels that need escaping in CSV, HTML and Matplotlib.
    """
    monkeypatch.chdir(tmp_path)
    (tmp_path / "concrete.csv").write_bytes((resources.files("nbperc.data") / "bundle/concrete.csv").read_bytes())
    rng = np.random.default_rng(0)
    flowers = pd.DataFrame({"id": range(500, 700), "soil": rng.choice(["clay", "sand", "=peat"], 200)})
    flowers["height"], flowers["Width"] = rng.normal([[50], [5]], [[10], [1]], (2, 200)).round(2)
    latent_score = flowers["height"] / 10 + (flowers["soil"] == "clay") + rng.normal(0, 0.3, 200)
    flowers["grade"] = np.array(["$low$", "<b>mid", "=1+1"])[np.digitize(latent_score, [4.8, 5.8])]
    flowers.loc[7, "height"] = np.nan
    flowers.to_csv(tmp_path / "flowers.csv", index=False)

    def run_command(command_line, expected_status=0):
        with pytest.raises(SystemExit) as exit_info:
            main(shlex.split(command_line))
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == expected_status, stderr
        return SimpleNamespace(stdout=stdout, stderr=stderr)

    return run_command
