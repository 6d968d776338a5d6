"""What a history shows. Pure: events in, facts out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from statistics import median
from typing import Literal

from . import answers
from .history import (
    Address,
    Answer,
    Asked,
    Connection,
    Ended,
    Event,
    Member,
    Ping,
    Pong,
    Session,
    Started,
    Write,
)


class IncompleteHistoryError(Exception):
    """The observer did not run from start to end, so a clean result would prove nothing."""


@dataclass(frozen=True)
class Change:
    """A node began or ceased to carry an address."""

    at: float
    node: str
    address: str
    carries: bool
    holders: frozenset[str]
    """Every node that carries the address afterwards."""
    initial: bool


@dataclass(frozen=True)
class Verdict:
    """Whether an address had a single holder.

    It is `kept_if_fenced` if two kernels had the address, and the nodes were asked, and no two
    answered at once. That is how a fence looks, but also an overlap between two questions.
    """

    state: Literal["kept", "kept_if_fenced", "broken"]
    reason: str | None = None
    """It reads on from the address."""
    at: float | None = None
    """When the reason first held."""


@dataclass(frozen=True)
class AddressReport:
    single_holder: Verdict
    carriers: list[str]
    """The nodes that carried it, in order, once for each time that they began to."""
    holders: list[str]
    """The nodes that carried it at the end."""
    removals: int
    overlaps: int
    """How often a node added it while another had it, however briefly."""
    overlap_s: float
    """For how long more than one node had it."""
    arrived_at: float | None
    """When it last came to a node, if it did while it was watched."""
    answerers: list[str]
    """The nodes that answered ARP or NS for it, in order, once for each time that this changed."""
    answering_overlaps: int
    """How often a node began to answer while another still did."""
    unanswered: list[tuple[float, float]]
    """From when to when no node answered."""
    pings_sent: int
    pings_lost: int
    longest_gap_ms: float
    round_trip_ms: dict[str, float]
    session_survived: bool | None
    """None when no connection was held."""
    connections: dict[str, int]


@dataclass(frozen=True)
class Report:
    addresses: dict[str, AddressReport]
    removals: int
    overlaps: int
    questions: int
    """How often each address was asked for by ARP or NS."""
    answering_overlaps: int
    pings_sent: int
    pings_lost: int
    longest_gap_ms: float
    most_members_down: int | None
    """None when etcd was not watched."""
    member_outages: dict[str, int]
    writes_acknowledged: int
    writes_failed: int


def report(history: Sequence[Event]) -> Report:
    started = next((event for event in history if isinstance(event, Started)), None)
    if started is None or not isinstance(history[-1], Ended):
        raise IncompleteHistoryError("the observer did not run to the end")
    addresses = {address: _address_report(history, address) for address in started.addresses}
    each = addresses.values()
    members = [event for event in history if isinstance(event, Member)]
    writes = Counter(event.acknowledged for event in history if isinstance(event, Write))
    return Report(
        addresses=addresses,
        removals=sum(one.removals for one in each),
        overlaps=sum(one.overlaps for one in each),
        questions=sum(event.questions for event in history if isinstance(event, Asked)),
        answering_overlaps=sum(one.answering_overlaps for one in each),
        pings_sent=sum(one.pings_sent for one in each),
        pings_lost=sum(one.pings_lost for one in each),
        longest_gap_ms=max((one.longest_gap_ms for one in each), default=0.0),
        most_members_down=max(_members_down(members), default=None),
        member_outages=dict(Counter(event.node for event in members if not event.up)),
        writes_acknowledged=writes[True],
        writes_failed=writes[False],
    )


def single_holder(history: Sequence[Event], address: str) -> Verdict:
    """The node tests and `holdfast rehearse` both take their verdict from here."""
    if pairs := answers.overlaps(history, address):
        return Verdict("broken", "was answered for by two nodes at once", pairs[0][1].first.at)
    # A history that is still being written has answers, and no `Asked` yet.
    asked = any(isinstance(e, Answer) or (isinstance(e, Asked) and e.questions) for e in history)
    if asked and not answers.spells(history, address):
        return Verdict("broken", "got no answer from any node, which shows nothing", history[-1].at)
    for change in changes(history):
        if change.address == address and len(change.holders) > 1:
            reason = "was on two nodes at once"
            return Verdict("kept_if_fenced" if asked else "broken", reason, change.at)
    return Verdict("kept")


def changes(history: Sequence[Event]) -> Iterator[Change]:
    """Leaves out refreshes, and copies on a second interface of the same node."""
    copies: dict[str, set[tuple[str, int]]] = {}
    initial = True
    for event in history:
        if isinstance(event, Started):
            initial = False
        elif isinstance(event, Address):
            places = copies.setdefault(event.address, set())
            before = frozenset(node for node, _ in places)
            (places.add if event.present else places.discard)((event.node, event.interface))
            after = frozenset(node for node, _ in places)
            if after != before:
                yield Change(event.at, event.node, event.address, event.present, after, initial)


def silences(history: Sequence[Event], address: str) -> list[tuple[float, float]]:
    """The spans between answers, from the first ping to the last."""
    sent = [e.at for e in history if isinstance(e, Ping) and e.address == address]
    answered = [e.at for e in history if isinstance(e, Pong) and e.address == address]
    return list(pairwise(sorted([*sent[:1], *answered, *sent[-1:]])))


def tenures(history: Sequence[Event], address: str) -> list[tuple[float, float, frozenset[str]]]:
    """From when to when each set of nodes carried the address."""
    moves = [change for change in changes(history) if change.address == address]
    ends = [*(move.at for move in moves[1:]), history[-1].at]
    return [(move.at, end, move.holders) for move, end in zip(moves, ends, strict=False)]


def _address_report(history: Sequence[Event], address: str) -> AddressReport:
    history = [event for event in history if getattr(event, "address", address) == address]
    moves = list(changes(history))
    sent = {event.number: event.at for event in history if isinstance(event, Ping)}
    answered = {event.number: event.at for event in history if isinstance(event, Pong)}
    trips = [
        round((answered[number] - sent[number]) * 1000, 1) for number in sent.keys() & answered
    ]
    outcomes = Counter(event.outcome for event in history if isinstance(event, Connection))
    shared = (end - start for start, end, nodes in tenures(history, address) if len(nodes) > 1)
    gap = max((end - start for start, end in silences(history, address)), default=0.0)
    return AddressReport(
        single_holder=single_holder(history, address),
        carriers=[move.node for move in moves if move.carries],
        holders=sorted(moves[-1].holders) if moves else [],
        removals=sum(not move.carries for move in moves),
        overlaps=sum(move.carries and len(move.holders) > 1 for move in moves),
        overlap_s=round(sum(shared), 3),
        arrived_at=max((m.at for m in moves if m.carries and not m.initial), default=None),
        answerers=[node for node, _ in groupby(it.node for it in answers.spells(history, address))],
        answering_overlaps=len(answers.overlaps(history, address)),
        unanswered=answers.unanswered(history, address),
        pings_sent=len(sent),
        pings_lost=len(sent.keys() - answered),
        longest_gap_ms=round(gap * 1000, 1),
        round_trip_ms=_spread(trips),
        session_survived=next((e.survived for e in history if isinstance(e, Session)), None),
        connections={name: outcomes[name] for name in ("served", "refused", "broken", "timeout")},
    )


def _spread(values: Sequence[float]) -> dict[str, float]:
    return {"least": min(values), "median": median(values), "most": max(values)} if values else {}


def _members_down(events: Sequence[Member]) -> Iterator[int]:
    down: set[str] = set()
    for event in events:
        (down.discard if event.up else down.add)(event.node)
        yield len(down)
