"""Sampling of a feature store for training, and scoring of it one segment at a time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lhcml_dist.learn.oscillations import bursts
from lhcml_dist.learn.oscillations.feature_names import ENVELOPE_POINTS, FEATURES, PAPER_FEATURES
from lhcml_dist.learn.oscillations.isolation import compute_explained_variance
from lhcml_dist.store.progress import Progress
from lhcml_dist.studies.obsbox.catalogue import METADATA_COLUMNS, Catalogue, SegmentView
from lhcml_dist.studies.obsbox.detector import Detector, TrainingSample, measure_bursts, score_series

_MAX_SAMPLE_SIZE = 200_000
_SCORE_BIN_EDGES = {
    "excursion": np.sinh(np.linspace(np.arcsinh(-8), np.arcsinh(400), 91)),
    "paper": np.linspace(0.3, 1, 71),
}


@dataclass(frozen=True)
class Detections:
    """The tables of the detection stage, and the arrays that clustering needs, with a row per anomaly."""

    tables: dict[str, pd.DataFrame]
    shapes: np.ndarray
    durations: np.ndarray
    """In turns."""
    is_truncated: np.ndarray
    envelopes: np.ndarray
    """Downsampled by 2. Without columns, unless the method is `paper`."""


def sample_features(catalogue: Catalogue, seed: int) -> dict[str, TrainingSample]:
    """Return a random sample of at most `_MAX_SAMPLE_SIZE` series for each beam and plane."""
    selections, samples = {}, {}
    for name in np.unique(catalogue.model_names).tolist():
        record_indices = np.flatnonzero(catalogue.model_names == name)
        stops = catalogue.records["bunches"].to_numpy()[record_indices].cumsum()
        sample_size = min(stops[-1], _MAX_SAMPLE_SIZE)
        if sample_size:
            draws = np.sort(np.random.default_rng(seed).choice(stops[-1], sample_size, replace=False))
            positions = np.searchsorted(stops, draws, side="right")
            selections[name] = catalogue.series_offsets[record_indices[positions] + 1] - (stops[positions] - draws)
            turn_counts = catalogue.turn_counts[record_indices[positions]]
            samples[name] = TrainingSample(np.empty((sample_size, len(FEATURES)), np.float32), turn_counts)
    for view in catalogue.iterate_views():
        features = catalogue.read_array(view, "features")
        for name, series_indices in selections.items():
            positions = np.searchsorted(series_indices, view.series_indices).clip(max=len(series_indices) - 1)
            is_selected = series_indices[positions] == view.series_indices
            samples[name].features[positions[is_selected]] = features[is_selected]
    return samples


def build_variance_table(samples: Mapping[str, TrainingSample]) -> pd.DataFrame:
    """Return the explained variance ratio of each principal component of the paper's features."""
    rows = [
        (name, component, ratio)
        for name, sample in samples.items()
        for component, ratio in enumerate(compute_explained_variance(sample.features[:, : len(PAPER_FEATURES)]), 1)
    ]
    return pd.DataFrame(rows, columns=["model", "component", "explained"])


def detect_anomalies(catalogue: Catalogue, detector: Detector, progress: Progress) -> Detections:
    """Score every series, and measure those above the threshold. `detector` must have a model for each."""
    edges, keep_envelopes = _SCORE_BIN_EDGES[detector.method], detector.method == "paper"
    max_scores = np.full(len(catalogue.records), np.nan)
    histograms = {name: np.zeros(len(edges) - 1, int) for name in detector.models}
    # An empty first batch fixes the columns and dtypes in case there is no anomaly.
    empty = np.empty(0, int)
    empty_view, empty_features = SegmentView("", empty, empty, empty), np.empty((0, len(FEATURES)))
    batches = [_measure_anomalies(catalogue, empty_view, empty_features, empty, empty, keep_envelopes)]
    for view in progress.track_items("Scores", list(catalogue.iterate_views())):
        features = catalogue.read_array(view, "features")
        scores, noise, is_anomalous = np.empty(len(features)), np.empty(len(features)), np.empty(len(features), bool)
        turn_counts = catalogue.turn_counts[view.record_indices]
        for name, model in detector.models.items():
            mask = catalogue.model_names[view.record_indices] == name
            scores[mask], noise[mask] = score_series(model, features[mask], turn_counts[mask])
            is_anomalous[mask] = scores[mask] > model.threshold
            histograms[name] += np.histogram(scores[mask].clip(edges[0], edges[-1]), edges)[0]
        np.fmax.at(max_scores, view.record_indices, scores)
        if is_anomalous.any():
            arrays = features[is_anomalous], scores[is_anomalous], noise[is_anomalous]
            batches.append(_measure_anomalies(catalogue, view.select_rows(is_anomalous), *arrays, keep_envelopes))

    order = np.argsort(np.concatenate([batch["series"] for batch in batches]))
    columns = {key: np.concatenate([batch[key] for batch in batches])[order] for key in batches[0]}
    burst_arrays = [columns.pop(key) for key in ("shape", "duration", "is_truncated", "envelope")]
    record_indices = catalogue.find_records(columns["series"])
    metadata = catalogue.records[METADATA_COLUMNS].iloc[record_indices].reset_index(drop=True)
    counts = np.bincount(record_indices, minlength=len(catalogue.records))
    tables = {
        "triggers": catalogue.build_trigger_table().assign(anomalous=counts > 0, score=max_scores, anomalies=counts),
        "anomalies": metadata.assign(**columns, cluster=-1, name=None),
        "scores": _build_score_table(histograms, edges, detector),
    }
    return Detections(tables, *burst_arrays)


def _build_score_table(histograms: Mapping[str, np.ndarray], edges: np.ndarray, detector: Detector) -> pd.DataFrame:
    rows = [
        (name, low, high, count, detector.models[name].threshold)
        for name, counts in histograms.items()
        for low, high, count in zip(edges[:-1], edges[1:], counts, strict=True)
    ]
    return pd.DataFrame(rows, columns=["model", "low", "high", "series", "threshold"])


def _measure_anomalies(
    catalogue: Catalogue,
    view: SegmentView,
    features: np.ndarray,
    scores: np.ndarray,
    noise: np.ndarray,
    keep_envelopes: bool,
) -> dict[str, np.ndarray]:
    """Return the columns of the table `anomalies` and the arrays of `Detections`, for the rows of `view`."""
    slots, envelopes, noise = np.empty(0, np.int16), np.empty((0, ENVELOPE_POINTS), np.float32), noise.astype(float)
    if len(view.rows):
        slots, envelopes = catalogue.read_array(view, "slot"), catalogue.read_array(view, "envelope")
    turn_counts = catalogue.turn_counts[view.record_indices]
    shapes, lengths, is_truncated = bursts.crop_bursts(bursts.subtract_noise(envelopes, noise), noise)
    downsampled = np.empty((len(envelopes), 0), np.float32)
    if keep_envelopes:
        downsampled = np.nan_to_num(envelopes).reshape(len(envelopes), ENVELOPE_POINTS // 2, 2).mean(2)
    return {
        "slot": slots,
        "score": scores.astype(float),
        **measure_bursts(features, envelopes, noise, turn_counts),
        "series": view.series_indices,
        "shape": shapes,
        "duration": lengths * turn_counts / ENVELOPE_POINTS,
        "is_truncated": is_truncated,
        "envelope": downsampled,
    }
