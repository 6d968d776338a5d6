"""Histories as an SVG timeline, one panel each, on one time scale."""

from collections.abc import Iterator, Sequence
from html import escape
from math import ceil

from .analysis import report, silences, tenures
from .history import Disturbance, Event, Member, Started

Span = tuple[float, float]

_NODES = ("n1", "n2", "n3")
_WIDTH, _LEFT, _RIGHT, _LANE, _PANEL, _TOP = 860, 70, 20, 22, 150, 58
_SILENT_AFTER = 0.1
_HELD, _SHARED, _DOWN, _SERVED, _EVENT = "#2a6fb0", "#c62828", "#e69f00", "#4c9a62", "#ececec"
_WATCHED = "#b0b0b0"
_LEGEND = (
    (_EVENT, "the event lasts"),
    (_HELD, "has the address"),
    (_SHARED, "two nodes have it"),
    (_DOWN, "its etcd is down"),
    (_SERVED, "pings are answered"),
)


def picture(title: str, panels: Sequence[tuple[str, Sequence[Event]]]) -> str:
    """Each history must have a `Disturbance`, whose start is time zero."""
    start = min(history[0].at - _disturbance(history).at for _, history in panels)
    end = max(history[-1].at - _disturbance(history).at for _, history in panels)
    scale = _Scale(start, end)
    height = _TOP + _PANEL * len(panels) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" '
        'font-family="sans-serif" font-size="12">',
        f"<title>{escape(title)}</title>",
        _box(0, 0, _WIDTH, height, "white"),
        _text(10, 22, title, 'font-size="16" font-weight="bold"'),
    ]
    for index, (colour, meaning) in enumerate(_LEGEND):
        parts += [_box(10 + 160 * index, 33, 14, 12, colour), _text(29 + 160 * index, 43, meaning)]
    for index, (label, history) in enumerate(panels):
        parts += _panel(label, history, scale, _TOP + _PANEL * index)
    return "\n".join([*parts, "</svg>"])


class _Scale:
    def __init__(self, start: float, end: float) -> None:
        self._start = start
        self._per_second = (_WIDTH - _LEFT - _RIGHT) / (end - start)
        self.step = ceil(end / 20)

    def x(self, seconds: float) -> float:
        return _LEFT + (seconds - self._start) * self._per_second


def _panel(label: str, history: Sequence[Event], scale: _Scale, top: int) -> Iterator[str]:
    event = _disturbance(history)
    address = next(it for it in history if isinstance(it, Started)).addresses[0]
    seen = report(history).addresses[address]

    def bar(span: Span, y: float, height: float, colour: str) -> str:
        left, right = (scale.x(at - event.at) for at in span)
        return _box(left, y, max(right - left, 1), height, colour)

    summary = (
        f"longest silence {seen.longest_gap_ms:,.0f} ms, two holders for {seen.overlap_s:.1f} s"
    )
    yield _text(10, top + 16, label, 'font-weight="bold"')
    yield _text(_WIDTH - _RIGHT, top + 16, summary, 'text-anchor="end"')
    lanes = {name: top + 28 + _LANE * row for row, name in enumerate([*_NODES, "client"])}
    yield bar((event.at, event.until), top + 24, _LANE * len(lanes) + 2, _EVENT)
    for name, y in lanes.items():
        yield _text(10, y + 11, name)
        yield bar((history[0].at, history[-1].at), y + 5, 1, _WATCHED)
    for start, end, nodes in tenures(history, address):
        for node in sorted(nodes):
            yield bar((start, end), lanes[node], 11, _SHARED if len(nodes) > 1 else _HELD)
    for node in _NODES:
        yield from (bar(span, lanes[node] + 12, 5, _DOWN) for span in _outages(history, node))
    yield from (bar(span, lanes["client"], 11, _SERVED) for span in _answered(history, address))
    for second in range(0, int(history[-1].at - event.at) + 1, scale.step):
        yield _text(scale.x(second), top + 132, f"{second} s", 'text-anchor="middle" fill="#555"')


def _disturbance(history: Sequence[Event]) -> Disturbance:
    return next(event for event in history if isinstance(event, Disturbance))


def _outages(history: Sequence[Event], node: str) -> list[Span]:
    changes = [event for event in history if isinstance(event, Member) and event.node == node]
    ends = [*(change.at for change in changes[1:]), history[-1].at]
    return [(change.at, end) for change, end in zip(changes, ends, strict=False) if not change.up]


def _answered(history: Sequence[Event], address: str) -> list[Span]:
    spans: list[Span] = []
    for start, end in silences(history, address):
        if end - start < _SILENT_AFTER:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return spans


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}" {style}>{escape(text)}</text>'
