"""Who answered for an address and when, and whether two nodes did at once. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from .history import Answer, Asked, Event

# No address leaves a node and comes back this quickly, so the node had it all along.
_BRIEFEST_ABSENCE = 0.02


@dataclass
class Spell:
    """A node kept answering from one question to another."""

    node: str
    first: Answer
    last: Answer


def spells(history: Sequence[Event], address: str) -> list[Spell]:
    """Returns them in the order in which they began."""
    found: list[Spell] = []
    latest: dict[str, Spell] = {}
    for answer in _answers(history, address):
        spell = latest.get(answer.node)
        if spell and (
            answer.question - spell.last.question <= 1
            or answer.at - spell.last.at < _BRIEFEST_ABSENCE
        ):
            spell.last = answer
        else:
            latest[answer.node] = Spell(answer.node, answer, answer)
            found.append(latest[answer.node])
    return found


def overlaps(history: Sequence[Event], address: str) -> list[tuple[Spell, Spell]]:
    """Pairs each spell that began during another with that other one."""
    pairs: list[tuple[Spell, Spell]] = []
    running: list[Spell] = []
    for spell in spells(history, address):
        running = [other for other in running if other.last.question >= spell.first.question]
        pairs += [(other, spell) for other in running[:1]]
        running.append(spell)
    return pairs


def unanswered(history: Sequence[Event], address: str) -> list[tuple[float, float]]:
    """The spans in which questions got no answer, from the answer before to the one after."""
    marks = [(answer.question, answer.at) for answer in _answers(history, address)]
    end = [(event.questions, event.at) for event in history if isinstance(event, Asked)]
    return [
        (before_at, after_at)
        for (before, before_at), (after, after_at) in pairwise([(-1, history[0].at), *marks, *end])
        if after - before > 1
    ]


def _answers(history: Sequence[Event], address: str) -> list[Answer]:
    answers = (event for event in history if isinstance(event, Answer) and event.address == address)
    return sorted(answers, key=lambda answer: answer.question)
