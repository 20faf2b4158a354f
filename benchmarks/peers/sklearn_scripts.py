"""The pandas and scikit-learn equivalents of `nbperc compare`, `fit` and `predict`.

Each command runs in a new process. The imports are lazy so that its time includes only the modules that it uses.
"""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
lazy import joblib  # Installed with scikit-learn, whose parallel backend it configures.
lazy from sklearn.compose import TransformedTargetRegressor
lazy from sklearn.model_selection import cross_validate, train_test_split
lazy from sklearn.neural_network import MLPRegressor
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

HIDDEN_SIZE = 12


def _read_data(path: str) -> tuple[np.ndarray, np.ndarray]:
    values = pd.read_csv(path).to_numpy()
    return values[:, :-1], values[:, -1]


def _create_model(solver: str, iterations: str) -> TransformedTargetRegressor:
    network_params = {"hidden_layer_sizes": (HIDDEN_SIZE,), "activation": "logistic", "alpha": 0.0}
    stopping_params = {"max_iter": int(iterations), "tol": 0.0, "n_iter_no_change": 10**9}  # Stop only at `max_iter`.
    network = MLPRegressor(solver=solver, random_state=0, **network_params, **stopping_params)
    return TransformedTargetRegressor(make_pipeline(StandardScaler(), network), transformer=StandardScaler())


def run_compare(data_path: str, masks_path: str, solvers: str, iterations: str, backend: str, output_path: str) -> None:
    X, y = _read_data(data_path)
    splits = [(np.flatnonzero(~test_mask), np.flatnonzero(test_mask)) for test_mask in np.load(masks_path)]
    options = {"cv": splits, "scoring": "neg_mean_squared_error", "return_train_score": True, "error_score": "raise"}
    with joblib.parallel_config(backend, n_jobs=-1):
        runs = pd.concat(
            pd.DataFrame(cross_validate(_create_model(solver, iterations), X, y, **options)).assign(learner=solver)
            for solver in solvers.split(",")
        )
    runs.assign(test_mse=-runs["test_score"]).to_csv(output_path)
    print(runs.groupby("learner").agg(["mean", "std"]))


def run_fit(data_path: str, solver: str, iterations: str, model_path: str) -> None:
    X_train, X_test, y_train, y_test = train_test_split(*_read_data(data_path), test_size=0.15, random_state=0)
    model = _create_model(solver, iterations).fit(X_train, y_train)
    print(model.score(X_train, y_train), model.score(X_test, y_test))
    Path(model_path).write_bytes(pickle.dumps(model))


def run_predict(model_path: str, data_path: str, output_path: str) -> None:
    model = pickle.loads(Path(model_path).read_bytes())
    X, _ = _read_data(data_path)
    pd.DataFrame({"predicted": model.predict(X)}).to_csv(output_path, index=False)


COMMANDS = {"compare": run_compare, "fit": run_fit, "predict": run_predict}

if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Runs stop before convergence by design.
    COMMANDS[sys.argv[1]](*sys.argv[2:])
