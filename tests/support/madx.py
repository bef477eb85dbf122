"""The LHC in MAD-X, as an independent reference for the optics study."""

import numpy as np
import pandas as pd

from lhcml_dist.formats.sources import Source
from lhcml_dist.studies.optics.prior import build_prior
from lhcml_dist.studies.optics.ring import read_ring

_COLUMNS = ["name", "keyword", "s", "betx", "alfx", "mux", "bety", "alfy", "muy", "dx", "dpx", "k1l", "x", "y", "k2l"]


class MadxLhc:
    """With `tunes=None`, the optics file's own tunes are kept, which saves the matching."""

    def __init__(self, lattice_directory, optics_file="opticsfile.1", beam=1, tunes=(62.28, 60.31), has_bumps=False):
        from cpymad.madx import Madx

        self.madx, self.direction = Madx(stdout=False), 3 - 2 * beam
        for file_name in ("lhc_2018_main.seq", optics_file):
            self.madx.call(str(lattice_directory / file_name))
        if not has_bumps:
            self.madx.input("".join(f"{name}=0;" for name in self.madx.globals if name.startswith("on_")))
        self.madx.input(
            f"beam, sequence=lhcb{beam}, particle=proton, energy=450, bv={self.direction}; use, sequence=lhcb{beam};"
        )
        if tunes:
            self.madx.input(
                f"match; global, q1={tunes[0]}, q2={tunes[1]}; vary, name=dqx.b{beam}; vary, name=dqy.b{beam};"
                "lmdif, tolerance=1e-12; endmatch;"
            )
        self.model = self.compute_twiss()
        self.ring = read_ring(Source("model", value=self.model), [])
        self.prior_sigma = build_prior(self.ring.magnets, {})[0].sigma
        elements = [self.madx.elements[name] for name in self.ring.magnets["name"]]
        self.strengths, self.lengths = np.array([(element.k1, element.l) for element in elements]).T

    def compute_twiss(self):
        """Omit drifts, bends and lengths, as omc3 does. Return None if the ring is unstable."""
        from cpymad.madx import TwissFailed

        try:
            table = self.madx.twiss()
        except TwissFailed:
            return None
        frame = pd.DataFrame({name: table[name] for name in _COLUMNS})
        return frame[~frame["keyword"].isin(["drift", "sbend"])].reset_index(drop=True)

    def set_errors(self, dk1l):
        strengths = self.strengths + self.direction * dk1l / self.lengths
        self.madx.input(
            "".join(f"{name}->k1={k1:.15e};" for name, k1 in zip(self.ring.magnets["name"], strengths, strict=True))
        )

    def compute_monitor_twiss(self):
        table = self.compute_twiss()
        return None if table is None else table[table["name"].str.upper().str[:-2].isin(self.ring.monitors.index)]

    def compute_rms_beating(self):
        table, design = self.compute_monitor_twiss(), self.ring.monitors[["beta_x", "beta_y"]].to_numpy()
        return np.inf if table is None else np.sqrt(np.mean((table[["betx", "bety"]].to_numpy() / design - 1) ** 2))

    def measure_phases(self, rng, noise=1e-3, missing_fraction=0.1):
        """`noise` is the rms phase error where beta is 171 m."""
        table = self.compute_monitor_twiss()
        phases = {
            f"mu{plane}": table[f"mu{plane}"] + rng.normal(0, noise * np.sqrt(171 / table[f"bet{plane}"]))
            for plane in "xy"
        }
        return table[["name", "s"]].assign(**phases)[rng.random(len(table)) >= missing_fraction]
