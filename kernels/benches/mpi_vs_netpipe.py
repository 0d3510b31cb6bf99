#!/usr/bin/env python3
"""Compares mpi.latency with NetPIPE's ping-pong between the same two ranks.

The two take turns. NetPIPE gives one way, which is doubled here. Exits with 1 if the median
of the rounds' ratios is more than 10% from 1.

A rank of ours has other threads, so it asks for MPI_THREAD_FUNNELED, under which Open MPI takes
locks. To give NetPIPE the same, use the launcher "mpirun -n 2 -x OMPI_MPI_THREAD_LEVEL=1".
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

BYTES = 8
# NetPIPE gives its best mean of three trials, which must be short to escape the scheduler.
ITERATIONS = 1000
TOLERANCE = 0.10


def fleetmark_us(launcher: list[str], coordinator: str) -> float:
    with tempfile.TemporaryDirectory() as state:
        command = [*launcher, coordinator, "run", "--mpi", "--state", state]
        command += ["--bench", "mpi.latency", "--format", "json"]
        command += ["--param", f"size={BYTES}", "--param", f"iterations={ITERATIONS}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"mpi.latency was not measured:\n{done.stderr}{done.stdout}")
    results = json.loads(done.stdout)["results"]
    return statistics.fmean(result["value"] for result in results)


def netpipe_us(launcher: list[str], netpipe: str) -> float:
    with tempfile.NamedTemporaryFile() as table:
        command = [*launcher, netpipe, "-l", str(BYTES), "-u", str(BYTES), "-p", "0"]
        command += ["-n", str(ITERATIONS), "-o", table.name]
        subprocess.run(command, capture_output=True, check=True)
        size, mebibits_per_second, _ = Path(table.name).read_text().split()
    # Its column of seconds has too few digits.
    one_way = 8 * int(size) / (float(mebibits_per_second) * 2**20)
    return 2 * one_way * 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coordinator", help="the path of a build with MPI")
    parser.add_argument("netpipe", help="the path of NetPIPE 3, such as NPopenmpi")
    parser.add_argument("--launcher", default="mpirun -n 2", type=shlex.split)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()

    ours, theirs = [], []
    print("round trip, us  mpi.latency  NetPIPE")
    for number in range(1, options.rounds + 1):
        ours.append(fleetmark_us(options.launcher, options.coordinator))
        theirs.append(netpipe_us(options.launcher, options.netpipe))
        print(f"round {number:<9} {ours[-1]:11.3f} {theirs[-1]:8.3f}")
    our, their = statistics.median(ours), statistics.median(theirs)
    ratio = statistics.median(a / b for a, b in zip(ours, theirs))
    print(f"median          {our:11.3f} {their:8.3f}  ratio {ratio:.3f}")
    return int(abs(ratio - 1) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
