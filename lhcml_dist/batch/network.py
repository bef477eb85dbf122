"""Finds this node's address on the cluster's network, without sending any packet."""

import socket

import psutil

from lhcml_dist.errors import InputError, suggest_choice


def find_node_address(interface: str | None, peer: str) -> str:
    if interface:
        ipv4_addresses = {
            name: address.address
            for name, addresses in psutil.net_if_addrs().items()
            for address in reversed(addresses)
            if address.family == socket.AF_INET
        }
        if interface not in ipv4_addresses:
            raise InputError(
                f"cluster: this node has no IPv4 interface '{interface}'. {suggest_choice(interface, ipv4_addresses)}"
            )
        return ipv4_addresses[interface]
    if not peer:
        raise InputError("cluster: the scheduler did not give the nodes' addresses. Set interface in the profile.")
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((peer, 9))  # for UDP, this only selects a route
            return probe.getsockname()[0]
    except OSError as error:
        raise InputError(f"cluster: no route to {peer}: {error.strerror}. Set interface in the profile.") from None
