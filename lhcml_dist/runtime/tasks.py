"""Tasks: versioned pure functions whose cache keys are derived from their calls."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, update_wrapper
from importlib import import_module
from typing import Any

from lhcml_dist.runtime.cache_keys import compute_cache_key, is_package_code
from lhcml_dist.runtime.fingerprints import fingerprint_object
from lhcml_dist.runtime.libraries import get_library_version
from lhcml_dist.store.dependencies import call_with_tracking
from lhcml_dist.store.units import Setup, TaskResources, Unit

_ONE_CPU = TaskResources()
_registry: dict[str, Task[..., Any]] = {}


class Task[**Parameters, Result]:
    """A function made by the decorator `task`. Calling it calls the function."""

    def __init__(
        self,
        function: Callable[Parameters, Result],
        name: str,
        version: int,
        resources: TaskResources,
        libraries: Sequence[str],
        ignore: Sequence[str],
    ) -> None:
        update_wrapper(self, function)
        self.function, self.name, self.version, self.resources = function, name, version, resources
        self._libraries, self._ignore = libraries, ignore
        parameter_names = function.__code__.co_varnames[: function.__code__.co_argcount]
        if unknown := set(ignore) - set(parameter_names):
            raise ValueError(f"ignore: {name} has no parameter {', '.join(sorted(unknown))}")
        self._ignored_indices = {parameter_names.index(parameter) for parameter in ignore}
        self._identifier = f"{function.__module__}:{name}"
        _registry[self._identifier] = self

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return self.function(*args, **kwargs)

    def __reduce__(self) -> Any:
        """Pickle by reference where a worker can import it, as a function is."""
        if self.function.__module__ not in ("__main__", None) and "<" not in self.function.__qualname__:
            return self.function.__qualname__
        return Task, (self.function, self.name, self.version, self.resources, self._libraries, self._ignore)

    def get_versions(self, libraries: Sequence[str] = ()) -> dict[str, str]:
        """Return the versions of this task, of its libraries and of `libraries`."""
        library_versions = {module: get_library_version(module) for module in (*self._libraries, *libraries)}
        return {self._identifier: str(self.version), **library_versions}

    def get_cache_key(self) -> tuple[Any, ...]:
        return self.name, self.version, list(map(get_library_version, self._libraries)), self._code_fingerprint

    def create_unit(
        self,
        *args: Any,
        setup: Setup | None = None,
        cost: float = 1.0,
        resources: TaskResources | None = None,
        libraries: Sequence[str] = (),
        track_files: bool = False,
        timeout: float | None = None,
        cache_result: bool = True,
        input_paths: Sequence[str] = (),
    ) -> Unit:
        """Describe one call, for `Work.compute`.

        Parameters
        ----------
        *args
            The function's arguments, after the state if there is a `setup`.
        setup : Setup, optional
            Its state becomes the function's first argument.
        resources : TaskResources, optional
            Replaces the task's, where they depend on the arguments.
        libraries : sequence of str
            Further libraries that shape this call's result.
        track_files : bool
            For user code: record the files that it reads, and recompute the result when one of them changes.
        cost, timeout, cache_result, input_paths
            As in `Unit`.

        Returns
        -------
        Unit
            Its key covers the task's name and version, the arguments, the setup, user code and the libraries.
        """
        key = self._compute_key((setup, *args) if setup else args, libraries)
        return Unit(
            key,
            partial(call_with_tracking, self) if track_files else self,  # type: ignore[arg-type]
            args,
            setup,
            cost,
            cache_result,
            timeout,
            tuple(input_paths),
            resources or self.resources,
            {**(setup.versions if setup else {}), **self.get_versions(libraries)},
        )

    def create_setup(self, *args: Any) -> Setup:
        """Describe state that each worker builds once by calling this task. This hashes `args`, so reuse the result."""
        return Setup(self._compute_key(args, ()), self, args, self.get_versions())

    def _compute_key(self, args: Sequence[Any], libraries: Sequence[str]) -> str:
        significant_args = [None if index in self._ignored_indices else arg for index, arg in enumerate(args)]
        return compute_cache_key(self, list(map(get_library_version, libraries)), significant_args)

    @cached_property
    def _code_fingerprint(self) -> str | None:
        """A task outside this package also depends on its source, so that an edit needs no new version."""
        return None if is_package_code(self.function) else fingerprint_object(self.function)


def task[**Parameters, Result](
    name: str,
    version: int,
    resources: TaskResources = _ONE_CPU,
    *,
    libraries: Sequence[str] = (),
    ignore: Sequence[str] = (),
) -> Callable[[Callable[Parameters, Result]], Task[Parameters, Result]]:
    """Declare a pure function as a task.

    Parameters
    ----------
    name : str
        Unique name, such as `nplm.toys`.
    version : int
        Increment it whenever the same arguments would give another result. Cached results then expire, and campaigns
        report theirs as outdated.
    resources : TaskResources
        What one call needs.
    libraries : sequence of str
        Top-level modules, such as `sklearn`, whose version shapes the result beyond rounding.
    ignore : sequence of str
        Parameters that do not affect the result, such as the device. All others are part of the cache key.

    Returns
    -------
    callable
        A decorator that returns a `Task`.
    """
    return lambda function: Task(function, name, version, resources, libraries, ignore)


def find_task_version(identifier: str) -> str | None:
    """Return the current version of a task that `Task.get_versions` named, or None if it no longer exists."""
    try:
        import_module(identifier.partition(":")[0])
    except ImportError:
        return None
    return str(_registry[identifier].version) if identifier in _registry else None
