#!/usr/bin/env python3
"""generate.py FOLDER FIRST END: writes FOLDER/SEED/n1.conf and n2.conf for each seed in that range.

A site is mostly ordinary, with a few of the slips and rare forms that keepalived's parser has a
rule for. Each name and address is used for one thing only, so that a note can be traced to it.
"""

import random
import sys
from pathlib import Path

LINKS = ["eth0", "eth1", "eth2", "eth3"]
DEFINITIONS = {
    "track_script": "vrrp_script",
    "track_process": "vrrp_track_process",
    "track_file": "track_file",
}
NOTIFIES = ["notify_master", "notify_backup", "notify_fault", "notify_stop", "notify"]
# A piece is a statement, with its block if it has one. A line that begins with `@n1` or `@n2` goes
# into that node's file only.
Piece = list[str]


class Site:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        # Few slips leave the verdict "behaves the same", and many meet each other.
        self.sloppiness = self.random.choice([0.02, 0.05, 0.12])
        self.count = 0
        self.defined: dict[str, list[str]] = {kind: [] for kind in DEFINITIONS}
        self.priorities = self.random.choice(
            [(150, 100), (110, 100), (101, 100), (100, 110), (100, 100), (255, 100), (250, 245)]
        )

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def slips(self) -> bool:
        return self.chance(self.sloppiness)

    def one(self, *choices: str) -> str:
        return self.random.choice(choices)

    def usually(self, usual: str, *slips: str) -> str:
        return self.one(*slips) if self.slips() else usual

    def some(self, share: float, *choices: str) -> list[Piece]:
        """Returns one of the lines with that chance, and seldom a second as well."""
        count = self.chance(share) * (1 + self.slips())
        return [[self.one(*choices)] for _ in range(count)]

    def number(self) -> int:
        self.count += 1
        return self.count

    def block(self, head: str, pieces: list[Piece], *, ordered: bool = False) -> Piece:
        if not ordered:
            self.random.shuffle(pieces)
        lines = [f"    {line}" for piece in pieces for line in piece]
        if self.chance(self.sloppiness / 4):
            return self.random.choice(
                [
                    [f"{head}{{", *lines, "}"],
                    [f"{head} {{", *lines],
                    [f"{head} {{", *lines, "}", "}"],
                    [head, *lines, "}"],
                    [f"{head} {{ {' '.join(' '.join(lines[:2]).split())} }}"],
                    [f"{head} {{", *lines[:-1], f"{' '.join(lines[-1:])} }}"],
                ]
            )
        return [head, "{", *lines, "}"] if self.chance(0.1) else [f"{head} {{", *lines, "}"]

    def list_of(self, head: str, entries: list[str]) -> list[Piece]:
        if len(entries) == 1 and self.chance(0.1):
            return [[f"{head} {{ {entries[0]} }}"]]
        return [self.block(head, [[it] for it in entries], ordered=True)] if entries else []

    def weight(self) -> str:
        usual = self.one("0", "-20", "-60", "20", "60", "2", "-5")
        odd = ["-254", "254", "-200", "-300", "1", "20 reverse", "0 reverse", "-20 always", "-20x"]
        return f"weight {self.usually(usual, *odd)}"

    def command(self, name: str) -> str:
        return self.usually(
            f'"/usr/local/sbin/pass {name}"',
            f'"/usr/local/sbin/absent {name}"',
            f"\"/usr/local/sbin/pass {name} 'a b'\"",
            f'"/usr/local/sbin/pass {name} \\"a b\\""',
            f"\"/usr/local/sbin/pass {name} 'a\\.b' c\\ d\"",
            f"'/usr/local/sbin/pass {name}'",
            *[f'"pass {name}"'] * 3,
            f'"exit {name}"',
            f'"< /run/{name}"',
            f'"A=1 /usr/local/sbin/pass {name}"',
        )

    def script(self, name: str) -> list[Piece]:
        return [
            *self.some(1 - self.sloppiness / 2, *(f"script {self.command(name)}" for _ in "ab")),
            *self.some(0.5, self.weight(), self.weight()),
            *self.some(0.5, f"interval {self.usually('2', '0', '0.5', '2s', '1e1')}", "interval 3"),
            *self.some(0.2, f"timeout {self.usually('5', '0', '5s')}"),
            *self.some(0.3, f"rise {self.usually('2', '0')}", f"fall {self.usually('3', '3x')}"),
            *self.some(0.15, f"user {self.user()}"),
            *self.some(0.05, "init_fail"),
        ]

    def user(self) -> str:
        return self.usually(self.one("nobody", "root", "daemon daemon"), "absent", "nobody absent")

    def definition(self, kind: str) -> Piece:
        names = self.defined[kind]
        name = self.one(*names) if names and self.slips() else f"{kind[6]}{self.number()}"
        names.append(name)
        if kind == "track_script":
            body = self.script(name)
        elif kind == "track_process":
            body = self.some(1 - self.sloppiness, f"process {name}", f"process {name}.bin")
            body += self.some(0.4, self.weight(), self.weight())
        else:
            folder = self.usually("/run", "/sys/kernel")
            body = self.some(1 - self.sloppiness, *(f"file {folder}/{name}.{it}" for it in "ab"))
            body += self.some(0.9, "weight 0", "weight -254", "weight -60", self.weight())
        return self.block(f"{DEFINITIONS[kind]} {name}{self.usually('', ' again')}", body)

    def tracks(self, share: float) -> list[Piece]:
        pieces = []
        for kind, names in [*self.defined.items(), ("track_interface", LINKS)]:
            if names and self.chance(share / 2 if names is LINKS else share):
                entries = []
                for _ in range(self.random.choice([1, 1, 2])):
                    weight = f" {self.weight()}" if self.chance(0.3) else ""
                    entries.append(self.one(*names) + self.usually(weight, " also", " weight"))
                pieces += self.list_of(kind, entries)
        return pieces

    def notifies(self, share: float) -> list[Piece]:
        pieces = []
        for keyword in NOTIFIES:
            for _ in range(self.chance(share) * (1 + self.slips())):
                user = f" {self.user()}" if self.chance(0.15) else ""
                pieces.append([f"{keyword} {self.command(f'told{self.number()}')}{user}"])
        return pieces

    def address(self, link: str, is_ipv6: bool) -> str:
        host = 20 + self.number()
        other = self.one(*LINKS) if self.chance(0.25) else ""
        subnet = (other or link)[-1]
        words = [
            f"2001:db8:a{subnet}::{host}{self.one('', '/64')}"
            if is_ipv6
            else f"10.{subnet}.0.{host}{self.usually(self.one('', '/24', '/24'), '/33')}"
        ]
        words += [f"dev {other}"] * bool(other)
        words += ["no_track"] * self.chance(0.25 if other else 0.05)
        words += [f"label {other or link}:{host}"] * (not is_ipv6 and self.chance(0.15))
        if self.slips():
            odd = ["dev eth2", "label", "dev", "brd +", "brd all", "scope global", "scope host"]
            words.append(self.one(*odd, "use_vmac", "label eth0:much-too-long", "noprefixroute"))
        return " ".join(words)

    def route(self) -> str:
        link, number = self.one(*LINKS), self.number()
        to, via, own = f"172.16.{number}.0/24", f"10.{link[-1]}.0.1", f"10.{link[-1]}.0.11"
        usual = self.one(
            f"{to} via {via}",
            f"{to} via {via} dev {link}",
            f"{to} dev {link} scope link",
            f"default via {via} dev {link} table {number}",
            f"src {own} to {to} gw {via} metric {number}",
            f"blackhole {to}",
            f"2001:db8:f{number}::/48 via fe80::1 dev {link}",
        )
        route = self.usually(
            usual,
            f"inet6 default via fe80::1 dev {link} table {number}",
            f"inet6 to default dev {link} table {number}",
            f"default6 via fe80::1 dev {link} table {number}",
            f"inet {to} via {via}",
            f"via {via} default table {number}",
            f"src {own}/24 {to} via {via}",
            f"{usual} proto static",
            f"{usual} protocol static",
            f"{usual} track_group a",
            f"{to} via {via} metric 0x10",
            f"{to} via {via} table 010",
            f"{to} via {via} mtu 1400",
        )
        return route + " no_track" * self.chance(0.2)

    def rule(self) -> str:
        link, table = self.one(*LINKS), 100 + self.number()
        usual = self.one(
            "from 172.17.0.0/24",
            "to 172.18.0.0/24",
            "from 2001:db8:e::/48",
            f"iif {link}",
            f"from all oif {link}",
            "fwmark 0x10",
        )
        odd = ["from 172.17.0.0/24 to all", "inet from 172.17.0.0/24", "fwmark 010", "not iif eth0"]
        priority = f" priority {table}" * self.chance(0.5)
        rule = f"{self.usually(usual, *odd)} table {table}{priority}"
        return rule + " no_track" * self.chance(0.2)

    def election(self) -> list[Piece]:
        first, second = self.priorities[::-1] if self.slips() else self.priorities
        pieces = [[f"@n1 priority {first}", f"@n2 priority {second}"]]
        if self.slips():
            pieces = self.some(0.5, "@n1 priority 300", "@n2 priority 90")
        return [
            *pieces,
            *self.some(0.7, "state BACKUP", "@n1 state MASTER", "@n1 state MASTER"),
            *self.some(self.sloppiness, "state master", "state EQUAL"),
            *self.some(0.25, "nopreempt", "nopreempt", "@n1 nopreempt", "preempt"),
            *self.some(0.15, "preempt_delay 5", "@n1 preempt_delay 10"),
        ]

    def protocol(self, link: str, is_ipv6: bool) -> list[Piece]:
        router = self.usually(str(self.number()), "1", "256")
        pieces = [[f"virtual_router_id {router}"], [f"interface {self.usually(link, 'eth0')}"]]
        if self.chance(self.sloppiness / 2):
            pieces.remove(self.random.choice(pieces))
        if self.chance(0.25):
            net = "2001:db8::" if is_ipv6 != self.slips() else "192.0.2."
            pieces.append([f"@n1 unicast_src_ip {net}11", f"@n2 unicast_src_ip {net}12"])
            pieces.append(["unicast_peer {", f"@n1     {net}12", f"@n2     {net}11", "}"])
        if self.chance(0.4):
            kind = f"auth_type {self.one('PASS', 'PASS', 'AH')}"
            password = self.usually("auth_pass qwertzui", "@n1 auth_pass qwertzui")
            pieces.append(self.block("authentication", [[kind], [password]]))
        macs = ["02:00:00:00:01:01", "00:00:5e:00:01:99", "02:00:00:00:01", "named"]
        odd = ["version 3", "@n1 version 3", "native_ipv6", "strict_mode", "strict_mode off"]
        odd += ["accept", "no_accept", "dont_track_primary", "use_vmac_addr", "@n2 advert_int 2"]
        odd += ["unicast_fault_no_peer", "@n2 virtual_router_id 250"]
        return [
            *pieces,
            *self.some(0.3, "advert_int 1", "advert_int 2", "advert_int 0.5"),
            *self.some(0.15, "use_vmac", "use_vmac", f"use_vmac {self.one(*macs)}"),
            *self.some(self.sloppiness * 3, *odd),
        ]

    def instance(self, name: str, shared: list[Piece]) -> Piece:
        link, is_ipv6 = self.one("eth0", *LINKS), self.chance(0.15)

        def several(share: float) -> range:
            return range(self.chance(share) * self.random.choice([1, 1, 2, 3]))

        addresses = [self.address(link, is_ipv6 != self.slips()) for _ in several(0.98)]
        excluded = [self.address(link, self.chance(0.5)) for _ in several(0.15)]
        pieces = [
            *shared,
            *self.election(),
            *self.protocol(link, is_ipv6),
            *self.list_of("virtual_ipaddress", addresses),
            *self.list_of("virtual_ipaddress_excluded", excluded),
            *self.list_of("virtual_routes", [self.route() for _ in several(0.25)]),
            *self.list_of("virtual_rules", [self.rule() for _ in several(0.2)]),
            *self.tracks(0.2 if shared else 0.7),
            *self.notifies(0.15),
        ]
        return self.block(f"vrrp_instance {name}", pieces)

    def group(self, members: list[str]) -> Piece:
        pieces = [
            *self.list_of("group", members + ["nowhere"] * self.slips()),
            *self.some(0.3, "sync_group_tracking_weight"),
            *self.tracks(0.4),
            *self.notifies(0.1),
        ]
        return self.block("vrrp_sync_group together", pieces)

    def settings(self) -> list[Piece]:
        settings = [
            *self.some(0.25, "enable_script_security"),
            *self.some(0.2, f"script_user {self.user()}"),
            *self.some(0.1, "vrrp_version 3", "vrrp_strict", "default_interface eth1"),
        ]
        delays = [f"{self.one(*LINKS)} {self.usually('0.5', '5', '1 2', '1 soon')}"]
        return [
            self.block("global_defs", settings),
            *self.list_of("interface_up_down_delays", delays * self.chance(0.15)),
            *self.list_of("static_rules", [self.rule()] * self.chance(self.sloppiness / 4)),
        ]

    def lines(self) -> list[str]:
        kinds = ["track_script"] * self.random.choice([0, 1, 1, 2])
        kinds += ["track_process"] * self.chance(0.2) + ["track_file"] * self.chance(0.2)
        pieces = self.settings() + [self.definition(kind) for kind in kinds]
        names = [f"vi{self.number()}" for _ in range(self.random.choice([1, 1, 2, 2, 3]))]
        shared = self.tracks(0.7) if self.chance(0.3) else []
        pieces += [self.instance(self.usually(it, names[0]), shared) for it in names]
        if self.chance(0.5 if len(names) > 1 else 0.1):
            pieces.append(self.group(names[:2]))
            pieces += [self.group(names[2:])] * self.slips()
        if self.chance(0.2):
            self.random.shuffle(pieces)
        return [line for piece in pieces for line in piece]


def text_for(node: str, lines: list[str]) -> str:
    other = "@n2 " if node == "n1" else "@n1 "
    return "".join(line.replace(f"@{node} ", "") + "\n" for line in lines if other not in line)


def main() -> None:
    for seed in range(int(sys.argv[2]), int(sys.argv[3])):
        folder = Path(sys.argv[1], str(seed))
        folder.mkdir(parents=True)
        lines = Site(seed).lines()
        for node in ("n1", "n2"):
            (folder / f"{node}.conf").write_text(text_for(node, lines))


if __name__ == "__main__":
    main()
