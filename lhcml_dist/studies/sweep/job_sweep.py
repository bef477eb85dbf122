"""A sweep over the settings of another study's job."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from lhcml_dist.engines.resources import Resources
from lhcml_dist.errors import InputError
from lhcml_dist.formats.sources import Source
from lhcml_dist.learn.tabular import scores
from lhcml_dist.model_selection.holdout import TableSplit
from lhcml_dist.model_selection.search import select_best_trial
from lhcml_dist.model_selection.space import Space, parse_space
from lhcml_dist.runtime.runner import PreparedJob
from lhcml_dist.runtime.versions import get_study_versions
from lhcml_dist.store.units import TaskResources
from lhcml_dist.studies.base import InputSplit, Outcome, Plan
from lhcml_dist.studies.sweep.job_objective import JobObjective, JobTarget, prepare_trial_job
from lhcml_dist.studies.sweep.run import FinalScore, SweepRun, count_trials
from lhcml_dist.studies.sweep.settings import SweepSettings

_MAXIMISED_METRICS = (*scores.CLASSIFICATION_METRICS, "r2", "precision_at_target_recall")


def plan_job_sweep(settings: SweepSettings, resources: Resources, declared_inputs: Sequence[Source]) -> Plan:
    space = parse_space(settings.space or {}, {})
    count_trials(space, settings.sampler, settings.trials)
    variants = list(_prepare_input_variants(_resolve_job_file(settings.job), space, resources))
    sources_by_key: dict[str, dict[str, Source]] = {}
    for variant in variants:
        for key, sources in variant.plan.inputs.items():
            sources_by_key.setdefault(key, {}).update({str(source): source for source in sources})
    inputs = {key: list(sources.values()) for key, sources in sources_by_key.items()}
    # A trial runs the job's driver and its units in one worker.
    job_memory = max(variant.plan.needs.driver_memory + variant.plan.needs.worker_memory for variant in variants)
    needs = replace(
        variants[0].plan.needs, worker_memory=job_memory, gpus_per_worker=settings.requested_gpus, engine="ray"
    )
    identities = [variant.manifest["identity"] for variant in variants]
    return JobSweep.create_sweep_plan(settings, resources, inputs, declared_inputs, needs, identities)


class JobSweep(SweepRun):
    def execute(self) -> Outcome:
        self._space, self._metric = parse_space(self.settings.space or {}, {}), str(self.settings.metric)
        self._job_file, self._first_params = _resolve_job_file(self.settings.job), _get_first_params(self._space)
        self._job = prepare_trial_job(self._job_file, self._first_params, self.resources).job
        self._is_cv_score = self._job.name == "cv" and self._metric == "best_score"
        split, trials = self._run_search()
        best = select_best_trial(trials, self._choose_sign())
        self._record_details(best["details"], "the job")
        final_score = FinalScore(math.nan, "no score on held-out input")
        if split:
            objective = self._make_objective(split.held_out, split.search if self._is_cv_score else None)
            result = self.evaluate_with_new_seed(objective, best["params"])
            self._record_details(result.details, "the job on held-out input")
            final_score = FinalScore.from_result(result, f"on {split.description} that the search never saw")
        return self.summarize_trials(trials, best, final_score, self._metric, self._choose_sign(), self._space)

    def _run_search(self) -> tuple[InputSplit | None, pd.DataFrame]:
        """Search without the held-out input, or on all input if the job cannot run on both parts."""
        try:
            split = self._split_inputs()
            # Plans read no data, so only a run shows whether the smaller part is large enough.
            probe = self.evaluate_with_new_seed(self._make_objective(split.held_out), self._first_params)
            self._check_part_is_usable([probe.details])
            trials = self.run_trials(self._make_objective(split.search), self._space, has_steps=False)
            self._check_part_is_usable(trials["details"].tolist())
        except InputError as error:
            self.notes.append(f"there is no best_score, because no input is held out: {str(error).rstrip('.')}")
            return None, self.run_trials(self._make_objective({}), self._space, has_steps=False)
        if isinstance(split, TableSplit):
            self.notes += split.reader_notes
        return split, trials

    def _split_inputs(self) -> InputSplit:
        if not self.settings.holdout:
            raise InputError("holdout is 0")
        job = self._job
        split = job.study.split_inputs(job.settings, self._metric, self.settings.holdout, self.settings.seed)
        overridden = {key: value for key, value in self._first_params.items() if key in split.search}
        if searched_inputs := job.settings.get_path_keys(overridden):
            raise InputError(f"space searches {searched_inputs[0]} itself")
        return split

    def _check_part_is_usable(self, trial_details: Sequence[Mapping[str, Any]]) -> None:
        if all("input_error" in details for details in trial_details):
            raise InputError(
                f"the job cannot run on the parts that holdout={self.settings.holdout:g} gives: "
                f"{trial_details[0]['input_error']}"
            )

    def _make_objective(
        self, input_overrides: Mapping[str, Any], selection_overrides: Mapping[str, Any] | None = None
    ) -> JobObjective:
        target = JobTarget(self._job_file, self._metric, input_overrides, selection_overrides)
        trial_resources = TaskResources(self.settings.cpus_per_worker, gpu=self.settings.device == "cuda")
        return JobObjective(
            self._choose_sign(), target, self._job.study, self.declared_inputs, self.resources, trial_resources
        )

    def _choose_sign(self) -> int:
        """Return 1 to maximise, or -1 to minimise."""
        if self.settings.direction != "auto":
            return 1 if self.settings.direction == "maximize" else -1
        if self._is_cv_score:
            return scores.get_metric_sign(str(dict(self._job.settings)["metric"]).lower())
        return 1 if self._metric in _MAXIMISED_METRICS else -1

    def _record_details(self, details: Mapping[str, Any], origin: str) -> None:
        """Add a trial's notes, set-aside inputs and versions to this run's. A repeated note is added once."""
        self.notes += [f"{origin}: {note}" for note in details.get("notes", ()) if f"the job: {note}" not in self.notes]
        self.set_aside |= {entry["input"]: entry["reason"] for entry in details.get("set_aside", ())}
        versions = details.get("algorithm_versions", {})
        study_keys = get_study_versions(self._job.study)  # the sweep has its own versions under these keys
        self.work.record_versions({key: version for key, version in versions.items() if key not in study_keys})


def _resolve_job_file(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()


def _get_first_params(space: Space) -> dict[str, Any]:
    return {name: dimension.list_grid_values()[0] for name, dimension in space.items()}


def _prepare_input_variants(job_file: Path, space: Space, resources: Resources) -> Iterator[PreparedJob]:
    """Plan the job with the first value of each parameter, then with each other choice that can name files or code."""
    first_params = _get_first_params(space)
    first = prepare_trial_job(job_file, first_params, resources)
    yield first
    settings = first.job.settings
    for name, dimension in space.items():
        for choice in (dimension.choices or [])[1:]:
            if name in settings.get_code_keys() or settings.get_path_keys({name: choice}):
                with suppress(InputError):  # an invalid choice fails only its own trials
                    yield prepare_trial_job(job_file, {**first_params, name: choice}, resources)
