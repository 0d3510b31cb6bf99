#!/usr/bin/env python3
"""Compares do_bench's timers with PyTorch's profiler and Triton's do_bench on one GPU.

All four time the same kernel with a cold cache. It exits with 1 if a target is missed.
"""

import argparse
import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Callable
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
ALLOWED_US = {"cupti": 0.3, "events": 1.2}


def ours(example: str, floats: int, blocks: int) -> dict[str, float]:
    """The median for each timer."""
    command = [example, str(floats), str(blocks)]
    output = subprocess.check_output(command, text=True, timeout=120)
    rows = [json.loads(line) for line in output.splitlines()]
    if {row["timer"] for row in rows} != set(ALLOWED_US):
        sys.exit(f"CUPTI is needed:\n{output}")
    return {row["timer"]: row["median_us"] for row in rows}


def driver(function: str, *arguments: object) -> None:
    status = getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments)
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


def pytorchs(torch: Any, launch: Callable[[], None]) -> float:
    evictor = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA]
    ) as profile:
        for _ in range(WARMUPS + REPEATS):
            evictor.zero_()
            launch()
        torch.cuda.synchronize()
    times = [
        float(event.device_time) for event in profile.events() if event.name == KERNEL
    ]
    return median(times[WARMUPS:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", help="the path of the do_bench example")
    parser.add_argument(
        "--ptx", type=Path, default=Path(__file__).parent / "../examples/add.ptx"
    )
    args = parser.parse_args()
    os.environ["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
    torch, triton = import_module("torch"), import_module("triton.testing")

    launches = [launcher(torch, args.ptx.read_bytes(), *case) for case in CASES]
    # Triton goes first: launches stay slower once PyTorch's profiler has run.
    tritons = [
        1e3 * triton.do_bench(launch, return_mode="median") for launch in launches
    ]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; medians in us")
    print(
        f"{'floats':>10} {'blocks':>8} {'PyTorch':>9} {'cupti':>9} {'events':>9} {'Triton':>9}"
    )
    missed = False
    for (floats, blocks), launch, by_triton in zip(
        CASES, launches, tritons, strict=True
    ):
        reference, times = pytorchs(torch, launch), ours(args.example, floats, blocks)
        misses = [
            f"  MISSED: {timer}"
            for timer, allowed in ALLOWED_US.items()
            if abs(times[timer] - reference) > max(allowed, 0.03 * reference)
        ]
        missed |= bool(misses)
        row = (reference, times["cupti"], times["events"], by_triton)
        print(
            f"{floats:>10} {blocks:>8}",
            *(f"{time:9.2f}" for time in row),
            *misses,
            flush=True,
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
