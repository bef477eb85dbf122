"""The layout and noise of a measurement vector: phase advances, beta-beating and normalised dispersion."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lhcml_dist.learn.optics.lattice import OpticsChange

PHASE, BETA, DISPERSION = range(3)


@dataclass(frozen=True)
class Readings:
    """Each array has one element per reading."""

    kind: np.ndarray
    """PHASE, BETA or DISPERSION."""
    plane: np.ndarray
    monitor: np.ndarray
    start_monitor: np.ndarray
    """Where a phase advance starts. If that index is above `monitor`, the advance wraps around the ring."""
    sigma: np.ndarray
    variance_fraction: np.ndarray
    """Fraction of an advance's variance that is due to `monitor`. A monitor's variance is proportional to 1 / beta."""

    def extract_values(self, optics: OpticsChange) -> np.ndarray:
        """Return the readings that `optics` gives, with shape (sample, reading)."""
        values = np.empty((len(optics.phase), len(self.kind)), optics.phase.dtype)
        for kind in (PHASE, BETA, DISPERSION):
            mask = self.kind == kind
            plane, monitor, start_monitor = self.plane[mask], self.monitor[mask], self.start_monitor[mask]
            if kind == PHASE:
                advances = optics.phase[:, plane, monitor] - optics.phase[:, plane, start_monitor]
                values[:, mask] = advances + optics.tune[:, plane] * (start_monitor > monitor)
            elif kind == BETA:
                values[:, mask] = optics.beating[:, plane, monitor]
            else:
                values[:, mask] = optics.dispersion[:, monitor]
        return values

    def build_monitor_noise(self) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the incidence matrix (reading, channel) and each channel's phase variance.

        A channel is one plane of one monitor. Its noise enters two advances, with opposite signs.
        """
        phase_rows = np.flatnonzero(self.kind == PHASE)
        rows = np.tile(phase_rows, 2)
        monitors = np.concatenate([self.monitor[phase_rows], self.start_monitor[phase_rows]])
        channels = np.unique(2 * monitors + self.plane[rows], return_inverse=True)[1]
        fractions = np.concatenate([self.variance_fraction[phase_rows], 1 - self.variance_fraction[phase_rows]])
        signs = np.repeat([1.0, -1.0], len(phase_rows))
        incidence = sparse.csr_array((signs, (rows, channels)), (len(self.kind), channels.max() + 1))
        return incidence, np.bincount(channels, self.sigma[rows] ** 2 * fractions) / np.bincount(channels)

    def sample_noise(self, rng: np.random.Generator, sample_count: int) -> np.ndarray:
        """Draw measurement noise with shape (sample, reading)."""
        incidence, variances = self.build_monitor_noise()
        reading_sigma = self.sigma * (self.kind != PHASE)
        reading_noise = rng.standard_normal((sample_count, len(self.kind)), np.float32) * reading_sigma
        channel_noise = rng.standard_normal((sample_count, len(variances)), np.float32) * np.sqrt(variances)
        return reading_noise + channel_noise @ incidence.T
