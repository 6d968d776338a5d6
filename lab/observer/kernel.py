"""The nodes' address events.

One netlink socket hears every namespace that has an id, and the lab gives node nI the id I. So
the events of all nodes come in one queue, in the order in which they happened, and a handover
is told from an overlap however late the observer is scheduled.
"""

import asyncio
import ipaddress
import json
import socket
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .history import Address
from .recorder import Recorder

_SOL_NETLINK, _LISTEN_ALL_NSID, _SO_RCVBUFFORCE = 270, 8, 33
_IPV4_AND_IPV6_ADDRESS_GROUPS = 0x10 | 0x100
_NEWADDR, _DELADDR, _IFA_ADDRESS = 20, 21, 1
_MESSAGE = struct.Struct("=IH10x")
_IFADDR = struct.Struct("=4xI")
_ATTRIBUTE = struct.Struct("=HH")


def subscribe() -> socket.socket:
    events = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    events.setsockopt(_SOL_NETLINK, _LISTEN_ALL_NSID, 1)
    events.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 24)
    events.bind((0, _IPV4_AND_IPV6_ADDRESS_GROUPS))
    events.setblocking(False)
    return events


def record_present(recorder: Recorder, addresses: list[str]) -> None:
    for node in sorted(path.name for path in Path("/run/netns").iterdir()):
        for link in json.loads(subprocess.check_output(["ip", "-netns", node, "-json", "address"])):
            for found in link["addr_info"]:
                if found["local"] in addresses:
                    recorder.add(
                        Address(recorder.now(), node, link["ifindex"], found["local"], present=True)
                    )


async def follow(recorder: Recorder, events: socket.socket, addresses: list[str]) -> None:
    readable = asyncio.Event()
    asyncio.get_running_loop().add_reader(events, readable.set)
    while await readable.wait():
        readable.clear()
        drain(recorder, events, addresses)


def drain(recorder: Recorder, events: socket.socket, addresses: list[str]) -> None:
    """Raises OSError if the kernel had to discard an event."""
    while True:
        try:
            data, control, _, _ = events.recvmsg(1 << 16, socket.CMSG_SPACE(4))
        except BlockingIOError:
            return
        for _, _, namespace in control:  # none for the client's own events
            node = f"n{struct.unpack('=i', namespace)[0]}"
            for interface, address, present in _parse(data):
                if address in addresses:
                    recorder.add(Address(recorder.now(), node, interface, address, present))


def _parse(data: bytes) -> Iterator[tuple[int, str, bool]]:
    for kind, message in _split(data, _MESSAGE):
        if kind in (_NEWADDR, _DELADDR):
            (interface,) = _IFADDR.unpack_from(message)
            attributes = dict(_split(message[_IFADDR.size :], _ATTRIBUTE))
            yield interface, str(ipaddress.ip_address(attributes[_IFA_ADDRESS])), kind == _NEWADDR


def _split(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and attributes alike are a length, a type and a body, padded to four bytes."""
    offset = 0
    while offset < len(data):
        length, kind = header.unpack_from(data, offset)
        yield kind, data[offset + header.size : offset + length]
        offset += length + -length % 4
