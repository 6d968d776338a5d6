"""The events that the observer records, and their form on disk: one JSON object a line.

Every `at` is in seconds since the Unix epoch. The order of the lines is the order of the facts,
except that answers are ordered by their questions.
"""

import json
from dataclasses import dataclass
from typing import Literal, get_args

Ending = Literal["served", "refused", "broken", "timeout"]


@dataclass(frozen=True)
class Started:
    """The events before this one describe the state that the observer found."""

    at: float
    addresses: list[str]


@dataclass(frozen=True)
class Ended:
    """The observer was asked to stop, and had missed nothing."""

    at: float


@dataclass(frozen=True)
class Address:
    """A node's kernel added, refreshed or removed an address on one interface."""

    at: float
    node: str
    interface: int
    address: str
    present: bool


@dataclass(frozen=True)
class Answer:
    """A node answered an ARP request or a neighbour solicitation, which was sent at `at`."""

    at: float
    address: str
    node: str
    question: int


@dataclass(frozen=True)
class Asked:
    """The observer has asked this often for each address, and has heard every answer."""

    at: float
    questions: int


@dataclass(frozen=True)
class Ping:
    at: float
    address: str
    number: int


@dataclass(frozen=True)
class Pong:
    at: float
    address: str
    number: int


@dataclass(frozen=True)
class Connection:
    """How a new HTTP connection ended."""

    at: float
    address: str
    outcome: Ending


@dataclass(frozen=True)
class Session:
    """How a connection that was opened at the start, and kept in use, ended."""

    at: float
    address: str
    survived: bool


@dataclass(frozen=True)
class Member:
    """An etcd member began or ceased to serve."""

    at: float
    node: str
    up: bool


@dataclass(frozen=True)
class Write:
    """An etcd write was acknowledged by some member, or given up."""

    at: float
    acknowledged: bool


@dataclass(frozen=True)
class Disturbance:
    """When the upgrade or the fault began and ended. Whoever caused it adds this."""

    at: float
    until: float


Event = (
    Started
    | Ended
    | Disturbance
    | Address
    | Answer
    | Asked
    | Ping
    | Pong
    | Connection
    | Session
    | Member
    | Write
)

_KINDS: dict[str, type[Event]] = {kind.__name__: kind for kind in get_args(Event)}


def encode(event: Event) -> str:
    return json.dumps({"kind": type(event).__name__, **vars(event)}) + "\n"


def decode(text: str) -> list[Event]:
    """Ignores a last line that is still being written."""
    records = (json.loads(line) for line in text.split("\n")[:-1])
    return [_KINDS[record.pop("kind")](**record) for record in records]
