#!/usr/bin/env python3
"""Compares the memory benchmarks with nvbandwidth's seven single-GPU tests.

Both programs must see one GPU only: set CUDA_VISIBLE_DEVICES. It exits with 1 if a target is missed.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from statistics import median

from nvshmem_vs_perftest import report, timed

SIZE = "512MiB"
TURNS = 3


@dataclass
class Test:
    ours: str
    theirs: str
    must_agree: bool
    # What turns the peer's unit into ours.
    scale: float = 1


TESTS = [
    Test("memory.h2d", "host_to_device_memcpy_ce", True),
    Test("memory.d2h", "device_to_host_memcpy_ce", True),
    Test("memory.h2d-two-way", "host_to_device_bidirectional_memcpy_ce", True),
    Test("memory.d2d", "device_local_copy", True),
    Test("memory.h2d-kernel", "host_to_device_memcpy_sm", False),
    Test("memory.d2h-kernel", "device_to_host_memcpy_sm", False),
    Test("memory.latency", "host_device_latency_sm", False, 1e-3),
]
# Compared too, though it is not one of the seven that are timed.
EIGHTH = [Test("memory.d2h-two-way", "device_to_host_bidirectional_memcpy_ce", True)]


@dataclass
class Run:
    values: list[float]
    seconds: float


def ours(agent: str, tests: list[Test]) -> Run:
    command = [agent, "bench", *(test.ours for test in tests), "--format", "json"]
    output, seconds = timed([*command, "--param=host=pinned", f"--param=size={SIZE}"])
    rows = json.loads(output)["results"]
    if len(rows) != len(tests):
        sys.exit("more than one GPU was measured: set CUDA_VISIBLE_DEVICES")
    values = {row["benchmark"]: row["value"] for row in rows}
    return Run([values[test.ours] for test in tests], seconds)


def theirs(peer: str, tests: list[Test]) -> Run:
    output, seconds = timed(
        [peer, "--json", "--testcase", *(test.theirs for test in tests)]
    )
    values = {
        case["name"]: case["sum"]
        for case in json.loads(output)["nvbandwidth"]["testcases"]
    }
    return Run([values[test.theirs] * test.scale for test in tests], seconds)


def compare(agent: str, peer: str, tests: list[Test]) -> tuple[bool, float, float]:
    """Returns whether the values agree, and how long we and the peer took."""
    turns = [(ours(agent, tests), theirs(peer, tests)) for _ in range(TURNS)]
    sides = list(zip(*turns, strict=True))
    agree = True
    for index, test in enumerate(tests):
        our, their = (median(run.values[index] for run in side) for side in sides)
        figures = f"ours {our:.3f}, the peer's {their:.3f}"
        if test.must_agree:
            agree &= report(f"{test.ours} differs", figures, abs(our / their - 1), 0.03)
        else:
            print(f"{test.ours}: {figures}: {our / their - 1:+.2%}", flush=True)
    our, their = (median(run.seconds for run in side) for side in sides)
    return agree, our, their


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", help="path of a release build")
    parser.add_argument("peer", help="path of nvbandwidth")
    arguments = parser.parse_args()

    # This also fills the driver's kernel cache, and the page cache for both.
    eighth_agrees, _, _ = compare(arguments.agent, arguments.peer, EIGHTH)
    agree, our, their = compare(arguments.agent, arguments.peer, TESTS)
    figures = f"ours {our:.2f} s, the peer's {their:.2f} s"
    quick = report("the seven take", figures, our / their, 0.5)
    return 0 if eighth_agrees and agree and quick else 1


if __name__ == "__main__":
    sys.exit(main())
