"""The interface between a solver and a network: the loss, its derivatives, and the cost accounting for each call."""

import contextlib
import sys
from collections.abc import Callable

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.struct import BoundFunction, Struct
from nbperc.jit.views import make_view
from nbperc.kernels.arrays import Array, copy_array, is_equal
from nbperc.network.argument_checks import Parameter, validate_matrix, validate_row_indices, validate_vector
from nbperc.network.curvature import CurvatureWorkspace, count_distinct_sums, expand_sums, sum_pair_products
from nbperc.network.dual import NO_DUAL_FORM, DualForm, DualSystem
from nbperc.network.fitness import (
    EVALUATE_POPULATION_SIGNATURE,
    PopulationEvaluator,
    clip_to_bound,
    evaluate_population,
)
from nbperc.network.initialisation import DRAW_WEIGHTS_SIGNATURE, draw_weights
from nbperc.network.loss_scaling import LossScaling
from nbperc.network.minibatch import MiniBatch, sum_batch_losses
from nbperc.network.moments import sum_hidden_products
from nbperc.network.needs import Needs, count_delta_slots, resolve_needs
from nbperc.network.online import RUN_EPOCH_SIGNATURE, OnlineNetwork, run_epoch
from nbperc.network.polling import Poller
from nbperc.network.problem import Examples, Problem
from nbperc.network.row_sum import EMPTY_ROW_SUM, SUM_ROWS_SIGNATURE, RowSum, start_sum_workers, sum_rows
from nbperc.network.rows import PackedRows, sum_losses
from nbperc.network.search import GRADIENT_PASSES, LOSS_PASSES, SearchState
from nbperc.network.tile import ErrorSignal, Network, Workspace
from nbperc.parallel.prange_scheduler import PrangeScheduler
from nbperc.parallel.spin_pool import SpinWorkerPool

# A problem with fewer multiplications per pass starts serially, since it may finish before other threads start.
_SMALL_PROBLEM_MULTIPLICATIONS = 1e6
_SERIAL_START_SECONDS = 0.0004
_MIN_MEMBERS_PER_CHUNK = 64
_NO_BUDGET = sys.maxsize


class BudgetExhausted(Exception):
    """Raised before an evaluation whose cost would exceed `max_passes`. The trainer catches it."""


