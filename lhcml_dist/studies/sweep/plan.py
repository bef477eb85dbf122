"""Plans a sweep over a model, a function or a job."""

from dataclasses import replace

from lhcml_dist.engines.resources import Resources
from lhcml_dist.model_selection.declared_inputs import find_declared_inputs
from lhcml_dist.studies.base import Plan
from lhcml_dist.studies.sweep.function_sweep import plan_function_sweep
from lhcml_dist.studies.sweep.job_sweep import plan_job_sweep
from lhcml_dist.studies.sweep.model_sweep import plan_model_sweep
from lhcml_dist.studies.sweep.settings import SweepSettings


def plan(settings: SweepSettings, resources: Resources) -> Plan:
    """Check the search space against its target, reading no more than headers."""
    declared_inputs = find_declared_inputs(settings.inputs)
    if settings.job is not None:
        target_plan = plan_job_sweep(settings, resources, declared_inputs)
    elif settings.objective is not None:
        target_plan = plan_function_sweep(settings, resources, declared_inputs)
    else:
        target_plan = plan_model_sweep(settings, resources, declared_inputs)
    # User code may hang or crash, which the driver survives only if it runs in a worker.
    isolate = settings.timeout is not None or settings.objective is not None
    needs = replace(target_plan.needs, cpus_per_worker=settings.cpus_per_worker, isolate=isolate)
    return replace(target_plan, needs=needs)
