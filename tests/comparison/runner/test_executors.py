"""runs.csv has the same results for threads, processes and clusters, and after an interruption."""

import contextlib
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import nbperc
from nbperc import compare
from nbperc.comparison.runner import cluster, executors
from nbperc.comparison.store import StudyStore
from nbperc.parallel.process_pool import can_fork, map_in_processes
from tests.comparison.conftest import CUSTOM_SOLVER_SOURCE

pytestmark = pytest.mark.usefixtures("no_figures")

STUDY_ARGUMENTS = "pso", "rprop", "lm", "pocket", "--seeds", "26", "--passes", "2000"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(__file__).parents[3])}
LOOPBACK_FLAGS = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
TIMEOUT_SECONDS = 900


def read_untimed_runs(directory):
    return pd.read_csv(Path(directory, "runs.csv"), dtype=str).drop(columns="seconds")


def count_stored_runs(directory):
    path = Path(directory, "runs.csv")
    return path.read_bytes().count(b"\n") - 1 if path.exists() else 0


@contextlib.contextmanager
def start_module(*arguments):
    """Run `python -m` with `arguments` in a subprocess, and kill it on exit."""
    with subprocess.Popen([sys.executable, "-m", *arguments], env=ENVIRONMENT, stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, process=None):
    """Poll `condition` until it is true. Fail on timeout, or if `process` exits first."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert not process or process.poll() is None, process.stderr.read().decode()
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def serial_runs(command, tmp_path_factory):
    directory = tmp_path_factory.getbasetemp() / "serial-study"
    if not directory.exists():
        assert command("compare", *STUDY_ARGUMENTS, "--jobs", 1, "--out", directory)[0] == 0
    return read_untimed_runs(directory)


@pytest.fixture
def unreachable_address():
    """Yield the address of a loopback socket that is bound but not listening."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.mark.parametrize("should_fork", [False, True], ids=["threads", "processes"])
def test_parallel_runs_match_serial_runs(command, serial_runs, should_fork, monkeypatch):
    monkeypatch.setattr(executors, "_MIN_JOBS_TO_FORK", 0)
    monkeypatch.setattr(executors, "can_fork", lambda: should_fork and can_fork())
    command("compare", *STUDY_ARGUMENTS, "--jobs", 2, "--out", "parallel")
    pd.testing.assert_frame_equal(read_untimed_runs("parallel"), serial_runs)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize(("signal_name", "expected_status"), [("SIGKILL", -9), ("SIGINT", 130)])
def test_interrupted_study_resumes_with_same_results(command, serial_runs, signal_name, expected_status):
    arguments = "compare", *STUDY_ARGUMENTS, "--out", "study"
    with start_module("nbperc", *arguments, "--jobs", "2") as process:
        wait_until(lambda: count_stored_runs("study") >= 30, process)
        process.send_signal(signal.SIGSTOP)
        children = psutil.Process(process.pid).children()
        status, _, stderr = command(*arguments)
        assert (status, "Another comparison is writing" in stderr) == (2, True)
        process.send_signal(getattr(signal, signal_name))
        process.send_signal(signal.SIGCONT)
        assert process.wait() == expected_status
    wait_until(lambda: not any(map(is_running, children)))
    stored_runs = pd.read_csv("study/runs.csv")
    assert 30 <= len(stored_runs) < 104
    assert command("report", "study")[0] == command(*arguments)[0] == 0
    pd.testing.assert_frame_equal(read_untimed_runs("study"), serial_runs)
    # Identical timings show that the stored runs were not repeated.
    assert set(stored_runs["seconds"]) <= set(pd.read_csv("study/runs.csv")["seconds"])


@pytest.mark.skipif(sys.platform != "linux", reason="the process pool is used only on Linux")
def test_worker_exception_or_exit_terminates_other_workers():
    def process_item(item):
        if item == "sleep":
            time.sleep(TIMEOUT_SECONDS)
        elif item == "exit":
            os._exit(1)
        return int(item)

    initial_children = psutil.Process().children()
    for item, expected_error in ("exit", ChildProcessError), ("not an integer", ValueError):
        with pytest.raises(expected_error):
            list(map_in_processes(process_item, ["sleep", "1", item], 2))
        assert psutil.Process().children() == initial_children


