"""How nbperc's time scales with the precision, the thread count and the row count."""

import math
from contextlib import closing
from dataclasses import replace

from benchmarks.markdown import print_header, print_row

from .cases import Case, Shape, select_cases
from .problem import make_problem
from .table import format_seconds
from .timing import THOROUGH, Candidate
from .worker import CaseExecutor, Worker
from .workloads import WORKLOAD_SPECS, Workload

PRECISION_SHAPES = {
    Workload.BATCH: "9-8-1:600 64-32-10:1797 16-64-64-26:20000",
    Workload.GA: "64-32-10:1797",
    Workload.ONLINE: "64-32-10:1797",
    Workload.LM: "8-30-1:5000",
}
ROW_SCALING_SHAPES = {
    Workload.BATCH: "9-8-1:100000 64-32-10:10000",
    Workload.GA: "9-8-1:100000",
    Workload.ONLINE: "9-8-1:100000",
    Workload.LM: "9-8-1:100000",
    Workload.PERCEPTRON: "20-1:100000",
    Workload.PREDICT: "9-8-1:100000",
}
ROW_SCALING_ITERATIONS = 3


def prepare_candidate(worker: Worker, case: Case) -> Candidate:
    variants = worker.call_method(CaseExecutor.load_problem, make_problem(case))
    candidate = Candidate(worker, case, variants[0])
    candidate.calibrate_timing(THOROUGH)
    return candidate


def time_candidates(candidates: list[Candidate], iterations: int) -> list[float]:
    """Return each candidate's minimum seconds per iteration over interleaved runs."""
    for candidate in candidates:
        candidate.seconds_per_iteration = math.inf
    for _ in range(THOROUGH.rounds):
        for candidate in candidates:
            candidate.time_run(iterations)
    return [candidate.seconds_per_iteration for candidate in candidates]


def print_precision_and_threads(parallel_worker: Worker, serial_worker: Worker, cases: list[Case]) -> None:
    print_header(
        ["Workload", "Network, rows", "float64", "float32", "Speed-up", "float64, one thread", "Speed-up from threads"]
    )
    run_seconds = THOROUGH.run_seconds
    for case in cases:
        float64_case, float32_case = replace(case, dtype="float64"), replace(case, dtype="float32")
        candidates = [
            prepare_candidate(parallel_worker, float64_case),
            prepare_candidate(parallel_worker, float32_case),
            prepare_candidate(serial_worker, float64_case),
        ]
        iterations = case.get_fixed_iterations(run_seconds) or candidates[0].estimate_iterations(run_seconds)
        float64_seconds, float32_seconds, serial_seconds = time_candidates(candidates, iterations)
        print_row(
            [
                WORKLOAD_SPECS[case.workload].title,
                case.shape_title,
                format_seconds(float64_seconds),
                format_seconds(float32_seconds),
                f"{float64_seconds / float32_seconds:.2f}×",
                format_seconds(serial_seconds),
                f"{serial_seconds / float64_seconds:.2f}×",
            ]
        )


def print_row_scaling(worker: Worker, cases: list[Case]) -> None:
    print_header(["Workload", "Network, rows", "Time", "With ten times the rows", "Memory", "With ten times the rows"])
    iterations = ROW_SCALING_ITERATIONS
    for case in cases:
        seconds, peak_bytes = [], []
        for row_count in case.shape.row_count, 10 * case.shape.row_count:
            scaled_case = replace(case, shape=replace(case.shape, row_count=row_count))
            candidate = prepare_candidate(worker, scaled_case)
            seconds += time_candidates([candidate], iterations)
            peak_bytes.append(
                worker.call_method(CaseExecutor.measure_peak_bytes, scaled_case, candidate.variant, iterations)
            )
        title = WORKLOAD_SPECS[case.workload].title.removesuffix(", per row")
        time_cells = format_seconds(seconds[0]), f"{seconds[1] / seconds[0]:.1f}×"
        memory_cells = f"{peak_bytes[0] / 1e6:.3g} MB", f"{peak_bytes[1] / peak_bytes[0]:.1f}×"
        print_row([title, case.shape_title, *time_cells, *memory_cells])
    print(f"\nTimes are per iteration, in a run of {iterations}. Memory is the peak, excluding the input data.")


def print_scaling(workloads: list[Workload], shapes: list[Shape], dtype: str, thread_count: int) -> None:
    with closing(Worker("nbperc", thread_count)) as parallel_worker, closing(Worker("nbperc", 1)) as serial_worker:
        precision_cases = select_cases(PRECISION_SHAPES, workloads, shapes, dtype)
        print_precision_and_threads(parallel_worker, serial_worker, precision_cases)
        print()
        print_row_scaling(parallel_worker, select_cases(ROW_SCALING_SHAPES, workloads, shapes, dtype))
