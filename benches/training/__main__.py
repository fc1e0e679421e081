"""Usage: python -m benches.training [PART...] [OPTION...]

  calls    one small call
  resnet   a ResNet-50 step at each batch size
  gpt      a GPT-2 step at each batch size
  first    ResNet-50's first step at the first batch size, with empty caches and nothing else running
  ddp      a ResNet-50 step in two processes on the CPU

The default is all but the last. A part that fails stops no other, and makes the exit status 1.
"""

import argparse
import contextlib
import math
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from . import calls, ddp
from .steps import Case
from .workers import Worker, use_empty_caches

_PARTS = ["calls", "resnet", "gpt", "first", "ddp"]
_ROUNDS = 7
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


class _Contest:
    """One case under each compiler, and in eager, which shares the first compiler's process."""

    def __init__(self, case: Case, compilers: list[str], folder: str) -> None:
        self.case = case
        self.workers = {compiler: Worker(case, folder) for compiler in compilers}
        self.workers["eager"] = self.workers[compilers[0]]
        self.losses: dict[str, list[float]] = {}

    def load(self, name: str) -> None:
        with _part(f"{self.case}, {name}"):
            self.workers[name].call(name, "wait")

    def start(self, name: str, is_alone: bool = False) -> None:
        if name in self.losses:
            return
        with _part(f"{self.case}, {name}"):
            seconds, self.losses[name] = self.workers[name].call(name, "first")
            if is_alone:
                print(f"first step  {self.case}  {name:<9}{seconds:6.1f} s")
            elif name != "eager":
                _progress(f"{self.case}, {name}: the first step took {seconds:.1f} s, beside the others")

    def compare(self) -> None:
        names, steps = sorted(self.losses), 10 if self.case.model == "resnet" else 3
        rounds = [[self.workers[name].call(name, "time", steps) for name in names] for _ in range(_ROUNDS)]
        times = dict(zip(names, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        best_peer = min(seconds for name, seconds in times.items() if name != "hotfuse")
        columns = "".join(f"  {name} {seconds * 1e3:7.2f} ms" for name, seconds in times.items())
        print(f"{self.case!s:<12}{columns}  speed-up {best_peer / times.get('hotfuse', math.nan):.2f}")
        listed = (f"{name} {' '.join(f'{loss:.4f}' for loss in self.losses[name])}" for name in names)
        print(f"  losses: {'; '.join(listed)}")
        # Later steps drift apart, as they do between two of cuDNN's algorithms.
        if not all(
            math.isclose(self.losses[name][0], self.losses["eager"][0], rel_tol=1e-2) for name in names
        ):
            raise AssertionError("a first loss is not eager's")

    def profile(self) -> None:
        for name in sorted(self.losses):
            print(f"{self.case}, {name}: {self.workers[name].call(name, 'profile')}")


def _side_by_side(contests: list[_Contest], compilers: list[str], options: argparse.Namespace) -> None:
    """Compiles everything at once, and then times one thing at a time."""
    entries = [(contest, compiler) for contest in contests for compiler in compilers]
    small_calls = None
    with ThreadPoolExecutor(len(entries) or 1) as pool:
        loading = pool.map(lambda entry: entry[0].load(entry[1]), entries)
        # Neither first step should pay for reading the compilers' own files from the disk, which this does.
        if {"calls", "first"} & set(options.parts):
            with _part("calls"):
                small_calls = calls.prepare(options.device, compilers)
        list(loading)
        _progress("loaded")
        for compiler in compilers if "first" in options.parts else ():
            contests[0].start(compiler, is_alone=True)
        list(pool.map(lambda entry: entry[0].start(entry[1]), entries))
        list(pool.map(lambda contest: contest.start("eager"), contests))
    _progress("timing")
    if small_calls and "calls" in options.parts:
        with _part("calls"):
            small_calls()
    for contest in contests:
        if contest.case.model in options.parts:
            with _part(contest.case):
                contest.compare()
    # A profiler leaves its process slower, so it comes last.
    for contest in dict.fromkeys([*contests[:1], *contests[-2:]]) if options.profile else ():
        with _part(f"{contest.case}'s profile"):
            contest.profile()


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--no-inductor", action="store_true")
    parser.add_argument("--batches", default="16,8,4,2,1", help="ResNet-50's batch sizes")
    parser.add_argument("--gpt-batches", default="8,32", help="the GPT's batch sizes")
    parser.add_argument("--small", action="store_true", help="tiny models, to try the benchmark itself")
    parser.add_argument(
        "--profile", action="store_true", help="list the longest kernels of the first and the last two cases"
    )
    options = parser.parse_args()
    options.parts = options.parts or _PARTS[:-1]
    if unknown := set(options.parts) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    return options


def main() -> int:
    options = _options()
    parts = options.parts
    compilers = ["hotfuse"] if options.no_inductor else ["hotfuse", "inductor"]
    batches = options.batches.split(",")[: None if "resnet" in parts else int("first" in parts)]
    sizes = [("resnet", int(batch)) for batch in batches]
    sizes += [("gpt", int(batch)) for batch in options.gpt_batches.split(",") if "gpt" in parts]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        use_empty_caches(folder)
        contests = [_Contest(Case(*size, options.device, options.small), compilers, folder) for size in sizes]
        try:
            _side_by_side(contests, compilers, options)
        finally:
            with ThreadPoolExecutor() as pool:
                pool.map(Worker.stop, {worker for contest in contests for worker in contest.workers.values()})
        if "ddp" in parts:
            with _part("ddp"):
                ddp.launch(["eager", *compilers], options.small)
    _progress("done")
    if _failures:
        print(f"FAILED: {'; '.join(_failures)}")
    return int(bool(_failures))


if __name__ == "__main__":
    sys.exit(main())
