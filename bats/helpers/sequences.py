#!/usr/bin/env python3
"""Takes the packages of fixtures/sequences through releases on n1, and judges each step.

    sequences.py BUILDS --seed SEED [--steps COUNT]
    sequences.py BUILDS STEP...

BUILDS has an unpacked tree of each package for each layout. The steps are:

    install|unpack VERSION LAYOUT BEHAVIOUR FAULT     FAULT is where a maintainer script fails
    configure | remove | purge | reboot
    stop|restart|kill ROLE                            the operator's doing, or a crash
"""

import argparse
import hashlib
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

PACKAGES = ("held", "plain")
FIRST = {
    "main": "a.service",
    "solo": "solo.service",
    "worker": "worker.service",
    "web": "web.service",
    "socket": "web.socket",
    "pool": "pool@one.service",
}
RENAMED = FIRST | {
    "main": "b.service",
    "web": "site.service",
    "socket": "site.socket",
    "pool": "pool@two.service",
}
SMALL = {role: FIRST[role] for role in ("main", "solo")}
# "released" is "first" with the scripts of holdfast 0.2.0.
LAYOUTS = {"first": FIRST, "renamed": RENAMED, "small": SMALL, "bare": SMALL, "released": FIRST}
# Today's scripts are not in these, so they need only be no worse than the control.
OTHERS = ("bare", "released")
SURVEY = r"""
for pid in $(pgrep --exact sleep); do
    unit=$(sed -n 's,^0::.*/,,p' /proc/$pid/cgroup)
    code=$(tr '\0' '\n' </proc/$pid/environ | sed -n s/^CODE=//p)
    [ -z "$code" ] || echo "runs $unit $code"
done 2>/dev/null
systemctl list-units --plain --no-legend --state listening,running '*.socket' |
    awk '{ print "runs", $1, "-" }'
find /etc/systemd/system -path '*.wants/*' -printf 'enabled %f -\n'
dpkg-query --show --showformat 'status ${Package} ${db:Status-Status}\n' held plain 2>/dev/null
for package in held plain; do
    [ ! -e /usr/lib/$package/code ] || echo "code $package $(cut -d' ' -f1 /usr/lib/$package/code)"
done
"""


@dataclass(frozen=True)
class Release:
    version: str
    layout: str
    behaviour: str
    fault: str

    def __str__(self) -> str:
        return f"{self.version} {self.layout} {self.behaviour} {self.fault}"

    @property
    def code(self) -> str:
        return str(self).replace(" ", "-")

    @property
    def listed(self) -> set[str]:
        return set() if self.layout == "bare" else set(LAYOUTS[self.layout].values())

    @staticmethod
    def of_code(code: str) -> "Release":
        return Release(*code.split("-"))


@dataclass
class Seen:
    """What the node shows of one package. Units are named without the package's prefix."""

    status: str = "not-installed"
    release: Release | None = None
    runs: dict[str, str] = field(default_factory=dict)
    enabled: set[str] = field(default_factory=set)


def generate(seed: int, count: int) -> Iterator[str]:
    chance = random.Random(seed)
    releases = [Release("1", chance.choice(["first", "released", "bare"]), "good", "none")]
    yield f"install {releases[0]}"
    for _ in range(count):
        kind = chance.choices(["new", "old", "operator", "dpkg"], [5, 3, 3, 1])[0]
        if kind == "new":
            # Now and then a release is built again under the version before it.
            version = int(releases[-1].version) + (chance.random() < 0.85)
            layout = chance.choices(["first", "renamed", "small", "bare"], [4, 4, 1, 1])[0]
            behaviour = chance.choices(["good", "refuses", "crashes", "quits"], [5, 1, 1, 1])[0]
            fault = chance.choices(["none", "preinst", "before", "after"], [7, 1, 2, 2])[0]
            releases.append(Release(str(version), layout, behaviour, fault))
            yield f"{chance.choices(['install', 'unpack'], [6, 1])[0]} {releases[-1]}"
        elif kind == "old":
            older = [it for it in releases if it.layout != "released"]
            yield f"install {chance.choice(older or releases)}"
        elif kind == "operator":
            yield chance.choice(
                [
                    "stop solo",
                    "stop worker",
                    "restart main",
                    "restart web",
                    "kill main",
                    "kill pool",
                ]
            )
        else:
            yield chance.choice(["configure", "remove", "purge", "reboot"])
    yield f"install 99 {chance.choice(['first', 'renamed'])} good none"
    yield "purge"


