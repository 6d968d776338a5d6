"""A history in words, with the times of day that the nodes' journals show."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from .analysis import changes, silences
from .history import Connection, Ended, Event, Member, Started, Write

_NOTABLE_SILENCE = 0.05


def timeline(history: Sequence[Event]) -> list[str]:
    entries = [*_addresses(history), *_others(history)]
    return [
        f"{datetime.fromtimestamp(at, UTC):%H:%M:%S.%f}  {text}"
        for at, text in sorted(entries, key=lambda entry: entry[0])
    ]


def _addresses(history: Sequence[Event]) -> Iterator[tuple[float, str]]:
    for change in changes(history):
        verb = "has" if change.initial else "adds" if change.carries else "drops"
        text = f"{change.node} {verb} {change.address}"
        if len(change.holders) > 1:
            text += f"  SINGLE HOLDER BROKEN: {', '.join(sorted(change.holders))}"
        yield change.at, text


def _others(history: Sequence[Event]) -> Iterator[tuple[float, str]]:
    outcomes: dict[str, str] = {}
    for event in history:
        match event:
            case Started():
                yield event.at, "observation starts"
                for address in event.addresses:
                    for start, end in silences(history, address):
                        if end - start >= _NOTABLE_SILENCE:
                            yield start, f"{address} is silent for {end - start:.3f} s"
            case Ended():
                yield event.at, "observation ends"
            case Member():
                yield event.at, f"etcd on {event.node} is {'up' if event.up else 'down'}"
            case Write(acknowledged=False):
                yield event.at, "no etcd member took a write"
            case Connection() if outcomes.get(event.address) != event.outcome:
                outcomes[event.address] = event.outcome
                yield event.at, f"connections to {event.address}: {event.outcome}"
