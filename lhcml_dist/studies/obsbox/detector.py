"""The detector: an anomaly model for each beam and plane, and its artifact detector.npz."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.obsbox import REVOLUTIONS_PER_SECOND
from lhcml_dist.learn.oscillations import bursts
from lhcml_dist.learn.oscillations.excursions import ExcursionModel, estimate_floor_noise
from lhcml_dist.learn.oscillations.feature_names import ENVELOPE_POINTS, FEATURES, PAPER_FEATURES, PEAK_FEATURES
from lhcml_dist.learn.oscillations.isolation import IsolationModel
from lhcml_dist.store.artifacts import ArtifactSchema, Content

HYPERPARAMETER_KEYS = ("threshold", "contamination", "components")
_MODEL_CLASSES: dict[str, Any] = {"excursion": ExcursionModel, "paper": IsolationModel}
_STORED_MODEL_KEYS = {
    "excursion": ("centre", "spread", "noise", "roughness", "threshold", "window"),
    "paper": ("mean", "axes", "links", "values", "threshold"),
}
_TILE_TURNS = 256

type Model = ExcursionModel | IsolationModel


@dataclass(frozen=True)
class TrainingSample:
    features: np.ndarray
    turn_counts: np.ndarray


def fit_model(sample: TrainingSample, method: str, window: int, hyperparameters: Mapping[str, Any], seed: int) -> Model:
    """Fit the model of one beam and plane. `hyperparameters` has `HYPERPARAMETER_KEYS`."""
    if method == "paper":
        features = sample.features[:, : len(PAPER_FEATURES)]
        return IsolationModel.fit(features, hyperparameters["components"], hyperparameters["contamination"], seed)
    return ExcursionModel.fit(sample.features, sample.turn_counts, window, hyperparameters["threshold"])


def score_series(model: Model, features: np.ndarray, turn_counts: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Return each series' score and noise level."""
    if isinstance(model, ExcursionModel):
        baselines = model.estimate_baselines(features, turn_counts)
        return model.compute_scores(features, baselines), baselines
    return model.compute_scores(features), estimate_floor_noise(features)


def measure_bursts(
    features: np.ndarray, envelopes: np.ndarray, noise: np.ndarray, turn_counts: np.ndarray | int
) -> dict[str, np.ndarray]:
    """Return table columns. Peak and noise are mean |dx| in the file's units; onsets count from the record's start."""
    points = bursts.measure_onset_and_growth(bursts.subtract_noise(envelopes, noise), noise)
    onset_turns, growth_turns = points.T * turn_counts / ENVELOPE_POINTS
    return {
        "peak": features[:, FEATURES.index(PEAK_FEATURES[0])].astype(float),
        "noise": noise,
        "onset_turn": onset_turns.round(),
        "onset_s": onset_turns / REVOLUTIONS_PER_SECOND,
        "growth_time_s": growth_turns / REVOLUTIONS_PER_SECOND,
    }


@dataclass(frozen=True)
class Detector:
    """A fitted detector, as `load_detector` returns it.

    Attributes
    ----------
    method : {"excursion", "paper"}
    window : int
        Turns per envelope point.
    models : dict
        The models by beam and plane, as in "B1H".
    hyperparameters : dict
        The settings threshold, contamination and components of the run that fitted it.
    """

    method: str
    window: int
    models: dict[str, Model]
    hyperparameters: dict[str, float]

    def judge(self, buffer: Any, beam: int | None = None, plane: str | None = None) -> pd.DataFrame:
        """Score each filled slot of one buffer.

        Parameters
        ----------
        buffer : array of shape (turn, slot)
            Positions. An empty slot is 0.
        beam : {1, 2}, optional
        plane : {"H", "V"}, optional
            Together they select the model. Either may be omitted if only one model matches.

        Returns
        -------
        pandas.DataFrame
            A row per filled slot: slot, score, anomalous, peak, noise, onset_turn, onset_s and growth_time_s. The last
            three are NaN unless the bunch is anomalous.

        Raises
        ------
        InputError
            If `beam` and `plane` do not select exactly one model, or `buffer` has an unusable shape or type.
        """
        from lhcml_dist.learn.oscillations.signal_features import compute_buffer_features

        buffer, model = np.asarray(buffer), self._select_model(beam, plane)
        try:
            if buffer.ndim != 2 or buffer.dtype.kind not in "iuf":
                raise ValueError("it must hold numbers by turn and slot")
            tiles = ((start, 0, buffer[start : start + _TILE_TURNS]) for start in range(0, len(buffer), _TILE_TURNS))
            slots, features, envelopes = compute_buffer_features(tiles, buffer.shape, self.window)
        except ValueError as error:
            raise InputError(f"Cannot judge a buffer of shape {buffer.shape}: {error}.") from None
        scores, noise = score_series(model, features, len(buffer))
        measurements = pd.DataFrame(measure_bursts(features, envelopes, noise, len(buffer)))
        measurements.loc[scores <= model.threshold, ["onset_turn", "onset_s", "growth_time_s"]] = np.nan
        return pd.DataFrame({"slot": slots, "score": scores, "anomalous": scores > model.threshold}).join(measurements)

    def save(self, path: Path) -> None:
        """Write detector.npz to `path`, a file or a directory."""
        keys = _STORED_MODEL_KEYS[self.method]
        models = {name: {key: getattr(model, key) for key in keys} for name, model in self.models.items()}
        content = {"method": self.method, "window": self.window, "hyperparameters": self.hyperparameters}
        DETECTOR_SCHEMA.save(path, {**content, "models": models})

    def _select_model(self, beam: int | None, plane: str | None) -> Model:
        prefix, suffix = f"B{beam or ''}", (plane or "")[:1].upper()
        names = [name for name in self.models if name.startswith(prefix) and name.endswith(suffix)]
        if len(names) != 1:
            raise InputError(f"beam={beam}, plane={plane} must pick one of this detector's {format_list(self.models)}.")
        return self.models[names[0]]


def _migrate_detector(version: int, members: Content) -> Content:
    """Convert format 1, which has a member per scalar, and members such as B1H.threshold for the models."""
    values = {key: array if array.ndim else array.item() for key, array in members.items()}
    models = defaultdict[str, Content](dict)
    for key, value in values.items():
        if "." in key:
            model_name, field_name = key.split(".")
            models[model_name][field_name] = value
    hyperparameters = {key: values[key] for key in HYPERPARAMETER_KEYS if key in values}
    return {
        "method": values["method"],
        "window": values["window"],
        "models": models,
        "hyperparameters": hyperparameters,
    }


DETECTOR_SCHEMA = ArtifactSchema("detector", 1, "detector.npz", _migrate_detector)


def load_detector(out: str | Path) -> Detector:
    """Load the detector of a finished obsbox run.

    Parameters
    ----------
    out : str or Path
        The run directory, or its detector.npz.

    Returns
    -------
    Detector
        Its method `judge` scores a buffer.

    Raises
    ------
    InputError
        If the file is missing, is damaged, is not a detector, or has a later format version.
    """
    with DETECTOR_SCHEMA.open(out, "detector") as content:
        model_class = _MODEL_CLASSES[content["method"]]
        models = {name: model_class(**parameters) for name, parameters in content["models"].items()}
        return Detector(content["method"], content["window"], models, content["hyperparameters"])
