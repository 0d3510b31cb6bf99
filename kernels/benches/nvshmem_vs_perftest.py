#!/usr/bin/env python3
"""Compares nvshmem.atomic with NVSHMEM's shmem_atomic_latency on this machine's GPU.

It exits with 1 if a target is missed.

Both PEs share the GPU, without MPS. With Open MPI, the launcher is
"mpirun -np 2 --oversubscribe -x NVSHMEM_BOOTSTRAP=MPI". To see where the time of a pairing goes,
set RUST_LOG=fleetmark_agent::worker=debug.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from statistics import mean, median, stdev
from typing import Any

OPS = [
    "inc",
    "fetch_inc",
    "add",
    "fetch_add",
    "and",
    "fetch_and",
    "or",
    "fetch_or",
    "xor",
    "fetch_xor",
    "set",
    "swap",
    "compare_swap",
]
TYPES = 4
PAIRINGS = 10
TIMEOUT_SECONDS = 180
AGENTS = 9
WORKERS_LOG = "fleetmark_agent::worker=debug"
# What a worker does up to each moment of its timeline.
PHASES = [
    "start the worker",
    "meet, make a context and load",
    "start NVSHMEM",
    "measure",
    "stop NVSHMEM and the context",
    "exit",
]


def timed(command: list[str], log: list[str] | None = None) -> tuple[str, float]:
    """Returns what a command printed and how many seconds it took. Its log may be kept."""
    env = os.environ | ({} if log is None else {"RUST_LOG": WORKERS_LOG})
    start = time.perf_counter()
    done = subprocess.run(
        command,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
        env=env,
    )
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        output = done.stdout[-2000:] + done.stderr[-2000:]
        sys.exit(f"{shlex.join(command)} exited with {done.returncode}:\n{output}")
    if log is not None:
        log.extend(done.stderr.splitlines())
    return done.stdout, seconds


@dataclass
class Run:
    rows: list[dict[str, Any]]
    seconds: float
    log: list[str]

    def values(self, op: str) -> list[float]:
        cells = {"op": op, "type": "uint64"}.items()
        return [row["value"] for row in self.rows if cells <= row["params"].items()]


def ours(coordinator: str, *params: str, agents: int = 2, scan: bool = False) -> Run:
    """Measures all pairs of fresh agents. The coordinator exits with 0 only if every cell is ok."""
    log: list[str] = []
    with tempfile.TemporaryDirectory() as state:
        command = [coordinator, "run", f"--agents={agents}", "--bench=nvshmem.atomic"]
        command += [f"--param={param}" for param in params] + ["--scan"] * scan
        output, seconds = timed([*command, "--format", "json", "--state", state], log)
    return Run(json.loads(output)["results"], seconds, log)


def peers_add(peer: list[str]) -> float:
    output, _ = timed([*peer, "--atomic_op", "add"])
    row = re.search(r"shmem_at_uint64_t_add_ping_lat\n.*\n8\s+\S+\s+([\d.]+)", output)
    if row is None:
        sys.exit(f"the peer printed no figure for add on uint64_t:\n{output}")
    return float(row[1])


def report(what: str, figures: str, ratio: float, limit: float) -> bool:
    verdict = "met" if ratio <= limit else "MISSED"
    print(f"{what}: {figures}: {ratio:.2%}, target {limit:.1%}: {verdict}", flush=True)
    return ratio <= limit


def repeats(alone: list[Run]) -> bool:
    values = [run.values("fetch_add")[0] for run in alone]
    figures = f"mean {mean(values):.4f} us, from {min(values):.4f} to {max(values):.4f}"
    return report("fetch_add varies", figures, stdev(values) / mean(values), 0.01)


def agrees(coordinator: str, peer: list[str]) -> bool:
    turns = [
        (
            ours(coordinator, "op=add", "method=perftest").values("add")[0],
            peers_add(peer),
        )
        for _ in range(PAIRINGS)
    ]
    our, their = (median(values) for values in zip(*turns, strict=True))
    figures = f"ours {our:.3f} us, the peer's {their:.3f} us"
    return report("add differs", figures, abs(our / their - 1), 0.1)


def turns_around(series: Run, their: float) -> bool:
    pairings = AGENTS * (AGENTS - 1) // 2
    if len(series.rows) != pairings * 2 * len(OPS) * TYPES:
        sys.exit("the run did not measure every operation and type in both directions")
    timelines = [
        [0, *map(int, re.findall(r"\d+", line.split("timeline")[1]))]
        for line in series.log
        if "timeline" in line
    ]
    for index, phase in enumerate(PHASES):
        print(
            f"  {median(t[index + 1] - t[index] for t in timelines):4.0f} ms to {phase}"
        )
    our = series.seconds / pairings
    figures = f"{our:.3f} s each, 1/{their / our:.0f} of the peer's"
    return report(f"{pairings} pairings in a row take", figures, our / their, 1 / 30)


def stays(op: str, series: Run, alone: list[Run]) -> bool:
    """A run of one pairing has no spare workers."""
    with_spares = mean(series.values(op))
    without = mean(value for run in alone for value in run.values(op))
    figures = f"{with_spares:.4f} us with spare workers, {without:.4f} without"
    return report(f"{op} moves", figures, abs(with_spares / without - 1), 0.01)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coordinator", help="path of a release build")
    parser.add_argument("peer", help="path of shmem_atomic_latency")
    parser.add_argument(
        "--launcher", default="mpirun -np 2", help="what starts two PEs of the peer"
    )
    arguments = parser.parse_args()
    coordinator: str = arguments.coordinator
    peer = [*shlex.split(arguments.launcher), arguments.peer]

    # Fills our kernel cache, and the page cache for both.
    print(f"first run: {ours(coordinator).seconds:.2f} s", flush=True)
    peers_add(peer)
    alone = [ours(coordinator, "op=all", "type=all") for _ in range(PAIRINGS)]
    series = ours(coordinator, "op=all", "type=all", agents=AGENTS)
    our = median(run.seconds for run in alone)
    their = sum(timed([*peer, "--atomic_op", op])[1] for op in OPS)
    figures = f"ours {our:.2f} s, the peer's {their:.2f} s"
    met = [
        repeats(alone),
        report("all operations take", figures, our / their, 0.1),
        turns_around(series, their),
        stays("fetch_add", series, alone),
        stays("add", series, alone),
        agrees(coordinator, peer),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
