"""A history in words, with the times of day that the nodes' journals show."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from . import answers
from .analysis import changes, silences, single_holder
from .history import Answer, Connection, Ended, Event, Member, Started, Write

_NOTABLE_SILENCE = 0.05


def timeline(history: Sequence[Event]) -> list[str]:
    entries = [*_addresses(history), *_answers(history), *_others(history)]
    return [
        f"{datetime.fromtimestamp(at, UTC):%H:%M:%S.%f}  {text}"
        for at, text in sorted(entries, key=lambda entry: entry[0])
    ]


def _addresses(history: Sequence[Event]) -> Iterator[tuple[float, str]]:
    for change in changes(history):
        verb = "has" if change.initial else "adds" if change.carries else "drops"
        text = f"{change.node} {verb} {change.address}"
        if len(change.holders) > 1:
            text += f"  in more than one kernel: {', '.join(sorted(change.holders))}"
        yield change.at, text


def _answers(history: Sequence[Event]) -> Iterator[tuple[float, str]]:
    for address in sorted({event.address for event in history if isinstance(event, Answer)}):
        for spell in answers.spells(history, address):
            yield spell.first.at, f"{spell.node} begins to answer for {address}"
            yield spell.last.at, f"{spell.node} last answers for {address}"
        for earlier, later in answers.overlaps(history, address):
            nodes = f"{earlier.node}, {later.node}"
            yield later.first.at, f"two answer for {address}: {nodes}"


def _others(history: Sequence[Event]) -> Iterator[tuple[float, str]]:
    outcomes: dict[str, str] = {}
    for event in history:
        match event:
            case Started():
                yield event.at, "observation starts"
                for address in event.addresses:
                    verdict = single_holder(history, address)
                    if verdict.state == "broken" and verdict.at is not None:
                        yield verdict.at, f"SINGLE HOLDER BROKEN: {address} {verdict.reason}"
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
