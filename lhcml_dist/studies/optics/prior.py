"""Builds the prior on the magnets' errors from the setting `spread`."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from scipy import sparse

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.learn.optics import lhc_names
from lhcml_dist.learn.optics.inference import Prior

_DEFAULT_SPREADS = {"MQX*": 7, "MQTL*": 75, "MQT.*": 15, "MQM*": 12, "MQY*": 11, "MQW*": 15, "MQ.*": 19, "*": 20}
"""Rms error in units of 1e-4 of the strength. The first matching glob applies."""


def build_prior(magnets: pd.DataFrame, spreads: Mapping[str, float]) -> tuple[Prior, list[str]]:
    """Return the prior for `Ring.magnets`, and the name of each of its candidates.

    An unpowered magnet has a very small rms error, but is still a candidate for a large one.
    """
    names, k1l = magnets["name"], magnets["k1l"].to_numpy()
    spreads = {pattern.upper(): spread for pattern, spread in spreads.items()}
    for pattern in spreads:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise InputError(f"spread: no magnet is called {pattern}. Some are {format_list(names, 4)}.")
    spreads |= {pattern: spread for pattern, spread in _DEFAULT_SPREADS.items() if pattern not in spreads}
    matched_patterns = [next(pattern for pattern in spreads if fnmatchcase(name, pattern)) for name in names]
    strength = np.abs(k1l)
    relative_sigma = 1e-4 * np.array([spreads[pattern] for pattern in matched_patterns])
    family_labels = [
        f"*{lhc_names.parse_element_type(name)}" if pattern == "*" else pattern
        for pattern, name in zip(matched_patterns, names, strict=True)
    ]
    circuits = {name: rows for name, rows in magnets.groupby("circuit", sort=False).indices.items() if len(rows) > 1}
    circuit_weights = np.zeros((len(magnets), len(circuits)))
    for index, rows in enumerate(circuits.values()):
        circuit_weights[rows, index] = k1l[rows] / strength[rows].max() if strength[rows].all() else 1
    prior = Prior(
        sigma=relative_sigma * np.maximum(strength, 1e-3 * strength.max()),
        family_ids=pd.factorize(np.array(family_labels))[0],
        candidates=sparse.hstack([sparse.eye_array(len(magnets)), sparse.csc_array(circuit_weights)], format="csc"),
    )
    return prior, [*names, *circuits]
