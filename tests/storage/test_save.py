import io
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import nbperc
from nbperc.solvers import PSO, RProp
from nbperc.tables import read_inputs
from nbperc.utils import atomic
from tests.storage.models import (
    ESTIMATORS,
    EXPECTED_OUTPUTS_PATH,
    PERCEPTRONS,
    STORED_MODELS,
    compute_outputs,
    create_model,
    fit_model,
    make_examples,
)

X_NEW = make_examples(seed=1, row_count=50)[0]
ONLINE_PERCEPTRONS = [name for name in PERCEPTRONS if "Pocket" not in name]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


@pytest.fixture
def round_trip(path):
    def save_and_load(model):
        nbperc.save(model, path)
        return nbperc.load(path)

    return save_and_load


def assert_identical(actual, expected):
    assert type(actual) is type(expected) or np.isscalar(actual)
    if isinstance(actual, pd.DataFrame):
        pd.testing.assert_frame_equal(actual, expected, check_exact=True)
    elif isinstance(actual, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    elif isinstance(actual, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    else:
        assert actual == expected or repr(actual) == repr(expected)


@pytest.mark.parametrize("scale", [True, "minmax", False])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_loaded_model_equals_saved_model(round_trip, name, scale):
    model = fit_model(name, scale=scale)
    loaded, rows = round_trip(model), X_NEW.copy()
    rows[3, 1] = np.nan if scale else 0
    assert type(loaded) is type(model) and loaded.get_params() == model.get_params()
    assert compute_outputs(loaded, rows).tobytes() == compute_outputs(model, rows).tobytes()
    assert_identical(loaded.predict(rows), model.predict(rows))
    assert vars(loaded).keys() == vars(model).keys()  # Fails when an estimator gains state that is not stored.
    for attribute in dir(model):
        if attribute.endswith("_") and not attribute.startswith("_") and hasattr(model, attribute):
            assert_identical(getattr(loaded, attribute), getattr(model, attribute))


@pytest.mark.parametrize("name", ["MLPClassifier", "Perceptron", "VotedPerceptron"])
@pytest.mark.parametrize(
    "classes",
    [np.array([False, True]), np.array([-1, 7], np.int8), np.array([1.0, 2.0]), np.array(["=1", "é'\""], object)],
    ids=lambda classes: classes.dtype.name,
)
def test_labels_and_feature_names_preserve_dtype(round_trip, name, classes):
    X = pd.DataFrame(X_NEW, columns=["a", "<b>", "$c$"])
    model = create_model(name).fit(X, classes[(X_NEW[:, 0] > 0).astype(int)])
    loaded = round_trip(model)
    assert_identical(loaded.predict(X), model.predict(X))
    assert_identical(loaded.feature_names_in_, model.feature_names_in_)


def test_object_parameters_round_trip(round_trip):
    initial = fit_model("MLPRegressor")
    parameters = {"solver": PSO(population=7, refine=RProp(), generations=2), "dtype": np.float32}
    model = fit_model("MLPRegressor", init=(initial.coefs_, initial.intercepts_), **parameters)
    loaded = round_trip(model.set_params(random_state=np.random.default_rng(0)))
    assert (repr(loaded.solver), loaded.dtype, loaded.random_state) == (repr(model.solver), "float32", None)
    assert_identical(loaded.init, model.init)
    assert_identical(loaded.predict(X_NEW), model.predict(X_NEW))


def test_custom_solver_is_not_required_for_prediction(round_trip):
    class CustomRProp(RProp):
        pass

    model = fit_model("MLPClassifier", solver=CustomRProp())
    loaded = round_trip(model)
    assert loaded.solver == loaded.solver_ == "CustomRProp"
    assert_identical(loaded.predict_proba(X_NEW), model.predict_proba(X_NEW))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", ONLINE_PERCEPTRONS)
def test_partial_fit_resumes_exactly_after_load(round_trip, name, convert):
    convert = np.asarray if name == "KernelPerceptron" else convert
    (X, y, _), (X_next, labels, _) = make_examples(), make_examples(seed=2)
    model = create_model(name).partial_fit(convert(X), y, classes=np.unique(y))
    loaded = round_trip(model).partial_fit(convert(X_next), labels)
    assert_identical(
        compute_outputs(loaded, convert(X_NEW)),
        compute_outputs(model.partial_fit(convert(X_next), labels), convert(X_NEW)),
    )


def test_warm_start_resumes_from_loaded_weights(round_trip):
    X, _, targets = make_examples()
    model = fit_model("MLPRegressor", warm_start=True, max_iter=30)
    loaded = round_trip(model).fit(X, targets)
    assert loaded.history_["loss"].iloc[0] == pytest.approx(model.loss_, rel=1e-9)
    assert loaded.loss_ < model.loss_


def test_schema_is_saved_until_model_is_refitted(path, round_trip):
    table = nbperc.read_table(STORED_MODELS / "table.csv")
    model = create_model("AROW").fit(*table)
    nbperc.save(model, path, table=table)
    loaded = nbperc.load(path)
    assert round_trip(loaded).schema_ == table.schema and not hasattr(model, "schema_")
    assert not hasattr(round_trip(loaded.fit(X_NEW, X_NEW[:, 0] > 0)), "schema_")


EXPECTED_OUTPUTS = json.loads(EXPECTED_OUTPUTS_PATH.read_text())


@pytest.mark.parametrize("file_name", EXPECTED_OUTPUTS)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_files_from_earlier_releases_load(file_name):
    model, expected = nbperc.load(STORED_MODELS / file_name), EXPECTED_OUTPUTS[file_name]
    np.testing.assert_allclose(
        compute_outputs(model, np.array(expected["X"])), expected["numbers"], rtol=1e-9, atol=1e-12
    )
    if hasattr(model, "classes_"):
        assert model.predict(np.array(expected["X"])).tolist() == expected["predicted"]
    assert type(model).__name__ in file_name and model.n_iter_ > 0


def test_stored_files_cover_all_estimators_and_schema():
    assert {f"v1-{name}.npz" for name in ESTIMATORS} <= EXPECTED_OUTPUTS.keys()
    with pytest.warns(UserWarning, match="2 missing cells"):
        inputs = read_inputs(STORED_MODELS / "table.csv", nbperc.load(STORED_MODELS / "v1-MLPClassifier-table.npz"))
    assert inputs[:3].to_numpy().tolist() == EXPECTED_OUTPUTS["v1-MLPClassifier-table.npz"]["X"]


def test_schema_json_keys_match_stored_format(path):
    stored_path = STORED_MODELS / "v1-MLPClassifier-table.npz"
    nbperc.save(nbperc.load(stored_path), path)
    stored, saved = (json.loads(str(np.load(file)["nbperc"]))["table"] for file in (stored_path, path))
    assert {key: saved[key] for key in stored} == stored
    assert not any(saved[key] for key in saved.keys() - stored.keys())  # Keys added since have empty defaults.


def write_modified_copy(path, name, settings=None, **changes):
    arrays = dict(np.load(STORED_MODELS / f"v1-{name}.npz", allow_pickle=False))
    if settings:
        arrays["nbperc"] = np.array(str(arrays["nbperc"]).replace(*settings))
    np.savez(path, **{key: value for key, value in (arrays | changes).items() if value is not None})
    return path


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("SCW", {"format_version": 2}, "written by a newer nbperc, in format version 2"),
        ("SCW", {"coef": None}, "corrupt model file: the array coef is missing"),
        ("SCW", {"nbperc": "{"}, "corrupt model file: its settings"),
        ("SCW", {"settings": ('"SCW"', '"Path"')}, "'Path' is missing or unknown"),
        ("SCW", {"classes": np.array([object()] * 3)}, "corrupt model file: it cannot be extracted"),
        ("MLPRegressor", {"coefs.1": np.zeros((9, 2))}, "coefs.1 has the wrong shape"),
        ("MLPRegressor", {"intercepts.1": np.array([0, np.nan])}, "NaN or infinity"),
        ("MLPRegressor", {"settings": ('"tanh"', '"cosh"')}, "unknown activation"),
        ("MLPClassifier", {"classes": np.array([1, 2])}, "layer sizes .* do not match"),
        ("KernelPocket", {"support_rows": np.zeros((2, 1))}, "support_rows has the wrong shape"),
        ("VotedPerceptron", {"wrong_rows": np.zeros((1, 3))}, "row that is not stored"),
    ],
)
def test_newer_or_inconsistent_file_is_rejected(path, name, changes, message):
    with pytest.raises(ValueError, match=message):
        nbperc.load(write_modified_copy(path, name, **changes))


