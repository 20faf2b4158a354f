"""The libraries that are timed, and the workloads that each supports."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from . import (
    evolution_adapter,
    fann_adapter,
    jax_adapter,
    metaheuristic_adapter,
    nbperc_adapter,
    numpy_adapter,
    scipy_adapter,
    sklearn_adapter,
    torch_adapter,
)
from .problem import Problem, Variants
from .workloads import LINE_SEARCH_WORKLOADS, SHADE_WORKLOADS, Workload


@dataclass(frozen=True)
class Library:
    title: str
    create_variants: Callable[[Problem], Variants]
    workloads: tuple[Workload, ...]
    install_command: str
    is_multithreaded: bool = True
    linear_output: bool = False  # Whether the library supports only linear output units.
    # Named sets of environment variables. Each is tried in an additional single-threaded worker.
    environments: dict[str, dict[str, str]] = field(default_factory=dict)


# Only libraries with a compiled loop over the rows run online epochs, because a Python call per row is far slower.
ARRAY_WORKLOADS = Workload.BATCH, Workload.GENERATION, Workload.LM, Workload.RPROP, Workload.ADAM
XLA_ENVIRONMENTS = {"single kernel": jax_adapter.SINGLE_KERNEL_ENVIRONMENT}


def describe_metaheuristics(title: str, run_library: Callable, *workloads: Workload) -> Library:
    create_variants = partial(metaheuristic_adapter.create_variants, run_library)
    return Library(title, create_variants, workloads, f"pip install {title.lower()} jax torch")


NBPERC_WORKLOADS = tuple(workload for workload in Workload if workload is not Workload.FITNESS)
NBPERC = Library("nbperc", nbperc_adapter.create_variants, NBPERC_WORKLOADS, "pip install -e .")
LIBRARIES = {
    "nbperc": NBPERC,
    "jax": Library(
        "JAX",
        jax_adapter.create_variants,
        (*ARRAY_WORKLOADS, Workload.ONLINE),
        "pip install jax",
        environments=XLA_ENVIRONMENTS,
    ),
    "torch": Library("PyTorch", torch_adapter.create_variants, ARRAY_WORKLOADS, "pip install torch"),
    "numpy": Library("NumPy", numpy_adapter.create_variants, ARRAY_WORKLOADS, "pip install numpy scipy"),
    "scipy": Library("SciPy", scipy_adapter.create_variants, LINE_SEARCH_WORKLOADS, "pip install scipy"),
    "evosax": Library(
        "evosax",
        evolution_adapter.create_evosax_variants,
        (*evolution_adapter.EVOSAX_CLASS_NAMES, Workload.FITNESS),
        "pip install evosax",
        environments=XLA_ENVIRONMENTS,
    ),
    "cma": Library("cma", evolution_adapter.create_cma_variants, (Workload.CMAES,), "pip install cma jax"),
    "evox": describe_metaheuristics("EvoX", metaheuristic_adapter.run_evox, Workload.CSO, *SHADE_WORKLOADS),
    "niapy": describe_metaheuristics(
        "NiaPy", metaheuristic_adapter.run_niapy, Workload.GWO, Workload.ABC, *SHADE_WORKLOADS[1:]
    ),
    "pypop7": describe_metaheuristics(
        "PyPop7",
        metaheuristic_adapter.run_pypop7,
        Workload.ANNEALING,
        Workload.JADE,
        Workload.SHADE,
        Workload.SEP_CMAES,
    ),
    "evolopy": describe_metaheuristics("EvoloPy", metaheuristic_adapter.run_evolopy, Workload.GWO, Workload.WOA),
    "cmaes": describe_metaheuristics("cmaes", metaheuristic_adapter.run_cmaes, Workload.SEP_CMAES),
    "crfmnes": describe_metaheuristics("crfmnes", metaheuristic_adapter.run_crfmnes, Workload.CRFMNES),
    "sklearn": Library(
        "scikit-learn",
        sklearn_adapter.create_variants,
        tuple(sklearn_adapter.TRAINER_FACTORIES),
        "pip install scikit-learn",
        linear_output=True,
    ),
    "fann": Library(
        "FANN",
        fann_adapter.create_variants,
        tuple(fann_adapter.ALGORITHMS),
        "apt install libfann-dev",
        is_multithreaded=False,
    ),
}
