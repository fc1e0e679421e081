"""Usage: python -m benches.training [PART...] [OPTION...]

  MODEL    a training step of resnet, qwen3, convnext, mobilenet, bert, t5, vit or gpt2
  decode   one token from a static cache
  calls    one small call
  ddp      a ResNet-50 step in two processes on the CPU

The default is all but the last. A part that fails stops no other, and makes the exit status 1.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from . import calls, ddp
from .contest import Contest
from .steps import DECODE, Case
from .workers import Worker, use_empty_caches
from .zoo import TASKS

_PARTS = [*TASKS, DECODE, "calls", "ddp"]
_OURS, _PEERS = ["hotfuse", "hotfuse+graphs"], ["eager", "inductor", "inductor+graphs"]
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


def _run_wave(contests: list[Contest], options: argparse.Namespace) -> None:
    """Compiles everything at once, unless first steps are to be timed, and then times one thing at a time."""

    def start(entry: tuple[Contest, str]) -> None:
        with _part(f"{entry[0].case}, {entry[1]}"):
            entry[0].start(entry[1])

    entries = [(contest, engine) for contest in contests for engine in contest.workers]
    with ThreadPoolExecutor(1 if options.alone else len(entries)) as pool:
        for contest, engine in entries if options.alone else ():
            contest.workers[engine].call("wait")
        list(pool.map(start, entries))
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
    parser.add_argument("--wave", type=int, default=3, help="the models that are in memory at once")
    parser.add_argument("--alone", action="store_true", help="take first steps one at a time, to time them")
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
    done: list[Contest] = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        use_empty_caches(folder)
        for first in range(0, len(cases), options.wave):
            wave = [Contest(case, options.engines, folder) for case in cases[first : first + options.wave]]
            try:
                _run_wave(wave, options)
            finally:
                with ThreadPoolExecutor(32) as pool:
                    pool.map(Worker.stop, [worker for contest in wave for worker in contest.workers.values()])
            done += wave
        if done and set(options.engines) & set(_OURS) and set(options.engines) & set(_PEERS):
            _summarise(done)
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
