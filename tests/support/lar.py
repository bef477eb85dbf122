"""Small inputs and short runs for tests of the calorimeter study."""

import numpy as np
import pandas as pd

import lhcml_dist


def generate_events(rng, event_count, start_seconds=0):
    """Return times and three channels: noise, a noisy copy of it, and a slow sine wave."""
    times, noise = start_seconds + np.cumsum(rng.exponential(0.1, event_count)), rng.normal(size=event_count)
    channels = {
        "a": noise,
        "b": noise + rng.normal(0, 0.5, event_count),
        "c": np.sin(np.arange(event_count) / 9) + rng.normal(0, 0.3, event_count),
    }
    return pd.DataFrame({"time": 1.7e9 + times, **channels})


def run_lar(output_directory="out", **settings):
    return lhcml_dist.run("lar", output_directory, **{"workers": 0, "report": False, "epochs": 1} | settings)
