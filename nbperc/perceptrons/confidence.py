"""Confidence-weighted learners, which maintain a Gaussian distribution N(μ, Σ) over the weights.

CW: Dredze, Crammer and Pereira (2008); its exact form: Crammer, Dredze and Pereira (2008).
AROW: Crammer, Kulesza and Dredze (2009). SCW: Wang, Zhao and Hoi (2012).

The code uses the papers' symbols: the margin m = y·(μ·x), its variance v = xᵀΣx, and φ = Φ⁻¹(confidence). The learners
differ only in the coefficients α and β of the update μ ← μ + α·y·Σx, Σ ← Σ − β·Σx(Σx)ᵀ.
"""

import math
from statistics import NormalDist
from typing import Any, ClassVar, Literal, Self

import numpy as np

from nbperc.jit.compiler import njit
from nbperc.jit.inlining import njit_inline
from nbperc.kernels.arrays import Array
from nbperc.perceptrons.base import OnlinePerceptron
from nbperc.perceptrons.covariance import DiagonalCovariance, FullCovariance
from nbperc.perceptrons.linear import LinearPerceptron
from nbperc.perceptrons.loop import UpdateRule
from nbperc.perceptrons.rows import Matrix, Rows, copy_padded, get_row_view
from nbperc.utils import memory
from nbperc.utils.options import option

# The formulas for α and β. SCW-I is exact CW with α capped at C.
_CW_VARIANCE, _CW_EXACT, _SCW2, _AROW = range(4)
_MAX_AUTO_FULL_INPUTS = 256
_MIN_VARIANCE = 1e-100  # Under label noise, hard-margin CW drives v to 0, where α is unbounded.
_CONFIDENCE_DESCRIPTION = "η, the required probability of classifying a row correctly"


@njit
def _compute_variance_coefficients(m: float, v: float, phi: float) -> tuple[float, float]:
    b = 1 + 2 * phi * m
    root = math.sqrt(b * b - 8 * phi * (m - phi * v))
    # α = (root − b) / (4φv). For b > 0 the rationalised form avoids cancellation at small v.
    alpha = 2 * (phi * v - m) / (v * (root + b)) if b > 0 else (root - b) / (4 * phi * v)
    return alpha, 2 * alpha * phi / (1 + 2 * alpha * phi * v)


@njit
def _compute_exact_alpha(m: float, v: float, phi: float) -> float:
    psi, xi = 1 + phi**2 / 2, 1 + phi**2
    return (-m * psi + math.sqrt(m**2 * phi**4 / 4 + v * phi**2 * xi)) / (v * xi)


@njit
def _compute_scw2_alpha(m: float, v: float, phi: float, C: float) -> float:
    n = v + 1 / (2 * C)
    gamma = phi * math.sqrt(phi**2 * m**2 * v**2 + 4 * n * v * (n + v * phi**2))
    return (gamma - (2 * m * n + phi**2 * m * v)) / (2 * (n**2 + n * v * phi**2))


@njit
def _compute_coefficients(formula: int, m: float, v: float, phi: float, C: float, r: float) -> tuple[float, float]:
    """Return (α, β). α ≤ 0 means that the row needs no update."""
    if formula == _AROW:
        return (1 - m) / (v + r), 1 / (v + r)
    if not v > _MIN_VARIANCE or m >= phi * (v if formula == _CW_VARIANCE else math.sqrt(v)):
        return 0.0, 0.0
    if formula == _CW_VARIANCE:
        return _compute_variance_coefficients(m, v, phi)
    alpha = min(_compute_exact_alpha(m, v, phi), C) if formula == _CW_EXACT else _compute_scw2_alpha(m, v, phi, C)
    alpha_v_phi = alpha * v * phi
    sqrt_u = 2 * v / (alpha_v_phi + math.sqrt(alpha_v_phi**2 + 4 * v))  # u is the margin variance after the update.
    return alpha, alpha * phi / (sqrt_u + alpha_v_phi)


