"""Another study's job as an objective: a trial runs the job, and takes a number from its summary."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from lhcml_dist.engines.resources import Resources
from lhcml_dist.errors import InputError, RunError, suggest_choice
from lhcml_dist.formats.sources import Source
from lhcml_dist.model_selection.trials import Objective, Trial, TrialResult, evaluate_steps
from lhcml_dist.runtime.jobs import Job, load_job
from lhcml_dist.runtime.runner import PreparedJob, Result, execute_job, prepare_job, prepare_local_job
from lhcml_dist.runtime.tasks import task
from lhcml_dist.runtime.versions import list_outdated
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import Setup, TaskResources, Unit
from lhcml_dist.studies.base import Study

_TRIAL_OVERRIDES = {"report": False, "workers": 0, "cluster": "local"}


@dataclass(frozen=True)
class JobTarget:
    """What a trial runs and measures."""

    job_file: Path
    metric: str
    input_overrides: Mapping[str, Any]
    """The settings that select a part of the job's input."""
    selection_overrides: Mapping[str, Any] | None = None
    """For a cv job's best_score on held-out rows: the part that selects the model. Otherwise the score would be a
    maximum over the models on the very rows that measure it."""


@dataclass(frozen=True)
class JobObjective(Objective):
    """A trial's `details` has the job's `notes`, `set_aside` and `algorithm_versions`, or else its `input_error`."""

    target: JobTarget
    study: Study[Any, Any]
    declared_inputs: Sequence[Source]
    node_resources: Resources
    trial_resources: TaskResources

    def create_unit(self, trial: Trial) -> Unit:
        """Plan the job with the trial's settings, so that the key covers the files and code that these name."""
        prepared = prepare_trial_job(self.target.job_file, trial.params, self.node_resources)
        sources = [*self.declared_inputs, *(source for group in prepared.plan.inputs.values() for source in group)]
        return run_job_trial.create_unit(
            trial,
            prepared.manifest["identity"],
            prepared.job.file_settings,
            setup=self._setup,
            resources=self.trial_resources,
            track_files=bool(prepared.plan.code),
            input_paths=[str(self.target.job_file), *(source.location for source in sources if source.path)],
        )

    def is_outdated(self, result: TrialResult) -> bool:
        return bool(list_outdated(self.study, result.details.get("algorithm_versions", {})))

    @cached_property
    def _setup(self) -> Setup:
        return load_target.create_setup(self.target, self.declared_inputs)


def prepare_trial_job(job_file: Path, params: Mapping[str, Any], resources: Resources) -> PreparedJob:
    """Plan the job with `params`, on all of its input."""
    return prepare_job(load_job(job_file, {**params, **_TRIAL_OVERRIDES}), resources)


@task("sweep.job_target", version=1)
def load_target(target: JobTarget, declared_inputs: Sequence[Source]) -> JobTarget:
    """Send `target`, which may hold a table, once to each worker. `declared_inputs` only enter the cache key."""
    return target


@task("sweep.job_trial", version=1, ignore=["file_settings"])
def run_job_trial(target: JobTarget, trial: Trial, job_identity: str, file_settings: Mapping[str, Any]) -> Arrays:
    """`job_identity` only enters the cache key. It was computed when the job file had `file_settings`."""
    details: dict[str, Any] = {}

    def run_part(overrides: Mapping[str, Any], seed: int) -> Result:
        seed_override = {"seed": seed} if seed else {}
        try:
            job = load_job(target.job_file, {**seed_override, **overrides, **trial.params, **_TRIAL_OVERRIDES})
            if replace(job, file_settings=file_settings).file_has_changed():
                raise RunError(f"{target.job_file} was changed during the run")
            return _run_in_temporary_directory(job)
        except InputError as error:
            details["input_error"] = str(error)
            raise

    def iterate_scores() -> Iterator[float]:
        summary, tables = run_part(target.input_overrides, trial.seed)
        details.update({key: summary[key] for key in ("notes", "set_aside", "algorithm_versions")})
        if target.selection_overrides is not None and len(tables["models"]) > 1:
            selected_model = run_part(target.selection_overrides, 0).summary["best_model"]
            yield tables["models"].set_index("model")["mean"][selected_model]
        else:
            yield _get_metric(summary, target.metric)

    result = replace(evaluate_steps(iterate_scores, 1, ()), details=details)
    # An input may have been set aside for a transient error.
    return result.to_arrays(is_cacheable=not details.get("set_aside"))


def _run_in_temporary_directory(job: Job) -> Result:
    with tempfile.TemporaryDirectory(prefix="lhcml") as run_directory:
        return execute_job(prepare_local_job(replace(job, out=Path(run_directory))))


def _get_metric(summary: Mapping[str, Any], metric: str) -> float:
    numeric_keys = [key for key, value in summary.items() if isinstance(value, int | float)]
    if metric not in numeric_keys:
        raise InputError(f"metric: the job's summary has no number '{metric}'. {suggest_choice(metric, numeric_keys)}")
    return summary[metric]