def faults(seen: Seen, stopped: set[str], either: set[str]) -> set[str]:
    """Returns what is wrong with a package that dpkg has finished with."""
    release = seen.release
    units = set(LAYOUTS[release.layout].values()) if release else set()
    found = {f"{unit} is left running" for unit in seen.runs.keys() - units}
    # A removal leaves units enabled, for the next install.
    if seen.status != "config-files":
        found |= {f"{unit} is left enabled" for unit in seen.enabled - units}
    if release:
        found |= {
            f"{unit} runs other code"
            for unit in units
            if seen.runs.get(unit, "-") not in ("-", release.code)
        }
        found |= {f"{unit} is not enabled" for unit in units - seen.enabled}
        found |= {
            f"{unit} runs, though it was stopped" for unit in (stopped - either) & seen.runs.keys()
        }
        if release.behaviour == "good":
            found |= {f"{unit} does not run" for unit in units - stopped - seen.runs.keys()}
    return found


def lab(*words: str, data: bytes = b"") -> str:
    ran = subprocess.run(
        ["lab", *words], input=data, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
    )
    if ran.returncode:
        sys.exit(f"lab {' '.join(words)} failed: {ran.stdout.decode()}")
    return ran.stdout.decode()


def shell(script: str) -> str:
    return lab("on", "n1", "sh", "-c", script + "\ntrue")


def survey() -> dict[str, Seen]:
    seen = {package: Seen() for package in PACKAGES}
    for kind, name, value in (line.split() for line in shell(SURVEY).splitlines()):
        package, _, unit = name.partition("-")
        if package not in seen:
            continue
        if kind == "runs":
            seen[package].runs[unit] = value
        elif kind == "enabled":
            seen[package].enabled.add(unit)
        elif kind == "status":
            seen[package].status = value
        else:
            seen[package].release = Release.of_code(value)
    return seen


def pack(builds: Path, package: str, release: Release) -> bytes:
    """Returns a layout's package with the release's version, code and failing script."""
    with tempfile.TemporaryDirectory() as folder:
        tree = shutil.copytree(
            builds / release.layout / package, Path(folder, "tree"), symlinks=True
        )
        code, text = f"usr/lib/{package}/code", f"{release.code} {release.behaviour}\n"
        (tree / code).write_text(text)
        with (tree / "DEBIAN/md5sums").open("a") as sums:
            sums.write(f"{hashlib.md5(text.encode()).hexdigest()}  {code}\n")
        for path in (tree / "DEBIAN").iterdir():
            text = path.read_text().replace("\nVersion: 0\n", f"\nVersion: {release.version}\n")
            path.write_text(text.replace(f"# fails {release.fault}\n", "exit 1\n"))
        deb = Path(folder, "deb")
        subprocess.run(
            ["dpkg-deb", "-Znone", "--root-owner-group", "-b", tree, deb],
            check=True,
            capture_output=True,
        )
        return deb.read_bytes()


