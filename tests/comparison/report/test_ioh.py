"""The export in IOHprofiler's format."""

import json

import numpy as np
import pytest

from nbperc import compare
from nbperc.comparison.report.ioh import render_ioh_files
from tests.comparison.synthetic import make_result


@pytest.fixture(scope="module")
def result():
    return compare(
        {"A/b": "rprop", "a b": "lm", "pso": "pso", "pla": "pla"}, ["iris", "cancer"], seeds=2, folds=2, max_passes=300
    )


def read_runs(files):
    """Return (document, scenario, run, points) for each run, splitting the .dat file at each count of 1."""
    runs = []
    for name in filter(lambda name: name.endswith(".json"), files):
        document = json.loads(files[name], parse_constant=pytest.fail)
        [scenario] = document["scenarios"]
        lines = files[f"{name.partition('/')[0]}/{scenario['path']}"].decode().splitlines()
        assert lines[0] == " ".join(document["attributes"]) == "evaluations raw_y"
        points = np.array([(int(line.split()[0]), float(line.split()[1])) for line in lines if line != lines[0]])
        curves = np.split(points, np.flatnonzero(points[:, 0] == 1)[1:])
        runs += [(document, scenario, run, curve) for run, curve in zip(scenario["runs"], curves, strict=True)]
    return runs


def assert_matches_stored_curve(result, learner, dataset, run_index, points):
    records = [record for record in result.records if record.key.config_key == (learner, dataset)]
    passes, _, losses = records[run_index].curve.T
    for budget in range(1, 301):
        assert points[points[:, 0] <= budget, 1].min() == losses[passes <= budget].min()


def test_every_network_run_is_exported_with_its_curve(result):
    runs = read_runs(render_ioh_files(result))
    assert len(runs) == 3 * 2 * 4
    for document, scenario, run, points in runs:
        dataset, run_index = document["function_name"], 2 * run["seed"] + run["fold"]
        assert (document["function_id"], scenario["dimension"]) == {"iris": (1, 35), "cancer": (2, 89)}[dataset]
        assert (run["instance"], run["evals"], run["best"]["y"]) == (run_index + 1, points[-1, 0], points[:, 1].min())
        assert (np.diff(points[:, 0]) > 0).all()
        assert_matches_stored_curve(result, document["algorithm"]["name"], dataset, run_index, points)


def test_failed_runs_are_kept_and_scheduled_solvers_are_marked():
    runs = [None, {"curve": [[2.5, 0, 0.3], [2.9, 0, 0.2]], "passes": 7, "uses_progress": True}]
    (document, _, failed_run, failed_points), (*_, points) = read_runs(
        render_ioh_files(make_result({"data": {"a": runs}}))
    )
    assert failed_run["evals"] == 100
    assert failed_points[:, 1].min() == points[0, 1] > 1e300
    assert points[1:].tolist() == [[3, 0.2], [7, 0.2]]
    assert "not its result at a smaller budget" in document["algorithm"]["info"]


def test_study_without_networks_is_an_error(result):
    with pytest.raises(ValueError, match="no run of a network"):
        render_ioh_files(result.select_learners("pla"))


def test_iohinspector_reads_the_curves(result, tmp_path):
    iohinspector = pytest.importorskip("iohinspector")
    for name, content in render_ioh_files(result).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    manager = iohinspector.DataManager()
    manager.add_folder(str(tmp_path))
    groups = manager.load(monotonic=False, include_meta_data=True).partition_by(
        "algorithm_name", "function_name", "run_id", as_dict=True
    )
    assert len(groups) == 3 * 2 * 4
    for (learner, dataset, run_id), rows in groups.items():
        assert_matches_stored_curve(result, learner, dataset, run_id - 1, rows["evaluations", "raw_y"].to_numpy())
