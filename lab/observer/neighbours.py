"""Which machines answer for an address, by ARP and by neighbour solicitation.

Each question is one frame that the bridge copies to every node, so all of them are asked at the
same instant. The question's number is the hardware address to which the answers are sent. So an
answer names its question however late it is read, and the client's own neighbour table, which
ignores frames for other machines, learns nothing from it.
"""

import asyncio
import contextlib
import ctypes
import ipaddress
import socket
import struct
from collections.abc import Iterator

from .history import Answer, Asked
from .recorder import Recorder

# lab/network.sh keeps the answers, which go to addresses with this prefix, from the other nodes.
_PREFIX = b"\x06\x00"
_VIRTUAL = bytes.fromhex("00005e")
_OWN_MAC = bytes.fromhex("020000000101")
_OWN_IPV6 = ipaddress.ip_address("fe80::101").packed
_ARP, _IPV6 = b"\x08\x06", b"\x86\xdd"
_ICMPV6, _SOLICITATION, _ADVERTISEMENT = 58, 135, 136
_ETH_P_ALL, _SO_ATTACH_FILTER, _SO_RCVBUFFORCE = 3, 26, 33
_SOL_PACKET, _PACKET_STATISTICS, _PACKET_QDISC_BYPASS, _PACKET_IGNORE_OUTGOING = 263, 6, 20, 23
_LAST_ANSWER_WAIT = 0.1


async def ask(recorder: Recorder, addresses: list[str], every: float, link: str) -> None:
    """Asks the nodes that are cut off last: one of them may lose an address meanwhile, but cannot
    gain one, so a handover never gives one question two answers.

    Raises OSError if the kernel had to discard an answer.
    """
    loop = asyncio.get_running_loop()
    targets = {ipaddress.ip_address(address).packed: address for address in addresses}
    times: list[float] = []
    with _open() as wire:

        def listen() -> None:
            for number, target, node in _answers(wire):
                if target in targets and number < len(times):
                    recorder.add(Answer(times[number], targets[target], node, number))

        due = loop.time()
        while not recorder.stopping:
            asker = _PREFIX + len(times).to_bytes(4)
            times.append(recorder.now())
            for target in targets:
                frame = (_arp_probe if len(target) == 4 else _solicitation)(asker, target)
                for bridge in (link, "offside"):
                    with contextlib.suppress(OSError):  # a bridge with no port takes no frame
                        wire.sendto(frame, (bridge, 0))
            listen()
            due = max(due + every, loop.time())
            await asyncio.sleep(due - loop.time())
        await asyncio.sleep(max(_LAST_ANSWER_WAIT, 2 * every))
        listen()
        if struct.unpack("=II", wire.getsockopt(_SOL_PACKET, _PACKET_STATISTICS, 8))[1]:
            raise OSError("the kernel discarded answers")
    recorder.add(Asked(recorder.now(), len(times)))


def _open() -> socket.socket:
    """The socket hears every port of every bridge, and its filter passes only the answers."""
    load_half, jump_if_equal, accept = 0x28, 0x15, 0x06
    program = [
        (load_half, 0, 0, 0),
        (jump_if_equal, 0, 1, int.from_bytes(_PREFIX)),
        (accept, 0, 0, 128),
        (accept, 0, 0, 0),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ETH_P_ALL))
    wire.setsockopt(
        socket.SOL_SOCKET,
        _SO_ATTACH_FILTER,
        struct.pack("HP", len(program), ctypes.addressof(code)),
    )
    wire.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 22)
    wire.setsockopt(_SOL_PACKET, _PACKET_IGNORE_OUTGOING, 1)
    wire.setsockopt(_SOL_PACKET, _PACKET_QDISC_BYPASS, 1)
    wire.setblocking(False)
    return wire


def _arp_probe(asker: bytes, target: bytes) -> bytes:
    """It has no sender's address, as in RFC 5227, so it suits any subnet."""
    request = struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1) + asker + bytes(10) + target
    return b"\xff" * 6 + _OWN_MAC + _ARP + request


def _solicitation(asker: bytes, target: bytes) -> bytes:
    group = ipaddress.ip_address("ff02::1:ff00:0").packed[:13] + target[13:]
    body = bytes(4) + target + b"\x01\x01" + asker
    length = 4 + len(body)
    summed = _OWN_IPV6 + group + struct.pack("!IIB3x", length, _ICMPV6, _SOLICITATION) + body
    checksum = 0xFFFF - int.from_bytes(summed) % 0xFFFF
    header = struct.pack("!IHBB", 6 << 28, length, _ICMPV6, 255) + _OWN_IPV6 + group
    message = struct.pack("!BxH", _SOLICITATION, checksum) + body
    return b"\x33\x33" + group[12:] + _OWN_MAC + _IPV6 + header + message


def _answers(wire: socket.socket) -> Iterator[tuple[int, bytes, str]]:
    """Yields a question's number, an address and a node.

    The MACs of node nI end in 1I. A virtual MAC is any node's, so there the bridge's port tells.
    """
    while True:
        try:
            frame, (port, *_) = wire.recvfrom(128)
        except BlockingIOError:
            return
        if frame[:2] != _PREFIX:  # it came before the filter did
            continue
        number = int.from_bytes(frame[2:6])
        node = port.partition("-")[0] if frame[6:9] == _VIRTUAL else f"n{frame[11] - 0x10}"
        if frame[12:14] == _ARP and frame[20:22] == b"\x00\x02":
            yield number, frame[28:32], node
        elif frame[12:14] == _IPV6 and frame[54:55] == bytes([_ADVERTISEMENT]):
            yield number, frame[62:78], node
