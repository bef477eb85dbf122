"""names.yaml, in which users name clusters. Each entry includes its shapes, so it is independent of cluster numbers."""

import string
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from lhcml_dist.errors import InputError, suggest_choice
from lhcml_dist.formats import yaml_text
from lhcml_dist.learn.oscillations.bursts import SHAPE_POINTS
from lhcml_dist.store.files import write_text

NAMES_FILE = "names.yaml"
_ALPHABET = string.digits + string.ascii_letters
"""A shape is encoded with one character per point, quantised linearly from 0 to `_MAX_AMPLITUDE`."""
_MAX_AMPLITUDE = 1.1
_ENTRY_KEYS = ("name", "seen_as", "shapes")
_HEADER = """\
# Write a name after `name:` for each cluster that you recognise, and run the job again.
# Named entries are kept, and label anomalies of the same shape in every later run.
# Unnamed entries are replaced by each run. Pass this file as `names` to use it in another run directory.
"""


@dataclass(frozen=True)
class NamedShapes:
    name: str
    shapes: np.ndarray


def read_names(path: Path) -> list[NamedShapes]:
    """Return the entries of `path` that have a name. Raise InputError if any entry is invalid."""
    entries = yaml_text.read_yaml(path) or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"{path} should be a list of entries with a name and shapes, as in a run's {NAMES_FILE}.")
    for entry in entries:
        if unknown_keys := [str(key) for key in entry if key not in _ENTRY_KEYS]:
            raise InputError(f"{path}: unknown key '{unknown_keys[0]}'. {suggest_choice(unknown_keys[0], _ENTRY_KEYS)}")
        if not isinstance(entry.get("name"), str | None):
            raise InputError(f"{path}: the name {entry['name']} is not a string. Put it in quotes.")
    named_shapes = []
    for entry in filter(_has_name, entries):
        codes = entry.get("shapes")
        if not (isinstance(codes, list) and codes and all(map(_is_encoded_shape, codes))):
            raise InputError(
                f"{path}: the shapes of '{entry['name']}' are damaged. Copy the entry again from {NAMES_FILE}."
            )
        named_shapes.append(NamedShapes(str(entry["name"]).strip(), np.array(list(map(_decode_shape, codes)))))
    return named_shapes


def write_names(path: Path, clusters: pd.DataFrame, example_shapes: Mapping[int, np.ndarray]) -> None:
    """Keep the named entries with their comments, and add an empty entry for each unnamed cluster."""
    text = _HEADER + (yaml_text.filter_yaml_list(path, _has_name) if path.exists() else "")
    for cluster in clusters[clusters["name"].isna() & clusters["cluster"].isin(list(example_shapes))].itertuples():
        text += f"- name:\n  seen_as: cluster {cluster.cluster}, {cluster.bunches} bunches\n  shapes:\n"
        text += "".join(f"  - '{_encode_shape(shape)}'\n" for shape in example_shapes[cluster.cluster])
    write_text(path, text)


def _has_name(entry: dict[str, object]) -> bool:
    return entry.get("name") is not None and bool(str(entry["name"]).strip())


def _is_encoded_shape(code: object) -> bool:
    return isinstance(code, str) and len(code) == SHAPE_POINTS and set(code) <= set(_ALPHABET)


def _encode_shape(shape: np.ndarray) -> str:
    levels = (shape.clip(0, _MAX_AMPLITUDE) / _MAX_AMPLITUDE * (len(_ALPHABET) - 1)).round().astype(int)
    return "".join(_ALPHABET[level] for level in levels)


def _decode_shape(code: str) -> np.ndarray:
    return np.array([_ALPHABET.index(character) for character in code]) * _MAX_AMPLITUDE / (len(_ALPHABET) - 1)
