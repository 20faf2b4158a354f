"""Time GWO, WOA, ABC, annealing, CSO, the SHADE family and the linear-cost evolution strategies against their peers."""

from .cases import METAHEURISTIC_SHAPES, Case, Shape
from .libraries import NBPERC
from .table import EMPTY_CELL, SpeedupTable, format_seconds
from .timing import BenchmarkRunner, TimingConfig
from .workloads import METAHEURISTIC_PASSES, METAHEURISTIC_WORKLOADS, POPULATION_SIZE, Workload

CONFIG = TimingConfig(run_seconds=0.1, rounds=3, pruning_ratio=1.5)
TARGET_SPEEDUP = 3.0
FOOTNOTE = (
    f"Times are for {POPULATION_SIZE} evaluations and the updates that go with them. nbperc is timed over fits of "
    f"{METAHEURISTIC_PASSES:,} passes. Each reported loss is verified against its weights. NiaPy's iL-SHADE stands in "
    'for jSO, and EvoX\'s SHADE for L-SHADE and jSO. "JAX fitness" is the ratio to a compiled JAX loop that only '
    "evaluates members, which bounds any JAX implementation; unlike `annealing`, it can evaluate them in parallel."
)


def print_metaheuristics(runner: BenchmarkRunner, workloads: list[Workload], shapes: list[Shape], dtype: str) -> None:
    table = SpeedupTable("Learner", "Network, rows", "Weights", "JAX fitness", target_speedup=TARGET_SPEEDUP)
    fitness_times = []
    for shape in shapes or map(Shape.from_text, METAHEURISTIC_SHAPES.split()):
        fitness_case = Case(Workload.FITNESS, shape, dtype)
        fitness_seconds = min(
            (entry.seconds_per_unit for entry in runner.measure_case(fitness_case, CONFIG)), default=0
        )
        if fitness_seconds:
            fitness_times.append(f"{format_seconds(fitness_seconds)} for {fitness_case.shape_title}")
        for workload in workloads or METAHEURISTIC_WORKLOADS:
            case = Case(workload, shape, dtype)
            times = [(entry.library.title, entry.seconds_per_unit) for entry in runner.measure_case(case, CONFIG)]
            nbperc_seconds = dict(times).get(NBPERC.title)
            ratio = f"{fitness_seconds / nbperc_seconds:.2f}×" if fitness_seconds and nbperc_seconds else EMPTY_CELL
            cells = f"`{workload}`", case.shape_title, str(shape.weight_count), ratio
            table.add_row(cells, nbperc_seconds, [entry for entry in times if entry[0] != NBPERC.title])
    table.print_summary()
    print(f"\n{FOOTNOTE}", *(f"It takes {text}." for text in fitness_times))