class Objective(Struct):
    """The function that a solver minimises, as passed to `Solver.start` and `Solver.step`.

    Its *value* is half the squared error per row, or the log loss, on the scaled data, plus the weight decay. Each
    evaluation is charged in passes over the training rows; one that would exceed the budget ends the run instead. Array
    arguments must be contiguous and float64, or int64 for row indices. A wrong shape raises `ValueError`.

    Attributes
    ----------
    weights : ndarray of shape (size,)
        The current weights. A gradient solver updates them in place; `fitness` sets them to the best member so far.
    size : int
        The number of weights, including biases.
    rows : int
        The number of training rows.
    sizes : ndarray of int
        The number of inputs, followed by the number of units in each layer.
    free_mask : ndarray of shape (size,)
        1 for a trainable weight and 0 for a frozen one. Gradients are multiplied by it; see `hold`.
    epsilon : float
        The machine epsilon of the network's dtype.
    random : Random
        The run's random number generator.
    progress : float
        The fraction of the budget spent, from 0 to 1: the largest among passes, iterations and seconds.
    pass_budget : float
        The number of passes at which the run stops, or infinity if `max_passes` is not set.
    """

    draw_weights: BoundFunction
    run_epoch: BoundFunction

    def __init__(
        self, problem: Problem, search: SearchState, needs: Needs, signal: ErrorSignal, thread_count: int
    ) -> None:
        architecture, training, validation = problem.architecture, problem.training, problem.validation
        size, row_count, dtype = architecture.size, len(training), training.inputs.dtype
        needs = resolve_needs(needs, architecture, row_count)
        scaling = LossScaling(architecture)
        slot_count = 1 + count_delta_slots(architecture, needs)
        workspace = Workspace(architecture, dtype, thread_count, slot_count, signal, np.ones(architecture.sizes[-1]))
        needs_backward = Needs.GRADIENT in needs or Needs.BATCHES in needs or Needs.CURVATURE in needs
        max_row_count = max(row_count, len(validation) if validation else 0)
        network = Network(workspace, True, needs_backward, max_row_count, bool(needs & (Needs.CURVATURE | Needs.DUAL)))
        scheduler = PrangeScheduler(thread_count)

        def create_row_sum(sum_range: Callable, examples: Examples, vector_length: int) -> RowSum:
            return RowSum(sum_range, PackedRows(network, *examples.packed), len(examples), vector_length, size)

        training_sum = create_row_sum(sum_losses, training, size if needs_backward else 0)
        batch_sum = curvature_sum = moment_sum = EMPTY_ROW_SUM
        batch_indices = np.zeros(row_count if Needs.BATCHES in needs else 0, np.int64)
        distinct_count = count_distinct_sums(architecture) if Needs.CURVATURE in needs else 0
        evaluator = None
        dual = NO_DUAL_FORM
        if Needs.DUAL in needs:
            dual = DualForm(DualSystem(architecture, PackedRows(network, *training.packed), row_count, scaling))
        if Needs.BATCHES in needs:
            batch = MiniBatch(network, np.asarray(training.inputs), training.targets, batch_indices)
            batch_sum = RowSum(sum_batch_losses, batch, row_count, size, GRADIENT_PASSES * size)
        if Needs.CURVATURE in needs:
            buffers = CurvatureWorkspace(network, training.packed[0])
            curvature_sum = RowSum(sum_pair_products, buffers, row_count, distinct_count, distinct_count)
        if Needs.MOMENTS in needs:
            moment_sum = create_row_sum(sum_hidden_products, training, (architecture.sizes[-2] + 1) ** 2)
        if Needs.FITNESS in needs:
            evaluator = PopulationEvaluator(scheduler, training_sum, training.packed[0], scaling)
        if Needs.GRADIENT in needs:
            search.last_request_passes = GRADIENT_PASSES
        is_small = row_count * max(size, distinct_count) < _SMALL_PROBLEM_MULTIPLICATIONS
        super().__init__(
            weights=search.weights,
            size=size,
            rows=row_count,
            sizes=workspace.sizes,
            epsilon=float(np.finfo(dtype).eps),
            free_mask=search.free_mask,
            random=search.random,
            search=search,
            row_budget=_NO_BUDGET,
            iteration_budget=_NO_BUDGET,
            time_budget=np.inf,
            poller=Poller(size, row_count),
            weight_offsets=workspace.weight_offsets,
            scaling=scaling,
            scheduler=scheduler,
            serial_start_seconds=_SERIAL_START_SECONDS if thread_count > 1 and is_small else 0.0,
            validation_row_count=len(validation) if validation else 0,
            training_sum=training_sum,
            validation_sum=create_row_sum(sum_losses, validation, 0) if validation else EMPTY_ROW_SUM,
            moment_sum=moment_sum,
            batch_sum=batch_sum,
            batch_indices=batch_indices,
            batch_buffer=np.zeros(size if Needs.BATCHES in needs else 0),
            curvature_sum=curvature_sum,
            curvature_buffer=np.zeros(distinct_count),
            dual=dual,
            sum_rows=BoundFunction(SUM_ROWS_SIGNATURE, sum_rows, SpinWorkerPool(scheduler)),
            evaluate_population=BoundFunction(EVALUATE_POPULATION_SIGNATURE, evaluate_population, evaluator),
            run_epoch=BoundFunction(RUN_EPOCH_SIGNATURE, run_epoch),
            draw_weights=BoundFunction(DRAW_WEIGHTS_SIGNATURE, draw_weights, problem.initialiser),
        )
        vars(self).update(_network=network, _is_online=Needs.ONLINE in needs, _target_units=None)
        self.reload_problem(problem)

    def reload_problem(self, problem: Problem) -> None:
        """Update all that is derived from the constructor's `problem`, after `Problem.overwrite_with`."""
        architecture, training, workspace = problem.architecture, problem.training, self._network.workspace
        decay = problem.alpha / len(training)
        self.scaling.set_decay(architecture, decay)
        if (units := problem.target_units.tolist()) != self._target_units:
            vars(self)["_target_units"] = units
            max_unit = max(units)
            self.scaling.loss_factor = architecture.loss_function.get_report_factor(max_unit, len(units))
            workspace.error_factors = (problem.target_units / max_unit) ** 2 if max_unit else 1.0
            workspace.has_error_factors = min(units) != max_unit
        if problem.initialiser is not self.draw_weights.struct:
            self.draw_weights = BoundFunction(DRAW_WEIGHTS_SIGNATURE, draw_weights, problem.initialiser)
        self.reset_row_order()
        if online_network := self.run_epoch.struct:
            online_network.load_rows(training.inputs, training.targets, decay)
        elif self._is_online:
            network = OnlineNetwork(architecture, training.inputs, training.targets, decay, workspace.dead_zone)
            self.run_epoch = BoundFunction(RUN_EPOCH_SIGNATURE, run_epoch, network)

    def specialise_kernels(self, may_compile: bool) -> None:
        """Switch a small network to kernels compiled for its shape, if they are cached or `may_compile`.

        They give the same results, bit for bit. No compiled code may be using the objective.
        """
        self._network.run_all_passes = self._network.run_all_passes.specialise(may_compile)
        self.run_epoch = self.run_epoch.specialise(may_compile)

    def reset_row_order(self) -> None:
        """Discard the sorted copy of the rows, so that a run's time does not depend on earlier runs."""
        if evaluator := self.evaluate_population.struct:
            evaluator.reset()

    @property
    @njit
    def progress(self) -> float:
        search = self.search
        search.uses_progress = True
        fraction = max(search.rows_charged / max(1, self.row_budget), search.iteration / max(1, self.iteration_budget))
        return min(1.0, max(fraction, search.seconds / self.time_budget))

    @property
    @njit
    def pass_budget(self) -> float:
        self.search.uses_progress = True
        return np.inf if self.row_budget == _NO_BUDGET else self.row_budget / self.rows

    @njit
    def record(self, name: str, value: float) -> None:
        """Log `value` for this iteration in the series `name`, a column of `history_` that reports plot."""
        self.search.series.set_value(name, value)

    @njit
    def loss(self, weights: Array) -> float:
        """Return the value at `weights`. Costs one pass, or nothing if `weights` were the last to be evaluated."""
        self._request_evaluation(validate_vector(Parameter.WEIGHTS, weights, self.size), LOSS_PASSES)
        return self.search.value

    @njit
    def gradient(self, weights: Array, gradient: Array) -> float:
        """Compute the gradient and the value. Costs three passes, or nothing if it repeats the last evaluation.

        Parameters
        ----------
        weights, gradient : ndarray of shape (size,)
            The point to evaluate, and the output array.

        Returns
        -------
        float
            The value at `weights`.
        """
        weights = validate_vector(Parameter.WEIGHTS, weights, self.size)
        gradient = validate_vector(Parameter.GRADIENT, gradient, self.size)
        # Checked here, because other threads would write out of bounds before this thread's backward pass raised.
        if self.training_sum.partial_sums.shape[1] < self.size:
            raise RuntimeError("objective.gradient was called, but the solver's `needs` does not list Needs.GRADIENT")
        self._request_evaluation(weights, GRADIENT_PASSES)
        self.scaling.finalise_gradient(gradient, self.search.gradient_sum, self.rows, weights, self.free_mask)
        return self.search.value

    @njit
    def fitness(self, members: Array, fitness: Array) -> None:
        """Evaluate a population at one pass per member, and set `weights` to the best member so far.

        Parameters
        ----------
        members : ndarray of shape (member_count, size)
            One weight vector per row. If the solver's `bound` is set, they are first clipped to it in place.
        fitness : ndarray of shape (member_count,)
            Receives each member's value, or infinity if that is not finite.
        """
        self.fitness_below(members, make_view(fitness, 0, (0,)), fitness)

    @njit
    def fitness_below(self, members: Array, bars: Array, fitness: Array) -> None:
        """Evaluate a population as `fitness` does, at the same cost in passes, but abort members early to save time.

        Parameters
        ----------
        members, fitness : ndarray
            As for `fitness`.
        bars : ndarray of shape (member_count,)
            A threshold for each member. A member whose value exceeds its threshold may receive infinity.
        """
        members = validate_matrix(Parameter.MEMBERS, members, len(members), self.size)
        fitness = validate_vector(Parameter.FITNESS, fitness, len(members))
        thresholds = validate_vector(Parameter.BARS, bars, len(members) if len(bars) else 0)
        self.require_budget(len(members) * self.rows)
        search = self.search
        clip_to_bound(members, search.weight_bound)
        search.series.observe_population(members, search.iteration)
        chunk_size = max(_MIN_MEMBERS_PER_CHUNK, self.scheduler.size, self.poller.passes_per_chunk)
        for start in range(0, len(members), chunk_size):
            stop = min(start + chunk_size, len(members))
            self.charge_rows((stop - start) * self.rows)
            best, loss = self.evaluate_population(members[start:stop], thresholds[start:stop], fitness[start:stop])
            best += start
            if fitness[best] < search.best_fitness:
                copy_array(self.weights, members[best])
                search.cache_evaluation(self.weights, fitness[best], loss, LOSS_PASSES)
                search.best_fitness = fitness[best]
                search.charged_passes, search.uncharged_seconds = LOSS_PASSES, 0.0

    @njit
    def draw(self, weights: Array) -> None:
        """Fill `weights`, of shape (size,), with a new draw from the network's initialisation method."""
        self.draw_weights(self.random, validate_vector(Parameter.WEIGHTS, weights, self.size))

    @njit
    def online_epoch(self, order: Array, rate: float, momentum: float, changes: Array) -> None:
        """For each row, set changes ← momentum·changes − rate·(the row's gradient), and add `changes` to `weights`.

        Parameters
        ----------
        order : ndarray of int64
            Between 1 and `rows` row indices. Each costs 3 / rows passes.
        rate, momentum : float
            The learning rate and the momentum coefficient.
        changes : ndarray of shape (size,)
            The previous weight changes, updated in place.
        """
        order = validate_vector(Parameter.ORDER, order, len(order))
        changes = validate_vector(Parameter.CHANGES, changes, self.size)
        validate_row_indices(order, self.rows)
        self.charge_rows(GRADIENT_PASSES * len(order))
        self.run_epoch(self.weights, changes, order, rate, momentum)

    @njit
    def batch_gradient(self, weights: Array, rows: Array, gradient: Array) -> float:
        """Compute the gradient and the value on a mini-batch.

        Parameters
        ----------
        weights, gradient : ndarray of shape (size,)
            The point to evaluate, and the output array.
        rows : ndarray of int64
            Between 1 and `self.rows` row indices. Each costs 3 / self.rows passes.

        Returns
        -------
        float
            The value at `weights` on those rows.
        """
        weights = validate_vector(Parameter.WEIGHTS, weights, self.size)
        gradient = validate_vector(Parameter.GRADIENT, gradient, self.size)
        validate_row_indices(rows, len(self.batch_indices))
        self.charge_rows(GRADIENT_PASSES * len(rows))
        copy_array(make_view(self.batch_indices, 0, (len(rows),)), rows)
        self.batch_sum.row_count = len(rows)
        value_sum = self.sum_rows(self.batch_sum, weights, self.batch_buffer)[0]
        self.scaling.finalise_gradient(gradient, self.batch_buffer, len(rows), weights, self.free_mask)
        return self.scaling.value_factor * value_sum / len(rows) + self.scaling.compute_penalty(weights)

    @njit
    def curvature(self, weights: Array, matrix: Array) -> None:
        """Compute the Gauss–Newton approximation of the Hessian: JᵀJ / rows, plus the weight decay.

        Parameters
        ----------
        weights : ndarray of shape (size,)
            The point to evaluate.
        matrix : ndarray of shape (size, size)
            Receives the result in its lower triangle.
        """
        weights = validate_vector(Parameter.WEIGHTS, weights, self.size)
        matrix = validate_matrix(Parameter.MATRIX, matrix, self.size, self.size)
        # One forward pass, one backward pass per output, and size·(size + 1)/2 products per row.
        self.charge_rows((1 + self.sizes[-1] + (self.size + 1) // 2) * self.rows)
        self.sum_rows(self.curvature_sum, weights, self.curvature_buffer)
        expand_sums(self.curvature_buffer, self.sizes, self.weight_offsets, 1 / self.rows, matrix)
        for i in range(self.size):
            if not self.free_mask[i]:
                for j in range(self.size):
                    matrix[max(i, j), min(i, j)] = 0.0
            matrix[i, i] += self.scaling.decay[i]

    @njit
    def layer(self, flat: Array, layer: int) -> Array:
        """Return a view of `layer` (from 0) in the weight-shaped vector `flat`: a row per unit, with the bias last."""
        return make_view(flat, self.weight_offsets[layer], (self.sizes[layer + 1], self.sizes[layer] + 1))

    @njit
    def hold(self, free: Array) -> None:
        """Multiply all later gradients by `free`, of shape (size,): 1 for a trainable weight, 0 for a frozen one."""
        copy_array(self.free_mask, validate_vector(Parameter.FREE, free, self.size))

    # The remaining methods are for the built-in solvers and the trainer.

    @njit
    def compute_hidden_moments(self, weights: Array, moments: Array) -> None:
        """Fill `moments` with the mean of h·hᵀ, where h is the last hidden layer's outputs followed by 1."""
        weights = validate_vector(Parameter.WEIGHTS, weights, self.size)
        width = self.sizes[-2] + 1
        sums = make_view(validate_matrix(Parameter.MOMENTS, moments, width, width), 0, (width * width,))
        self.charge_rows((LOSS_PASSES + (len(sums) + self.size - 1) // self.size) * self.rows)
        self.sum_rows(self.moment_sum, weights, sums)
        for i in range(len(sums)):
            sums[i] /= self.rows

    @njit
    def compute_worker_gradient(self, worker: int, weights: Array, free_mask: Array, gradient: Array) -> None:
        """Compute a gradient inside a `prange` of `scheduler`. The caller must first call `charge_rows`."""
        self.training_sum.sum_on_worker(worker, weights, gradient)
        self.scaling.finalise_gradient(gradient, gradient, self.rows, weights, free_mask)

    @njit
    def compute_worker_validation_value(self, worker: int, weights: Array) -> float:
        """Return the value on the validation rows, without weight decay. Call it like `compute_worker_gradient`."""
        value_sum = self.validation_sum.sum_on_worker(worker, weights, make_view(weights, 0, (0,)))[0]
        return self.scaling.value_factor * value_sum / self.validation_row_count

    @njit
    def require_budget(self, row_count: float) -> None:
        """Raise `BudgetExhausted` if a forward pass over `row_count` rows would exceed `row_budget`."""
        if row_count > self.row_budget - self.search.rows_charged:
            raise BudgetExhausted

    @njit
    def charge_rows(self, row_count: int) -> None:
        """Charge a forward pass over `row_count` rows, unless `row_budget`, `max_time` or Ctrl-C aborts the step."""
        self.require_budget(row_count)
        self.poller.count_rows(row_count)
        self.search.rows_charged += row_count

    def start_worker_threads(self) -> contextlib.AbstractContextManager:
        """Return a context that enables threads: over members for a population, and otherwise over rows."""
        group_count = max(len(self.training_sum.group_totals), len(self.curvature_sum.group_totals))
        pool = SpinWorkerPool(self.scheduler)  # The threads of an earlier pool may not have exited yet.
        self.sum_rows = BoundFunction(SUM_ROWS_SIGNATURE, sum_rows, pool)
        return start_sum_workers(pool, 1 if self.evaluate_population.struct else group_count, self)

    @njit
    def compute_validation_loss(self, weights: Array) -> float:
        """Return the reported loss on the validation rows, without charging the solver."""
        loss_sum = self.sum_rows(self.validation_sum, weights, make_view(weights, 0, (0,)))[1]
        return self.scaling.loss_factor * loss_sum / self.validation_row_count

    @njit
    def compute_metrics(self, weights: Array) -> tuple[float, float, float]:
        """Return the value, the loss and the validation loss, bypassing the cache and without charging the solver."""
        value, loss = self._evaluate_rows(weights, make_view(weights, 0, (0,)))
        value += self.scaling.compute_penalty(weights)
        return value, loss, self.compute_validation_loss(weights) if self.validation_row_count else np.nan

    @njit
    def _request_evaluation(self, weights: Array, passes: int) -> None:
        """Ensure that the cache holds an evaluation of `weights`, and charge for what has not been charged yet."""
        search = self.search
        if search.cached_passes >= passes and is_equal(weights, search.get_point(search.cached_index)):
            self.charge_rows(max(0, passes - search.charged_passes) * self.rows)
            search.charged_passes = max(passes, search.charged_passes)
            search.seconds_correction += search.uncharged_seconds
        else:
            self.charge_rows(passes * self.rows)
            self.evaluate_and_cache(weights, passes)
            search.charged_passes = passes
        search.last_request_passes, search.uncharged_seconds = passes, 0.0

    @njit
    def evaluate_and_cache(self, weights: Array, passes: int) -> None:
        gradient_sum = make_view(self.search.gradient_sum, 0, (self.size if passes == GRADIENT_PASSES else 0,))
        value, loss = self._evaluate_rows(weights, gradient_sum)
        total = value + self.scaling.compute_penalty(weights) if self.scaling.has_decay else value
        self.search.cache_evaluation(weights, total, loss, passes)

    @njit
    def _evaluate_rows(self, weights: Array, gradient_sum: Array) -> tuple[float, float]:
        """Return the value without weight decay, and the reported loss. Fill `gradient_sum` unless it is empty."""
        scaling = self.scaling
        value_sum, loss_sum = self.sum_rows(self.training_sum, weights, gradient_sum)
        return scaling.value_factor * value_sum / self.rows, scaling.loss_factor * loss_sum / self.rows
