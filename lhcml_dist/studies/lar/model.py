"""The trained model, and inference with it. torch is imported only when the network first runs."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lhcml_dist.learn.calorimeter.anomaly_score import ResidualCalibration, compute_mean_squared_errors
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.studies.lar.layout import Layout

if TYPE_CHECKING:
    from lhcml_dist.learn.calorimeter.autoencoder import Autoencoder

_MAX_STANDARDIZED_VALUE = 1e9


@dataclass(frozen=True)
class ModelConfig:
    """The settings of a model."""

    layout: Layout
    method: str
    window: int
    hidden: int
    latent: int
    gap_ns: int
    """The setting `gap`; 0 if training had no times."""

    @property
    def channels(self) -> list[str]:
        return list(self.layout.columns or ())

    @property
    def network_sizes(self) -> tuple[int, int, int, int]:
        """The fields of `autoencoder.NetworkShape`."""
        return len(self.channels), self.window, self.hidden, self.latent


@dataclass(frozen=True)
class Model:
    """Everything that determines the losses."""

    config: ModelConfig
    centre: np.ndarray
    scale: np.ndarray
    weights: Arrays
    calibration: ResidualCalibration | None
    """None for `method=paper`."""

    @property
    def context_length(self) -> int:
        """Number of events on each side that a loss can depend on, rounded up to whole windows."""
        residual_count = self.calibration.context_length if self.calibration else 0
        return (-(-residual_count // self.config.window) + 1) * self.config.window


@dataclass(frozen=True)
class Predictor:
    """A model whose network is loaded on a device."""

    model: Model
    device: str

    @cached_property
    def _network(self) -> Autoencoder:
        from lhcml_dist.learn.calorimeter.autoencoder import Autoencoder, NetworkShape

        shape = NetworkShape(*self.model.config.network_sizes)
        return Autoencoder.from_seed(shape, 0, self.device).load_weights(self.model.weights)

    def reconstruct_values(self, values: np.ndarray, sequence_starts: np.ndarray) -> np.ndarray:
        """Return the reconstruction in the units of `values`."""
        standardized = standardize_values(values, self.model.centre, self.model.scale)
        return self._network.reconstruct_values(standardized, sequence_starts) * self.model.scale + self.model.centre

    def compute_residuals(self, standardized: np.ndarray, sequence_starts: np.ndarray) -> np.ndarray:
        reconstruction = self._network.reconstruct_values(standardized, sequence_starts)
        return np.subtract(standardized, reconstruction, out=reconstruction)

    def compute_losses(self, values: np.ndarray, sequence_starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each event's loss, and the indices of the channels that contribute most, padded with -1."""
        standardized = standardize_values(values, self.model.centre, self.model.scale)
        residuals = self.compute_residuals(standardized, sequence_starts)
        if self.model.calibration:
            return self.model.calibration.compute_losses(residuals, sequence_starts)
        return compute_mean_squared_errors(residuals)


def standardize_values(values: np.ndarray, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Centre and scale `values`. Infinities become large finite numbers."""
    with np.errstate(over="ignore"):
        return ((values - centre) / scale).clip(-_MAX_STANDARDIZED_VALUE, _MAX_STANDARDIZED_VALUE)
