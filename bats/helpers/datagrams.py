"""Copies a real datagram on its way to a lab's node, and sends that node spoilt copies of it.

It runs on the lab's client: `datagrams.py NODE PORT KIND`, where KIND is a key of `SPOILERS`.
"""

import hmac
import socket
import sys
from collections.abc import Callable

COPIES = 5
_ETH_P_ALL, _ETH_P_IP = 3, 0x0800
_TAG_LENGTH = 32

SPOILERS: dict[str, Callable[[bytes], bytes]] = {
    "replayed": lambda real: real,
    "changed": lambda real: real[:9] + bytes([real[9] ^ 1]) + real[10:],
    "foreign": lambda real: _sign(real[:-_TAG_LENGTH], b"the secret of another site"),
    "shortened": lambda real: real[:-1],
    "stub": lambda real: real[:20],
}


def main() -> None:
    node, port, kind = sys.argv[1:]
    target = (f"192.0.2.1{int(node.removeprefix('n'))}", int(port))
    spoilt = SPOILERS[kind](_capture(node, target))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as out:
        # Only a lab has this link, so nothing can be sent anywhere else.
        out.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lan")
        for _ in range(COPIES):
            out.sendto(spoilt, target)


def _sign(body: bytes, secret: bytes) -> bytes:
    return body + hmac.digest(secret, body, "sha256")


def _capture(link: str, target: tuple[str, int]) -> bytes:
    destination = socket.inet_aton(target[0]) + target[1].to_bytes(2)
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as wire:
        wire.bind((link, _ETH_P_ALL))
        for _ in range(100_000):
            packet, (_, protocol, *_) = wire.recvfrom(2048)
            is_udp = protocol == _ETH_P_IP and packet[9] == socket.IPPROTO_UDP
            if is_udp and packet[16:20] + packet[22:24] == destination:
                return packet[28:]
    sys.exit(f"no datagram came for {link}")


if __name__ == "__main__":
    main()
