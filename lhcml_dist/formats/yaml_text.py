"""YAML 1.2, in which 1e-6 is a number and `no` is a string."""

import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from lhcml_dist.errors import InputError
from lhcml_dist.keys import keep_spelling

_MAX_FILE_BYTES = 16 << 20


class _SpellingConstructor(SafeConstructor):
    """Keeps the source text of numbers and dates, since a path or a name may look like one."""


_SpellingConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)
_SpellingConstructor.add_constructor(
    "tag:yaml.org,2002:int", lambda self, node: keep_spelling(self.construct_yaml_int(node), node.value)
)
_SpellingConstructor.add_constructor(
    "tag:yaml.org,2002:float", lambda self, node: keep_spelling(self.construct_yaml_float(node), node.value)
)


def parse_yaml(text: str | bytes, origin: object, *, keep_source_text: bool = False) -> Any:
    """Parse YAML. With `keep_source_text`, `str(number)` returns its source text, and dates are strings."""
    yaml = YAML(typ="safe", pure=True)
    if keep_source_text:
        yaml.Constructor = _SpellingConstructor
    try:
        return yaml.load(text)
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = str(getattr(error, "problem", None) or error).splitlines()[0]
        location = f"{origin}, line {mark.line + 1}" if mark else origin
        raise InputError(
            f"{location}: not valid YAML: {problem}. "
            "Indent with spaces, and put quotes around a value that starts with * or holds ': '."
        ) from None


def read_yaml(path: Path, *, keep_source_text: bool = False) -> Any:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {_MAX_FILE_BYTES >> 20} MB, so it is not a file of settings.")
        return parse_yaml(path.read_bytes(), path, keep_source_text=keep_source_text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_yaml_mapping(path: Path) -> dict[str, Any]:
    """Read a YAML mapping of settings, with normalized keys."""
    if not isinstance(keys := read_yaml(path, keep_source_text=True), dict):
        raise InputError(f"{path} should hold lines of the form `key: value`.")
    return {normalize_key(key): value for key, value in keys.items()}


def normalize_key(raw_key: object) -> str:
    return str(raw_key).strip().lower().replace("-", "_")


def dump_yaml(keys: dict[str, Any] | list[Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style, yaml.width = False, 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(keys, text)
    return text.getvalue()


def filter_yaml_list(path: Path, predicate: Callable[[Any], bool]) -> str:
    """Return the text of a YAML list with only the items that satisfy `predicate`. Their comments are preserved."""
    selected_items = [item for item in read_yaml(path) or [] if predicate(item)]
    blocks = re.split(r"(?m)^(?=-\s)", path.read_text(encoding="utf-8-sig", errors="replace"))[1:]
    text = "".join(f"{block.rstrip()}\n" for block in blocks if predicate(parse_yaml(block, path)[0]))
    is_block_style = (parse_yaml(text, path) or []) == selected_items
    return text if is_block_style else dump_yaml(selected_items)
