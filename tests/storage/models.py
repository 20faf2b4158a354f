"""Small fitted models for the storage tests. `python -m tests.storage.models` adds missing files to `stored_models/`.

The files in `stored_models/` represent users' files. Never regenerate them: every later release must load them.
"""

import json
from pathlib import Path

import numpy as np
from scipy import sparse

import nbperc
from nbperc import catalog
from nbperc.storage.archive import FORMAT_VERSION

STORED_MODELS = Path(__file__).parent / "stored_models"
EXPECTED_OUTPUTS_PATH = STORED_MODELS / "answers.json"
PERCEPTRONS = [cls.__name__ for cls in catalog.get_perceptron_classes().values()]
ESTIMATORS = ["MLPClassifier", "MLPRegressor", *PERCEPTRONS]


def make_examples(seed=0, row_count=24):
    """Return three inputs on different scales, labels of three classes, and two regression targets."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(row_count, 3))
    labels = np.array(["low", "middle", "high"])[np.digitize(Z[:, 0] + Z[:, 1] * Z[:, 2], [-0.5, 0.5])]
    return (Z * [1, 30, 0.01] + [0, 200, -1]).round(5), labels, np.c_[np.sin(Z[:, 0]), 50 * Z[:, 1] + 300]


def create_model(name, **parameters):
    defaults = {"max_iter": 4, "random_state": 0}
    if name.startswith("MLP"):
        defaults |= {"hidden_layer_sizes": (3,), "solver": "lbfgs", "activation": "tanh"}
    return getattr(nbperc, name)(**defaults | parameters)


def fit_model(name, **parameters):
    X, labels, targets = make_examples()
    return create_model(name, **parameters).fit(X, targets if name == "MLPRegressor" else labels)


def compute_outputs(model, X):
    return model.outputs(X) if hasattr(model, "outputs") else model.decision_function(X)


def _write_missing_files():
    X, labels, _ = make_examples()
    models = {name: fit_model(name) for name in ESTIMATORS}
    models["VotedPerceptron-sparse"] = create_model("VotedPerceptron").fit(sparse.csr_array(X), labels)
    models["AROW-diagonal-unscaled"] = fit_model("AROW", covariance="diagonal", scale=False)
    table = nbperc.read_table(STORED_MODELS / "table.csv")
    models["MLPClassifier-table"] = create_model("MLPClassifier", solver=nbperc.solvers.LM(damping=0.1)).fit(*table)
    expected = json.loads(EXPECTED_OUTPUTS_PATH.read_text()) if EXPECTED_OUTPUTS_PATH.exists() else {}
    for name, model in models.items():
        if not (path := STORED_MODELS / f"v{FORMAT_VERSION}-{name}.npz").exists():
            nbperc.save(model, path, table=table if name.endswith("table") else None)
            rows = table.X[:3] if name.endswith("table") else make_examples(seed=1, row_count=3)[0]
            arrays = {"X": rows, "numbers": compute_outputs(model, rows), "predicted": model.predict(rows)}
            expected[path.name] = {key: value.tolist() for key, value in arrays.items()}
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(record)}" for name, record in expected.items())
    EXPECTED_OUTPUTS_PATH.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    _write_missing_files()