def test_cluster_results_match_local_results_after_worker_loss(command, solver_file, monkeypatch):
    distributed = pytest.importorskip("distributed")
    arguments = *STUDY_ARGUMENTS, f"{solver_file}:SignDescent"
    command("compare", *arguments, "--out", "local")
    with contextlib.ExitStack() as stack:
        flags = *LOOPBACK_FLAGS, "--scheduler-file", "cluster.json"
        scheduler = stack.enter_context(start_module("dask", "scheduler", "--port", "0", *flags))
        worker_arguments = "dask", "worker", "--no-nanny", "--nthreads", "1", *flags
        workers = [stack.enter_context(start_module(*worker_arguments)) for _ in range(2)]
        with distributed.Client(scheduler_file="cluster.json", timeout=TIMEOUT_SECONDS) as client:
            wait_until(lambda: len(client.nthreads()) == 2, scheduler)
            address = client.scheduler.address

        original_append, original_serialize_configs = StudyStore.append_encoded, cluster._serialize_configs
        payloads = []

        def append_and_kill_worker(store, *encoded_records):
            original_append(store, *encoded_records)
            solver_file.unlink(missing_ok=True)
            if count_stored_runs("remote") >= 20:
                workers[0].kill()

        def record_payload(configs):
            payloads.append(original_serialize_configs(configs))
            return payloads[-1]

        monkeypatch.setattr(cluster, "_serialize_configs", record_payload)
        monkeypatch.setattr(StudyStore, "append_encoded", append_and_kill_worker)
        status, _, stderr = command("compare", *arguments, "--scheduler", address, "--out", "remote")
        assert status == 0, stderr
        assert [worker.poll() for worker in workers] == [-9, None]

        notebook_globals = {"__name__": "__main__"}
        exec(CUSTOM_SOLVER_SOURCE, notebook_globals)
        solver_class = notebook_globals["SignDescent"]
        remote_result = compare(solver_class(), seeds=2, max_passes=30, tune=2, scheduler=address)
        local_result = compare(solver_class(), seeds=2, max_passes=30, tune=2)
        assert remote_result.runs["test_mse"].tolist() == local_result.runs["test_mse"].tolist()
    pd.testing.assert_frame_equal(read_untimed_runs("remote"), read_untimed_runs("local"))
    assert len(payloads) == 2  # One per study.
    assert len(payloads[0]) < 1.5 * 699 * 10 * 8  # The rows are serialised once, although five learners use them.
    session = json.loads(Path("remote/study.json").read_text())["sessions"][0]
    assert (session["jobs"], len(session["machines"])) == (None, 1)


@pytest.fixture(scope="module")
def limited_cluster():
    """Yield the client of a loopback cluster, whose one worker has 1.5 GB and is restarted when it dies."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL}
    with (
        pytest.importorskip("dask").config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(n_workers=1, threads_per_worker=2, memory_limit="1.5GB", **options) as local_cluster,
        distributed.Client(local_cluster, set_as_default=False) as client,
    ):
        yield client


def test_learner_above_worker_memory_limit_is_left_out(limited_cluster):
    result = compare(["rprop", "bfgs"], "iris", seeds=2, max_iter=2, hidden_layer_sizes=2000, scheduler=limited_cluster)
    assert result.runs["learner"].tolist() == ["rprop"] * 2
    (skipped,) = result.study.skipped_learners
    assert skipped["learner"] == "bfgs" and "the worker's memory limit" in skipped["reason"]


def test_estimator_runs_on_a_cluster(limited_cluster):
    arguments = {"learners": "sklearn.tree.ExtraTreeClassifier", "data": "iris", "seeds": 40}
    remote, local = (compare(**arguments, scheduler=scheduler).runs for scheduler in (limited_cluster, None))
    pd.testing.assert_frame_equal(remote.drop(columns="seconds"), local.drop(columns="seconds"))


def test_learner_that_kills_its_worker_is_left_out(limited_cluster, solver_file):
    # The worker exits as it would if Dask killed it for memory that the estimate does not include.
    source = CUSTOM_SOLVER_SOURCE.replace("self.gradient = np.zeros(objective.size)", "os._exit(1)")
    solver_file.write_text("import os" + source)
    learners = {"fatal": f"{solver_file}:SignDescent", "rprop": "rprop"}
    result = compare(learners, "iris", seeds=2, max_iter=2, scheduler=limited_cluster)
    assert result.runs["learner"].tolist() == ["rprop"] * 2
    (skipped,) = result.study.skipped_learners
    assert skipped["learner"] == "fatal" and "killed" in skipped["reason"]


def test_worker_with_other_source_is_refused(limited_cluster, monkeypatch):
    monkeypatch.setattr(cluster, "hash_package_source", lambda: "0" * 12)
    with pytest.raises(ValueError, match=r"but the client has .*source 0{12}"):
        compare("rprop", "iris", seeds=1, scheduler=limited_cluster)


def test_source_hash_depends_on_content_but_not_on_location_or_line_endings(tmp_path, monkeypatch):
    hashes = []
    for index, source in enumerate([b"a = 1\n", b"a = 1\r\n", b"a = 2\n"]):
        (package := tmp_path / str(index) / "solvers").mkdir(parents=True)
        (package / "module.py").write_bytes(source)
        monkeypatch.setattr(nbperc, "__file__", str(package.parent / "__init__.py"))
        hashes.append(cluster.hash_package_source.__wrapped__())
    assert hashes[0] == hashes[1] != hashes[2]


def test_unreachable_scheduler_raises_connection_error(unreachable_address, monkeypatch, tmp_path):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(ConnectionError, match="Cannot connect to a Dask scheduler"):
        compare(scheduler=unreachable_address, out=tmp_path / "study")
    assert not list(tmp_path.iterdir())


def test_scheduler_without_dask_reports_cluster_extra(unreachable_address, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ValueError, match=r"\.\[cluster\]"):
        compare(scheduler=unreachable_address)