@dataclass
class Sequence:
    builds: Path
    seen: dict[str, Seen] = field(default_factory=survey)
    # The operator has stopped these units of "held".
    stopped: set[str] = field(default_factory=set)
    # The last release to be configured, and each one unpacked since, has a table for these units.
    listed: set[str] = field(default_factory=set)
    # These stopped units have not always been among those, so they may count as new.
    either: set[str] = field(default_factory=set)
    # Whether the last release to be unpacked has today's scripts, and whether any ran in this step.
    has_our_scripts: bool = False
    is_our_step: bool = False
    # Other scripts have left these units behind, where today's can find no trace of their package.
    leftovers: set[str] = field(default_factory=set)

    def take(self, step: str) -> None:
        verb, *words = step.split()
        self.is_our_step = self.has_our_scripts
        if verb == "reboot":
            lab("reboot", "n1")
            self.stopped.clear()
        elif verb in ("stop", "restart", "kill"):
            self.operate(verb, words[0])
        elif verb in ("install", "unpack"):
            release = Release(*words)
            for package in PACKAGES:
                lab(
                    "on",
                    "n1",
                    "dd",
                    f"of=/root/{package}.deb",
                    data=pack(self.builds, package, release),
                )
            said = shell(f"dpkg --{verb} /root/held.deb /root/plain.deb")
            if release.fault != "preinst":
                self.has_our_scripts = release.layout not in OTHERS
                self.is_our_step |= self.has_our_scripts
                self.leftovers -= release.listed
                self.listed &= release.listed
                self.either |= self.stopped - release.listed
                if verb == "install" and release.fault == "none":
                    self.judge(said, "installed", release)
        elif verb == "configure":
            before = self.seen["held"]
            said = shell("dpkg --configure --pending")
            if before.status == "unpacked" and before.release and before.release.fault == "none":
                self.judge(said, "installed", before.release)
        else:
            said = shell(f"dpkg --{verb} held plain")
            self.stopped.clear()
            self.judge(said, "not-installed" if verb == "purge" else None, None)
        self.seen = survey()
        self.either &= self.stopped

    def operate(self, verb: str, role: str) -> None:
        for package, seen in self.seen.items():
            unit = LAYOUTS[seen.release.layout].get(role) if seen.release else None
            if unit and (verb == "restart" or unit in seen.runs):
                command = "kill --signal KILL" if verb == "kill" else verb
                shell(f"systemctl {command} {package}-{unit}")
                if package == "held" and verb == "stop":
                    self.stopped.add(unit)
                    self.either = (self.either - {unit}) | ({unit} - self.listed)

    def judge(self, said: str, status: str | None, release: Release | None) -> None:
        # A daemon that has just been started may not have taken its lock yet.
        deadline = time.monotonic() + 20
        while (wrong := self.wrong(said, status, release)) and time.monotonic() < deadline:
            time.sleep(0.5)
        if wrong:
            sys.exit("\n".join([said, *(f"broken: {it}" for it in sorted(wrong))]))
        self.stopped -= self.seen["held"].runs.keys()
        self.listed = release.listed if release else set()

    def wrong(self, said: str, status: str | None, release: Release | None) -> set[str]:
        self.seen = survey()
        held, plain = (self.seen[package] for package in PACKAGES)
        if held.release != release or held.status != (status or held.status):
            return {f"dpkg has {held.release} as {held.status}"}
        if not self.is_our_step:
            shipped = LAYOUTS[release.layout].values() if release else []
            self.leftovers |= held.enabled.union(held.runs).difference(shipped)
            return set()
        found = faults(held, self.stopped, self.either)
        found = {it for it in found if it.split()[0] not in self.leftovers}
        control = faults(plain, self.stopped, self.either)
        if release and release.layout in OTHERS:
            # dh_installsystemd starts no instance, so it has none to leave behind.
            found = {it for it in found - control if "@" not in it}
        elif release and release.behaviour != "good":
            due = {
                unit for unit in LAYOUTS[release.layout].values() if unit.endswith(".service")
            } - self.stopped
            found |= {
                f"{unit} is not reported"
                for unit in due
                if f"held-{unit} is not running" not in said
            }
        if not found:
            print(f"    the control has {len(control)} faults", flush=True)
        return found


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("builds", type=Path)
    parser.add_argument("step", nargs="*")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--steps", type=int, default=10)
    arguments = parser.parse_args()
    # The control leaves daemons and links behind, which are no part of the next sequence.
    shell("""dpkg --purge held plain; systemctl stop 'held-*' 'plain-*'; systemctl reset-failed
        find /etc/systemd /var/lib/systemd /var/lib/holdfast-services \
            '(' -name 'held[-.]*' -o -name 'plain-*' ')' -delete
        systemctl daemon-reload""")
    sequence = Sequence(arguments.builds)
    for step in arguments.step or generate(arguments.seed, arguments.steps):
        print(f"'{step}'", flush=True)
        sequence.take(step)


if __name__ == "__main__":
    main()
