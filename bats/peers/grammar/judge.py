#!/usr/bin/env python3
"""judge.py SITE...: fails if an import differs from keepalived in a way that its verdict omits."""

import itertools
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import behaviour
import dumped
import imported
from behaviour import Subject

NODES = ("n1", "n2")
Failing = frozenset[Subject]


@dataclass(frozen=True)
class Difference:
    text: str
    # A note accounts for the difference if it, its line or the head of its block has one of these.
    words: tuple[str, ...]


def differences(site: Path, verdict: str) -> Iterator[Difference]:
    config = (site / "holdfast.toml").read_text()
    if not config:
        return
    groups = {node: dumped.groups((site / f"{node}.dump").read_text()) for node in NODES}
    for node, own in groups.items():
        if own is None:
            yield Difference(f"keepalived does not start on {node}", ("start",))
            return
        vips = imported.vips(config, node)
        if "fourth argument" in verdict:
            for each in (*own, *vips):
                each.facts = {without_priority(it): value for it, value in each.facts.items()}
        yield from on_node(node, own, vips)
    for first, second in itertools.product(groups["n1"] or [], groups["n2"] or []):
        for vip in imported.vips(config, "n1"):
            if first.addresses & second.addresses & vip.addresses:
                yield from in_election({"n1": first, "n2": second}, vip)


def without_priority(call: Subject) -> Subject:
    return Subject(call.kind, re.sub(r"( INSTANCE .*) \d+$", r"\1", call.name), call.words)


def on_node(
    node: str, groups: list[dumped.Group], vips: list[imported.Vip]
) -> Iterator[Difference]:
    for group in groups:
        matches = [it for it in vips if it.addresses & group.addresses]
        if len(matches) != 1:
            text = f"{node}: {list(group.ranks)} is in {len(matches)} VIPs"
            yield Difference(text, (*group.addresses, *group.ranks))
            continue
        for subject in sorted(group.facts.keys() | matches[0].facts.keys()):
            theirs, ours = group.facts.get(subject), matches[0].facts.get(subject)
            if theirs != ours:
                text = f"{node}: {subject.kind} {subject.name}: keepalived {theirs}, import {ours}"
                is_script = "/" in subject.name and subject.kind in ("call", "script", "needs")
                yield Difference(text, subject.words + absent(matches[0]) * is_script)
    for vip in vips:
        if not any(it.addresses & vip.addresses for it in groups):
            yield Difference(f"{node}: keepalived lacks {vip.addresses}", tuple(vip.addresses))


def absent(vip: imported.Vip) -> tuple[str, ...]:
    """Returns the word for a script whose file, user or group the node lacks, if the VIP has one.

    That is the only condition of a verdict that `generate.py` breaks.
    """
    facts = (f"{it.name} {value}" for it, value in vip.facts.items())
    return ("absent",) * any(re.search("/absent|None", it) for it in facts)


def in_election(groups: dict[str, dumped.Group], vip: imported.Vip) -> Iterator[Difference]:
    ranks = {node: it.ranks for node, it in groups.items()}
    channels = [sorted(rank.channel for rank in it.values()) for it in ranks.values()]
    if channels[0] != channels[1] or ranks["n1"].keys() != ranks["n2"].keys():
        yield Difference(f"the nodes do not hear each other: {channels}", ("hear",))
        return
    preference = vip.preference

    def under_keepalived(rival: str, holder: str, failing: dict[str, Failing]) -> float | None:
        """A sync group takes over only when each of its instances would. Returns the delay."""
        pairs = [(it, ranks[holder][name]) for name, it in ranks[rival].items()]
        takes = all(
            own.preempts and own.effective(failing[rival]) > other.effective(failing[holder])
            for own, other in pairs
        )
        return max(own.delay for own, _ in pairs) if takes else None

    def under_holdfast(rival: str, holder: str, failing: dict[str, Failing]) -> float | None:
        own, other = (
            sum(preference.weights.get(it, 0) for it in failing[node]) for node in (rival, holder)
        )
        if own != other:
            return 0 if own < other else None
        return preference.failback_after if preference.candidates[0] == rival else None

    every = [rank.weights for it in ranks.values() for rank in it.values()]
    weighted = {it for weights in [*every, preference.weights] for it in weights}
    # A node that fails one of the others is in the state FAULT, whatever its priority.
    tests = sorted(it for it in weighted if behaviour.needs(it) not in groups["n1"].facts)
    sizes = range(len(tests) + 1)
    subsets = [frozenset(it) for size in sizes for it in itertools.combinations(tests, size)]
    for one, other in itertools.product(subsets, repeat=2):
        for rival, holder in itertools.permutations(NODES):
            failing = {"n1": one, "n2": other}
            theirs, ours = (it(rival, holder, failing) for it in (under_keepalived, under_holdfast))
            if theirs != ours:
                names = {node: [it.name for it in failed] for node, failed in failing.items()}
                words = [word for it in tests for word in it.words]
                yield Difference(
                    f"{rival} takes {list(ranks[rival])} from {holder} with {names} failing: "
                    f"keepalived after {theirs} s, import after {ours} s",
                    ("priority", "nopreempt", "preempt_delay", *words, *absent(vip)),
                )
                return


def accounted_for(site: Path, report: str, verdict: str) -> set[str]:
    """Returns the words of the verdict's differences and gaps, and of the lines that they name."""
    listed, *assumed = re.split(r"(?:if|that) these hold:", verdict)
    words = {"absent"} if "keepalived ignores a script" in "".join(assumed) else set()
    for file, number, text in re.findall(r"^(n\d\.conf):(\d+): [a-z ]+: (.*)$", report, re.M):
        if f": {text}\n" in listed:
            lines = (site / file).read_text().splitlines()[: int(number)]
            heads = [it for it in lines if re.match(r"vrrp_|track_file", it)]
            about = [text, lines[-1]] + [
                it for it in heads[-1:] if re.match(r"(?!vrrp_[is][ny])", it)
            ]
            words.update(it.strip(".:") for it in re.split(r"[\s/\"'{}`,;]+", " ".join(about)))
    return words | {it.split(".")[0] for it in words if it[:1].isalpha()}


def main() -> None:
    verdicts: Counter[str] = Counter()
    untrue = 0
    for site in map(Path, sys.argv[1:]):
        report, _, verdict = (site / "report").read_text().partition("verdict: ")
        assert verdict and "exit status 2" not in verdict, report
        verdicts[re.split(r",|:|\n| in| until", verdict)[0]] += 1
        words = accounted_for(site, report, verdict)
        # After a misplaced brace, keepalived reads another file than `import` does.
        omitted = [
            it for it in differences(site, verdict) if words.isdisjoint((*it.words, "brace"))
        ]
        untrue += bool(omitted)
        for it in omitted:
            print(f"seed {site.name} ({verdict.splitlines()[0]}): {it.text}")
    for verdict, count in sorted(verdicts.items()):
        print(f"{verdict}: {count}")
    print(f"untrue: {untrue}")
    sys.exit(untrue > 0)


if __name__ == "__main__":
    main()