class GaussianRule(UpdateRule):
    """The update of μ (`weights`) and Σ (`covariance`), with α and β from `formula`."""

    @njit_inline
    def process_row(self, rows: Rows, unit: int, row: int, y: float, step: int) -> tuple[bool, bool]:
        mean = get_row_view(self.weights, unit)
        m = y * rows.dot(row, mean)
        if self.formula == _AROW and m >= 1:
            return False, False
        v = self.covariance.compute_variance(rows, unit, row)
        alpha, beta = _compute_coefficients(self.formula, m, v, self.phi, self.C, self.r)
        if alpha > 0:
            self.covariance.apply_update(rows, unit, row, mean, alpha * y, beta)
        return not m > 0, alpha > 0


class GaussianPerceptron(LinearPerceptron, OnlinePerceptron):
    """Base class of the confidence-weighted learners. `coef_` and `intercept_` are the mean μ."""

    default_epochs = 5
    _attribute_docs: ClassVar[dict] = LinearPerceptron._attribute_docs | {
        "covariance_": "Each unit's Σ, or its diagonal, for unscaled inputs and with the intercept last."
    }

    covariance: Literal["auto", "full", "diagonal"] = option(
        "auto", f"representation of Σ: full, diagonal, or auto, which is full for up to {_MAX_AUTO_FULL_INPUTS} inputs"
    )
    initial_variance: float = option(1.0, "initial variance a of each weight: Σ = a·I", above=0)

    def _get_formula_fields(self) -> dict[str, Any]:
        """Return the `GaussianRule` fields that define α and β: `formula`, and any of `phi`, `C` and `r`."""
        raise NotImplementedError

    def _create_rule(self, config: Self, weights: Array, rows: Rows, class_indices: Array, reset: bool) -> UpdateRule:
        covariance = self._create_covariance(config, weights, reset)
        fields = {"formula": _CW_EXACT, "phi": 0.0, "C": np.inf, "r": 0.0} | config._get_formula_fields()
        row_cost = 1 if fields["formula"] == _AROW else 1 + covariance.variance_cost  # AROW needs v only to update.
        update_cost = 1 + covariance.variance_cost + covariance.get_update_cost(rows) - row_cost
        return GaussianRule(weights, row_cost, update_cost, covariance=covariance, **fields)

    def _create_covariance(self, config: Self, weights: Array, reset: bool) -> FullCovariance | DiagonalCovariance:
        input_count = self.n_features_in_
        if not reset:
            is_full = self._covariance.ndim == 3
        elif config.covariance == "auto":
            is_full = input_count <= _MAX_AUTO_FULL_INPUTS
        else:
            is_full = config.covariance == "full"
        if is_full and not memory.has_memory_for(byte_count := weights.nbytes * (input_count + 1)):
            description = f"A full covariance for {input_count:,} inputs and {len(self.classes_):,} classes"
            raise memory.make_memory_error(description, byte_count, "covariance='diagonal' would fit.")
        cls = FullCovariance if is_full else DiagonalCovariance
        if reset:
            return cls(cls.create_initial_sigma(self._unit_count, input_count + 1, config.initial_variance))
        return cls(copy_padded(self._covariance))

    def _store_model(self, rule: Any, X: Matrix, X_scaled: Matrix, class_indices: Array) -> None:
        super()._store_model(rule, X, X_scaled, class_indices)
        self._covariance: Array = self._strip_padding(rule.covariance.sigma)

    @property
    def covariance_(self) -> Array:
        """Each unit's Σ, or its diagonal, for unscaled inputs and with the intercept last."""
        if self._scaling is None:
            return self._covariance.copy()
        gain, shift = self._scaling.gain, np.r_[-self._scaling.centre * self._scaling.gain, 1.0]
        if self._covariance.ndim == 2:
            return np.c_[self._covariance[:, :-1] * gain**2, self._covariance @ shift**2]
        transform = np.vstack([np.c_[np.diag(gain), np.zeros(len(gain))], shift])  # From scaled to unscaled weights.
        return transform @ self._covariance @ transform.T


