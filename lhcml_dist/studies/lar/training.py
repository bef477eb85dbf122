"""Trains the network with one unit per epoch, so that each epoch is a checkpoint, and calibrates its losses."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lhcml_dist.engines.work import Work
from lhcml_dist.errors import RunError
from lhcml_dist.learn.calorimeter.anomaly_score import ResidualCalibration, compute_mean_squared_errors
from lhcml_dist.runtime.tasks import task
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import TaskResources
from lhcml_dist.studies.lar.model import Model, ModelConfig, Predictor
from lhcml_dist.studies.lar.training_data import TrainingData

if TYPE_CHECKING:
    from lhcml_dist.learn.calorimeter.autoencoder import Trainer

_BATCH_SIZE = 32
_MIN_STEP_COUNT, _MAX_STEP_COUNT = 20, 150
_IMPROVEMENT_RATIO = 0.995
"""An epoch counts as an improvement if its held-out loss is below this fraction of the best."""
_WEIGHT_PREFIX = "averaged:"


def train_model(
    work: Work,
    data: TrainingData,
    config: ModelConfig,
    *,
    max_epochs: int,
    patience: int,
    learning_rate: float,
    seed: int,
    device: str,
) -> tuple[Model, pd.DataFrame]:
    """Return the uncalibrated model with the lowest held-out loss, and the table `epochs`."""
    training_starts, held_out_starts = data.split_windows(config.window)
    setup = _create_trainer.create_setup(
        config.network_sizes, seed, device, data.values, training_starts, held_out_starts
    )
    step_count = int(np.clip(len(training_starts) // _BATCH_SIZE, _MIN_STEP_COUNT, _MAX_STEP_COUNT))
    checkpoint = checkpoint_key = best = None
    stalled_count, history = 0, []
    for epoch in range(1, max_epochs + 1):
        unit = _train_epoch.create_unit(
            checkpoint, checkpoint_key, epoch, step_count, _BATCH_SIZE, learning_rate, setup=setup
        )
        checkpoint_key, checkpoint = unit.key, work.compute(f"Epoch {epoch}", [unit])[unit.key]
        held_out_loss = float(checkpoint["held_out"])
        history.append((epoch, float(checkpoint["training"]), held_out_loss, learning_rate))
        if best is None or held_out_loss < _IMPROVEMENT_RATIO * best["held_out"]:
            stalled_count = 0
        else:
            stalled_count += 1
            learning_rate /= 2
        if best is None or held_out_loss < best["held_out"]:
            best = checkpoint
        if stalled_count >= patience:
            break
    if best is None or not np.isfinite(best["held_out"]):
        raise RunError("The training diverged. Lower learning_rate.")
    weights = {name.removeprefix(_WEIGHT_PREFIX): best[name] for name in best if name.startswith(_WEIGHT_PREFIX)}
    epochs = pd.DataFrame(history, columns=["epoch", "training", "held_out", "learning_rate"])
    return Model(config, data.centre, data.scale, weights, None), epochs


def calibrate_model(work: Work, model: Model, data: TrainingData, device: str) -> tuple[Model, np.ndarray]:
    """Return `model` with the calibration that its method needs, and the losses of the held-out events."""
    unit = _calibrate_losses.create_unit(model, data, device)
    result = dict(work.compute("Calibration", [unit])[unit.key])
    held_out_losses = result.pop("losses")
    return replace(model, calibration=ResidualCalibration(**result) if result else None), held_out_losses


@task("lar.trainer", version=1, libraries=["torch"], ignore=["device"])
def _create_trainer(
    network_sizes: tuple[int, int, int, int],
    seed: int,
    device: str,
    values: np.ndarray,
    training_starts: np.ndarray,
    held_out_starts: np.ndarray,
) -> Trainer:
    from lhcml_dist.learn.calorimeter.autoencoder import NetworkShape, Trainer

    return Trainer(NetworkShape(*network_sizes), seed, device, values, training_starts, held_out_starts)


@task("lar.epoch", version=1, resources=TaskResources(gpu=True), ignore=["checkpoint"])
def _train_epoch(
    trainer: Trainer,
    checkpoint: Arrays | None,
    checkpoint_key: str | None,
    epoch: int,
    step_count: int,
    batch_size: int,
    learning_rate: float,
) -> Arrays:
    """`checkpoint_key`, the key of the unit that produced `checkpoint`, is hashed instead of the weights."""
    return trainer.train_epoch(checkpoint, epoch, step_count, batch_size, learning_rate)


@task("lar.calibration", version=1, resources=TaskResources(gpu=True), ignore=["device"])
def _calibrate_losses(model: Model, data: TrainingData, device: str) -> Arrays:
    residuals = Predictor(model, device).compute_residuals(data.values, data.sequence_starts)
    if model.config.method == "paper":
        losses, _ = compute_mean_squared_errors(residuals)
        return {"losses": losses[data.is_held_out]}
    calibration = ResidualCalibration.fit(data.values, residuals, data.sequence_starts)
    losses, _ = calibration.compute_losses(residuals, data.sequence_starts)
    return {**vars(calibration), "losses": losses[data.is_held_out]}
