"""Renders a job file that shows every key with its help text, type and default."""

import json
import textwrap
from collections.abc import Iterator, Mapping
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from lhcml_dist.keys import COUNT_MARKER, PATH_MARKER
from lhcml_dist.runtime.jobs import Placement
from lhcml_dist.studies.base import find_study
from lhcml_dist.studies.settings import DeviceSettings

_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "text"}
_BOUNDS = {"gt": "above", "ge": "from", "lt": "below", "le": "up to"}


def render_job_template(name: str) -> str:
    study = find_study(name)
    fields = study.settings.model_fields
    order = sorted(fields, key=lambda key: (not fields[key].is_required(), key in DeviceSettings.model_fields))
    lines = [f"# {study.__doc__}", "# Paths are relative to this file.", f"study: {name}"]
    lines += _render_fields({key: fields[key] for key in order})
    lines += _render_fields(Placement.model_fields, {"out": f"lhcml-results/{name}"})
    return "\n".join(lines) + "\n"


def render_simulator_template(name: str) -> str:
    lines = [f"# The keys of `lhcml simulate {name}`.", *_render_fields(find_study(name).simulation.model_fields)]
    return "\n".join(lines) + "\n"


def _render_fields(fields: Mapping[str, FieldInfo], defaults: Mapping[str, str] | None = None) -> Iterator[str]:
    for key, field in fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        default, help_text = (defaults or {}).get(key, default), field.description or ""
        required = field.is_required() and default is None
        if required:
            help_text += " Required."
        elif default is None and "Default" not in help_text:
            help_text += " Default: none."
        if type_text := describe_type(field.annotation, field.metadata):
            help_text += f" [{type_text}]"
        yield ""
        yield from textwrap.wrap(help_text, 110, initial_indent="# ", subsequent_indent="# ")
        value = "" if default is None else " " + (default if isinstance(default, str) else json.dumps(default))
        yield f"{'' if required else '# '}{key}:{value}"


def describe_type(annotation: Any, markers: list[Any]) -> str:
    """Describe a field's type and bounds in English, or return an empty string for a complex type."""
    origin, arguments = (
        get_origin(annotation),
        [argument for argument in get_args(annotation) if argument is not NoneType],
    )
    if PATH_MARKER in markers:
        return "a number or a path" if COUNT_MARKER in markers else "a path"
    if origin is Annotated:
        return describe_type(
            arguments[0],
            [*markers, *(marker for argument in arguments[1:] for marker in getattr(argument, "metadata", [argument]))],
        )
    if origin is Literal:
        return ", ".join(map(str, arguments))
    if origin is list:
        return f"one or more: {inner}" if (inner := describe_type(arguments[0], [])) else ""
    if origin in (dict, tuple):
        return ""
    if arguments:
        return " or ".join(filter(None, (describe_type(argument, markers) for argument in arguments)))
    bounds = [
        f"{phrase} {getattr(marker, name):g}"
        for name, phrase in _BOUNDS.items()
        for marker in markers
        if hasattr(marker, name)
    ]
    return " ".join([_TYPE_NAMES[annotation], *bounds]) if annotation in _TYPE_NAMES else ""