class ConfidenceWeighted(GaussianPerceptron):
    """Confidence-weighted learning: minimally updates a Gaussian over the weights to classify a row with probability η.

    Each update minimises KL(N(μ, Σ) ‖ N(μₜ, Σₜ)) under a constraint on the margin, with φ = Φ⁻¹(η)::

        variance   y·(μ·x) ≥ φ·xᵀΣx       (Dredze, Crammer and Pereira, 2008)
        exact      y·(μ·x) ≥ φ·√(xᵀΣx)    (Crammer, Dredze and Pereira, 2008)

    Examples
    --------
    >>> ConfidenceWeighted().fit([[0], [1], [2], [3]], ["low", "low", "high", "high"]).stop_reason_
    'separated'
    """

    name = "cw"
    tuning: ClassVar[dict] = {"confidence": (0.51, 0.99)}

    variant: Literal["variance", "exact"] = option(
        "variance", "lower bound on the margin: φ times its variance (variance) or its standard deviation (exact)"
    )
    confidence: float = option(0.7, _CONFIDENCE_DESCRIPTION, above=0.5, below=1)

    def _get_formula_fields(self) -> dict[str, Any]:
        formula = _CW_EXACT if self.variant == "exact" else _CW_VARIANCE
        return {"formula": formula, "phi": NormalDist().inv_cdf(self.confidence)}


class AROW(GaussianPerceptron):
    """Adaptive regularisation of weight vectors: confidence-weighted learning with a squared hinge loss.

    For a row with margin m = y·(μ·x) < 1 (Crammer, Kulesza and Dredze, 2009)::

        β = 1 / (xᵀΣx + r)
        μ ← μ + (1 − m)·β·y·Σx
        Σ ← Σ − β·Σx(Σx)ᵀ

    Examples
    --------
    >>> AROW(max_iter=1, scale=False).fit([[-1], [1]], [0, 1]).coef_.round(3)
    array([[0.667]])
    """

    name = "arow"
    tuning: ClassVar[dict] = {"regularization": (0.01, 1000.0)}

    regularization: float = option(1.0, "regularisation parameter r; larger values give smaller updates", above=0)

    def _get_formula_fields(self) -> dict[str, Any]:
        return {"formula": _AROW, "r": self.regularization}


class SCW(GaussianPerceptron):
    """Soft confidence-weighted learning: replaces the confidence constraint of CW with a penalty.

    With the loss ℓ = max(0, φ·√(xᵀΣx) − y·(μ·x)) and φ = Φ⁻¹(η), each update minimises (Wang, Zhao and Hoi, 2012)::

        scw1   KL(N(μ, Σ) ‖ N(μₜ, Σₜ)) + C·ℓ
        scw2   KL(N(μ, Σ) ‖ N(μₜ, Σₜ)) + C·ℓ²

    Examples
    --------
    >>> SCW(variant="scw2").fit([[0], [1], [2], [3]], [0, 0, 1, 1]).predict([[0.5], [2.5]])
    array([0, 1])
    """

    name = "scw"
    tuning: ClassVar[dict] = {"C": (1e-3, 10.0), "confidence": (0.51, 0.99)}

    variant: Literal["scw1", "scw2"] = option("scw1", "slack penalty: linear (scw1) or quadratic (scw2)")
    C: float = option(1.0, "aggressiveness, the weight of the slack penalty; lower it for noisy labels", above=0)
    confidence: float | None = option(
        None, f"{_CONFIDENCE_DESCRIPTION}; by default 0.75 for scw1 and 0.9 for scw2", above=0.5, below=1
    )

    def _get_formula_fields(self) -> dict[str, Any]:
        formula, default_confidence = (_CW_EXACT, 0.75) if self.variant == "scw1" else (_SCW2, 0.9)
        return {"formula": formula, "phi": NormalDist().inv_cdf(self.confidence or default_confidence), "C": self.C}
