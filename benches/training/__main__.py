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
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from . import calls
from .steps import Case, Worker, use_empty_caches

_PARTS = ["calls", "resnet", "gpt", "first", "ddp"]
_failures: list[str] = []


@contextlib.contextmanager
def _part(name: object) -> Iterator[None]:
    try:
        yield
    except Exception:
        traceback.print_exc()
        _failures.append(str(name))


def _steps(cases: list[Case], compilers: list[str], profile: bool) -> None:
    """Compiles all cases at once, and then times one at a time, with the compilers taking turns."""
    workers = {(case, name): Worker(case) for case in cases for name in compilers}
    try:
        with ThreadPoolExecutor(len(workers)) as pool:
            firsts = {key: pool.submit(worker.call, key[1], "first") for key, worker in workers.items()}
        for case in cases:
            ready, losses = {"eager": workers[case, compilers[0]]}, {}
            with _part(case):
                losses["eager"] = ready["eager"].call("eager", "first")[1]
                for name in compilers:
                    with _part(f"{case}, {name}"):
                        losses[name] = firsts[case, name].result()[1]
                        ready[name] = workers[case, name]
                _compare(case, ready, losses)
                for name in compilers:
                    print(
                        f"  {name}'s first step, beside the others': {firsts[case, name].result()[0]:.1f} s"
                    )
                for name, worker in ready.items() if profile else ():
                    print(f"  {name}: {worker.call(name, 'profile')}")
    finally:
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
    parser.add_argument("--profile", action="store_true", help="list each step's longest kernels")
    options = parser.parse_args()
    parts = options.parts or _PARTS[:3]
    if unknown := set(parts) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    compilers = ["hotfuse"] if options.no_inductor else ["hotfuse", "inductor"]
    resnets = [Case("resnet", int(batch), options.device) for batch in options.batches.split(",")]
    cases = [case for case in [*resnets, Case("gpt", 8, options.device)] if case.model in parts]

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        use_empty_caches(folder)
        if "calls" in parts:
            with _part("calls"):
                calls.measure(options.device, compilers)
        for compiler in compilers if "first" in parts else ():
            with _part(f"first, {compiler}"):
                _first_step(resnets[0], compiler)
        if cases:
            _steps(cases, compilers, options.profile)
        if "ddp" in parts:
            with _part("ddp"):
                _ddp(compilers)
    if _failures:
        print(f"FAILED: {'; '.join(_failures)}")
    return int(bool(_failures))


if __name__ == "__main__":
    sys.exit(main())
