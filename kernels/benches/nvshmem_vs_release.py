#!/usr/bin/env python3
"""Compares fetch_add and the time of a pairing with those of an earlier build, on this GPU.

It exits with 1 if a target is missed.
"""

import argparse
import sys
from statistics import mean, median

from nvshmem_vs_perftest import Run, ours, report

AGENTS = 5
PAIRINGS = AGENTS * (AGENTS - 1) // 2
TURNS = 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coordinator", help="path of a release build")
    parser.add_argument("baseline", help="path of the earlier coordinator")
    arguments = parser.parse_args()
    programs: list[str] = [arguments.coordinator, arguments.baseline]

    # Fills both kernel caches.
    for program in programs:
        ours(program)
    runs: list[list[Run]] = [[], []]
    for _ in range(TURNS):
        for program, own in zip(programs, runs, strict=True):
            own.append(ours(program, agents=AGENTS))

    value, old_value = (
        mean(value for run in own for value in run.values("fetch_add")) for own in runs
    )
    time, old_time = (median(run.seconds for run in own) / PAIRINGS for own in runs)
    values = f"{value:.4f} us, the baseline's {old_value:.4f} us"
    times = f"{time:.3f} s, the baseline's {old_time:.3f} s"
    met = [
        report("fetch_add differs", values, abs(value / old_value - 1), 0.02),
        report("a pairing is slower", times, time / old_time - 1, 0.05),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
