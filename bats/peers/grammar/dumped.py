"""Reads what `keepalived --dump-conf` says of a config."""

import ipaddress
import re
from dataclasses import dataclass, field

import behaviour
from behaviour import Behaviour, Rank, Subject

NOTIFIES = {"Master": "MASTER", "Backup": "BACKUP", "Fault": "FAULT", "Stop": "STOP"}
TRACKED = {"VRRP Script", "VRRP Track process", "Track file", "Name"}


@dataclass
class Entry:
    """A line of the dump, with those that are indented below it."""

    text: str
    children: list["Entry"] = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.text.partition(" = ")[0]

    @property
    def value(self) -> str:
        return self.text.partition(" = ")[2]

    def get(self, key: str, default: str = "") -> str:
        return next((it.value for it in self.children if it.key == key), default)

    def under(self, pattern: str) -> list[str]:
        lists = [it for it in self.children if re.match(pattern, it.text)]
        return [entry.text for it in lists for entry in it.children]

    def all(self, key: str) -> list["Entry"]:
        return [it for it in self.children if it.key == key]


@dataclass
class Group(Behaviour):
    ranks: dict[str, Rank] = field(default_factory=dict)


def parse(text: str) -> Entry:
    root = Entry("")
    path = [(0, root)]
    for line in text[text.index("------< Global") :].splitlines():
        if depth := len(line) - len(line.lstrip()):
            while path[-1][0] >= depth:
                path.pop()
            path[-1][1].children.append(entry := Entry(line.strip()))
            path.append((depth, entry))
    return root


def groups(text: str) -> list[Group] | None:
    """Returns None if keepalived refused to start."""
    if "Printing VRRP stats" not in text:
        assert "permanent error CONFIG" in text or "no configuration to run" in text, text
        return None
    root = parse(text)
    members: dict[str, list[Entry]] = {}
    for instance in root.all("VRRP Instance"):
        members.setdefault(instance.get("Sync group", f" {instance.value}"), []).append(instance)
    heads = {it.value.split(",")[0]: it for it in root.all("VRRP Sync Group")}
    found = []
    for name, instances in members.items():
        group = Group()
        for instance in instances:
            add_instance(group, instance, root)
        if name in heads:
            add_calls(group, heads[name], ["GROUP", name], 0)
        found.append(group)
    return found


def after(word: str, line: str, default: str = "") -> str:
    found = re.search(rf"(?:^| ){word} (?:inet6? )?(\S+)", line)
    return found[1] if found else default


def base(root: Entry, name: str) -> tuple[str, str]:
    """Returns the real interface under `name`, and the MAC if `name` is a macvlan."""
    interface = next(it for it in root.all("Name") if it.value == name.split("@")[0])
    parent = interface.get("VMAC type private, underlying interface").split(",")[0]
    return (parent, interface.get("MAC")) if parent else (name, "")


def add_instance(group: Group, instance: Entry, root: Entry) -> None:
    for line in instance.under("Virtual IP"):
        net = ipaddress.ip_interface(line.split()[0])
        interface, mac = base(root, after("dev", line))
        is_plain = after("scope", line) == "global" and "noprefixroute" not in line
        label = after("label", line) if net.version == 4 else ""
        group.addresses.add(str(net.ip))
        group.facts[behaviour.address(str(net.ip))] = (str(net), interface, mac, label, is_plain)
    for line in instance.under("Virtual Routes"):
        add_route(group, line, root)
    for line in instance.under("Virtual Rules"):
        add_rule(group, line)
    priority = int(instance.get("Priority"))
    if instance.get("Accept") != "enabled" and priority != 255:
        group.facts[behaviour.ACCEPTS] = False
    if instance.get("Number of config faults") != "0":
        group.facts[behaviour.RUNS] = False
    keys = ["Virtual Router ID", "VRRP Version", "Authentication type", "Password"]
    keys += ["Advert interval"] * (instance.get("VRRP Version") == "2")
    rank = Rank(
        priority,
        instance.get("Preempt") == "enabled",
        float(instance.get("Preempt delay", "0").split()[0]),
        add_tracked(group, instance.value, root),
        tuple(instance.get(it) for it in keys),
    )
    group.ranks[instance.value] = rank
    add_calls(group, instance, ["INSTANCE", instance.value], rank.effective(frozenset()))


def add_route(group: Group, line: str, root: Entry) -> None:
    to = ipaddress.ip_network(line.replace("blackhole ", "").split()[1])
    metric = int(after("metric", line, "0")) or 1024 * (to.version == 6)
    via, device = after("via", line), after("dev", line)
    group.facts[behaviour.route(str(to), int(after("table", line, "254")), metric)] = (
        via,
        after("src", line),
        base(root, device)[0] if device else behaviour.reaching(via),
        "blackhole" in line,
        after("mtu", line),
    )


def add_rule(group: Group, line: str) -> None:
    group.facts[behaviour.rule(int(after("lookup", line)))] = (
        *(after(it, line, "all").replace("0.0.0.0/0", "all") for it in ("from", "to")),
        *(after(it, line) for it in ("iif", "oif")),
        int(after("fwmark", line, "0"), 0),
        int(after("priority", line)),
        "not " in line,
    )


def words(command: str) -> list[str]:
    return command[1:-1].split("' '") if command.startswith("'") else [command]


def add_tracked(group: Group, instance: str, root: Entry) -> dict[Subject, int]:
    """Adds what puts the instance in the state FAULT, and returns what only has a weight."""
    weights = {}
    for entry in (it for it in root.children if it.key in TRACKED):
        for line in entry.under("Tracking (VRRP )?instances"):
            found = re.fullmatch(r"(\S+), weight (-?\d+)( reverse)?.*", line)
            # keepalived lists an interface that it does not track with the weight 255.
            if not found or found[1] != instance or found[2] == "255":
                continue
            weight = int(found[2])
            subject = add_test(group, entry, root)
            # A file with a positive weight raises the priority when its number is not 0.
            if found[3] or (subject.kind == "file" and weight > 0):
                group.facts[Subject("reverse", subject.name, subject.words)] = True
            elif weight == 0 or (subject.kind, weight) == ("file", -254):
                group.facts[behaviour.needs(subject)] = True
            else:
                weights[subject] = weight
    return weights


def add_test(group: Group, entry: Entry, root: Entry) -> Subject:
    if entry.key == "Track file":
        return behaviour.file(entry.get("File"))
    if entry.key == "VRRP Track process":
        return behaviour.process(entry.get("Process"))
    if entry.key == "Name":
        name = base(root, entry.value)[0]
        if delay := int(entry.get("Down debounce timer").removesuffix("us")):
            group.facts[behaviour.debounce(name)] = round(delay / 1e6, 1)
        return behaviour.link(name)
    subject = behaviour.script(words(entry.get("Command")))
    interval, timeout = (float(entry.get(it).split()[0]) for it in ("Interval", "Timeout"))
    counts = (int(entry.get(it)) for it in ("Rise", "Fall"))
    group.facts[subject] = (entry.get("Script uid:gid"), interval, timeout or interval, *counts)
    return subject


def add_calls(group: Group, owner: Entry, identity: list[str], priority: int) -> None:
    for entry in owner.children:
        if entry.key.endswith(" state transition script"):
            command, _, account = entry.value.rpartition(", uid:gid ")
            if state := NOTIFIES.get(entry.key.split()[0]):
                group.facts[behaviour.call(state, words(command))] = account
                continue
            for state in NOTIFIES.values():
                told = [*words(command), *identity, state, str(priority)]
                group.facts[behaviour.call(state, told)] = account
