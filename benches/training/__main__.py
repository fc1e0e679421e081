"""Usage: python -m benches.training [PART...] [--device cuda] [--no-inductor] [--batches 16,1] [--profile]

  calls    one small call
  resnet   a ResNet-50 step at each batch size
  gpt      a GPT-2 step
  first    ResNet-50's first step, with empty caches and nothing else running
  ddp      a ResNet-50 step in two processes on the CPU

The default is the first three. A part that fails stops no other, and makes the exit status 1.
"""

import argparse
import contextlib
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from . import calls
from .steps import Case, Worker, use_empty_caches

_PARTS = ["calls", "resnet", "gpt", "first", "ddp"]
_START = time.monotonic()
_failures: list[str] = []


@contextlib.contextmanager
def _part(name: object) -> Iterator[None]:
    try:
        yield
    except Exception:
        traceback.print_exc()
        _failures.append(str(name))


def _progress(text: str) -> None:
    print(f"[{time.monotonic() - _START:5.1f} s] {text}", file=sys.stderr, flush=True)


def _side_by_side(cases: list[Case], compilers: list[str], options: argparse.Namespace) -> None:
    """Compiles everything at once, and then times one thing at a time."""
    workers = {(case, name): Worker(case) for case in cases for name in compilers}
    losses: dict[Case, dict[str, list[float]]] = {case: {} for case in cases}

    def start(case: Case, compiler: str) -> None:
        # Eager needs no process of its own.
        for name in [compiler, "eager"] if compiler == compilers[0] else [compiler]:
            with _part(f"{case}, {name}"):
                seconds, losses[case][name] = workers[case, compiler].call(name, "first")
                _progress(f"{case}, {name}: the first step took {seconds:.1f} s, beside the others")

    try:
        measure_calls = None
        with ThreadPoolExecutor(len(workers) or 1) as pool:
            for case, compiler in workers:
                pool.submit(start, case, compiler)
            with _part("calls"):
                measure_calls = calls.prepare(options.device, compilers) if "calls" in options.parts else None
        _progress("timing")
        if measure_calls:
            with _part("calls"):
                measure_calls()
        ready = {
            case: {
                name: workers.get((case, name), workers[case, compilers[0]]) for name in sorted(losses[case])
            }
            for case in cases
        }
        for case in cases:
            with _part(case):
                _compare(case, ready[case], losses[case])
        # A profiler leaves its process slower, so it comes last.
        for case in dict.fromkeys([*cases[:1], *cases[-2:]]) if options.profile else ():
            for name, worker in ready[case].items():
                with _part(f"{case}, {name}'s profile"):
                    print(f"{case}, {name}: {worker.call(name, 'profile')}")
    finally:
        _progress("done")
        for worker in workers.values():
            worker.stop()


def _compare(case: Case, workers: dict[str, Worker], losses: dict[str, list[float]]) -> None:
    steps = 1 if case.device == "cpu" else 10 if case.model == "resnet" else 3
    rounds = [{name: worker.call(name, "time", steps) for name, worker in workers.items()} for _ in range(7)]
    times = {name: statistics.median(each[name] for each in rounds) for name in workers}
    best_peer = min(seconds for name, seconds in times.items() if name != "hotfuse")
    columns = "".join(f"  {name} {seconds * 1e3:7.2f} ms" for name, seconds in times.items())
    print(f"{case!s:<12}{columns}  speed-up {best_peer / times.get('hotfuse', math.nan):.2f}")
    print(
        "  losses: " + "; ".join(f"{name} {' '.join(f'{x:.4f}' for x in xs)}" for name, xs in losses.items())
    )
    # Later steps drift apart, as they do between two of cuDNN's algorithms.
    if not math.isclose(losses["hotfuse"][0], losses["eager"][0], rel_tol=1e-2):
        raise AssertionError("the first loss is not eager's")


def _first_step(case: Case, compiler: str) -> None:
    worker = Worker(case)
    try:
        print(f"first step  {case}  {compiler:<9}{worker.call(compiler, 'first')[0]:6.1f} s")
    finally:
        worker.stop()


def _ddp(compilers: list[str]) -> None:
    threads = str(max(1, len(os.sched_getaffinity(0)) // 2))
    settings = {"OMP_NUM_THREADS": threads, "HOTFUSE_THREADS": threads, "GLOO_SOCKET_IFNAME": "lo"}
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "benches.training.ddp"]
    subprocess.run([sys.executable, *launch, "eager", *compilers], env=os.environ | settings, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--no-inductor", action="store_true")
    parser.add_argument("--batches", default="16,8,4,2,1", help="ResNet-50's batch sizes")
    parser.add_argument(
        "--profile", action="store_true", help="list the longest kernels of the first and the last two cases"
    )
    options = parser.parse_args()
    parts = options.parts = options.parts or _PARTS[:3]
    if unknown := set(parts) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    compilers = ["hotfuse"] if options.no_inductor else ["hotfuse", "inductor"]
    resnets = [Case("resnet", int(batch), options.device) for batch in options.batches.split(",")]
    cases = [case for case in [*resnets, Case("gpt", 8, options.device)] if case.model in parts]

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        use_empty_caches(folder)
        if cases or "calls" in parts:
            _side_by_side(cases, compilers, options)
        for compiler in compilers if "first" in parts else ():
            with _part(f"first, {compiler}"):
                _first_step(resnets[0], compiler)
        if "ddp" in parts:
            with _part("ddp"):
                _ddp(compilers)
    if _failures:
        print(f"FAILED: {'; '.join(_failures)}")
    return int(bool(_failures))


if __name__ == "__main__":
    sys.exit(main())
