"""The observer's command line. The lab and the benchmark run it."""

import argparse
import asyncio
import ipaddress
import json
import os
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from . import analysis, clients, etcd, kernel, neighbours, throughput
from .history import Ended, Started, decode
from .picture import picture
from .recorder import Recorder
from .timeline import timeline


def main() -> None:
    options = _parser().parse_args()
    if options.command == "record":
        with options.history.open("w") as file:
            asyncio.run(_record(Recorder(file), options))
        return
    if options.command == "picture":
        histories = [decode(Path(path).read_text()) for path in options.panels[1::2]]
        print(picture(options.title, list(zip(options.panels[::2], histories, strict=True))))
        return
    if options.command == "throughput":
        print(json.dumps(throughput.compare(options.node, *options.addresses)))
        return
    history = decode(options.history.read_text())
    if options.command == "timeline":
        print("\n".join(timeline(history)))
        return
    try:
        print(json.dumps(asdict(analysis.report(history)), indent=2))
    except analysis.IncompleteHistoryError as error:
        sys.exit(f"observer: {error}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="observer")
    commands = parser.add_subparsers(dest="command", required=True)
    for name in ("report", "timeline"):
        commands.add_parser(name).add_argument("history", type=Path)
    drawing = commands.add_parser("picture")
    drawing.add_argument("title")
    drawing.add_argument("panels", metavar="LABEL HISTORY", nargs="+")
    comparison = commands.add_parser("throughput", prog="lab throughput")
    comparison.add_argument("node")
    comparison.add_argument("addresses", metavar="ADDRESS", nargs=2)
    record = commands.add_parser("record", prog="lab watch")
    record.add_argument("--history", type=Path, required=True, help=argparse.SUPPRESS)
    record.add_argument("--pid-file", type=Path, required=True, help=argparse.SUPPRESS)
    record.add_argument(
        "addresses",
        metavar="ADDRESS",
        nargs="*",
        type=lambda text: str(ipaddress.ip_address(text)),
        help="follow this address on every node, and ping it",
    )
    record.add_argument(
        "--ping", metavar="MS", type=float, default=5, help="the interval (default 5; 0 for none)"
    )
    record.add_argument(
        "--ask", metavar="MS", type=float, default=0, help="ask by ARP and NS at this interval"
    )
    record.add_argument("--link", default="lan", help="ask on this link of the client's")
    record.add_argument("--from", dest="origin", metavar="NODE", help="ping from this node")
    record.add_argument("--hold", action="store_true", help="keep one connection to each in use")
    record.add_argument("--http", action="store_true", help="connect to each address every 10 ms")
    record.add_argument(
        "--etcd",
        metavar="N1,N2=URL",
        type=lambda text: text.split(","),
        default=[],
        help="follow these nodes' etcd members",
    )
    record.add_argument(
        "--tls", metavar="DIR", type=Path, help="ca.crt, client.crt and client.key for an https URL"
    )
    record.add_argument("--write", action="store_true", help="write through those members")
    return parser


async def _record(recorder: Recorder, options: argparse.Namespace) -> None:
    """A probe that fails ends the recording with no `Ended`, which `report` refuses."""
    addresses: list[str] = options.addresses
    members = [etcd.endpoint(text, options.tls) for text in options.etcd]
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    with kernel.subscribe() as events:
        kernel.record_present(recorder, addresses)
        async with asyncio.TaskGroup() as probes:
            for member in members:
                known = asyncio.Event()
                probes.create_task(etcd.follow(recorder, member, known))
                await known.wait()
            recorder.add(Started(recorder.now(), addresses))
            follower = probes.create_task(kernel.follow(recorder, events, addresses))
            if options.ask:
                every = options.ask / 1000
                probes.create_task(neighbours.ask(recorder, addresses, every, options.link))
                await asyncio.sleep(0)  # the first question comes before any fault
            for address in addresses:
                if options.ping:
                    every = options.ping / 1000
                    probes.create_task(clients.ping(recorder, address, every, options.origin))
                if options.hold:
                    opened = asyncio.Event()
                    probes.create_task(clients.hold(recorder, address, opened))
                    await opened.wait()
                if options.http:
                    probes.create_task(clients.connect(recorder, address))
            if options.write:
                probes.create_task(etcd.write(recorder, members))
            options.pid_file.write_text(f"{os.getpid()}\n")
            await stop.wait()
            recorder.stopping = True
            follower.cancel()
        kernel.drain(recorder, events, addresses)
    recorder.add(Ended(recorder.now()))


if __name__ == "__main__":
    main()
