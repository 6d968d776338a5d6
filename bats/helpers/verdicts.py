"""Sends packets through the tc filters of two links, and prints the name of each that is dropped.

It runs in a lab node's network namespace: `verdicts.py IPV4 IPV6`. The links are the veth `near`,
whose other end is `far`, and the tun `tunnel`. No packet leaves the namespace.
"""

import errno
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Callable, Iterator
from ipaddress import ip_address

_IPV4, _ARP, _IPV6, _VLAN = 0x0800, 0x0806, 0x86DD, 0x8100
_TUNSETIFF, _IFF_TUN_NO_PI = 0x400454CA, 0x1001
_OTHER = {4: "198.51.100.1", 6: "2001:db8:1::1"}
_PROTOCOL = {4: _IPV4, 6: _IPV6}
_MAC = bytes.fromhex("020000009999")


def main() -> None:
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, _TUNSETIFF, struct.pack("16sH22x", b"tunnel", _IFF_TUN_NO_PI))
    # On one processor a packet cannot overtake the one before it.
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for name, has_passed in _verdicts(sys.argv[1], sys.argv[2], tunnel):
        if not has_passed:
            print(name)


def _verdicts(ipv4: str, ipv6: str, tunnel: int) -> Iterator[tuple[str, bool]]:
    for version, vip in (4, ipv4), (6, ipv6):
        other, protocol = _OTHER[version], _PROTOCOL[version]
        for way, packet in ("from", _ip(vip, other)), ("to", _ip(other, vip)):
            name = f"{way} IPv{version}"
            yield f"out {name}", _leaves("near", protocol, _frame(protocol, packet))
            yield f"tunnel out {name}", _leaves("tunnel", protocol, packet)
            yield f"in {name}", _arrives("near", packet, _from_far)
            yield f"tunnel in {name}", _arrives("tunnel", packet, lambda it: os.write(tunnel, it))
    yield "out ARP reply", _leaves("near", _ARP, _arp(2, ipv4, _OTHER[4]))
    yield "out gratuitous ARP", _leaves("near", 0, _arp(1, ipv4, ipv4))
    yield "out ARP probe", _leaves("near", _ARP, _arp(1, "0.0.0.0", ipv4))
    for name, kind, target in ("NA", 136, ipv6), ("NS", 135, ipv6), ("other NA", 136, _OTHER[6]):
        message = bytes([kind]) + bytes(7) + ip_address(target).packed
        frame = _frame(_IPV6, _ip(_OTHER[6], "ff02::1", 58, message))
        yield f"out {name}", _leaves("near", _IPV6, frame)
    for vlan in 0, 7:
        tagged = _frame(_VLAN, struct.pack("!HH", vlan, _IPV4) + _ip(ipv4, _OTHER[4]))
        if vlan:
            yield f"out VLAN {vlan}", _leaves("near", _VLAN, tagged)
        yield f"in VLAN {vlan}", _arrives("near", _ip(_OTHER[4], ipv4), _tagging(vlan))


def _ip(source: str, destination: str, protocol: int = 253, payload: bytes = bytes(8)) -> bytes:
    ends = ip_address(source).packed + ip_address(destination).packed
    if len(ends) == 8:
        return struct.pack("!BxH4xBB2x", 0x45, 20 + len(payload), 1, protocol) + ends + payload
    return struct.pack("!B3xHBB", 0x60, len(payload), protocol, 1) + ends + payload


def _arp(operation: int, sender: str, target: str) -> bytes:
    ends = _MAC + ip_address(sender).packed + _MAC + ip_address(target).packed
    return _frame(_ARP, struct.pack("!HHBBH", 1, _IPV4, 6, 4, operation) + ends)


def _frame(protocol: int, payload: bytes) -> bytes:
    return _MAC + _MAC + protocol.to_bytes(2) + payload


def _from_far(packet: bytes) -> bool:
    return _leaves("far", 0, _frame(_PROTOCOL[packet[0] >> 4], packet))


def _tagging(vlan: int) -> Callable[[bytes], bool]:
    tag = struct.pack("!HH", vlan, _IPV4)
    return lambda packet: _leaves("far", 0, _frame(_VLAN, tag + packet))


def _leaves(link: str, protocol: int, frame: bytes) -> bool:
    try:
        _SENDER.sendto(frame, (link, protocol))
    except OSError as error:
        if error.errno != errno.ENOBUFS:
            raise
        return False
    return True


def _arrives(link: str, packet: bytes, send: Callable[[bytes], object]) -> bool:
    """A socket for one protocol gets a packet after the filters. A second packet ends the wait."""
    version = packet[0] >> 4
    marker = _ip(_OTHER[version], _OTHER[version])
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as wire:
        wire.bind((link, _PROTOCOL[version]))
        wire.settimeout(10)
        send(packet)
        send(marker)
        return packet in iter(lambda: wire.recv(256), marker)


_SENDER = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)

if __name__ == "__main__":
    main()
