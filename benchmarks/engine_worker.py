"""The worker process of `benchmarks.engine`. It reads pickled tasks from stdin, and writes a pickled reply for each.

Any interpreter with any commit of nbperc runs this file as a script, so it uses public names only.
"""

import pickle
import sys
import time
from typing import Any

import nbperc


def time_fits(estimator: str, X: Any, y: Any, seeds: range, is_per_iteration: bool, parameters: dict) -> tuple:
    """Return the seconds per fit or per iteration, and the mean training loss."""
    estimator_class = getattr(nbperc, estimator)
    total_loss = iteration_count = 0
    start_time = time.perf_counter()
    for seed in seeds:
        model = estimator_class(random_state=seed, **parameters).fit(X, y)
        total_loss += model.loss_
        iteration_count += model.n_iter_
    seconds = time.perf_counter() - start_time
    return seconds / (iteration_count if is_per_iteration else len(seeds)), total_loss / len(seeds)


def time_study(parameters: dict) -> tuple:
    """Return the seconds until the table of runs exists, and the mean training loss."""
    start_time = time.perf_counter()
    runs = nbperc.compare(**parameters).runs
    return time.perf_counter() - start_time, float(runs["train_loss"].mean())


def get_package_path() -> str:
    return nbperc.__path__[0]


def main() -> None:
    functions = {function.__name__: function for function in (time_fits, time_study, get_package_path)}
    while True:
        try:
            name, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(functions[name](*arguments), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