def test_truncation_or_bit_flip_never_changes_predictions_silently(path):
    content = (STORED_MODELS / "v1-Perceptron.npz").read_bytes()
    expected_outputs, rejected_count = compute_outputs(nbperc.load(STORED_MODELS / "v1-Perceptron.npz"), X_NEW), 0
    corrupt_contents = [content[:length] for length in range(0, len(content), 500)]
    corrupt_contents += [
        content[:offset] + bytes([content[offset] ^ 16]) + content[offset + 1 :]
        for offset in range(0, len(content), 23)
    ]
    for corrupt_content in corrupt_contents:
        path.write_bytes(corrupt_content)
        try:
            assert_identical(compute_outputs(nbperc.load(path), X_NEW), expected_outputs)
        except ValueError as error:
            assert str(path) in str(error)
            rejected_count += 1
    assert rejected_count > len(corrupt_contents) / 2


def test_invalid_save_and_load_arguments_are_rejected(path):
    np.savez(path, X=X_NEW)
    with pytest.raises(ValueError, match="is not an nbperc model"):
        nbperc.load(path)
    with pytest.raises(ValueError, match="is a saved model, not a table"):
        nbperc.read_table(STORED_MODELS / "v1-SCW.npz")
    with pytest.raises(NotFittedError):
        nbperc.save(create_model("SCW"), path)
    with pytest.raises(TypeError, match="not a LogisticRegression"):
        nbperc.save(LogisticRegression(), path)
    with pytest.raises(FileExistsError, match="exists"):
        nbperc.save(fit_model("SCW"), path, overwrite=False)


