"""Models 2 and 4 of Bazzani et al., Phys. Rev. Accel. Beams 22, 104003, with N0 = 1 and lambda = 1/2."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from lhcml_dist.learn import Z_90

MIN_FIT_TURNS = 1000
_MIN_KAPPA, _KAPPA_RANGE = 0.01, 1.99


class LawFit(NamedTuple):
    rho: float
    kappa: float
    prediction: np.ndarray
    """Three rows: the aperture and the bounds of its 90% interval, which assumes independent residuals."""


def evaluate_model_2(turns: np.ndarray, rho: float, kappa: float) -> np.ndarray:
    return rho * (kappa / (2 * np.e) / np.log(turns)) ** kappa


def evaluate_model_4(turns: np.ndarray, rho: float, kappa: float) -> np.ndarray:
    """Lambert's w = -W(-exp(-u)) on the lower branch comes from Newton's method on w - log w = u, without overflow."""
    u = np.maximum(1 + 2 / kappa * np.log(8 * turns / 7) - np.log(rho / 6) / kappa, 1 + 1e-9)
    w = u + np.log(u) + 1
    for _ in range(4):
        w -= (w - np.log(w) - u) / (1 - 1 / w)
    return rho / (np.e * w) ** kappa


LAWS: dict[str, Callable[[np.ndarray, float, float], np.ndarray]] = {
    "model2": evaluate_model_2,
    "model4": evaluate_model_4,
}


def fit_law(name: str, turns: np.ndarray, da: np.ndarray, prediction_turns: np.ndarray) -> LawFit:
    """Fit `LAWS[name]` by unweighted least squares, from 1000 turns on or over the last two decades if longer."""
    is_fitted = turns >= min(MIN_FIT_TURNS, turns[-1] / 100, turns[-3])
    turns, da = turns[is_fitted], da[is_fitted]

    def evaluate_law(parameters: np.ndarray, turns: np.ndarray) -> np.ndarray:
        return LAWS[name](turns, *_constrain_parameters(parameters))

    kappa = np.clip(-np.polyfit(np.log(np.log(turns)), np.log(da), 1)[0], 0.02, 1.9)
    log_rho = np.mean(np.log(da / evaluate_model_2(turns, 1, kappa)))
    initial = [log_rho, special.logit((kappa - _MIN_KAPPA) / _KAPPA_RANGE)]
    optimum, covariance, details, *_ = optimize.leastsq(
        lambda parameters: evaluate_law(parameters, turns) - da, initial, full_output=True
    )
    residual_variance = (details["fvec"] ** 2).sum() / max(1, len(da) - 2)
    prediction = evaluate_law(optimum, prediction_turns)
    gradients = np.array([evaluate_law(optimum + step, prediction_turns) - prediction for step in 1e-6 * np.eye(2)])
    gradients /= 1e-6
    leverage = 0 if covariance is None else (gradients * (covariance @ gradients)).sum(0).clip(0)
    half_width = Z_90 * np.sqrt(residual_variance * (1 + leverage))
    band = np.array([prediction, prediction - half_width, prediction + half_width])
    return LawFit(*_constrain_parameters(optimum), band)


def _constrain_parameters(parameters: np.ndarray) -> tuple[float, float]:
    """Map the optimiser's unbounded parameters to rho > 0 and 0.01 < kappa < 2."""
    return float(np.exp(parameters[0])), float(_MIN_KAPPA + _KAPPA_RANGE * special.expit(parameters[1]))
