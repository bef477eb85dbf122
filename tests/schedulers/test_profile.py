from pathlib import Path

import pytest

from lhcml_dist import InputError
from lhcml_dist.runtime.jobs import resolve_cluster_profile
from lhcml_dist.schedulers.profile import parse_duration


def test_a_user_profile_overrides_the_bundled_one(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    Path("lhcml/cluster").mkdir(parents=True)
    Path("lhcml/cluster/slurm.yml").write_text("Scheduler: SLURM\naccount: 1234\nimage: a.sif\nsetup: module load x\n")
    profile = resolve_cluster_profile("Slurm", {"cluster.nodes": 7})
    assert (profile.account, profile.nodes, profile.setup) == ("1234", 7, ["module load x"])
    assert profile.image == str(tmp_path / "lhcml/cluster/a.sif")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"node": 2}, "Did you mean 'nodes'"),
        ({"time": "4:30"}, "04:00:00"),
        ({"account": "a\nb"}, "account="),
        ({"shared_filesystem": False}, "needs HTCondor"),
        ({"scheduler": "local"}, "no meaning"),
    ],
)
def test_an_invalid_profile_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        resolve_cluster_profile("slurm", {f"cluster.{key}": value for key, value in keys.items()})


def test_durations_parse_in_every_notation():
    assert {parse_duration(time) for time in (90, "90m", "1.5h", "1h 30min", "1:30:00", "0-01:30:00", "5400 S")} == {
        5400
    }