_KILL_DURING_SAVE_SCRIPT = """
import os, signal, sys, numpy as np, nbperc
model, write, written = nbperc.load(sys.argv[1]), np.lib.format.write_array, []
def write_then_kill(*arguments, **options):
    written.append(write(*arguments, **options))
    if len(written) == 5:
        os.kill(os.getpid(), signal.SIGKILL)
np.lib.format.write_array = write_then_kill
nbperc.save(model, sys.argv[2])
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_sigkill_during_save_preserves_old_file(path):
    path.write_bytes(old_content := (STORED_MODELS / "v1-SCW.npz").read_bytes())
    result = subprocess.run(
        [sys.executable, "-c", _KILL_DURING_SAVE_SCRIPT, STORED_MODELS / "v1-AROW.npz", path], check=False
    )
    assert result.returncode == -signal.SIGKILL
    assert path.read_bytes() == old_content


@pytest.mark.skipif(os.name != "posix", reason="needs symlinks and file modes")
def test_atomic_write_preserves_symlink_and_mode_without_temporary_files(tmp_path):
    (target := tmp_path / "real").write_bytes(b"old")
    target.chmod(0o600)
    (link := tmp_path / "link").symlink_to(target)
    with pytest.raises(io.UnsupportedOperation), atomic.open_atomic_writer(link, overwrite=True) as file:
        file.write(b"partial")
        file.read()
    assert target.read_bytes() == b"old"
    atomic.write_atomically(link, b"new", overwrite=True)
    assert (target.read_bytes(), target.stat().st_mode & 0o777, link.is_symlink()) == (b"new", 0o600, True)
    assert sorted(tmp_path.iterdir()) == [link, target]
    with pytest.raises(NotADirectoryError, match="is not a directory"):
        atomic.write_atomically(target / "below", b"", overwrite=True)


@pytest.mark.parametrize("name", ["mine.csv", "arrays.npz"])
def test_save_replaces_other_files_only_with_overwrite(tmp_path, name):
    (tmp_path / "mine.csv").write_text("a,y\n1,2\n")
    np.savez(tmp_path / "arrays.npz", X=np.eye(2))
    content, model = (tmp_path / name).read_bytes(), fit_model("SCW")
    with pytest.raises(FileExistsError, match="is not an nbperc model"):
        nbperc.save(model, tmp_path / name)
    assert (tmp_path / name).read_bytes() == content
    nbperc.save(model, tmp_path / name, overwrite=True)
    assert isinstance(nbperc.load(tmp_path / name), nbperc.SCW)


def test_save_replaces_model_or_empty_file_by_default(path):
    for content in (STORED_MODELS / "v1-AROW.npz").read_bytes(), b"":
        path.write_bytes(content)
        nbperc.save(fit_model("SCW"), path)
        assert isinstance(nbperc.load(path), nbperc.SCW)


def test_save_never_replaces_source_of_table(path):
    path.write_bytes(content := (STORED_MODELS / "table.csv").read_bytes())
    table = nbperc.read_table(path)
    with pytest.raises(FileExistsError, match="was read from"):
        nbperc.save(create_model("SCW").fit(*table), path, table=table, overwrite=True)
    assert path.read_bytes() == content
