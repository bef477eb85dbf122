"""The worker of every engine: it keeps one setup's state, and runs units on it."""

import faulthandler
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lhcml_dist import memory_budget
from lhcml_dist.engines.threads import limit_torch_to_idle_cores
from lhcml_dist.store.arrays import Arrays
from lhcml_dist.store.units import Unit

MAX_ATTEMPTS = 3


@dataclass(frozen=True)
class Failure:
    """A unit raised an exception or kept killing its worker. Failures are not cached, so the next run retries them."""

    reason: str
    details: str = ""
    fatal: bool = False
    """Whether it killed its workers rather than raised."""
    timed_out: bool = False

    @classmethod
    def from_exception(cls, error: Exception) -> Failure:
        return cls(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))

    @classmethod
    def from_worker_death(cls, error: BaseException) -> Failure:
        return cls(f"its worker died {MAX_ATTEMPTS} times (out of memory?)", str(error), fatal=True)


@contextmanager
def _exit_after(timeout: float | None) -> Iterator[None]:
    """Exit the process after `timeout` seconds, from a thread that needs no GIL, so that compiled code is stopped."""
    if timeout:
        faulthandler.dump_traceback_later(timeout, exit=True, file=2)
    try:
        yield
    finally:
        if timeout:
            faulthandler.cancel_dump_traceback_later()


class Worker:
    def __init__(self) -> None:
        self._setup_key: str | None = None
        self._state: Any = None
        self.setup_seconds = 0.0
        """Time that the latest unit spent building its state."""

    def run(self, unit: Unit) -> Arrays | Failure:
        if unit.setup is None:
            return self.call_function(unit.function, unit.args, None, None, None)
        return self.call_function(unit.function, unit.args, None, unit.setup.key, unit.setup.build, *unit.setup.args)

    def run_inline(self, unit: Unit) -> Arrays | Failure:
        """Run a unit in the calling process, whose cores may be shared with other users."""
        with limit_torch_to_idle_cores():
            return self.run(unit)

    def call_function(
        self,
        function: Callable[..., Arrays],
        args: tuple[Any, ...],
        timeout: float | None,
        setup_key: str | None,
        build: Callable[..., Any] | None,
        *setup_args: Any,
    ) -> Arrays | Failure:
        """Run a unit given by its fields, because Ray resolves object references only in a call's direct arguments.

        If the GPU runs out of memory, the call is retried with a smaller memory budget.
        """
        self.setup_seconds = 0.0
        while True:
            try:
                if build is not None and setup_key != self._setup_key:
                    start_time = time.monotonic()
                    self._setup_key = self._state = None  # frees the old state before the new one is built
                    self._state, self._setup_key = build(*setup_args), setup_key
                    self.setup_seconds = time.monotonic() - start_time
                with _exit_after(timeout):
                    return function(*args) if build is None else function(self._state, *args)
            except Exception as error:
                failure = Failure.from_exception(error)
                if not memory_budget.is_out_of_memory(error):
                    return failure
            self._setup_key = self._state = None
            if not memory_budget.shrink_budget():
                return failure
