"""What a node does for addresses that move together, in terms that suit both programs."""

from dataclasses import dataclass, field


@dataclass(frozen=True, order=True)
class Subject:
    """The thing that a fact is about. A note accounts for it if it concerns one of `words`."""

    kind: str
    name: str
    words: tuple[str, ...] = field(compare=False)


@dataclass
class Rank:
    """One VRRP instance on one node."""

    priority: int
    preempts: bool
    delay: float
    weights: dict[Subject, int]
    # The nodes hear each other only if this is the same on both.
    channel: tuple[str, ...]

    def effective(self, failing: frozenset[Subject]) -> int:
        if self.priority == 255:
            return 255
        counted = [by for it, by in self.weights.items() if (it in failing) == (by < 0)]
        return min(254, max(1, self.priority + sum(counted)))


@dataclass
class Preference:
    """How holdfast chooses among nodes that are eligible."""

    candidates: list[str]
    failback_after: float | None
    weights: dict[Subject, int]


@dataclass
class Behaviour:
    addresses: set[str] = field(default_factory=set)
    facts: dict[Subject, object] = field(default_factory=dict)


def address(ip: str) -> Subject:
    return Subject("address", ip, (ip, "use_vmac", "MAC"))


def link(name: str) -> Subject:
    return Subject("link", name, (name, "dont_track_primary"))


def debounce(name: str) -> Subject:
    return Subject("debounce", name, (name,))


def script(command: list[str]) -> Subject:
    return Subject("script", " ".join(command), tuple(command[1:2]))


def process(name: str) -> Subject:
    return Subject("process", name, (name.removesuffix(".bin"),))


def file(path: str) -> Subject:
    return Subject("file", path, (path.split("/")[-1].split(".")[0],))


def call(state: str, command: list[str]) -> Subject:
    return Subject("call", f"{state}: {' '.join(command)}", tuple(command[1:2]))


def route(to: str, table: int, metric: int) -> Subject:
    words = (to.split("/")[0], str(table))
    return Subject("route", f"{to} table {table} metric {metric}", words)


def reaching(gateway: str) -> str:
    """Returns the interface in whose subnet `observe` puts the gateway, if there is one."""
    return f"eth{gateway.split('.')[1]}" if gateway.startswith("10.") else ""


def needs(test: Subject) -> Subject:
    """A node cannot carry the addresses while `test` fails."""
    return Subject("needs", f"{test.kind} {test.name}", test.words)


def rule(table: int) -> Subject:
    return Subject("rule", f"table {table}", (str(table),))


ACCEPTS = Subject("accepts", "packets", ("accepts",))
RUNS = Subject("leaves", "the state FAULT", ("FAULT",))
