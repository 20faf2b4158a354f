"""The workloads, the hyperparameters that all libraries share, and the nbperc learners that run each workload."""

from dataclasses import dataclass
from enum import StrEnum

LEARNING_RATE = 0.1
ONLINE_MOMENTUM = 0.1

POPULATION_SIZE = 40
PSO_INERTIA = 0.729844
PSO_ACCELERATION = 1.496180  # c₁ and c₂.
PSO_MAX_VELOCITY = 1.0
CMAES_INITIAL_SIGMA = 0.5
METAHEURISTIC_BOUND = 2.0  # The peers require bounds, except for the evolution strategies.
METAHEURISTIC_PASSES = 10_000

INITIAL_DAMPING = 1e-3
MIN_DAMPING = 1e-20
MAX_DAMPING = 1e10
DAMPING_FACTOR = 10.0

ADAM_LEARNING_RATE = 1e-3
ADAM_BATCH_SIZE = 200
ADAM_EPSILON = 1e-14  # The libraries add ε at different points in the formula, so it must be negligible.

SHORT_FIT_EPOCHS = 10
COMPARE_SEED_COUNT = 10
COMPARE_EPOCHS = 100


class Workload(StrEnum):
    BATCH = "batch"
    GENERATION = "generation"
    ONLINE = "online"
    LM = "lm"
    PERCEPTRON = "perceptron"
    RPROP = "rprop"
    ADAM = "adam"
    CG = "cg"
    BFGS = "bfgs"
    LBFGS = "lbfgs"
    PSO = "pso"
    GA = "ga"
    DE = "de"
    CMAES = "cmaes"
    GWO = "gwo"
    WOA = "woa"
    ABC = "abc"
    ANNEALING = "annealing"
    CSO = "cso"
    JADE = "jade"
    SHADE = "shade"
    LSHADE = "lshade"
    JSO = "jso"
    CRFMNES = "crfmnes"
    SEP_CMAES = "sep-cmaes"
    FITNESS = "fitness"
    AVERAGED = "averaged"
    PA = "pa"
    KERNEL = "kernel"
    PREDICT = "predict"
    PREDICT_RELU = "predict-relu"
    PREDICT_PERCEPTRON = "predict-perceptron"
    PARTIAL_FIT = "partial-fit"
    FIT = "fit"
    FIT_PERCEPTRON = "fit-perceptron"
    COMPARE = "compare"


LINE_SEARCH_WORKLOADS = Workload.CG, Workload.BFGS, Workload.LBFGS
EVOLUTION_WORKLOADS = Workload.PSO, Workload.GA, Workload.DE, Workload.CMAES
SHADE_WORKLOADS = Workload.JADE, Workload.SHADE, Workload.LSHADE, Workload.JSO
METAHEURISTIC_WORKLOADS = (
    *(Workload.GWO, Workload.WOA, Workload.ABC, Workload.ANNEALING, Workload.CSO),
    *(*SHADE_WORKLOADS, Workload.CRFMNES, Workload.SEP_CMAES),
)
PERCEPTRON_EPOCH_WORKLOADS = Workload.PERCEPTRON, Workload.AVERAGED, Workload.PA, Workload.KERNEL
PERCEPTRON_CALL_WORKLOADS = Workload.PREDICT_PERCEPTRON, Workload.PARTIAL_FIT, Workload.FIT_PERCEPTRON
PERCEPTRON_WORKLOADS = *PERCEPTRON_EPOCH_WORKLOADS, *PERCEPTRON_CALL_WORKLOADS


@dataclass(frozen=True)
class WorkloadSpec:
    title: str
    learner: str = ""  # The nbperc learner, with the options that make it equivalent to the peers' implementations.
    unmatched_learners: tuple[str, ...] = ()  # Learners that no peer implements, with the same computation per pass.


