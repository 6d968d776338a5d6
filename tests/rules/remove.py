#!/usr/bin/env python3
"""Shows that the simulator can fail: it must catch the removal of each rule in rules.toml.

A copy of the source is built once, with every removal behind a switch.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
COPY = TARGET / "without-rules"
SWITCH = """
pub(crate) fn removed(rule: usize) -> bool {
    static CHOSEN: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("HOLDFAST_REMOVED").ok()?.parse().ok());
    *CHOSEN == Some(rule)
}
"""
HISTORIES = {
    "single holder": "simulated_faults",
    "resign first": "simulated_faults",
    "self-repair": "simulated_faults",
    "hitless upgrade": "simulated_upgrades",
    "no needless loss": "simulated_drains",
    "quorum kept": "simulated_restarts",
}
MOST_SEEDS = 20_000


@dataclass(frozen=True)
class Rule:
    name: str
    guarantee: str
    file: str
    find: str
    replace: str
    histories: str = ""
    scenario: str = ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the rules whose names match")
    parser.add_argument("--check", action="store_true", help="only find each rule in the source")
    options = parser.parse_args()
    with (ROOT / "tests/rules/rules.toml").open("rb") as file:
        rules = [Rule(**table) for table in tomllib.load(file)["rule"]]
    copy_without(rules)
    if options.check:
        return
    program = build()
    if simulate(program, "sim::", None, range(50)).returncode != 0:
        sys.exit("the simulator fails with no rule removed")
    chosen = [(n, rule) for n, rule in enumerate(rules) if re.search(options.pattern, rule.name)]
    missed = 0
    for number, rule in chosen:
        how = catch(program, rule, number)
        missed += how is None
        print(f"{how or 'MISSED':12} {rule.guarantee}: {rule.name}", flush=True)
    print(f"rules: {len(chosen) - missed} passed, {missed} failed")
    sys.exit(missed > 0)


def catch(program: str, rule: Rule, number: int) -> str | None:
    """Returns what shows that the guarantee breaks without the rule, or None if nothing does."""
    test = rule.scenario or rule.histories or HISTORIES[rule.guarantee]
    said = simulate(program, test, number, range(MOST_SEEDS)).stdout
    seeds = re.findall(rf"^broken: {rule.guarantee}, with HOLDFAST_SEEDS=(\d+)", said, re.M)
    if not seeds:
        return None
    seed = min(map(int, seeds))
    if simulate(program, test, None, range(seed, seed + 1)).returncode != 0:
        sys.exit(f"{test} fails for seed {seed} with no rule removed")
    return "a scenario" if rule.scenario else f"seed {seed}"


def copy_without(rules: list[Rule]) -> None:
    shutil.rmtree(COPY, ignore_errors=True)
    outputs = shutil.ignore_patterns(".git", "target", TARGET.name, "dist")
    shutil.copytree(ROOT, COPY, symlinks=True, ignore=outputs, copy_function=shutil.copy)
    for number, rule in enumerate(rules):
        patch(rule, number)
    with (COPY / "src/lib.rs").open("a") as library:
        library.write(SWITCH)


def build() -> str:
    """Returns the path of the test program."""
    command = ["cargo", "test", "--quiet", "--locked", "--lib", "--no-run"]
    command += ["--target-dir", str(TARGET)]
    command += ["--config", "profile.dev.package.holdfast.opt-level=1"]
    command += ["--message-format", "json-render-diagnostics"]
    messages = subprocess.check_output(command, cwd=COPY, text=True).splitlines()
    return str(next(filter(None, (json.loads(line).get("executable") for line in messages))))


def patch(rule: Rule, number: int) -> None:
    if {"sim", "testing"} & set(Path(rule.file).parts):
        sys.exit(f"'{rule.name}' must change the product, and src/{rule.file} is only a test")
    path = COPY / "src" / rule.file
    pattern = r"\s*".join(map(re.escape, rule.find.split()))
    replacement = rule.replace.replace("REMOVED", f"crate::removed({number})")
    text, count = re.subn(
        pattern, lambda found: replacement.replace("FOUND", found[0]), path.read_text()
    )
    if count != 1:
        sys.exit(f"src/{rule.file} has the code of '{rule.name}' {count} times; update rules.toml")
    path.write_text(text)


def simulate(
    program: str, test: str, rule: int | None, seeds: range
) -> subprocess.CompletedProcess[str]:
    settings = {"HOLDFAST_REMOVED": str(rule), "HOLDFAST_SEEDS": f"{seeds.start}..{seeds.stop}"}
    return subprocess.run(
        [program, test], env=settings, capture_output=True, text=True, check=False
    )


if __name__ == "__main__":
    main()
