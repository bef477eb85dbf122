"""The private APIs in engines/overrides.py still have the effect that the engines rely on."""

import os
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lhcml_dist.engines.overrides import (
    allow_ray_network,
    force_ray_node_address,
    isolate_tls_errors,
    override_environment,
)


def test_only_the_overridden_variables_are_restored(monkeypatch):
    monkeypatch.setenv("LHCML_OLD", "before")
    monkeypatch.setenv("LHCML_OTHER", "before")
    with override_environment({"LHCML_OLD": "during", "LHCML_NEW": "during"}):
        assert (os.environ["LHCML_OLD"], os.environ["LHCML_NEW"]) == ("during", "during")
        os.environ["LHCML_OTHER"] = "changed"
    assert [os.environ.get(f"LHCML_{name}") for name in ("OLD", "NEW", "OTHER")] == ["before", None, "changed"]


def test_ray_takes_its_node_address_from_the_overrides():
    import ray.util

    with force_ray_node_address("127.0.0.7"):
        with allow_ray_network(True):
            assert ray.util.get_node_ip_address() == "127.0.0.7"
        with allow_ray_network(False):
            assert ray.util.get_node_ip_address() == "127.0.0.1"


def test_a_spawned_process_does_not_run_the_script_again():
    Path("script.py").write_text(
        "import multiprocessing\n"
        "from lhcml_dist.engines.overrides import spawn_without_main_module\n"
        "print('script', flush=True)\n"
        "with spawn_without_main_module():\n"
        "    multiprocessing.get_context('spawn').Process(target=print, args=['child']).start()\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True).split() == ["script", "child"]


def connect_tls_pair(security):
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    client_context = security.get_connection_args("client")["ssl_context"]
    server, client = socket.socketpair()
    with ThreadPoolExecutor() as executor:
        accepted = executor.submit(server_context.wrap_socket, server, server_side=True)
        return client_context.wrap_socket(client), accepted.result()


def test_a_broken_tls_connection_does_not_break_another():
    from distributed import Security

    security = Security.temporary()
    with isolate_tls_errors():
        (closed_peer, broken), (peer, healthy) = connect_tls_pair(security), connect_tls_pair(security)
    with broken, peer, healthy:
        closed_peer.close()
        with pytest.raises(OSError):  # noqa: PT011  (its class depends on the version of OpenSSL)
            broken.send(b"x")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
