#!/usr/bin/env python3
"""Compares rdma.write with ib_write_bw, from one RDMA device of this node to another.

The two take turns. It exits with 1 if their medians differ by more than 5%.

With no NIC, run it under coordinator/tests/rdma/guest from rxe1 to rxe2. First limit the link with
`tc qdisc add dev port2 root netem rate 20mbit`, so that the emulated CPU does not set the speed.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from nvshmem_vs_perftest import report

SIZE = 65536
PORT = 18515
PATIENCE = 300


def output(command: list[str], worst_status: int = 0) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    if not 0 <= done.returncode <= worst_status:
        sys.exit(f"{command} failed:\n{done.stderr}{done.stdout}")
    return done.stdout


def beside(stack: ExitStack, command: list[str]) -> None:
    """Starts a process, which ends with the stack."""
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    stack.enter_context(process)
    stack.callback(process.terminate)


def wait_for(path: Path, text: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not (path.exists() and text in path.read_text()):
        if time.monotonic() > deadline:
            sys.exit(f"{path} never had {text!r}")
        time.sleep(0.1)


def ours(programs: Path, devices: list[str], seconds: int) -> float:
    """In GB/s."""
    coordinator = str(programs / "coordinator")
    with tempfile.TemporaryDirectory() as state, ExitStack() as stack:
        beside(
            stack, [coordinator, "serve", "--listen=127.0.0.1:0", f"--state={state}"]
        )
        wait_for(Path(state, "user.access"), "token")
        for name, device in zip("ab", devices, strict=True):
            flags = [f"--name={name}", f"--rdma-device={device}", "--interface=lo"]
            beside(
                stack,
                [str(programs / "agent"), f"--access={state}/agent.access", *flags],
            )
        submit = [
            coordinator,
            "submit",
            f"--access={state}/user.access",
            "--wait-for=2",
        ]
        submit += [
            "--bench=rdma.write",
            f"--param=size={SIZE}",
            "--format=json",
            "--timeout=4m",
        ]
        submit += [f"--param=time_limit_ms={1000 * seconds}"]
        # A port with a limited rate is a finding.
        results = json.loads(output(submit, worst_status=1))["results"]
    return float(next(it["value"] for it in results if it["from"]["node"] == "a"))


def theirs(program: str, devices: list[str], messages: int) -> float:
    """The same."""
    command = [program, "-F", f"--size={SIZE}", f"--iters={messages}", f"--port={PORT}"]
    command += ["--qp-timeout=20", "--report_gbits", "--output=bandwidth"]
    with ExitStack() as stack:
        beside(stack, [*command, f"--ib-dev={devices[1]}"])
        wait_for(Path("/proc/net/tcp"), f":{PORT:04X} 00000000:0000 0A")
        return (
            float(output([*command, f"--ib-dev={devices[0]}", "127.0.0.1"]).split()[-1])
            / 8
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of a release build")
    parser.add_argument("peer", help="the path of ib_write_bw")
    parser.add_argument(
        "devices", nargs=2, help="the one that sends, and the one that receives"
    )
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    own: list[float] = []
    peers: list[float] = []
    for _ in range(options.rounds):
        own.append(ours(options.programs, options.devices, options.seconds))
        messages = max(200, round(own[-1] * 1e9 * options.seconds / SIZE))
        peers.append(theirs(options.peer, options.devices, messages))
    value, reference = median(own), median(peers)
    values = f"{8e3 * value:.2f} Mbit/s, ib_write_bw {8e3 * reference:.2f}"
    return (
        0
        if report("rdma.write differs", values, abs(value / reference - 1), 0.05)
        else 1
    )


if __name__ == "__main__":
    sys.exit(main())
