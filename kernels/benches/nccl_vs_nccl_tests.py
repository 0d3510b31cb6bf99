#!/usr/bin/env python3
"""Compares the five collectives with nccl-tests, among four ranks on this node's first GPU.

The two take turns. nccl-tests must be built with MPI, and both must find the same NCCL. It exits
with 1 if a median bus bandwidth differs by more than 10%, or nccl-tests' own spread if larger.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

RANKS = 4
TOLERANCE = 0.10
# Each benchmark's peer, and its bus bandwidth over its algorithm bandwidth.
PEERS = {
    "nccl.all-reduce": ("all_reduce_perf", 2 * (RANKS - 1) / RANKS),
    "nccl.all-gather": ("all_gather_perf", (RANKS - 1) / RANKS),
    "nccl.reduce-scatter": ("reduce_scatter_perf", (RANKS - 1) / RANKS),
    "nccl.broadcast": ("broadcast_perf", 1.0),
    "nccl.all-to-all": ("alltoall_perf", (RANKS - 1) / RANKS),
}
# What a worker on a shared GPU has, but for its NCCL_HOSTID.
SETTINGS = {
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "=lo",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "NCCL_RAS_ENABLE": "0",
}


def output(command: list[str], allowed: tuple[int, ...] = (0,)) -> str:
    gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    env = os.environ | SETTINGS | {"CUDA_VISIBLE_DEVICES": gpu}
    done = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=300, check=False
    )
    if done.returncode not in allowed:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stderr}{done.stdout}")
    return done.stdout


def ours(coordinator: str, sizes: list[int]) -> dict[tuple[str, int], float]:
    with tempfile.TemporaryDirectory() as state:
        command = [coordinator, "run", "--agents", str(RANKS), "--state", state]
        command += ["--bench", "nccl", "--timeout", "4m", "--format", "json"]
        command += ["--param", "size=" + ",".join(map(str, sizes))]
        # A finding makes it exit with 1.
        results = json.loads(output(command, allowed=(0, 1)))["results"]
    for result in results:
        if result["status"] != "ok":
            sys.exit(f"{result['benchmark']} was not measured: {result['reason']}")
    return {(it["benchmark"], int(it["params"]["size"])): it["value"] for it in results}


def theirs(launcher: list[str], program: Path, size: int, factor: float) -> float:
    """Its bus bandwidth out of place, from its time, which has more digits."""
    command = [*launcher]
    for rank in range(RANKS):
        command += [":"] if rank else []
        command += ["-n", "1", "env", f"NCCL_HOSTID=rank-{rank}", "NCCL_TESTS_DEVICE=0"]
        command += [str(program), "-b", str(size), "-e", str(size)]
    rows = (line.split() for line in output(command).splitlines())
    row = next(row for row in rows if row[2:3] == ["float"])
    value = int(row[0]) / float(row[5]) / 1e3 * factor
    if abs(value - float(row[7])) > 0.006 + value / 100:
        sys.exit(f"{program.name} gives {row[7]} GB/s, and its time {value:.3f}")
    return value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coordinator", help="the path of a release build")
    parser.add_argument("build", type=Path, help="the folder of nccl-tests' programs")
    parser.add_argument(
        "--launcher", default="mpirun --oversubscribe --bind-to none", type=shlex.split
    )
    parser.add_argument("--sizes", type=int, nargs="+", default=[8 << 20])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    turns: dict[tuple[str, int], list[tuple[float, float]]] = defaultdict(list)
    for _ in range(options.rounds):
        for (name, size), value in ours(options.coordinator, options.sizes).items():
            program, factor = PEERS[name]
            peer = theirs(options.launcher, options.build / program, size, factor)
            turns[name, size].append((value, peer))

    missed = False
    print(f"{'bus bandwidth, GB/s':<20}       size     ours   theirs  differ  allowed")
    for (name, size), pairs in turns.items():
        own, peers = zip(*pairs, strict=True)
        allowed = max(TOLERANCE, (max(peers) - min(peers)) / median(peers))
        difference = median(own) / median(peers) - 1
        verdict = "met" if abs(difference) <= allowed else "MISSED"
        missed |= verdict != "met"
        figures = f"{median(own):8.4f} {median(peers):8.4f} {difference:+7.1%}"
        print(f"{name:<20} {size:10} {figures} {allowed:8.1%}  {verdict}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
