"""Planning and execution of the lifetime study."""

from typing import Any

import numpy as np
import pandas as pd

from lhcml_dist.engines.resources import Needs, Resources
from lhcml_dist.errors import InputError, format_list
from lhcml_dist.formats.tables import find_tables, join_tables
from lhcml_dist.learn import Z_90
from lhcml_dist.learn.lifetime.working_point import estimate_limit
from lhcml_dist.studies.base import Outcome, Plan, RunContext
from lhcml_dist.studies.each_file import get_size_within_limit
from lhcml_dist.studies.lifetime import reading, results, surrogates
from lhcml_dist.studies.lifetime.logs import measure_lifetimes
from lhcml_dist.studies.lifetime.measurements import Measurements, extract_measurements
from lhcml_dist.studies.lifetime.settings import LifetimeSettings
from lhcml_dist.studies.lifetime.space import SearchSpace, build_space
from lhcml_dist.studies.lifetime.surrogates import TrainingSet
from lhcml_dist.studies.lifetime.variables import Selection

_TABLE_NAMES = ("lifetimes", "scores", "proposal", "front", "next_scan", "effects", "map")
_RESERVED_COLUMNS = {
    *("fill", "mode", "intensity", "lifetime", "second", "predicted"),
    *("low", "high", "trusted", "safe", "point"),
}
_MIN_ROW_COUNT = 20


