"""Planning and execution of a collimator job."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lhcml_dist.engines.resources import Resources
from lhcml_dist.errors import InputError
from lhcml_dist.formats.headers import check_columns, read_header
from lhcml_dist.formats.tables import find_tables, join_tables
from lhcml_dist.learn.traces import spikes
from lhcml_dist.model_selection.saved_model import MODEL_FILE_NAME, Model, load_study_model
from lhcml_dist.studies.base import Outcome, Plan, RunContext
from lhcml_dist.studies.collimator import training
from lhcml_dist.studies.collimator.settings import CollimatorSettings
from lhcml_dist.studies.collimator.simulated_machine import simulate_alignment
from lhcml_dist.studies.collimator.stops import (
    compute_positions_sigma,
    find_stops,
    get_centre_column,
    group_signals,
    group_simultaneous_stops,
    match_labels,
)
from lhcml_dist.studies.logged_variables import (
    add_set_aside_reasons,
    check_logs,
    estimate_needs,
    read_logs,
    select_log_sources,
)

_TABLE_NAMES = (
    *("spikes", "examples", "alignment", "campaigns"),
    *("holdout", "scores", "models", "comparisons", "spearman", "importance", "selection"),
)
_EXAMPLES_PER_CATEGORY = 3


class _Stops(NamedTuple):
    """Each member has one row for each stop."""

    table: pd.DataFrame
    windows: np.ndarray
    features: np.ndarray


def plan(settings: CollimatorSettings, resources: Resources) -> Plan:
    table_settings = {"data": settings.data, "labels": settings.labels, "beam": settings.beam}
    inputs = {key: find_tables(key, value) for key, value in table_settings.items() if value is not None}
    if settings.model is not None:
        model, inputs["model"] = load_study_model(settings.model, "collimator")
        if "data" in inputs and "beam" not in inputs and "position_sigma" in model.encoding.columns:
            raise InputError("beam is missing, and this model uses the jaws' positions in sigma. Give that table.")
    if "data" in inputs:
        check_logs(select_log_sources(inputs))
        check_columns(inputs.get("labels", []), ["time", "label"])
        if "beam" in inputs and (header := read_header(inputs["beam"][0])):
            check_columns(inputs["beam"], [get_centre_column(header.names), "sigma"])
    outputs = [MODEL_FILE_NAME, *(f"{name}.parquet" for name in _TABLE_NAMES)]
    return CollimatorRun.create_plan(settings, resources, inputs, estimate_needs(select_log_sources(inputs)), outputs)


class CollimatorRun(RunContext[CollimatorSettings]):
    def execute(self) -> Outcome:
        summary: dict[str, Any] = {}
        tables: dict[str, pd.DataFrame] = {}
        with add_set_aside_reasons(self.set_aside):
            stops = self._read_stops() if "data" in self.inputs else None
            if stops and "labels" in self.inputs:
                model, summary, tables = self._train_model(stops)
            else:
                model, _ = load_study_model(self.settings.model, "collimator")
        summary |= {"method": model.about["method"], "threshold": model.threshold}
        if stops:
            tables |= _classify_stops(model, stops)
            summary |= {"stops": len(stops.table), "spikes": int(tables["spikes"]["spike"].sum())}
        if self.settings.align:
            tables |= simulate_alignment(self.settings.align, self.settings.seed, partial(_classify_window, model))
            summary["alignment"] = tables["campaigns"].to_dict("records")
        model.save(self.directory / MODEL_FILE_NAME)
        return self.create_outcome(_format_verdict(summary, len(tables.get("holdout", ()))), summary, tables)

    def _read_stops(self) -> _Stops:
        """Find the stops and compute their features. With `labels`, the table has a column `label`."""
        timezone, notes = self.settings.timezone, self.notes
        files = read_logs(self.work, select_log_sources(self.inputs), timezone, notes, self.set_aside)
        table, windows = find_stops(group_signals(files, notes), self.settings.tolerance, notes)
        if "beam" in self.inputs:
            positions_sigma = compute_positions_sigma(table, join_tables(self.inputs["beam"], notes))
        else:
            positions_sigma = np.full(len(table), np.nan)
            notes.append("without beam, the jaws' positions in sigma are unknown, and the models do without them")
        if "labels" in self.inputs:
            table["label"] = match_labels(table, join_tables(self.inputs["labels"], notes), timezone, notes)
        return _Stops(table, windows, spikes.compute_features(windows, positions_sigma))

    def _train_model(self, stops: _Stops) -> tuple[Model, dict[str, Any], dict[str, pd.DataFrame]]:
        settings = self.settings
        labels, groups = stops.table["label"].to_numpy(), group_simultaneous_stops(stops.table)
        return training.train_ensemble(
            self.work,
            training.build_problem(stops.features, labels, groups, settings.method),
            self.notes,
            method=settings.method,
            recall=settings.recall,
            trial_count=settings.trials,
            fold_count=settings.folds,
            repeat_count=settings.repeats,
            holdout_fraction=settings.holdout,
            seed=settings.seed,
        )


def _classify_stops(model: Model, stops: _Stops) -> dict[str, pd.DataFrame]:
    """Return the tables `spikes` and `examples`. The examples have the highest, most uncertain and lowest scores."""
    prediction = model.predict_matrix(training.compute_model_input(stops.features, model))
    scores = prediction["probabilities"][:, 1]
    table = stops.table.assign(spike=prediction["labels"] == 1, score=scores)
    rows_by_score = np.argsort(scores)
    rankings = [rows_by_score[::-1], np.argsort(np.abs(scores - (model.threshold or 0.5))), rows_by_score]
    example_rows = pd.unique(np.concatenate([rows[:_EXAMPLES_PER_CATEGORY] for rows in rankings]))
    return {
        "spikes": table.join(pd.DataFrame(stops.features, columns=spikes.FEATURES)),
        "examples": table.iloc[example_rows].assign(losses=list(stops.windows[example_rows])).reset_index(drop=True),
    }


def _classify_window(model: Model, window: np.ndarray, position_sigma: float) -> bool:
    features = spikes.compute_features(window[None], np.array([position_sigma]))
    return bool(model.predict_matrix(training.compute_model_input(features, model))["labels"][0])


def _format_verdict(summary: dict[str, Any], holdout_count: int) -> str:
    sentences = []
    if holdout_count:
        sentences.append(
            f"On {holdout_count:,} held-out stops the ensemble has "
            f"precision {summary['precision']:.3f} at recall {summary['recall']:.3f}."
        )
    if "stops" in summary:
        sentences.append(f"{summary['spikes']:,} of {summary['stops']:,} jaw stops are alignment spikes.")
    if "alignment" in summary:
        sequential, parallel = summary["alignment"]
        sentences.append(
            f"In simulation, aligning both beams in parallel took {parallel['minutes']:.0f} minutes against "
            f"{sequential['minutes']:.0f}, with centres right to {parallel['centre_error_um']:.0f} \u00b5m "
            f"and {parallel['false_alignments']} false alignments."
        )
    return " ".join(sentences)
