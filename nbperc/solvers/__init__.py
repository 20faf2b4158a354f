"""The network solvers, and the API for writing a custom solver.

`nbperc.catalog` registers every concrete solver that this module exports.
"""

from nbperc.jit.compiler import njit
from nbperc.network.needs import Needs
from nbperc.network.objective import Objective
from nbperc.solvers.adam import Adam
from nbperc.solvers.adaptive_rate import AdaptiveRate, MomentumAdaptive
from nbperc.solvers.adaptive_size import AdaptiveSize
from nbperc.solvers.annealing import Annealing
from nbperc.solvers.backprop import Backprop
from nbperc.solvers.base import Solver, Stalled
from nbperc.solvers.bee_colony import ABC
from nbperc.solvers.cmaes import CMAES
from nbperc.solvers.competitive_swarm import CSO
from nbperc.solvers.conjugate_gradient import CG
from nbperc.solvers.crfmnes import CRFMNES
from nbperc.solvers.descent import GradientDescent, Momentum
from nbperc.solvers.differential_evolution import DE
from nbperc.solvers.genetic import GA
from nbperc.solvers.grey_wolf import GWO
from nbperc.solvers.levenberg_marquardt import LM, BayesianLM
from nbperc.solvers.muon import Muon
from nbperc.solvers.population import PopulationSolver
from nbperc.solvers.pso import PSO, PSOLM
from nbperc.solvers.pso_topology import PSOTopology
from nbperc.solvers.python_solver import PythonSolver
from nbperc.solvers.quasi_newton import BFGS, LBFGS, OSS
from nbperc.solvers.quickprop import Quickprop
from nbperc.solvers.random_search import RandomSearch
from nbperc.solvers.rprop import RProp
from nbperc.solvers.scg import SCG
from nbperc.solvers.sgd import SGD
from nbperc.solvers.shade import SHADE
from nbperc.solvers.whale import WOA
from nbperc.utils.options import option
