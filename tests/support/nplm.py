"""Settings, samples and assertions that the tests and benchmarks of nplm share."""

import pandas as pd
from scipy import stats

import lhcml_dist

TABLES_ONLY = {"report": False, "detail": 0, "workers": 0}
SMALL_MODEL = TABLES_ONLY | {"sigma": [0.5, 2], "centres": 30}
FALKON_RESULT_KEYS = {"one-step": "t_one_step", "converged": "t_eight_steps"}
"""For each value of `fit`, the member of a stored Falkon case that has its t."""


def assert_uniform(p_values):
    assert stats.kstest(p_values, "uniform").pvalue > 0.003
    assert stats.binomtest(int((p_values <= 0.1).sum()), len(p_values), 0.1, "greater").pvalue > 0.003


def draw_weighted_events(rng, size, mean=0.0, proposal_mean=0.5, proposal_std=1.6):
    """Draw an importance sample of a unit normal distribution around `mean`."""
    x = rng.normal(proposal_mean, proposal_std, size)
    return pd.DataFrame({"x": x, "w": stats.norm.pdf(x, mean) / stats.norm.pdf(x, proposal_mean, proposal_std)})


def run_falkon_case(case, fit):
    """Return the t of a job with the inputs and hyperparameters of a stored Falkon case."""
    result = lhcml_dist.run(
        "nplm",
        **{key: case[key] for key in ("reference", "data", "centres", "sigma")},
        **TABLES_ONLY | {"scale": "none", "reference_size": "all", "toys": 1, "max_toys": 1},
        penalty=float(case["penalty"]),
        expected=float(case["weight"]) * len(case["reference"]),
        fit=fit,
    )
    return result.tables["tests"]["t"].item()