def plan(settings: LifetimeSettings, resources: Resources) -> Plan:
    sources = find_tables("data", settings.data)
    if settings.intensity is None:
        reading.check_header(sources[0])
    # The driver holds only parsed readings. The reader refuses a text file over a sixth of the memory.
    sizes = [get_size_within_limit(source, resources.memory // 6) for source in sources]
    needs = Needs(900_000_000 + min(sum(sizes), resources.memory // 4), 700_000_000 + 3 * max(sizes))
    outputs = [f"{name}.parquet" for name in _TABLE_NAMES]
    return LifetimeRun.create_plan(settings, resources, {"data": sources}, needs, outputs)


class LifetimeRun(RunContext[LifetimeSettings]):
    def execute(self) -> Outcome:
        measurements = self._read_measurements()
        knobs = measurements.knobs.rename(columns=lambda name: f"{name}_setting" if name in _RESERVED_COLUMNS else name)
        lifetimes = pd.concat([measurements.rows, knobs], axis=1)
        if measurements.second_objective is not None:
            lifetimes["second"] = measurements.second_objective
        summary = {**results.summarize_lifetimes(lifetimes), "method": self.settings.method}
        tables = {"lifetimes": lifetimes}

        knobs = self._drop_incomplete_rows(knobs)
        if space := self._build_space(knobs):
            model_summary, model_tables, predictions = self._optimize_knobs(measurements, knobs, space)
            lifetimes.loc[knobs.index, "predicted"] = predictions
            summary |= model_summary
            tables |= model_tables
            conclusion = results.describe_proposal(summary, tables["proposal"], lifetimes)
        elif knobs.columns.empty:
            conclusion = "Nothing is proposed, since the data hold no settings."
        elif len(knobs) < _MIN_ROW_COUNT:
            conclusion = f"Nothing is proposed, since fewer than {_MIN_ROW_COUNT} have their settings known."
        else:
            conclusion = "Nothing is proposed, since no setting varies."
        return self.create_outcome(f"{results.describe_lifetime(summary)} {conclusion}", summary, tables)

    def _read_measurements(self) -> Measurements:
        settings, sources = self.settings, self.inputs["data"]
        selection = Selection(settings.beam, settings.mode, settings.knobs, settings.second)
        if settings.intensity is None and reading.is_lifetime_table(sources[0]):
            return extract_measurements(join_tables(sources, self.notes), selection, self.notes)
        logs = reading.read_logs(self.work, sources, settings.timezone, self.notes)
        return measure_lifetimes(logs, settings.intensity, selection, settings.window, self.notes)

    def _drop_incomplete_rows(self, knobs: pd.DataFrame) -> pd.DataFrame:
        is_finite = np.isfinite(knobs.to_numpy(float))
        is_complete = is_finite.all(1)
        if not is_complete.all():
            names = format_list(knobs.columns[~is_finite.all(0)], 4)
            self.notes.append(
                f"{(~is_complete).sum():,} of {len(knobs):,} lifetimes lack {names}, and are not modelled"
            )
        return knobs[is_complete]

    def _build_space(self, knobs: pd.DataFrame) -> SearchSpace | None:
        if len(knobs) < _MIN_ROW_COUNT:
            return None
        settings = self.settings
        is_explicit = "separation" in settings.model_fields_set
        return build_space(knobs, settings.tunes, settings.separation, is_explicit, settings.bounds, self.notes)

    def _optimize_knobs(
        self, measurements: Measurements, knobs: pd.DataFrame, space: SearchSpace
    ) -> tuple[dict[str, Any], dict[str, pd.DataFrame], np.ndarray]:
        """Return summary fields, tables, and the out-of-fold lifetime for each row of `knobs`."""
        settings = self.settings
        data = self._build_training_set(measurements, knobs, space)
        if settings.method == "paper":
            result = surrogates.optimize_boosting(self.work, data, space, settings.seed)
        else:
            result = surrogates.optimize_process(
                self.work, data, space, settings.trust, settings.suggestions, settings.seed
            )
        *_, predictions = result.out_of_fold_predictions.values()
        stability_checked = data.has_stability_limit and settings.method != "paper"
        tables = {
            "scores": results.tabulate_scores(result.out_of_fold_predictions, data.y),
            **results.tabulate_points(result, space, stability_checked),
        }
        summary = {
            "stability_checked": stability_checked,
            "knobs": space.names,
            "r2": float(tables["scores"]["r2"].iloc[-1]),
            "separation": space.min_separation,
            "second": getattr(measurements.second_objective, "name", None),
            "limit": data.limit,
            "tunes": [space.names[index] for index in space.tune_indices],
        }
        if result.out_of_fold_std is not None:
            summary["coverage"] = float(np.mean(np.abs(predictions - data.y) <= Z_90 * result.out_of_fold_std))
        summary["proposal"] = next(iter(tables["proposal"][space.names][1:].to_dict("records")), None)
        return summary, tables, np.exp(predictions)

    def _build_training_set(self, measurements: Measurements, knobs: pd.DataFrame, space: SearchSpace) -> TrainingSet:
        settings, rows = self.settings, knobs.index
        groups = pd.factorize(measurements.rows["fill"][rows])[0]
        if groups.max() < 2:
            self.notes.append("with fewer than three fills, cross-validation uses blocks of consecutive rows as groups")
            groups = np.arange(len(rows)) * max(10, settings.folds) // len(rows)
        group_folds = np.random.default_rng(settings.seed).permutation(groups.max() + 1) % settings.folds
        folds = np.unique(group_folds[groups], return_inverse=True)[1]
        x, y = (knobs[space.names].to_numpy() - space.origin) / space.scale, measurements.log_lifetime[rows]
        if measurements.second_objective is None:
            if settings.limit is not None:
                raise InputError("limit: there is no second objective to keep below it. Name one in second.")
            return TrainingSet(x, y, groups, folds, None, None, has_stability_limit=False)
        objective = measurements.second_objective[rows]
        return TrainingSet(x, y, groups, folds, objective.to_numpy(float), *_choose_limit(objective, settings.limit))


def _choose_limit(objective: pd.Series, requested_limit: float | None) -> tuple[float, bool]:
    """Return the limit of the second objective, and whether it separates stable from unstable."""
    values = objective[np.isfinite(objective)].to_numpy(float)
    if len(values) < _MIN_ROW_COUNT:
        raise InputError(
            f"second: {objective.name} is known for {len(values)} lifetimes only. Give more, or second=none."
        )
    limit = estimate_limit(values) if requested_limit is None else requested_limit
    if limit < values.min():
        raise InputError(f"limit: {objective.name} was never below {values.min():.3g}. Raise the limit.")
    return limit, requested_limit is not None or limit != float(values.max())
