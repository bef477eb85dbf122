"""Temporary changes to global state: environment variables, and the internals of libraries that have no setting.

Every use of a private API of Ray or multiprocessing is here. The tests of this module fail when one changes.
"""

import multiprocessing.spawn
import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)


def allow_ray_network(is_allowed: bool) -> AbstractContextManager[None]:
    """Set RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER for this process, which Ray reads only when it is first imported."""
    from ray._private import ray_constants

    return _override_attribute(ray_constants, "ENABLE_RAY_CLUSTER", is_allowed)


def force_ray_node_address(host: str) -> AbstractContextManager[None]:
    """Ray replaces a loopback address, even an explicit one, by the address of the route to a public DNS server."""
    from ray._private import services

    return _override_attribute(services, "node_ip_address_from_perspective", lambda address=None: host)


def spawn_without_main_module() -> AbstractContextManager[None]:
    """A spawned process would run the user's script again, unless the script has an `if __name__` guard."""
    get_original = multiprocessing.spawn.get_preparation_data

    def get_preparation_data(name: str) -> dict[str, Any]:
        return {key: value for key, value in get_original(name).items() if not key.startswith("init_main")}

    return _override_attribute(multiprocessing.spawn, "get_preparation_data", get_preparation_data)


def isolate_tls_errors() -> AbstractContextManager[None]:
    """Keep the failure of one TLS connection from closing the others of its thread, as Dask's event loop holds them."""
    return _override_attribute(ssl.SSLContext, "sslsocket_class", _IsolatedSocket)


class _IsolatedSocket(ssl.SSLSocket):
    """CPython 3.14 leaves a system error, such as EPIPE, in OpenSSL's error queue, which a thread's sockets share.

    The next read that would block, on any socket, then raises that error.
    """

    def read(self, *args: Any, **kwargs: Any) -> bytes:
        with _clear_openssl_errors():
            return super().read(*args, **kwargs)

    def send(self, *args: Any, **kwargs: Any) -> int:
        with _clear_openssl_errors():
            return super().send(*args, **kwargs)

    def do_handshake(self, *args: Any, **kwargs: Any) -> None:
        with _clear_openssl_errors():
            super().do_handshake(*args, **kwargs)


@contextmanager
def _clear_openssl_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not isinstance(error, ssl.SSLError):
            with suppress(ssl.SSLError):  # the ssl module clears the queue when this call fails
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")
        raise


@contextmanager
def _override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)