_POPULATION_OPTION = f"population={POPULATION_SIZE}"
_BOUND_OPTION = f"bound={METAHEURISTIC_BOUND}"
_GENERATION_TITLE = f"Generation of {POPULATION_SIZE}"
_GD = f"gd:learning_rate={LEARNING_RATE}"
_BP = f"bp:learning_rate={LEARNING_RATE},momentum={ONLINE_MOMENTUM},shuffle=false"
_ADAM = f"adam:learning_rate={ADAM_LEARNING_RATE},batch_size={ADAM_BATCH_SIZE},epsilon={ADAM_EPSILON},shuffle=false"
_PSO = f"pso:{_POPULATION_OPTION}"
_PSO_LM_SWARM_PHASE = f"pso-lm:{_POPULATION_OPTION},generations=1000000,stall_generations=1000000"
_RANDOM_SEARCH = f"random-search:{_POPULATION_OPTION}"
_BATCH_GRADIENT_LEARNERS = (
    "momentum",
    "adaptive-rate",
    "momentum-adaptive",
    "quickprop",
    "adaptive-size:grow=false",
    "scg",
    "oss",
    "pso-topology",
)
_MINI_BATCH_LEARNERS = tuple(f"{name}:batch_size={ADAM_BATCH_SIZE},shuffle=false" for name in ("sgd", "muon"))
_CONFIDENCE_WEIGHTED_LEARNERS = tuple(f"{name}:covariance=diagonal" for name in ("cw", "arow", "scw"))
# Each makes POPULATION_SIZE evaluations per iteration, or fewer as the population of L-SHADE or jSO shrinks.
_METAHEURISTIC_LEARNERS = {
    Workload.GWO: f"gwo:{_POPULATION_OPTION},{_BOUND_OPTION}",
    Workload.WOA: f"woa:{_POPULATION_OPTION},{_BOUND_OPTION}",
    Workload.ABC: f"abc:population={POPULATION_SIZE // 2},{_BOUND_OPTION}",
    Workload.ANNEALING: f"annealing:moves={POPULATION_SIZE},{_BOUND_OPTION}",
    Workload.CSO: f"cso:population={2 * POPULATION_SIZE},{_BOUND_OPTION}",
    **{workload: f"shade:variant={workload},{_POPULATION_OPTION},{_BOUND_OPTION}" for workload in SHADE_WORKLOADS},
    Workload.CRFMNES: f"crfmnes:{_POPULATION_OPTION},sigma={CMAES_INITIAL_SIGMA}",
    Workload.SEP_CMAES: f"cmaes:variant=separable,{_POPULATION_OPTION},sigma={CMAES_INITIAL_SIGMA}",
}

WORKLOAD_SPECS = {
    Workload.BATCH: WorkloadSpec("Batch epoch", _GD, _BATCH_GRADIENT_LEARNERS),
    Workload.GENERATION: WorkloadSpec(_GENERATION_TITLE, _PSO, (_RANDOM_SEARCH, _PSO_LM_SWARM_PHASE)),
    Workload.ONLINE: WorkloadSpec("Online epoch", _BP),
    Workload.LM: WorkloadSpec("LM iteration", "lm", ("bayesian-lm",)),
    Workload.PERCEPTRON: WorkloadSpec("Perceptron, per row", "pla", ("pocket",)),
    Workload.RPROP: WorkloadSpec("RPROP epoch", "rprop:variant=irprop-"),
    Workload.ADAM: WorkloadSpec("Adam epoch", _ADAM, _MINI_BATCH_LEARNERS),
    Workload.CG: WorkloadSpec("CG, per gradient", "cg"),
    Workload.BFGS: WorkloadSpec("BFGS, per gradient", "bfgs"),
    Workload.LBFGS: WorkloadSpec("L-BFGS, per gradient", "lbfgs"),
    Workload.PSO: WorkloadSpec(_GENERATION_TITLE, _PSO),
    Workload.GA: WorkloadSpec(_GENERATION_TITLE, f"ga:{_POPULATION_OPTION},elites=0"),
    Workload.DE: WorkloadSpec(_GENERATION_TITLE, f"de:{_POPULATION_OPTION}"),
    Workload.CMAES: WorkloadSpec(_GENERATION_TITLE, f"cmaes:{_POPULATION_OPTION},sigma={CMAES_INITIAL_SIGMA}"),
    **{
        workload: WorkloadSpec(f"{_GENERATION_TITLE}, {workload}", learner)
        for workload, learner in _METAHEURISTIC_LEARNERS.items()
    },
    Workload.FITNESS: WorkloadSpec(f"Fitness of {POPULATION_SIZE} members"),
    Workload.AVERAGED: WorkloadSpec("Averaged perceptron, per row", "averaged", ("voted",)),
    Workload.PA: WorkloadSpec("PA-I, per row", "pa", _CONFIDENCE_WEIGHTED_LEARNERS),
    Workload.KERNEL: WorkloadSpec("Perceptron on a Gram matrix, per row", "", ("kernel-perceptron", "kernel-pocket")),
    Workload.PREDICT: WorkloadSpec("`predict`, logistic units", _GD),
    Workload.PREDICT_RELU: WorkloadSpec("`predict`, ReLU units", _GD),
    Workload.PREDICT_PERCEPTRON: WorkloadSpec("`predict`, perceptron", "pla"),
    Workload.PARTIAL_FIT: WorkloadSpec("`partial_fit`, perceptron", "pla"),
    Workload.FIT: WorkloadSpec(f"`fit` of {SHORT_FIT_EPOCHS} epochs, network", _GD),
    Workload.FIT_PERCEPTRON: WorkloadSpec(f"`fit` of {SHORT_FIT_EPOCHS} epochs, perceptron", "pla"),
    Workload.COMPARE: WorkloadSpec(f"`compare`, {COMPARE_SEED_COUNT} seeds of {COMPARE_EPOCHS} epochs", _GD),
}


def get_learner_name(learner: str) -> str:
    """Return a learner specification without its options."""
    return learner.partition(":")[0]
