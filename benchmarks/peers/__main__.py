"""Time nbperc and its peers on the same workloads, and print Markdown tables. Exit with status 1 if a check fails."""

import argparse
import sys
import textwrap
import time
from contextlib import closing

from nbperc.comparison.machine import describe_machine
from nbperc.utils.text_table import format_table

from .cases import CALL_SHAPES, EXTREME_SHAPES, LEARNER_SHAPES, STANDARD_SHAPES, Shape, draw_shapes, select_cases
from .commands import print_command_times
from .libraries import LIBRARIES
from .metaheuristics import print_metaheuristics
from .scaling import print_scaling
from .startup import print_startup_times
from .study import print_study_times
from .table import print_cases
from .time_to_target import print_times_to_target
from .timing import QUICK, THOROUGH, BenchmarkRunner, log_progress
from .worker import count_available_cores
from .workloads import Workload

PART_TITLES = {
    "standard": "The main workloads on the default shapes",
    "shapes": "The main workloads on specified or random shapes",
    "extremes": "The main workloads on the smallest, longest, widest and deepest shapes",
    "learners": "Every learner but those in the next part",
    "metaheuristics": "GWO, WOA, ABC, annealing, CSO, the SHADE family, CR-FM-NES and sep-CMA-ES",
    "calls": "Prediction, partial and short fits, and comparisons",
    "commands": "The commands as entire processes, against scikit-learn scripts",
    "target": "Time to a target loss",
    "study": "Whole studies of 32 seeds, against JAX with vmap and scikit-learn with joblib",
    "scaling": "Scaling with precision, thread count and row count",
    "startup": "Start-up with a warm cache",
    "cold": "Start-up with an empty cache",
}
DEFAULT_RANDOM_SHAPE_COUNT = 20


def parse_shape(text: str) -> Shape:
    try:
        return Shape.from_text(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parse_non_negative_int(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a non-negative integer; got {text!r}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.peers",
        description=__doc__,
        epilog="parts:\n" + textwrap.indent(format_table(PART_TITLES.items()), "  "),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help="default: standard, or shapes with --shape or --unseen"
    )
    parser.add_argument(
        "--workload",
        action="append",
        default=[],
        type=Workload,
        choices=list(Workload),
        help="run only this workload; repeatable",
    )
    parser.add_argument("--peer", action="append", choices=list(LIBRARIES), help="time only this peer; repeatable")
    parser.add_argument("--dtype", default="float64", choices=["float64", "float32"])
    parser.add_argument(
        "--one-thread", action="store_true", help="limit every library to one thread; ignored by startup and cold"
    )
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        type=parse_shape,
        help="layer sizes and row count, such as 12-20-3:900, instead of a part's default shapes; repeatable",
    )
    parser.add_argument(
        "--unseen", type=parse_non_negative_int, default=0, metavar="N", help="like --shape, with N random shapes"
    )
    parser.add_argument("--seed", type=parse_non_negative_int, default=0, help="seed for the random shapes")
    parser.add_argument(
        "--data", action="append", default=[], help="in target and study, use only this data set; repeatable"
    )
    parser.add_argument(
        "--passes",
        type=parse_non_negative_int,
        help="in study, the budget of each run; default: by the data set's size",
    )
    arguments = parser.parse_args()
    if unknown_parts := set(arguments.parts) - set(PART_TITLES):
        parser.error(f"unknown part {min(unknown_parts)!r}; choose from {', '.join(PART_TITLES)}")
    if "study" in arguments.parts and arguments.dtype != "float64":
        parser.error("study supports only --dtype float64")
    return arguments


def run_part(part: str, runner: BenchmarkRunner, thread_count: int, arguments: argparse.Namespace) -> None:
    workloads, dtype = arguments.workload, arguments.dtype
    shapes = arguments.shape + draw_shapes(arguments.unseen, arguments.seed)
    match part:
        case "standard":
            print_cases(runner, select_cases(STANDARD_SHAPES, workloads, shapes, dtype), THOROUGH)
        case "shapes" | "extremes":
            if part == "shapes" and not shapes:
                shapes = draw_shapes(DEFAULT_RANDOM_SHAPE_COUNT, arguments.seed)
            print_cases(runner, select_cases(EXTREME_SHAPES, workloads, shapes, dtype), QUICK)
        case "learners":
            cases = select_cases(LEARNER_SHAPES, workloads, shapes, dtype, include_unmatched=True)
            print_cases(runner, cases, QUICK, show_learners=True)
        case "metaheuristics":
            print_metaheuristics(runner, workloads, shapes, dtype)
        case "calls":
            print_cases(runner, select_cases(CALL_SHAPES, workloads, shapes, dtype), QUICK)
        case "commands":
            print_command_times()
        case "target":
            print_times_to_target(runner, arguments.data, dtype)
        case "study":
            print_study_times(runner, thread_count, arguments.data, workloads, arguments.passes)
        case "scaling":
            print_scaling(workloads, shapes, dtype, thread_count)
        case "startup" | "cold":
            print_startup_times(cold=part == "cold")


def main() -> int:
    arguments = parse_arguments()
    thread_count = 1 if arguments.one_thread else count_available_cores()
    library_names = [name for name in LIBRARIES if name == "nbperc" or name in (arguments.peer or LIBRARIES)]
    print(f"{describe_machine()['processor']}; threads: {thread_count}; {arguments.dtype}")
    with closing(BenchmarkRunner(library_names, thread_count)) as runner:
        for part in arguments.parts or ["shapes" if arguments.shape or arguments.unseen else "standard"]:
            print(f"\n## {PART_TITLES[part]}\n")
            start_time = time.perf_counter()
            run_part(part, runner, thread_count, arguments)
            log_progress(f"{part} took {time.perf_counter() - start_time:.0f} s")
    for message in (*runner.skip_messages, *runner.failures):
        print(f"\n{message}")
    return 1 if runner.failures else 0


if __name__ == "__main__":
    sys.exit(main())
