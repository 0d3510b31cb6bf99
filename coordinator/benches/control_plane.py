#!/usr/bin/env python3
"""What the coordinator costs with a large simulated fleet in another process.

It exits with 1 if a target is missed.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from pathlib import Path
from typing import Any

MIB = 1 << 20
ONE_SPEC = "--bench nvshmem.atomic --param op=fetch_add --param type=uint64"
FIVE_SPECS = ONE_SPEC.replace("fetch_add", "fetch_add,add,set,swap,compare_swap")
MESSAGES_A_PAIRING = 22
FAULTS = (
    'kind = "slow"\nnode = "{0}"\nfactor = 1.6',
    'kind = "slow"\nnic = "{0}:5"\nfactor = 2',
    'kind = "corrupting"\ngpu = "{0}:3"',
    'kind = "slow"\nlink = ["{0}:0", "{1}:0"]\nfactor = 3',
    'kind = "dead"\nlink = ["{0}:2", "{1}:2"]',
)
Run = dict[str, Any]
Words = list[str | Path]

misses: list[str] = []


def record(what: str, value: float, most: float | None = None) -> None:
    verdict = ""
    if most is not None:
        verdict = f"  (at most {most:g}: {'met' if value <= most else 'MISSED'})"
        misses.extend([what] * (value > most))
    print(f"  {what}: {value:,.{0 if value >= 1000 else 3}f}{verdict}", flush=True)


@dataclass
class Programs:
    coordinator: Path
    wire: Path


@contextmanager
def started(*words: str | Path) -> Iterator[subprocess.Popen[str]]:
    quiet = os.environ | {"RUST_LOG": "error"}
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=quiet) as child:
        try:
            yield child
        finally:
            child.kill()


def wait_until(is_so: Callable[[], bool], pause: float = 0.05) -> None:
    deadline = time.monotonic() + 300
    while not is_so():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)


def seconds(run: Run) -> float:
    start, end = (datetime.fromisoformat(run[key]) for key in ("started", "ended"))
    return (end - start).total_seconds()


@dataclass
class Coordinator:
    program: Path
    state: Path
    pid: int

    def call(self, words: str) -> tuple[float, str]:
        """How long a client command takes, and what it prints."""
        command: Words = [
            self.program,
            *words.split(),
            "--access",
            self.state / "user.access",
        ]
        before = time.monotonic()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode in (0, 1, 3), done.stderr
        return time.monotonic() - before, done.stdout

    def ask(self, words: str) -> Any:
        return json.loads(self.call(f"{words} --format json")[1])

    def latest(self) -> Run:
        run: Run = self.ask("runs")["runs"][-1]
        return run

    def finish(self, plan: str, meanwhile: Callable[[Run], None] | None = None) -> Run:
        run: Run = self.ask(f"submit --detach {plan}")["run"]
        while run["state"] in ("queued", "running"):
            time.sleep(0.5)
            run = self.latest()
            if meanwhile:
                meanwhile(run)
        assert run["state"] == "finished", run
        return run

    def measure(self, plan: str, meanwhile: Callable[[Run], None] | None = None) -> Run:
        """Runs a plan, all of whose cells must be measured."""
        run = self.finish(plan, meanwhile)
        assert run["coverage"]["ok"] == run["coverage"]["planned"], run
        return run

    def findings(self) -> set[str]:
        """The latest run's, which come before its cells."""
        words: Words = ["show", "--format", "json", "--state", self.state]
        with started(self.program, *words) as show:
            assert show.stdout
            head = takewhile(lambda line: '"nodes": [' not in line, show.stdout)
            findings = json.loads("".join(head).rstrip(",\n") + "}")["findings"]
        keys = ("kind", "subjects", "symptom", "confirmed")
        return {" ".join(str(finding[key]) for key in keys) for finding in findings}

    def peak_mib(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rsplit(") ", 1)[1].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def weigh(self, words: str) -> None:
        """Reads the state folder with one command, and records its memory."""
        before = time.monotonic()
        command: Words = [self.program, *words.split(), "--state", self.state]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        assert child.returncode in (0, 1), words
        took = time.monotonic() - before
        record(f"MiB for `{words}`, in {took:.0f} s", usage.ru_maxrss / 1024, 256)


@contextmanager
def serving(programs: Programs) -> Iterator[Coordinator]:
    with tempfile.TemporaryDirectory() as folder:
        state = Path(folder)
        flags = ["--listen", "127.0.0.1:0", "--state", folder]
        with started(programs.coordinator, "serve", *flags) as server:
            wait_until((state / "agent.access").exists)
            yield Coordinator(programs.coordinator, state, server.pid)


@contextmanager
def fleet(
    programs: Programs, faults: str = "", **keys: float
) -> Iterator[tuple[Coordinator, float]]:
    """A coordinator whose simulated agents have joined, and the seconds that they took."""
    with serving(programs) as coordinator:
        file, access = coordinator.state / "fleet", coordinator.state / "agent.access"
        lines = [f"{key} = {value}" for key, value in keys.items()]
        file.write_text("\n".join([*lines, faults]))
        before = time.monotonic()
        with started(programs.coordinator, "internal-fleet", file, access):
            # Asking a crowd's coordinator for its agents is itself work.
            pause = keys["nodes"] / 2048
            wait_until(lambda: len(idle(coordinator)) == keys["nodes"], pause)
            yield coordinator, time.monotonic() - before


def idle(coordinator: Coordinator) -> list[Any]:
    return [a for a in coordinator.ask("agents")["agents"] if a["state"] == "idle"]


def echo(programs: Programs, connections: int, duration: int) -> tuple[float, float]:
    """Bare gRPC: messages a second, and the median round trip in microseconds."""
    with tempfile.TemporaryDirectory() as folder:
        access = Path(folder, "access")
        with started(programs.wire, "serve", access):
            wait_until(access.exists)
            command: Words = [
                programs.wire,
                "echo",
                access,
                str(connections),
                str(duration),
            ]
            rate, round_trip = subprocess.check_output(command, text=True).split()
    return float(rate), float(round_trip)


def pairings(programs: Programs) -> None:
    """1,024 one-GPU agents, all 523,776 pairings"""
    with fleet(programs, nodes=128, gpus=1) as (coordinator, _):
        small = statistics.median(
            seconds(coordinator.measure(ONE_SPEC)) for _ in range(3)
        )
    rates = [echo(programs, 1024, 10)[0]]
    answers: list[float] = []
    count = 1024 * 1023 // 2
    with fleet(programs, nodes=1024, gpus=1) as (coordinator, _):

        def list_agents(run: Run) -> None:
            if run["coverage"]["ok"] > len(answers) * count // 10:
                answers.append(coordinator.call("agents")[0])

        took = seconds(coordinator.measure(ONE_SPEC, list_agents))
        cpu = coordinator.cpu_seconds()
        coordinator.call(f"submit --detach {ONE_SPEC}")
        wait_until(lambda: coordinator.latest()["coverage"]["ok"] > 20_000)
        cancelling = coordinator.call("cancel")[0]
        wait_until(lambda: coordinator.latest()["state"] == "cancelled")
        peak = coordinator.peak_mib()
    rates.append(echo(programs, 1024, 10)[0])
    bare = count * MESSAGES_A_PAIRING / statistics.mean(rates)
    record("seconds", took)
    record("bare echo's messages a second", statistics.mean(rates))
    record("times the bare echo's time", took / bare, 2)
    record("times a pairing's cost at 128 agents", took / count / (small / 8128), 2)
    record("ms of the coordinator's CPU a pairing", cpu / count * 1e3)
    record("MiB", peak, 256)
    record(f"slowest of {len(answers)} `agents`, s", max(answers), 0.5)
    record("`cancel`, s", cancelling, 0.5)


def rails(programs: Programs) -> None:
    """256 agents of 8 GPUs, all 268,288 pairings, to the verdict and the report"""

    with fleet(programs, nodes=256, gpus=8) as (coordinator, _):
        stored = [(time.monotonic(), 0)]
        run = coordinator.measure(
            FIVE_SPECS,
            lambda run: stored.append((time.monotonic(), run["coverage"]["ok"])),
        )
        cells = run["coverage"]["ok"]
        record("cells", cells)
        record("seconds, with the verdict", seconds(run))
        size = (coordinator.state / "results.sqlite").stat().st_size
        record("bytes a cell", size / cells, 100)
        reached = [
            next(s for s in stored if s[1] >= cells * n / 10) for n in (0, 1, 9, 10)
        ]
        first, last = (
            (b[1] - a[1]) / (b[0] - a[0]) for a, b in (reached[:2], reached[2:])
        )
        record("the first tenth's speed over the last's", first / last, 2)
        record("MiB", coordinator.peak_mib())
        coordinator.weigh("report --output -")


def faults_among(nodes: int) -> str:
    def names(index: int) -> list[str]:
        numbers = (7 + 41 * index, nodes - 1 - index)
        return [f"sim{number:0{len(str(nodes - 1))}}" for number in numbers]

    faults = (fault.format(*names(index)) for index, fault in enumerate(FAULTS))
    return "".join(f"[[fault]]\n{fault}\n" for fault in faults)


def scan(programs: Programs) -> None:
    """256 agents of 8 GPUs with five faults, as pairs and with --scan, to the verdict"""
    times, findings = [], []
    for flag in ("", "--scan"):
        with fleet(programs, faults_among(256), nodes=256, gpus=8) as (coordinator, _):
            times.append(seconds(coordinator.finish(f"{FIVE_SPECS} {flag}")))
            findings.append(coordinator.findings())
            record(f"seconds with {flag or 'pairs'}", times[-1])
    record(
        "findings, more or fewer than faults", abs(len(findings[0]) - len(FAULTS)), 0
    )
    record("findings that differ", len(findings[0] ^ findings[1]), 0)
    record("the scan's share of the time", times[1] / times[0], round(1 / 7, 4))


def large_scan(programs: Programs) -> None:
    """1,024 agents of 8 GPUs with five faults: the default atomics with --scan"""
    with fleet(programs, faults_among(1024), nodes=1024, gpus=8) as (coordinator, _):
        run = coordinator.finish("--bench nvshmem.atomic --scan")
        record("cells", run["coverage"]["planned"])
        record("seconds, with the verdict", seconds(run), 180)
        record("MiB", coordinator.peak_mib())
        found = len(coordinator.findings())
        record("findings, more or fewer than faults", abs(found - len(FAULTS)), 0)


def crowd(programs: Programs) -> None:
    """4,096 agents join at once, and finish --pairs quick"""
    for gpus in (1, 8):
        with fleet(programs, nodes=4096, gpus=gpus) as (coordinator, joining):
            record(f"seconds to join, with {gpus} GPUs each", joining, 30)
            run = coordinator.measure(f"{ONE_SPEC} --pairs quick")
            record(f"seconds for {run['coverage']['ok']:,} cells", seconds(run))
            record("MiB", coordinator.peak_mib(), 512)
            record(
                "agents that are not idle after it", 4096 - len(idle(coordinator)), 0
            )


def groups(programs: Programs) -> None:
    """One all-reduce of 8 GPUs a node, and its subgroups, through to the verdict"""
    costs = []
    for nodes in (256, 1024):
        with fleet(programs, nodes=nodes, gpus=8) as (coordinator, _):
            before = coordinator.cpu_seconds()
            run = coordinator.measure("--bench nccl.all-reduce")
            costs.append((coordinator.cpu_seconds() - before) / nodes)
            record(f"seconds for {nodes} nodes", seconds(run))
            record("MiB", coordinator.peak_mib())
    record("CPU time for a node, against one of 256", costs[1] / costs[0], 2)


def barrier(programs: Programs) -> None:
    """A barrier of two simulated workers, in five turns with a bare round trip"""
    turns = []
    with serving(programs) as coordinator:
        access = coordinator.state / "agent.access"
        with (
            started(programs.wire, "barrier", access, "a", "10000") as a,
            started(programs.wire, "barrier", access, "b", "10000") as b,
        ):
            assert a.stdout and b.stdout
            for _ in range(5):
                coordinator.call("submit --bench tcp.latency --wait-for 2")
                waits = [float(said.readline()) for said in (a.stdout, b.stdout)]
                turns.append((max(waits), echo(programs, 1, 1)[1]))
    wait, round_trip = (statistics.median(column) for column in zip(*turns))
    record("us a barrier", wait)
    record("us a bare round trip", round_trip)
    record("round trips a barrier", wait / round_trip, 2.5)


def pacing(programs: Programs) -> None:
    """64 one-GPU agents with jobs of 200 ms"""
    with fleet(programs, nodes=64, gpus=1, job_ms=200) as (coordinator, _):
        even = seconds(coordinator.measure(ONE_SPEC))
    record("even jobs: times rounds x job time", even / (63 * 0.2), 1.1)
    with fleet(programs, nodes=64, gpus=1, job_ms=200, job_spread=0.8) as (
        coordinator,
        _,
    ):
        eager = seconds(coordinator.measure(ONE_SPEC))
        lockstep = seconds(coordinator.measure(f"{ONE_SPEC} --lockstep"))
    record("uneven jobs: times --lockstep's time", eager / lockstep, 1)


def reading(programs: Programs) -> None:
    """Reading and deleting 10 million cells: every atomic between 448 one-GPU agents"""
    with fleet(programs, nodes=448, gpus=1) as (coordinator, _):
        plan = "--bench nvshmem.atomic --param op=all --param type=all"
        record("cells", coordinator.measure(plan)["coverage"]["ok"])
        for words in (
            "show",
            "export --format json",
            "export --format csv",
            "report --output -",
        ):
            coordinator.weigh(words)
        database = coordinator.state / "results.sqlite"
        record("MiB on disk", database.stat().st_size / MIB)
        record("seconds to delete it", coordinator.call("delete 1")[0])
        record("MiB on disk after that", database.stat().st_size / MIB, 1)


def main() -> None:
    every = (pairings, rails, scan, large_scan, crowd, groups, barrier, pacing, reading)
    parts = {f.__name__: f for f in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="has coordinator and examples/wire")
    parser.add_argument("--only", choices=parts, action="append")
    args = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    programs = Programs(args.release / "coordinator", args.release / "examples/wire")
    for name in args.only or parts:
        print(f"{name} (SIMULATED agents): {parts[name].__doc__}", flush=True)
        parts[name](programs)
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
