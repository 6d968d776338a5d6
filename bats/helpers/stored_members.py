"""Prints the keys in the bucket "members" of the small etcd snapshot on standard input."""

import struct
import sys


def entries(page: bytes) -> dict[bytes, bytes]:
    """Returns the keys and values of a bbolt leaf."""
    kind, count = struct.unpack_from("HH", page, 8)
    assert kind == 2, "not a leaf"
    found = {}
    for element in range(16, 16 + 16 * count, 16):
        _, distance, key_size, value_size = struct.unpack_from("IIII", page, element)
        rest = page[element + distance :]
        found[rest[:key_size]] = rest[key_size : key_size + value_size]
    return found


def main() -> None:
    snapshot = sys.stdin.buffer.read()
    (page_size,) = struct.unpack_from("I", snapshot, 24)
    last_meta = max(0, page_size, key=lambda at: struct.unpack_from("Q", snapshot, at + 64))
    (root,) = struct.unpack_from("Q", snapshot, last_meta + 32)
    bucket = entries(snapshot[root * page_size :])[b"members"]
    (page,) = struct.unpack_from("Q", bucket)
    for key in entries(snapshot[page * page_size :] if page else bucket[16:]):
        print(key.decode())


main()
