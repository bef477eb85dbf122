"""Inputs and campaigns at URLs, with real servers on the loopback interface."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pandas as pd
import pytest

import lhcml_dist
from lhcml_dist import InputError
from lhcml_dist.campaign.definition import load_campaign
from lhcml_dist.campaign.maintenance import prune_versions
from lhcml_dist.store.object_store import open_object_store
from tests.support import campaigns
from tests.support.processes import find_free_port, wait_until

SECRET = "not-for-any-manifest"


@contextlib.contextmanager
def run_server(arguments, port, **options):
    def is_listening():
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", port)) == 0

    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    try:
        wait_until(is_listening, poll_interval=0.1)
        yield
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def s3(monkeypatch, tmp_path):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed, which conda-forge has")
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": SECRET}], "actions": ["Admin"]}
    Path("weed").mkdir()
    Path("weed/s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{service}.port{kind}": find_free_port()
        for service in ("master", "volume", "filer", "s3")
        for kind in ("", ".grpc")
    }
    options = {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "dir": "weed", "s3.config": "weed/s3.json", **ports}
    options |= {
        "master.volumeSizeLimitMB": 16,
        "volume.max": 100,
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.raftHashicorp": "true",
    }
    environment = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}", "AWS_EC2_METADATA_DISABLED": "true"}
    with run_server(
        ["weed", "server", "-s3", *(f"-{key}={value}" for key, value in options.items())], ports["s3.port"]
    ):
        for key, value in (environment | {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": SECRET}).items():
            monkeypatch.setenv(key, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        filesystem = fsspec.filesystem("s3", use_listings_cache=False)
        filesystem.mkdir("lhc")
        yield filesystem


def test_a_campaign_with_its_inputs_and_results_on_s3(s3, lhcml, monkeypatch):
    def upload_inputs(night):
        campaigns.write_night_inputs(night)
        for path in [Path(f"runs/run_{night}.csv"), *Path("triggers").glob(f"{7000 + night:05}*")]:
            s3.put_file(str(path), f"lhc/in/{path}")

    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    campaigns.write_reference()
    s3.put_file("reference.csv", "lhc/in/reference.csv")
    tubes = campaigns.TUBES | {"reference": "s3://lhc/in/reference.csv", "data": "s3://lhc/in/runs/*.csv"}
    stages = {"triggers": campaigns.TRIGGERS | {"files": "s3://lhc/in/triggers"}, "tubes": tubes}
    file = campaigns.write_campaign(stages=stages, out="s3://lhc/out")
    for night in range(2):
        shutil.rmtree("lhcml-work", ignore_errors=True)  # as on another machine
        upload_inputs(night)
        outcome = lhcml_dist.run_campaign(file)
        assert (outcome["version"], outcome["status"]) == (night + 1, 0)
    assert not lhcml_dist.run_campaign(file)["published"]
    s3.put_file(str(campaigns.write_run(0, 1)), "lhc/in/runs/run_0.csv")
    outcome = lhcml_dist.run_campaign(file)
    assert [finding["input"] for finding in outcome["findings"]] == ["run_0.csv"], outcome
    assert prune_versions(load_campaign(file), 1)["versions"] == [1, 2]
    campaigns.assert_same_results(lhcml_dist.open_campaign("s3://lhc/out"), campaigns.run_from_scratch())
    contents = [
        *s3.cat(s3.find("lhc/out")).values(),
        *(path.read_bytes() for path in Path("lhcml-work").rglob("*") if path.is_file()),
    ]
    assert not any(SECRET.encode() in content for content in contents)

    store = open_object_store("s3://lhc/race", Path("cache"))
    with ThreadPoolExecutor(3) as threads:
        for name in "ab":
            created = list(threads.map(lambda index, name=name: store.create_exclusive(name, b"%d" % index), range(3)))
            assert (sum(created), store.read(name)) == (1, b"%d" % created.index(True))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "cannot read s3://lhc/out" in lhcml("campaign", "run", file, status=2).stderr


@pytest.mark.slurm
@pytest.mark.quick
def test_inputs_from_xrootd(small_job):
    if not (shutil.which("xrootd") and os.environ.get("TEST_SLURM")):
        pytest.skip("needs an xrootd server, and a network of its own since that listens everywhere: make test-cluster")
    campaigns.write_trigger(7000, 0, campaigns.compute_rising_envelope)
    campaigns.write_trigger(7000, 1)
    data_directory, port = Path(os.environ["TEST_SLURM"], "eos"), find_free_port()
    shutil.copytree(Path.cwd(), data_directory)
    data_directory.chmod(0o777)
    with run_server(
        ["xrootd", "-p", str(port), "-a", str(data_directory), str(data_directory)],
        port,
        user="nobody",
        cwd=data_directory,
    ):
        root = f"root://127.0.0.1:{port}/{data_directory}"
        remote_result = lhcml_dist.run(
            "nplm", "a", **small_job | {"reference": f"{root}/reference.csv", "data": f"{root}/runs"}
        )
        assert lhcml_dist.run("obsbox", files=f"{root}/triggers", report=False).summary["anomalies"] == 2
        with pytest.raises(InputError, match="Unable to locate"):
            lhcml_dist.run("obsbox", files=f"{root}/nothing")
    pd.testing.assert_frame_equal(
        remote_result.tables["tests"], lhcml_dist.run("nplm", "b", **small_job).tables["tests"]
    )


@pytest.mark.parametrize("url", ["s3://me:secret-token@bucket/a.csv", "root://host//a.csv?authz=secret-token"])
def test_a_url_with_a_secret_is_rejected_without_echoing_it(url, small_job):
    with pytest.raises(InputError, match="through the environment") as error:
        lhcml_dist.run("nplm", **small_job | {"data": url})
    assert "secret-token" not in str(error.value)
