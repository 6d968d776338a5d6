"""Compares the speed of TCP from two addresses of one node."""

import contextlib
import socket
import time
from collections.abc import Iterator
from statistics import median

from .clients import network_of

_BURST = 0.02
_ROUNDS = 25
_CHUNK = bytes(1 << 18)

Stream = tuple[socket.socket, socket.socket]


def compare(node: str, first: str, second: str) -> dict[str, float]:
    """Short bursts take turns, so that the machine's changing speed affects both alike."""
    with _stream(node, first) as one, _stream(node, second) as other:
        rounds = [[_speed(it) for it in (one, other, other, one)] for _ in range(_ROUNDS)]
    return {
        "first_gbit_s": median((a + d) / 2 for a, _, _, d in rounds),
        "first_slower_percent": median(100 - 100 * (a + d) / (b + c) for a, b, c, d in rounds),
    }


@contextlib.contextmanager
def _stream(node: str, address: str) -> Iterator[Stream]:
    with network_of(node):
        server = socket.create_server((address, 0))
    with server, socket.create_connection(server.getsockname(), 5) as receiver:
        sender, _ = server.accept()
        with sender:
            sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sender.setblocking(False)
            yield sender, receiver


def _speed(stream: Stream) -> float:
    """One thread sends and receives, so whatever a packet costs on its way lowers the speed."""
    sender, receiver = stream
    sink = bytearray(len(_CHUNK))
    moved, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < _BURST:
        pending = sender.send(_CHUNK)
        moved += pending
        while pending:
            pending -= receiver.recv_into(sink, pending, socket.MSG_TRUNC)
    return moved * 8 / elapsed / 1e9
