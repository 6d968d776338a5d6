"""Which etcd members serve, and whether the cluster takes writes."""

import asyncio
import base64
import contextlib
import itertools
import json
import re
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from .history import Member, Write
from .recorder import Recorder

_FAILURES = (OSError, EOFError)  # TimeoutError is an OSError
_ANSWER_TIMEOUT = 2.0
# TCP would wait a second to repeat a SYN that a rebooting node lost, and see its return late.
_RECONNECT_TIMEOUT = 0.05
_ASK_EVERY = 0.25
_RETRY_EVERY = 0.005
_WRITE_EVERY = 0.05
_WRITE_TIMEOUT = 1.0
_WRITE_ROUNDS = 3


@dataclass(frozen=True)
class Endpoint:
    node: str
    host: str
    port: int
    tls: ssl.SSLContext | None


def endpoint(text: str, credentials: Path | None) -> Endpoint:
    """Reads NODE=URL, or the name alone of a node whose member `lab etcd` has set up."""
    node, _, given = text.partition("=")
    url = urlsplit(given or f"http://192.0.2.1{node.removeprefix('n')}")
    tls = None
    if url.scheme == "https" and credentials:
        tls = ssl.create_default_context(cafile=credentials / "ca.crt")
        tls.load_cert_chain(credentials / "client.crt", credentials / "client.key")
    return Endpoint(node, str(url.hostname), url.port or 2379, tls)


async def follow(recorder: Recorder, member: Endpoint, known: asyncio.Event) -> None:
    """Holds a connection open to the member, so that no restart is too short to be seen.

    The member is down from the moment that it closes the connection, which is the first thing it
    does on SIGTERM, until it answers again, which it does only after rejoining a quorum. A member
    that is frozen or cut off counts as down once it has been silent for two seconds.
    """
    state: bool | None = None

    def note(up: bool) -> None:
        nonlocal state
        if up != state:
            state = up
            recorder.add(Member(recorder.now(), member.node, up))
            known.set()

    while not recorder.stopping:
        with contextlib.suppress(*_FAILURES):
            limit = _RECONNECT_TIMEOUT if state is False else _ANSWER_TIMEOUT
            reader, writer = await _open(member, limit)
            with contextlib.closing(writer):
                while True:
                    await asyncio.wait_for(_ask(reader, writer, "GET /version"), _ANSWER_TIMEOUT)
                    note(up=True)
                    if recorder.stopping:
                        return
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(reader.read(1), _ASK_EVERY)
                        break
        note(up=False)
        await asyncio.sleep(_RETRY_EVERY)


async def write(recorder: Recorder, members: list[Endpoint]) -> None:
    """Writes as a client with a list of endpoints would, moving on from one that fails."""
    endpoints = itertools.cycle(members)
    while not recorder.stopping:
        acknowledged = False
        for member in itertools.islice(endpoints, _WRITE_ROUNDS * len(members)):
            with contextlib.suppress(*_FAILURES):
                acknowledged = await asyncio.wait_for(_put(member), _WRITE_TIMEOUT)
            if acknowledged:
                break
            await asyncio.sleep(_WRITE_EVERY)
        recorder.add(Write(recorder.now(), acknowledged))
        await asyncio.sleep(_WRITE_EVERY)


async def _open(
    member: Endpoint, limit: float
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """The limit is for TCP alone, since a member that is starting is slow to shake hands."""
    connecting = asyncio.open_connection(member.host, member.port)
    reader, writer = await asyncio.wait_for(connecting, limit)
    if member.tls:
        await writer.start_tls(
            member.tls, server_hostname=member.host, ssl_handshake_timeout=_ANSWER_TIMEOUT
        )
    return reader, writer


async def _put(member: Endpoint) -> bool:
    reader, writer = await _open(member, _WRITE_TIMEOUT)
    with contextlib.closing(writer):
        body = json.dumps({"key": base64.b64encode(b"/observer").decode()})
        return await _ask(reader, writer, "POST /v3/kv/put", body)


async def _ask(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, request: str, body: str = ""
) -> bool:
    head = f"{request} HTTP/1.1\r\nHost: etcd\r\nContent-Length: {len(body)}\r\n\r\n"
    writer.write((head + body).encode())
    answer = await reader.readuntil(b"\r\n\r\n")
    if length := re.search(rb"(?i)content-length: (\d+)", answer):
        await reader.readexactly(int(length[1]))
    return answer.startswith(b"HTTP/1.1 200")
