"""A small simulated ring, and helpers that run the optics study on it."""

import numpy as np
import pandas as pd

import lhcml_dist
from lhcml_dist.studies.optics.simulate import build_fodo_ring, compute_twiss

ELEMENTS = build_fodo_ring(4)
MODEL = compute_twiss(ELEMENTS)
IS_MAGNET, IS_MONITOR = (ELEMENTS["keyword"] == keyword for keyword in ("QUADRUPOLE", "MONITOR"))


def run_optics(**settings):
    return lhcml_dist.run("optics", "out", **{"model": MODEL, "report": False, "workers": 0} | settings)


def compute_perturbed_twiss(errors):
    k1l = ELEMENTS["k1l"].add(pd.Series(errors, ELEMENTS.index[IS_MAGNET]), fill_value=0)
    return compute_twiss(ELEMENTS.assign(k1l=k1l))


def compute_deviations(twiss, design):
    """Return the change of the phase advances, the beta-beating and the change of the normalised dispersion."""
    phases, betas = ["mux", "muy"], ["betx", "bety"]
    return {
        "phase": np.diff((twiss[phases] - design[phases]).T),
        "beating": (twiss[betas] / design[betas] - 1).T.to_numpy(),
        "dispersion": (twiss["dx"] / twiss["betx"] ** 0.5 - design["dx"] / design["betx"] ** 0.5).to_numpy(),
    }


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(values))))
