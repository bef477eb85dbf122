import pytest

import lhcml_dist
from tests.support.nplm import (
    SMALL_MODEL,
)


def test_a_rate_change_is_attributed_to_the_rate(rng):
    batches = {"more": rng.normal(size=(420, 3)), "shifted": rng.normal([0, 0.6, 0], 1, (300, 3))}
    summary, tables = lhcml_dist.run(
        "nplm", reference=rng.normal(size=(20_000, 3)), data=batches, expected=300, **SMALL_MODEL | {"toys": 300}
    )
    assert summary["flagged"] == ["more", "shifted"]
    assert tables["tests"]["top_feature"].tolist() == ["rate", "x1"]
    assert tables["features"].groupby("batch")["share"].sum().tolist() == pytest.approx([1, 1])


def test_a_small_rate_change_outranks_the_noise_of_many_features(rng):
    batches = [rng.normal(size=(365, 20)) for _ in range(40)]
    settings = SMALL_MODEL | {"sigma": 9, "toys": 20, "max_toys": 20, "expected": 300}
    _, tables = lhcml_dist.run("nplm", reference=rng.normal(size=(9000, 20)), data=batches, **settings)
    assert set(tables["tests"]["top_feature"]) == {"rate"}
    assert set(tables["features"].query("rank == 1")["feature"]) == {"rate"}
