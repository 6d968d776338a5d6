"""Compares what `holdfast inspect` says of packages with what `life` recorded of them on a node.

Run it as `judge.py HOLDFAST RECORD...`. It prints each miss and then the figures. It fails if an
answer is wrong, or if too few units have an answer for the upgrade.
"""

import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_ROWS = "install", "upgrade", "upgrade_if_stopped", "remove"
_TARGET = 0.95

Json = dict[str, Any]
# This is the name of a figure that grows by one, and the miss to print if it is one.
Count = tuple[str, str]


@dataclass
class Step:
    """One run of dpkg. `before` and `after` give the invocation id of each active unit."""

    action: str
    # This unit alone was started or stopped for the step, and the step tells of no other.
    subject: str
    succeeded: bool = False
    before: dict[str, str] = field(default_factory=dict)
    after: dict[str, str] = field(default_factory=dict)
    jobs: dict[str, list[str]] = field(default_factory=dict)
    # D-Bus started these units on demand, which the report leaves out.
    activated: set[str] = field(default_factory=set)

    def effect(self, unit: str) -> str:
        jobs = self.jobs.get(unit, [])
        if unit in self.activated and "stop" in jobs[:1]:
            return "stopped"
        if unit in self.activated and unit not in self.before:
            return "untouched"
        if unit not in self.before:
            if unit not in self.after and not {"start", "restart"} & set(jobs):
                return "untouched"
            return "started-then-stopped" if jobs[-1:] == ["stop"] else "started"
        if unit not in self.after:
            return "stopped"
        if "stop" in jobs:
            return "stopped-then-started"
        if self.before[unit] != self.after[unit]:
            return "restarted"
        return "reloaded" if "reload" in jobs else "untouched"

    def answer(self, name: str, unit: Json) -> tuple[str, str] | None:
        """Returns the row of the report that describes this step, and its effect, if one does."""
        if self.subject not in ("", name):
            return None
        if name in self.before:
            row = self.action
            for case in unit["upgrade_exceptions"] if row == "upgrade" else []:
                kind, *wholes = case["when"].split()
                if kind == "without" and not self.before.keys() & wholes:
                    return f"upgrade {case['when']}", case["effect"]
        elif self.action == "install":
            row = "install" if unit["shipped"] else "install_if_stopped"
        elif self.action == "upgrade" and "@lab." not in name:
            row = "upgrade_if_stopped"
        else:
            return None
        return row, unit[row]["effect"]


@dataclass
class Life:
    units: list[str] = field(default_factory=list)
    stand_ins: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


def main() -> None:
    totals: Counter[str] = Counter()
    for record in map(Path, sys.argv[2:]):
        command = [sys.argv[1], "inspect", "--json", str(record / "package.deb")]
        printed = subprocess.run(command, capture_output=True, check=False).stdout
        (report,) = json.loads(printed)["packages"]
        for figure, miss in _judge(_read((record / "life").read_text()), report):
            totals[figure] += 1
            if miss:
                print(f"{record.name}: {miss}")
    for figure, count in sorted(totals.items()):
        print(f"{count:6} {figure}")
    wrong = sum(count for figure, count in totals.items() if figure.endswith("wrong"))
    sys.exit(
        wrong > 0 or totals["units with an answer for the upgrade"] < _TARGET * totals["units"]
    )


def _read(text: str) -> Life:
    life = Life()
    for line in text.splitlines():
        kind, _, rest = line.partition(" ")
        first, _, second = rest.partition(" ")
        match kind:
            case "unit":
                life.units.append(first)
            case "stand-in":
                life.stand_ins.append(first)
            case "step":
                life.steps.append(Step(first, second))
            case "status":
                life.steps[-1].succeeded = first == "0"
            case "before":
                life.steps[-1].before[first] = second
            case "after":
                life.steps[-1].after[first] = second
            case "bus":
                life.steps[-1].activated.add(first)
            case "job":
                job = json.loads(rest)
                life.steps[-1].jobs.setdefault(job["UNIT"], []).append(job["JOB_TYPE"])
    return life


def _judge(life: Life, report: Json) -> Iterator[Count]:
    yield "packages", ""
    for step in life.steps:
        if not step.succeeded:
            yield "runs of dpkg that failed", f"dpkg failed to {step.action} {step.subject}"
    steps = [step for step in life.steps if step.succeeded]
    said = {unit["name"].replace("@.", "@lab."): unit for unit in report["units"]}
    for name in life.units:
        yield "units", ""
        if name in life.stand_ins:
            yield "units with a stand-in", ""
        if any(name in step.activated for step in steps):
            yield "units that D-Bus started", f"{name} was started by D-Bus, which is left out"
        if name in said:
            yield from _judge_unit("units", name, said[name], steps)
        else:
            yield "units not listed", f"{name} is not listed"
    running = {name for step in steps for name in step.before}
    for name in sorted(running - set(life.units)):
        if name in said:
            yield "other packages' units", ""
            yield from _judge_unit("other packages' units", name, said[name], steps)
        elif effects := {it.effect(name) for it in steps if name in it.before} - {"untouched"}:
            miss = f"{name} is not listed, but is {', '.join(sorted(effects))}"
            yield "other packages' units changed and not listed", miss


def _judge_unit(group: str, name: str, unit: Json, steps: list[Step]) -> Iterator[Count]:
    seen = [(*answer, step.effect(name)) for step in steps if (answer := step.answer(name, unit))]
    wrong = set()
    for row, effect, happened in seen:
        if effect != "unknown":
            yield f"{group}: answers checked", ""
            if effect != happened:
                wrong.add(f"{row} is {happened}, not {effect}")
    if any(row == "upgrade" for row, _, _ in seen):
        yield f"{group} upgraded while running", ""
    unknown = [row for row in _ROWS if unit[row]["effect"] == "unknown"]
    if "upgrade" not in unknown:
        yield f"{group} with an answer for the upgrade", ""
    if unknown:
        yield f"{group} with an unknown row", f"{name} is unknown at {', '.join(unknown)}"
    if wrong:
        yield f"{group} wrong", f"{name} is WRONG: {'; '.join(sorted(wrong))}"


if __name__ == "__main__":
    main()
