"""Field types and roles for the settings in a job file or profile, and their validation."""

import re
import reprlib
from collections.abc import Mapping
from enum import Enum
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from lhcml_dist.errors import InputError, suggest_choice


class Role(Enum):
    """What a setting affects. A campaign derives from it what to recompute when the setting changes."""

    INPUT = "input"
    """Data that is processed."""
    FIT = "fit"
    """The fitted model or calibration, and hence the results. This includes training data and references."""
    APPLY = "apply"
    """The results, but not the fitted model or calibration."""
    PRESENTATION = "presentation"
    """Only the report."""
    EXECUTION = "execution"
    """Only where and how fast the job runs."""


Value = TypeVar("Value")
Fit = Annotated[Value, Role.FIT]
Apply = Annotated[Value, Role.APPLY]
Presentation = Annotated[Value, Role.PRESENTATION]
Execution = Annotated[Value, Role.EXECUTION]

PATH_MARKER = "path"
"""Marks a field that holds paths, which a job file gives relative to itself."""
PROFILE_MARKER = "profile"
"""Marks a field that holds a profile's name or, if it ends in .yaml, its path."""
CODE_MARKER = "code"
"""Marks a field whose values hold a path if they have the form file.py:name."""
COUNT_MARKER = "count"
"""Marks a path field in which a number is a count, not a directory name."""

Input = Annotated[Any, PATH_MARKER, Role.INPUT]
"""A path, a list of paths, or data in memory. Write `Fit[Input]` for training data or a reference."""
InputOrCount = Annotated[Input, COUNT_MARKER]


class _SpelledNumber:
    """A number whose `str` is its source text, such as 0042 or 1.10. pydantic uses `str` to fill a text field."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class _SpelledInt(_SpelledNumber, int):
    pass


class _SpelledFloat(_SpelledNumber, float):
    pass


def keep_spelling(number: float, spelling: str) -> float:
    """Return `number`, such that `str` gives `spelling`."""
    if str(number) == spelling:
        return number
    spelled = _SpelledInt(number) if isinstance(number, int) else _SpelledFloat(number)
    spelled.spelling = spelling
    return spelled


def drop_spelling(value: Any) -> Any:
    """Replace the results of `keep_spelling` in nested lists and dictionaries with built-in numbers."""
    if type(value) is list:
        return list(map(drop_spelling, value))
    if type(value) is dict:
        return {drop_spelling(key): drop_spelling(item) for key, item in value.items()}
    if isinstance(value, _SpelledInt):
        return int(value)
    return float(value) if isinstance(value, _SpelledFloat) else value


def _allows_any(annotation: Any) -> bool:
    annotation = getattr(annotation, "__value__", annotation)
    return annotation is Any or any(map(_allows_any, get_args(annotation)))


def _is_numeral(value: Any) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and bool(re.fullmatch(r"-?[\d.]+(e\d+)?", value)))


def _convert_to_list(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, list | tuple | Mapping) else [value]


OneOrMore = Annotated[list[Value], BeforeValidator(_convert_to_list)]
"""One value, a list, or comma-separated values."""
Positive = Annotated[float, Field(gt=0)]


def _validate_time_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except KeyError, ValueError, OSError:
        raise ValueError("there is no such time zone") from None


TimeZone = Annotated[str, AfterValidator(_validate_time_zone)]


class SettingsModel(BaseModel):
    """Base of all settings. Unknown keys are errors, and a field's docstring is its help text."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @classmethod
    def get_role(cls, key: str) -> Role:
        """Return the outermost role that field `key` declares. The default is FIT, which invalidates the most."""
        return next((marker for marker in cls.model_fields[key].metadata[::-1] if isinstance(marker, Role)), Role.FIT)

    @classmethod
    def get_keys_with_role(cls, *roles: Role) -> list[str]:
        """Return the fields that have one of `roles`."""
        return [key for key in cls.model_fields if cls.get_role(key) in roles]

    @classmethod
    def get_path_keys(cls, values: Mapping[str, Any]) -> list[str]:
        """Return the keys of `values` that hold paths."""
        markers = {key: cls.model_fields[key].metadata for key in values if key in cls.model_fields}
        count_keys = [key for key in markers if COUNT_MARKER in markers[key] and _is_numeral(values[key])]
        profile_keys = [
            key for key in markers if PROFILE_MARKER in markers[key] and str(values[key]).endswith((".yaml", ".yml"))
        ]
        return [key for key in markers if PATH_MARKER in markers[key] and key not in count_keys] + profile_keys

    @classmethod
    def get_untyped_keys(cls) -> list[str]:
        """Return the fields whose values pydantic passes on unconverted, in whole or in part."""
        return [key for key, field in cls.model_fields.items() if _allows_any(field.annotation)]

    @classmethod
    def get_code_keys(cls) -> list[str]:
        """Return the fields that can name user code."""
        return [key for key, field in cls.model_fields.items() if CODE_MARKER in field.metadata]

    def get_code_references(self) -> list[Any]:
        """Return each model or objective in the code fields, as a name or an object."""
        values = [getattr(self, key) for key in self.get_code_keys()]
        return [item for value in values for item in (value if isinstance(value, list) else [value])]


def validate_settings[Model: SettingsModel](model: type[Model], values: Mapping[str, Any], origin: str) -> Model:
    """Build `model` from `values`. Choices match in any letter case.

    Raises
    ------
    InputError
        With one line for each invalid key, prefixed by `origin`: the job file, study or profile.
    """
    fields = model.model_fields
    choice_keys = {key for key, field in fields.items() if get_origin(field.annotation) is Literal}
    lowercase = {key: str(value).lower() for key, value in values.items() if key in choice_keys}
    choices = {key: choice for key, choice in lowercase.items() if choice in get_args(fields[key].annotation)}
    try:
        return model.model_validate({**values, **choices})
    except ValidationError as error:
        messages: dict[str, str] = {}
        for detail in sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden"):
            key = str(detail["loc"][0]) if detail["loc"] else ""
            message = detail["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            if detail["type"] == "extra_forbidden" and len(detail["loc"]) == 1:
                message = f"unknown key '{key}'. {suggest_choice(key, fields)}"
            elif detail["type"] == "missing" and len(detail["loc"]) == 1:
                message = f"{key} is missing. {fields[key].description}"
            elif key:
                message = f"{key}={reprlib.repr(values[key])}: {message}. {fields[key].description}"
            messages.setdefault(key, " ".join(message.split()))
        raise InputError("\n".join(f"{origin}: {message}" for message in messages.values())) from None
