"""User code together with the files that the setting `inputs` declares it to read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lhcml_dist.errors import InputError
from lhcml_dist.formats.sources import Source, find_sources
from lhcml_dist.runtime.user_code import UserCode, find_code
from lhcml_dist.store.dependencies import record_reads


@dataclass(frozen=True)
class CodeWithInputs(UserCode):
    """User code whose cache key also covers the size and modification time of `inputs`."""

    inputs: tuple[Source, ...] = ()

    def get_cache_key(self) -> Any:
        return super().get_cache_key(), self.inputs

    @property
    def input_paths(self) -> list[str]:
        return [source.location for source in self.inputs]


def find_declared_inputs(value: Any) -> list[Source]:
    """List the files of the setting `inputs`, whatever their format."""
    sources = [] if value is None else find_sources("inputs", value, lambda path: not path.is_dir())
    if any(source.path is None for source in sources):
        raise InputError("inputs: give files, directories or globs, not data in memory.")
    return sources


def find_code_with_inputs(key: str, reference: Any, inputs: Sequence[Source]) -> CodeWithInputs:
    """Like `find_code`, for code that reads `inputs`."""
    code = find_code(key, reference)
    # A module may read an input as it is imported. Recording the file makes `find_code` import it again on a change.
    with record_reads():
        for source in inputs:
            with suppress(OSError):  # a URL, or a file that the code itself will report
                Path(source.location).open("rb").close()
    return CodeWithInputs(**vars(code), inputs=tuple(inputs))
