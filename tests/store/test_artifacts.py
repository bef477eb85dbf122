import json
from dataclasses import replace
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lhcml_dist import InputError
from lhcml_dist.store.arrays import save_arrays
from lhcml_dist.store.artifacts import ArtifactSchema, pack_content, unpack_content
from tests.conftest import ROOT

SCHEMA = ArtifactSchema("gauge", 2, "gauge.npz", migrate=lambda version, content: {"from": version, **content})
KEYS = st.sampled_from(["a", "$array", "$float", "$$array", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.integers(0, 3).map(np.arange),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children),
    max_leaves=6,
)


def load_content(schema=SCHEMA):
    with schema.open(".", "model") as content:
        return content


@given(st.dictionaries(KEYS, VALUES))
def test_content_survives_a_round_trip(content):
    assert repr(unpack_content(pack_content(content))) == repr(content)


def test_the_header_follows_its_json_schema():
    SCHEMA.save(Path(), {"gain": np.ones(2), "limit": np.inf})
    with np.load("gauge.npz") as arrays:
        header = json.loads(arrays["header"].item())
    jsonschema.validate(header, json.loads((ROOT / "storage/schemas/artifact.schema.json").read_text()))
    assert header["content"] == {"gain": {"$array": "array_0"}, "limit": {"$float": "inf"}}


def test_earlier_versions_are_migrated():
    replace(SCHEMA, version=1).save(Path(), {"gain": 3})
    assert load_content() == {"from": 1, "gain": 3}
    save_arrays(Path("gauge.npz"), {"gain": np.array(3)})
    assert load_content() == {"from": 0, "gain": 3}


@pytest.mark.parametrize(
    ("changes", "message"), [({"version": 3}, "later release"), ({"name": "model"}, "not a gauge.*'model'")]
)
def test_a_later_version_and_another_schema_are_refused(changes, message):
    replace(SCHEMA, **changes).save(Path(), {})
    with pytest.raises(InputError, match=f"model: .*gauge.npz.*{message}"):
        load_content()


def test_damage_is_reported():
    SCHEMA.save(Path(), {"gain": np.arange(1000)})
    with pytest.raises(InputError, match=r"not a gauge .*offset"), SCHEMA.open(".", "model") as content:
        content["offset"]
    Path("gauge.npz").write_bytes(Path("gauge.npz").read_bytes()[:-100])
    with pytest.raises(InputError, match="missing or damaged"):
        load_content()
