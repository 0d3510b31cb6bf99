#!/usr/bin/env python3
"""Compares --scan with pairings of two, for 16 agents on this GPU.

It exits with 1 if a target is missed.
"""

import argparse
import sys
from statistics import mean

from nvshmem_vs_perftest import ours, report

AGENTS = 16


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coordinator", help="path of a release build")
    coordinator: str = parser.parse_args().coordinator

    # Fills the kernel cache.
    ours(coordinator)
    scan, pairs = (ours(coordinator, agents=AGENTS, scan=it) for it in (True, False))
    if [row["world_size"] for row in scan.rows] != [AGENTS] * len(pairs.rows):
        sys.exit(f"one world did not measure all cells: {scan.log[-20:]}")

    value, reference = (mean(run.values("fetch_add")) for run in (scan, pairs))
    values = f"{value:.4f} us, as pairs {reference:.4f} us"
    times = f"{scan.seconds:.1f} s, as pairs {pairs.seconds:.1f} s"
    met = [
        report("fetch_add differs", values, abs(value / reference - 1), 0.01),
        report("the scan takes", times, scan.seconds / pairs.seconds, 1 / 6),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
