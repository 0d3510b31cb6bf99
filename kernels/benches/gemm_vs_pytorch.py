#!/usr/bin/env python3
"""Compares gpu.gemm with PyTorch's product of the same shape, on a node's first GPU.

The two take turns, each in a process of its own, since gpu.gemm leaves a GPU that is in use.
Exits with 1 if bf16 is under 95% of PyTorch's figure.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import statistics
import subprocess
import sys

DTYPES = {"fp32": "float32", "tf32": "float32", "fp16": "float16", "bf16": "bfloat16"}
WARMUPS = 5
ITERATIONS = 20
TARGET = 0.95

Figures = dict[str, float]


def pytorch_tflops(precision: str, rows: int) -> float:
    torch = importlib.import_module("torch")
    torch.backends.cuda.matmul.allow_tf32 = precision == "tf32"
    dtype = getattr(torch, DTYPES[precision])
    a, b, c = (torch.randn(rows, rows, dtype=dtype, device="cuda") for _ in range(3))
    events = [torch.cuda.Event(enable_timing=True) for _ in range(WARMUPS + ITERATIONS)]
    for event in events:
        torch.matmul(a, b.T, out=c)
        event.record()
    torch.cuda.synchronize()
    spans = zip(events[WARMUPS - 1 :], events[WARMUPS:])
    milliseconds: float = statistics.median(
        start.elapsed_time(end) for start, end in spans
    )
    return 2 * rows**3 / milliseconds / 1e9


def pytorch(rows: int) -> Figures:
    return {precision: pytorch_tflops(precision, rows) for precision in DTYPES}


def fleetmark(agent: str, rows: int) -> Figures:
    command = [agent, "bench", "gpu.gemm", "--format", "json"]
    command += ["--param", f"rows={rows}", "--param", f"iterations={ITERATIONS}"]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
    figures = {}
    for result in json.loads(output)["results"]:
        if result["status"] != "ok":
            sys.exit(f"gpu.gemm is {result['status']}: {result['reason']}")
        figures[result["params"]["precision"]] = result["value"]
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", help="the path of the agent program")
    parser.add_argument("--rows", type=int, default=8192)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[0]

    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(fleetmark(options.agent, options.rows))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            theirs.append(pool.apply(pytorch, (options.rows,)))

    print("TFLOP/s  gpu.gemm  PyTorch  ratio")
    ratios = {}
    for precision in DTYPES:
        our, their = (
            statistics.median(it[precision] for it in side) for side in (ours, theirs)
        )
        ratios[precision] = our / their
        print(f"{precision:8} {our:8.1f} {their:8.1f} {ratios[precision]:6.3f}")
    return int(ratios["bf16"] < TARGET)


if __name__ == "__main__":
    sys.exit(main())
