"""Asks the lab's network for an address by ARP, and prints the MAC in each answer.

It runs on the client: `answerers.py IPV4`. The question has no sender's address, so no node learns
anything from it.
"""

import contextlib
import socket
import struct
import sys
import time

_ARP, _REQUEST, _REPLY = 0x0806, 1, 2
_WAIT = 0.5


def main() -> None:
    target = socket.inet_aton(sys.argv[1])
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as wire:
        wire.bind(("lan", _ARP))
        own: bytes = wire.getsockname()[4]
        request = struct.pack("!HHBBH", 1, 0x0800, 6, 4, _REQUEST) + own + bytes(10) + target
        wire.sendto(request, ("lan", _ARP, 0, 0, b"\xff" * 6))
        answer = struct.pack("!H", _REPLY), target + own
        ends = time.monotonic() + _WAIT
        with contextlib.suppress(TimeoutError):
            while True:
                wire.settimeout(max(ends - time.monotonic(), 0.001))
                packet = wire.recv(64)
                if (packet[6:8], packet[14:24]) == answer:
                    print(packet[8:14].hex(":"))


if __name__ == "__main__":
    main()
