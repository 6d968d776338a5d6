"""Reads what an imported holdfast.toml does on a node, as the manual describes each key."""

import ipaddress
import subprocess
import tomllib
from dataclasses import dataclass
from typing import Any

import behaviour
from behaviour import Behaviour, Preference, Subject

Table = dict[str, Any]
STATES = {"acquire": "MASTER", "standby": "BACKUP", "fault": "FAULT", "stop": "STOP"}
# Debian fixes all but the last, which the test adds.
IDS = {"root": 0, "daemon": 1, "nobody": 65534, "keepalived_script": 900}


@dataclass(kw_only=True)
class Vip(Behaviour):
    preference: Preference


def vips(text: str, node: str) -> list[Vip]:
    config = tomllib.loads(text)
    found: dict[str, Vip] = {}
    for table in config.get("vip", []):
        if "follows" not in table:
            candidates = table.get("candidates", [it["name"] for it in config["node"]])
            delay = seconds(table["failback_after"]) if table.get("failback") else None
            found[table["name"]] = Vip(preference=Preference(candidates, delay, {}))
        add_part(found[table.get("follows", table["name"])], table, node)
    return [it for it in found.values() if node in it.preference.candidates]


def seconds(duration: str) -> float:
    return float(duration.removesuffix("s"))


def on(node: str, interface: str | dict[str, str]) -> str:
    return interface if isinstance(interface, str) else interface[node]


def add_part(vip: Vip, table: Table, node: str) -> None:
    interface = on(node, table["interface"])
    if interface != "change-me":
        vip.facts[behaviour.needs(behaviour.link(interface))] = True
    if "debounce" in table:
        vip.facts[behaviour.debounce(interface)] = round(seconds(table["debounce"]), 1)
    for net in map(ipaddress.ip_interface, table["addresses"]):
        ip, mac = str(net.ip), table.get("mac", "")
        vip.addresses.add(ip)
        label = table.get("labels", {}).get(ip, "")
        vip.facts[behaviour.address(ip)] = (str(net), interface, mac, label, True)
    for route in table.get("route", []):
        add_route(vip, route, on(node, route.get("interface", "")), interface)
    for rule in table.get("rule", []):
        vip.facts[behaviour.rule(rule["table"])] = (
            *(rule.get(it, "all") for it in ("from", "to")),
            *(rule.get(it, "") for it in ("iif", "oif")),
            rule.get("fwmark", 0),
            rule["priority"],
            False,
        )
    for check in table.get("check", []):
        subject = add_test(vip, check)
        if check.get("soft"):
            vip.preference.weights[subject] = check["weight"]
        else:
            vip.facts[behaviour.needs(subject)] = True
    for hook in table.get("hook", []):
        if command := run_on(node, hook["command"]):
            vip.facts[behaviour.call(STATES[hook["on"]], command)] = account(hook)


def add_route(vip: Vip, route: Table, named: str, own: str) -> None:
    via = route.get("via", "")
    everything = "::/0" if ":" in via + route.get("source", "") else "0.0.0.0/0"
    to = ipaddress.ip_network(everything if route["to"] == "default" else route["to"])
    metric = route.get("metric") or 1024 * (to.version == 6)
    is_blackhole = route.get("blackhole", False)
    vip.facts[behaviour.route(str(to), route.get("table", 254), metric)] = (
        via,
        route.get("source", ""),
        "" if is_blackhole else named or behaviour.reaching(via) or own,
        is_blackhole,
        "",
    )


def add_test(vip: Vip, check: Table) -> Subject:
    if "link" in check:
        if delay := seconds(check["interval"]) * (check["fall"] - 1):
            vip.facts[behaviour.debounce(check["link"])] = round(delay, 1)
        return behaviour.link(check["link"])
    command = check["command"]
    if command[:2] == ["/usr/bin/pgrep", "-x"]:
        return behaviour.process(command[2].replace("\\", ""))
    if command[0] == "/bin/sh":
        return behaviour.file(command[3])
    subject = behaviour.script(resolved(command))
    pace = (seconds(check["interval"]), seconds(check["timeout"]), check["rise"], check["fall"])
    vip.facts[subject] = (account(check), *pace)
    return subject


def account(table: Table) -> str:
    user = IDS.get(table["user"])
    return f"{user}:{IDS.get(table['group']) if 'group' in table else user}"


def resolved(command: list[str]) -> list[str]:
    if command[:2] == ["/usr/bin/env", "pass"]:
        return ["/usr/local/sbin/pass", *command[2:]]
    return command[1:] if command[0] == "/usr/bin/env" else command


def run_on(node: str, command: list[str]) -> list[str]:
    """Returns what a hook runs on `node`, once the shell in front of it has chosen."""
    if command[0] == "/bin/sh":
        script = command[2].replace("exec ", "printf '%s\\n' ", 1)
        printed = subprocess.check_output(["/bin/sh", "-c", script], env={"HOLDFAST_NODE": node})
        command = printed.decode().splitlines()
    return command and resolved(command)
