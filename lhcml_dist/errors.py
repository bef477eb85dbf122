"""The errors that reach a user as one message and an exit status."""

from collections.abc import Iterable
from difflib import get_close_matches


class LhcmlError(Exception):
    """Base of all errors that this package raises on purpose."""

    exit_status = 1


class InputError(LhcmlError, ValueError):
    """Invalid settings or input: exit status 2. The message names the file, key, value and remedy."""

    exit_status = 2


class NoInputFilesError(InputError):
    """A directory or glob matches no input file. A campaign treats that as no new input."""


class EmptyFileError(InputError):
    """A text file has neither a header nor rows."""


class RunError(LhcmlError, RuntimeError):
    """The computation failed: exit status 1. Finished units stay cached."""


def format_list(names: Iterable[object], max_count: int = 30) -> str:
    """Join the first `max_count` of `names` with commas, and count the rest."""
    texts = [str(name) for name in names]
    return ", ".join(texts[:max_count]) + (f" and {len(texts) - max_count} more" if len(texts) > max_count else "")


def suggest_choice(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choice closest to `value`, or lists all `choices`."""
    spellings = {choice.casefold(): choice for choice in choices}
    if closest := get_close_matches(value.casefold(), spellings, 1):
        return f"Did you mean '{spellings[closest[0]]}'?"
    return f"Choose from: {format_list(spellings.values())}."
