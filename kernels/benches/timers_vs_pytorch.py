#!/usr/bin/env python3
"""Compares do_bench's timers with PyTorch's profiler and Triton's do_bench on one GPU.

All four time the same kernel with a cold cache. It exits with 1 if a target is missed.

PyTorch's profiler slows kernels of very many short blocks, so a timer that is right misses there.
A second table shows by how much: the host's clock around a long batch, without it and with it.

It needs the program that `cargo build --release --example do_bench` makes.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

FLOATS = [1, *(1 << shift for shift in range(16, 29, 2))]
KERNEL = "add_floats"
THREADS = 256
# Floats and blocks. The last two have a thread for each float, and so very many short blocks.
CASES = [(floats, min(-(-floats // THREADS), 4096)) for floats in FLOATS]
CASES += [(floats, floats // THREADS) for floats in (1 << 24, 1 << 28)]
WARMUPS, REPEATS = 25, 100
# A timer must be within this many microseconds of PyTorch's reading, or within 3% of it.
ALLOWED_US = {"default": 0.3, "cupti": 0.3, "events": 1.2}
# From here on a kernel outlasts its launch, and its arrays do not fit the cache.
BATCHED_FLOATS = 1 << 24
BATCH = 500


def ours(example: str, floats: int, blocks: int) -> dict[str, Any]:
    """The result for each timer that was asked for."""
    command = [example, str(floats), str(blocks)]
    output = subprocess.check_output(command, text=True, timeout=120)
    return {row["asked"]: row for row in map(json.loads, output.splitlines())}


@cache
def libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def driver(function: str, *arguments: object) -> None:
    status = getattr(libcuda(), function)(*arguments)
    if status != 0:
        sys.exit(f"{function} failed with {status}")


def launcher(torch: Any, ptx: bytes, floats: int, blocks: int) -> Callable[[], None]:
    """Loads the kernel into PyTorch's context, with tensors to work on."""
    tensors = [torch.zeros(floats, device="cuda") for _ in range(3)]
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    driver("cuModuleLoadData", ctypes.byref(module), ptx)
    driver("cuModuleGetFunction", ctypes.byref(kernel), module, KERNEL.encode())
    shape = (blocks, 1, 1, THREADS, 1, 1)

    def launch() -> None:
        values = [
            *(ctypes.c_uint64(it.data_ptr()) for it in tensors),
            ctypes.c_uint32(floats),
        ]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        driver("cuLaunchKernel", kernel, *shape, 0, None, pointers, None)

    return launch


def profiler(torch: Any) -> Any:
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])


def batched(torch: Any, launch: Callable[[], None]) -> float:
    """One launch's share of a batch, by the host's clock."""
    launch()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(BATCH):
        launch()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / BATCH * 1e6


def pytorchs(torch: Any, launch: Callable[[], None]) -> float:
    evictor = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    with profiler(torch) as profile:
        for _ in range(WARMUPS + REPEATS):
            evictor.zero_()
            launch()
        torch.cuda.synchronize()
    times = [
        float(event.device_time) for event in profile.events() if event.name == KERNEL
    ]
    return median(times[WARMUPS:])


def show(*cells: object) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(*(f"{text:>10}" for text in texts), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", help="the path of the do_bench example")
    parser.add_argument(
        "--ptx", type=Path, default=Path(__file__).parent / "../examples/add.ptx"
    )
    args = parser.parse_args()
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    torch, triton = import_module("torch"), import_module("triton.testing")

    launches = {case: launcher(torch, args.ptx.read_bytes(), *case) for case in CASES}
    # These go first: launches stay slower once PyTorch's profiler has run.
    tritons = {
        case: 1e3 * triton.do_bench(launch, return_mode="median")
        for case, launch in launches.items()
    }
    untraced = {
        case: batched(torch, launch)
        for case, launch in launches.items()
        if case[0] >= BATCHED_FLOATS
    }

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; medians in us")
    show("floats", "blocks", "PyTorch", *ALLOWED_US, "Triton", "default is")
    missed = False
    for case, launch in launches.items():
        reference, results = pytorchs(torch, launch), ours(args.example, *case)
        times = {timer: results[timer]["median_us"] for timer in ALLOWED_US}
        misses = [
            f"MISSED: {timer}"
            for timer, allowed in ALLOWED_US.items()
            if abs(times[timer] - reference) > max(allowed, 0.03 * reference)
        ]
        missed |= bool(misses)
        chosen = results["default"]["timer"]
        show(*case, reference, *times.values(), tritons[case], chosen, *misses)

    print(f"\nOne of {BATCH} launches back to back, by the host's clock")
    show("floats", "blocks", "alone", "profiled", "slower, %")
    for case, alone in untraced.items():
        with profiler(torch):
            profiled = batched(torch, launches[case])
        show(*case, alone, profiled, 100 * (profiled / alone - 1))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
