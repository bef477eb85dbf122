"""Inline runs of the aperture and lifetime studies, and inputs for them."""

import pandas as pd

import lhcml_dist

_RUN_OPTIONS = {"report": False, "workers": 0}


def run_aperture(files, **settings):
    return lhcml_dist.run("aperture", "out", files=files, **_RUN_OPTIONS | settings)


def run_lifetime(data, **settings):
    return lhcml_dist.run("lifetime", "out", data=data, **_RUN_OPTIONS | settings)


def make_aperture_table(rng, seed_count=60):
    """Return apertures without outliers, at three angles for each seed."""
    index = pd.MultiIndex.from_product([range(1, seed_count + 1), [15.0, 30, 45]], names=["seed", "angle"])
    return index.to_frame(index=False).assign(amplitude=rng.uniform(11, 12, len(index)))
