"""A user's function as an objective. Workers import this module, so it imports no numerics."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.model_selection.declared_inputs import CodeWithInputs
from lhcml_dist.model_selection.trials import Objective, Trial, evaluate_steps
from lhcml_dist.runtime.tasks import task
from lhcml_dist.runtime.user_code import UserCode
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import Setup, TaskResources, Unit


@dataclass(frozen=True)
class CallingConvention:
    takes_dict: bool
    """Whether the parameters are passed as one dictionary rather than by name."""
    takes_seed: bool


@dataclass(frozen=True)
class FunctionObjective(Objective):
    code: CodeWithInputs
    convention: CallingConvention
    resources: TaskResources

    @property
    def is_stochastic(self) -> bool:
        return self.convention.takes_seed

    def create_unit(self, trial: Trial) -> Unit:
        return run_function_trial.create_unit(
            self.convention,
            self.sign,
            trial,
            setup=self._setup,
            resources=self.resources,
            libraries=self.code.libraries,
            track_files=True,
            input_paths=self.code.input_paths,
        )

    @cached_property
    def _setup(self) -> Setup:
        return load_function.create_setup(self.code)


def infer_calling_convention(code: UserCode, parameter_names: Sequence[str]) -> CallingConvention:
    """Match the function's signature to the searched parameters. Raises InputError if it cannot take them."""
    function = code.load()
    if not callable(function):
        raise InputError(f"objective: {code.name} is not a function.")
    signature = inspect.signature(function)
    takes_seed = "seed" in signature.parameters and "seed" not in parameter_names
    names = [name for name in signature.parameters if name != "seed" or not takes_seed]
    takes_dict = False
    if names and not set(names) & set(parameter_names):
        first = signature.parameters[names[0]]
        takes_dict = first.default is first.empty and first.kind < first.VAR_POSITIONAL
    convention = CallingConvention(takes_dict, takes_seed)
    try:
        _call_function(signature.bind, convention, Trial(dict.fromkeys(parameter_names), 0))
    except TypeError as error:
        unknown = [name for name in parameter_names if name not in names]
        suggestion = suggest_choice(unknown[0], names) if unknown else ""
        raise InputError(f"space does not fit {code.name}: {error}. {suggestion}") from None
    return convention


@task("sweep.load_function", version=1)
def load_function(code: UserCode) -> Callable[..., Any]:
    return code.load()


@task("sweep.function_trial", version=1)
def run_function_trial(function: Callable[..., Any], convention: CallingConvention, sign: int, trial: Trial) -> Arrays:
    def iterate_scores() -> Iterator[Any]:
        result = _call_function(function, convention, trial)
        return result if isinstance(result, Iterator) else iter([result])

    return evaluate_steps(iterate_scores, sign, trial.pruning_thresholds).to_arrays()


def _call_function(function: Callable[..., Any], convention: CallingConvention, trial: Trial) -> Any:
    seed_argument = {"seed": trial.seed} if convention.takes_seed else {}
    if convention.takes_dict:
        return function(dict(trial.params), **seed_argument)
    return function(**trial.params, **seed_argument)
