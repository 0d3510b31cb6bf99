#!/usr/bin/env python3
"""How much a stalled watcher, or 1,000 idle connections with no token, slow a simulated run."""

import argparse
import json
import resource
import signal
import socket
import ssl
import statistics
import subprocess
import tempfile
import time
import tomllib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

CONNECTIONS = 1000
TARGET = 1.10
# HTTP/2's greeting and an empty SETTINGS frame, after which the server keeps the connection.
GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])

Bystander = Callable[[Path, Path, ExitStack], None]


def nobody(_program: Path, _access: Path, _stack: ExitStack) -> None:
    pass


def stalled_watcher(program: Path, access: Path, stack: ExitStack) -> None:
    watcher = subprocess.Popen(
        [program, "watch", "--access", access],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    stack.enter_context(watcher)
    stack.callback(watcher.kill)
    assert watcher.stderr and b"Run 1" in watcher.stderr.readline()
    watcher.send_signal(signal.SIGSTOP)


def idle_connections(_program: Path, access: Path, stack: ExitStack) -> None:
    fields = tomllib.loads(access.read_text())
    host, port = fields["address"].rsplit(":", 1)
    tls = ssl.create_default_context(cadata=fields["certificate"])
    tls.set_alpn_protocols(["h2"])

    def connect(_: int) -> ssl.SSLSocket:
        plain = socket.create_connection((host, int(port)), timeout=30)
        secure = tls.wrap_socket(plain, server_hostname="fleetmark")
        secure.sendall(GREETING)
        return secure

    # A busy coordinator takes a while to answer each, so they come side by side.
    with ThreadPoolExecutor(64) as pool:
        for connection in pool.map(connect, range(CONNECTIONS)):
            stack.enter_context(connection)


def seconds(program: Path, nodes: int, bystander: Bystander) -> float:
    """The run's own duration. The bystander comes once it has started, and stays to its end."""
    with tempfile.TemporaryDirectory() as state, ExitStack() as stack:
        plan = ["--simulate", str(nodes), "--bench", "nvshmem.atomic", "--state", state]
        run = subprocess.Popen(
            [program, "run", *plan], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        )
        stack.enter_context(run)
        stack.callback(run.kill)
        # A large fleet first says that it is waiting for its agents.
        assert run.stderr and any(b"Run 1" in line for line in run.stderr)
        bystander(program, Path(state, "user.access"), stack)
        arrived = time.time()
        run.communicate(timeout=600)
        listing = subprocess.check_output(
            [program, "runs", "--format", "json", "--state", state]
        )
    record = json.loads(listing)["runs"][0]
    assert record["state"] == "finished", record
    started, ended = (
        datetime.fromisoformat(record[key]).timestamp() for key in ("started", "ended")
    )
    assert arrived < (started + ended) / 2, "the run is too short: raise --nodes"
    return ended - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coordinator", type=Path)
    parser.add_argument("--nodes", type=int, default=160)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    bystanders: list[Bystander] = [nobody, stalled_watcher, idle_connections]
    rounds = [
        [seconds(args.coordinator, args.nodes, each) for each in bystanders]
        for _ in range(args.repeats)
    ]
    alone = statistics.median(times[0] for times in rounds)
    print(f"SIMULATED: {args.nodes} nodes take {alone:.1f} s with nobody there")
    for index, bystander in enumerate(bystanders[1:], start=1):
        ratios = sorted(times[index] / times[0] for times in rounds)
        ratio = statistics.median(ratios)
        print(
            f"{bystander.__name__}: {ratio:.3f} times that"
            f" (from {ratios[0]:.3f} to {ratios[-1]:.3f}),"
            f" target {TARGET}: {'met' if ratio < TARGET else 'MISSED'}"
        )


if __name__ == "__main__":
    main()
