"""What a VIP's clients do: ping it, open new HTTP connections to it, and keep one open."""

import asyncio
import contextlib
import ctypes
import itertools
import socket
import struct
from collections.abc import Iterator
from pathlib import Path

from .history import Connection, Ending, Ping, Pong, Session
from .recorder import Recorder

_ECHO = struct.Struct("!BBHHHI")  # type, code, checksum, identifier, sequence, our own number
_LAST_ANSWER_WAIT = 0.1
_REQUEST_EVERY = 0.1
_CONNECT_EVERY = 0.01
_CONNECT_TIMEOUT = 5.0


async def ping(recorder: Recorder, address: str, every: float, node: str | None) -> None:
    """Uses a ping socket, for which the kernel does the checksums and sorts the answers."""
    family, protocol, request = (
        (socket.AF_INET6, socket.IPPROTO_ICMPV6, 128)
        if ":" in address
        else (socket.AF_INET, socket.IPPROTO_ICMP, 8)
    )
    loop = asyncio.get_running_loop()
    with _ping_socket(family, protocol, node) as echo:
        echo.setblocking(False)
        if address.startswith("fe80:") and not node:
            echo.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lan")

        def receive() -> None:
            number = _ECHO.unpack(echo.recv(_ECHO.size))[-1]
            recorder.add(Pong(recorder.now(), address, number))

        loop.add_reader(echo, receive)
        due = loop.time()
        for number in itertools.count():
            recorder.add(Ping(recorder.now(), address, number))
            with contextlib.suppress(OSError):  # an unsent ping is a lost one
                echo.sendto(_ECHO.pack(request, 0, 0, 0, number & 0xFFFF, number), (address, 0))
            if recorder.stopping:
                break
            due = max(due + every, loop.time())
            await asyncio.sleep(due - loop.time())
        await asyncio.sleep(max(_LAST_ANSWER_WAIT, 10 * every))
        loop.remove_reader(echo)


async def connect(recorder: Recorder, address: str) -> None:
    """No attempt waits for another, so one lost SYN cannot hide the refusals after it."""

    async def attempt() -> None:
        outcome = await _fetch(address)
        recorder.add(Connection(recorder.now(), address, outcome))

    async with asyncio.TaskGroup() as attempts:
        while not recorder.stopping:
            attempts.create_task(attempt())
            await asyncio.sleep(_CONNECT_EVERY)


async def hold(recorder: Recorder, address: str, opened: asyncio.Event) -> None:
    """Sends request after request on one connection, the last once the observer is stopping."""
    reader, writer = await asyncio.open_connection(address, 80)
    opened.set()
    survived = False
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
        while not survived:
            last = recorder.stopping
            writer.write(b"GET / HTTP/1.1\r\nHost: vip\r\n\r\n")
            await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), _CONNECT_TIMEOUT)
            survived = last
            await asyncio.sleep(_REQUEST_EVERY)
    recorder.add(Session(recorder.now(), address, survived))


def _ping_socket(family: int, protocol: int, node: str | None) -> socket.socket:
    with network_of(node) if node else contextlib.nullcontext():
        Path("/proc/sys/net/ipv4/ping_group_range").write_text("0 0")
        return socket.socket(family, socket.SOCK_DGRAM, protocol)


@contextlib.contextmanager
def network_of(node: str) -> Iterator[None]:
    """A socket that is made meanwhile stays in the node's network."""

    def enter(descriptor: int) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(descriptor, 0) != 0:
            raise OSError(ctypes.get_errno(), "cannot change the network namespace")

    with Path("/proc/self/ns/net").open() as own, Path("/run/netns", node).open() as other:
        enter(other.fileno())
        try:
            yield
        finally:
            enter(own.fileno())


async def _fetch(address: str) -> Ending:
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            reader, writer = await asyncio.open_connection(address, 80)
            with contextlib.closing(writer):
                writer.write(b"GET / HTTP/1.0\r\n\r\n")
                return "served" if b" 200 " in await reader.readline() else "broken"
    except ConnectionRefusedError:
        return "refused"
    except TimeoutError:
        return "timeout"
    except OSError:
        return "broken"
