"""A sweep over the parameters of a user's function."""

import inspect
from collections.abc import Sequence

from lhcml_dist.engines.resources import Needs, Resources
from lhcml_dist.formats.sources import Source
from lhcml_dist.model_selection.declared_inputs import find_code_with_inputs
from lhcml_dist.model_selection.search import select_best_trial
from lhcml_dist.model_selection.space import parse_space
from lhcml_dist.store.units import TaskResources
from lhcml_dist.studies.base import Outcome, Plan
from lhcml_dist.studies.sweep.function_objective import FunctionObjective, infer_calling_convention
from lhcml_dist.studies.sweep.run import FinalScore, SweepRun, count_trials
from lhcml_dist.studies.sweep.settings import SweepSettings

_PROCESS_MEMORY_BYTES = 500_000_000


def plan_function_sweep(settings: SweepSettings, resources: Resources, declared_inputs: Sequence[Source]) -> Plan:
    code = find_code_with_inputs("objective", settings.objective, declared_inputs)
    space = parse_space(settings.space or {}, {})
    count_trials(space, settings.sampler, settings.trials)
    infer_calling_convention(code, list(space))
    needs = Needs(_PROCESS_MEMORY_BYTES, _PROCESS_MEMORY_BYTES, settings.requested_gpus)
    return FunctionSweep.create_sweep_plan(settings, resources, {}, declared_inputs, needs, [code.fingerprint])


class FunctionSweep(SweepRun):
    def execute(self) -> Outcome:
        settings = self.settings
        code = find_code_with_inputs("objective", settings.objective, self.declared_inputs)
        space, sign = parse_space(settings.space or {}, {}), 1 if settings.direction == "maximize" else -1
        resources = TaskResources(settings.cpus_per_worker, gpu=settings.device == "cuda")
        objective = FunctionObjective(sign, code, infer_calling_convention(code, list(space)), resources)
        trials = self.run_trials(objective, space, has_steps=inspect.isgeneratorfunction(code.load()))
        best = select_best_trial(trials, sign)
        final_score = FinalScore.from_result(self.evaluate_with_new_seed(objective, best["params"]), "when run afresh")
        return self.summarize_trials(trials, best, final_score, "objective", sign, space)
