"""Usage: python -m benches.training [PART...] [OPTION...]

  MODEL    a training step of resnet, qwen3, convnext, mobilenet, bert, t5, vit or gpt2
  decode   one token from a static cache
  calls    one small call
  ddp      a step of resnet and of gpt2 in two processes on the CPU

The default is all but the last. A part that fails stops no other, and makes the exit status 1.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from . import calls, ddp
from .contest import Contest
from .steps import DECODE, Case, Start
from .workers import Worker, started, use_caches
from .zoo import TASKS

_PARTS = [*TASKS, DECODE, "calls", "ddp"]
_OURS, _PEERS = ["hotfuse", "hotfuse+graphs"], ["eager", "inductor", "inductor+graphs"]
# The slowest to start comes first, and then the two whose starts are compared.
_STARTING_ORDER = ["inductor+graphs", "inductor", "hotfuse", "hotfuse+graphs", "eager"]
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


def _first_steps(workers: list[Worker], take: Callable[[Worker], Start], caches: str, alone: bool) -> None:
    def start(worker: Worker) -> None:
        with _part(name := f"{worker.case}, {worker.engine}"):
            _progress(f"first step of {name}, {caches} caches: {take(worker)}")

    with ThreadPoolExecutor(1 if alone else len(os.sched_getaffinity(0))) as pool:
        list(pool.map(start, sorted(workers, key=lambda worker: _STARTING_ORDER.index(worker.engine))))


def _fill_caches(contests: dict[Case, Contest], engine: str, folder: str, alone: bool) -> None:
    """Times one compiler's first step of every model, in processes that then end."""

    def take(worker: Worker) -> Start:
        return contests[worker.case].cold.setdefault(engine, worker.call("first"))

    with started([(case, engine) for case in contests], folder) as workers:
        _first_steps(workers, take, "empty", alone)


def _run_wave(wave: dict[Case, Contest], workers: list[Worker], options: argparse.Namespace) -> None:
    """Starts every engine from the caches, and then times one thing at a time."""
    for worker in workers:
        wave[worker.case].workers[worker.engine] = worker
    _first_steps(workers, lambda worker: wave[worker.case].start(worker), "warm", options.alone)
    contests = wave.values()
    _progress("timing")
    for contest in contests:
        with _part(contest.case):
            contest.compare()
    # A profiler leaves its process slower, so it comes last.
    for contest in contests if options.profile else ():
        with _part(f"{contest.case}'s profile"):
            contest.profile()


def _summarise(contests: list[Contest]) -> None:
    trained = [contest for contest in contests if contest.case.model != DECODE]
    rows = [("best against best", _OURS, _PEERS), ("default against default", _OURS[:1], _PEERS[:2])]
    for title, ours, peers in rows:
        ratios = {contest: contest.speed_up(ours, peers) for contest in contests}
        print(f"{title}: {', '.join(f'{contest.case} {ratio:.3f}' for contest, ratio in ratios.items())}")
        if trained:
            mean = statistics.geometric_mean(ratios[contest] for contest in trained)
            print(f"  geometric mean in training: {mean:.3f}")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(usage=__doc__.removeprefix("Usage: "))
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument(
        "--engines", type=lambda text: text.split(","), help=f"some of {','.join(_OURS + _PEERS)}"
    )
    parser.add_argument("--part", type=int, default=1, help="divide each batch by this")
    parser.add_argument(
        "--wave", type=int, default=3, help="the models whose engines are all in memory at once"
    )
    parser.add_argument(
        "--alone", action="store_true", help="take first steps one at a time, not one on each core"
    )
    parser.add_argument("--profile", action="store_true", help="list each model's longest kernels")
    options = parser.parse_args()
    options.parts = options.parts or _PARTS[:-1]
    options.engines = options.engines or [
        name for name in _PEERS + _OURS if options.device == "cuda" or "+" not in name
    ]
    if unknown := set(options.parts) - set(_PARTS) or set(options.engines) - {*_OURS, *_PEERS}:
        parser.error(f"there is no part or engine {unknown.pop()}")
    return options


def main() -> int:
    options = _options()
    plain = [engine for engine in options.engines if "+" not in engine]
    cases = [Case(name, options.device, options.part) for name in options.parts if name in (*TASKS, DECODE)]
    contests = {case: Contest(case) for case in cases}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        use_caches(folder)
        for engine in plain if cases else ():
            if engine != "eager":
                _fill_caches(contests, engine, folder, options.alone)
        for first in range(0, len(cases), options.wave):
            wave = {case: contests[case] for case in cases[first : first + options.wave]}
            with started([(case, engine) for case in wave for engine in options.engines], folder) as workers:
                _run_wave(wave, workers, options)
        if cases and set(options.engines) & set(_OURS) and set(options.engines) & set(_PEERS):
            _summarise(list(contests.values()))
        if "calls" in options.parts:
            with _part("calls"):
                calls.prepare(options.device, [engine for engine in plain if engine != "eager"])()
        if "ddp" in options.parts:
            with _part("ddp"):
                ddp.launch(plain, options.part)
    _progress("done")
    if _failures:
        print(f"FAILED: {'; '.join(_failures)}")
    return int(bool(_failures))


if __name__ == "__main__":
    sys.exit(main())
