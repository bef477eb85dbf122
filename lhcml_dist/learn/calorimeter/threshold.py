"""The loss threshold for a false-alarm rate."""

import math

import numpy as np

_MIN_TAIL_COUNT = 20
# Prior for the tail of good losses in standard deviations: intercept - slope * log(rate).
# It has the weight of `_PRIOR_EVENT_COUNT` events.
_PRIOR_INTERCEPT, _PRIOR_SLOPE, _PRIOR_EVENT_COUNT = 1.7, 0.4, 1000


def estimate_threshold(good_losses: np.ndarray, false_alarm_rate: float, *, use_prior: bool) -> tuple[float, str]:
    """Estimate the loss that a fraction `false_alarm_rate` of good events exceeds.

    If fewer than 20 of `good_losses` would exceed it, an exponential tail is extrapolated. Its slope comes from
    quantiles, and so is robust to a few bursts among the events.

    Parameters
    ----------
    good_losses : ndarray
        Losses of held-out good events.
    false_alarm_rate : float
        Fraction of good events that may be flagged.
    use_prior : bool
        Shrink the extrapolation towards an assumed tail. Valid only for losses in standard deviations.

    Returns
    -------
    threshold : float
    method : str
        A phrase that describes the estimate, to be followed by the number of events.
    """
    event_count = len(good_losses)
    if event_count * false_alarm_rate >= _MIN_TAIL_COUNT:
        return float(np.quantile(good_losses, 1 - false_alarm_rate)), "counted among"
    tail_fraction = float(np.clip(200 / event_count, 0.005, 0.2))
    lower, upper = np.quantile(good_losses, [1 - tail_fraction, 1 - tail_fraction / 4])
    extrapolated = lower + (upper - lower) / math.log(4) * math.log(tail_fraction / false_alarm_rate)
    prior = _PRIOR_INTERCEPT - _PRIOR_SLOPE * math.log(false_alarm_rate)
    weight = event_count / (event_count + _PRIOR_EVENT_COUNT) if use_prior else 1.0
    method = "extrapolated from" if weight > 0.5 else "mostly from an assumed tail, with only"
    return float(weight * extrapolated + (1 - weight) * prior), method
