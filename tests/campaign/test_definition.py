from pathlib import Path

import pytest

from lhcml_dist import InputError, run_campaign
from lhcml_dist.campaign.definition import load_campaign
from tests.support.campaigns import CLASSIFIER, TRIGGERS, TUBES, write_campaign


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({"a": TUBES | {"tois": 1}}, "stage a: unknown key 'tois'. Did you mean 'toys'"),
        ({"a": TUBES | {"after": "b"}}, "no stage 'b'"),
        ({"a": TUBES | {"after": "b"}, "b": TUBES | {"after": "a"}}, "in a cycle"),
        ({"a": TUBES | {"after": "b"}, "b": TRIGGERS}, "Give both the same partition"),
        ({"../a": TUBES}, "Use letters"),
        ({"a": TUBES | {"pattern": "run"}}, "one group"),
        ({"a": TUBES, "b": TUBES | {"data": "stage:a"}}, "stage:a/TABLE"),
        ({"a": CLASSIFIER | {"partition": "day"}}, "over: data"),
    ],
)
def test_an_invalid_campaign_is_rejected_before_it_starts(stages, message):
    with pytest.raises(InputError, match=message):
        run_campaign(write_campaign(stages=stages))
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("keys", "fit_only_keys", "has_fit"),
    [
        (TUBES | {"centres": 50}, ["reference"], True),
        (TUBES | {"centres": "centres.csv"}, ["reference", "centres"], True),
        (TUBES | {"partition": "none"}, [], False),
        (TRIGGERS | {"names": "names.yaml"}, [], True),
        (TRIGGERS | {"detector": "earlier", "clustering": "earlier"}, [], False),
        ({"study": "lar", "data": "runs", "train": "good", "grl": "runs.xml"}, ["train"], True),
        ({"study": "lar", "data": "runs", "model": "earlier", "grl": "runs.xml"}, [], False),
        ({"study": "vacuum", "data": "fills", "labels": "labels.csv"}, ["labels"], True),
        ({"study": "collimator", "data": "logs", "labels": "labels.csv", "over": "data"}, [], False),
    ],
)
def test_what_is_frozen_follows_from_the_roles(keys, fit_only_keys, has_fit):
    stage = load_campaign(write_campaign(stages={"a": keys})).stages["a"]
    assert (stage.fit_only_keys, stage.has_fit) == (fit_only_keys, has_fit)
