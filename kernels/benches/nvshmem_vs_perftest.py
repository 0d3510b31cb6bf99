#!/usr/bin/env python3
"""Compares nvshmem.atomic with NVSHMEM's shmem_atomic_latency on this machine's GPU.

It exits with 1 if a target is missed.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from statistics import mean, median, stdev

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


def timed(command: list[str]) -> tuple[str, float]:
    """Returns what a command printed and how many seconds it took."""
    start = time.perf_counter()
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        output = done.stdout[-2000:] + done.stderr[-2000:]
        sys.exit(f"{shlex.join(command)} exited with {done.returncode}:\n{output}")
    return done.stdout, seconds


@dataclass
class Pairing:
    values: list[float]
    seconds: float


def ours(coordinator: str, *params: str) -> Pairing:
    """Measures one fresh pairing. The coordinator exits with 0 only if every cell is ok."""
    with tempfile.TemporaryDirectory() as state:
        command = [coordinator, "run", "--agents", "2", "--bench", "nvshmem.atomic"]
        command += [f"--param={param}" for param in params]
        output, seconds = timed([*command, "--format", "json", "--state", state])
    return Pairing([row["value"] for row in json.loads(output)["results"]], seconds)


def peers_add(peer: list[str]) -> float:
    output, _ = timed([*peer, "--atomic_op", "add"])
    row = re.search(r"shmem_at_uint64_t_add_ping_lat\n.*\n8\s+\S+\s+([\d.]+)", output)
    if row is None:
        sys.exit(f"the peer printed no figure for add on uint64_t:\n{output}")
    return float(row[1])


def report(what: str, figures: str, ratio: float, limit: float) -> bool:
    verdict = "met" if ratio <= limit else "MISSED"
    print(f"{what}: {figures}: {ratio:.2%}, target {limit:.0%}: {verdict}", flush=True)
    return ratio <= limit


def repeats(coordinator: str) -> bool:
    values = [ours(coordinator, "op=fetch_add").values[0] for _ in range(PAIRINGS)]
    figures = f"mean {mean(values):.4f} us, from {min(values):.4f} to {max(values):.4f}"
    return report("fetch_add varies", figures, stdev(values) / mean(values), 0.01)


def agrees(coordinator: str, peer: list[str]) -> bool:
    turns = [
        (ours(coordinator, "op=add", "method=perftest").values[0], peers_add(peer))
        for _ in range(PAIRINGS)
    ]
    our, their = (median(values) for values in zip(*turns, strict=True))
    figures = f"ours {our:.3f} us, the peer's {their:.3f} us"
    return report("add differs", figures, abs(our / their - 1), 0.1)


def is_quick(coordinator: str, peer: list[str]) -> bool:
    runs = [ours(coordinator, "op=all", "type=all") for _ in range(5)]
    if any(len(run.values) != 2 * len(OPS) * TYPES for run in runs):
        sys.exit("a run did not measure every operation and type in both directions")
    our = median(run.seconds for run in runs)
    their = sum(timed([*peer, "--atomic_op", op])[1] for op in OPS)
    figures = f"ours {our:.2f} s, the peer's {their:.2f} s"
    return report("all operations take", figures, our / their, 0.1)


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
    met = [repeats(coordinator), agrees(coordinator, peer), is_quick(coordinator, peer)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
