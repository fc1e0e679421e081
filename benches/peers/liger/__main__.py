"""Times `@hf.fuse`, Liger-Kernel and torch.compile on layers of language models, forward and backward.

It needs hotfuse's Python package, and `pip install liger-kernel`.
"""

import argparse
import contextlib
import json
import multiprocessing
import shlex
import signal
import sys
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from pathlib import Path

from ..workers import environment, say
from . import report, worker
from .cases import CASES
from .report import LABELS, Results
from .worker import Job, Outcome

COMMAND = "python -m benches.peers.liger"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=COMMAND, description=__doc__)
    parser.add_argument("--only", metavar="PREFIX,...", default="", help=f"of {', '.join(CASES)}")
    parser.add_argument("--engines", metavar="ENGINE,...", default=",".join(LABELS), help="of %(default)s")
    parser.add_argument("--json", type=Path, help="write every mode's kernels here, after each case")
    parser.add_argument(
        "--patience",
        type=float,
        default=120,
        metavar="SECONDS",
        help="how long compiling, or timing one case, may take (default: %(default)s)",
    )
    parser.add_argument("--rehearse", action="store_true", help="run small shapes on the CPU, without Liger")
    args = parser.parse_args()
    chosen = args.engines.split(",")
    if unknown := set(chosen) - set(LABELS):
        parser.error(f"unknown engine {unknown.pop()}: there are {', '.join(LABELS)}")
    args.engines = [engine for engine in LABELS if engine in chosen]
    if args.rehearse and "liger" in args.engines:
        args.engines.remove("liger")
    if not args.engines:
        parser.error("Liger-Kernel needs a GPU")
    args.cases = [name for name in CASES if name.startswith(tuple(args.only.split(",")))]
    if not args.cases:
        parser.error(f"no case starts with {args.only}: there are {', '.join(CASES)}")
    return args


class Process:
    """Holds one job, so that a crash or a hang costs no other its result."""

    def __init__(self, job: Job) -> None:
        self.job = job
        others = set(multiprocessing.active_children())
        self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._future: Future[Outcome] | None = self._executor.submit(worker.prepare, job)
        self._children = set(multiprocessing.active_children()) - others

    def submit(self, task: Callable[[Job], Outcome]) -> None:
        if self._future is not None:
            try:
                self._future = self._executor.submit(task, self.job)
            except BrokenExecutor as error:
                self._future = Future()
                self._future.set_exception(error)

    def wait(self, deadline: float) -> Outcome:
        outcome = Outcome()
        with outcome.attempt(self.job.case, *self.job.engines):
            return self._future.result(deadline - time.monotonic()) if self._future else outcome
        self.stop()
        return outcome

    def stop(self) -> None:
        self._future = None
        for child in self._children:
            child.kill()


def run(args: argparse.Namespace, processes: list[Process]) -> Results:
    results = Results(
        command=shlex.join([*COMMAND.split(), *sys.argv[1:]]),
        machine="",
        versions=[],
        errors=[],
        notes=[],
        engines=args.engines,
        cases={name: {} for name in args.cases},
    )

    def record(job: Job, outcome: Outcome) -> None:
        results["machine"] = results["machine"] or outcome.machine
        results["versions"] = sorted({*results["versions"], *outcome.versions})
        results["errors"] += outcome.errors
        results["cases"][job.case] |= outcome.kernels
        for error in outcome.errors:
            say(f"error: {error}")
        for engine, us in report.times(outcome.kernels).items():
            say(f"{job.case}, {engine}: {us:.1f} µs")
        if args.json:
            args.json.write_text(json.dumps(results, indent=1) + "\n")

    deadline = time.monotonic() + args.patience
    for process in processes:
        record(process.job, process.wait(deadline))
    say("compiled and checked")
    for process in processes:
        process.submit(worker.measure)
        record(process.job, process.wait(time.monotonic() + args.patience))
    return results


def main() -> int:
    args = arguments()
    device = "cpu" if args.rehearse else "cuda"
    # torch.compile takes as long as the others together.
    groups = [[name for name in args.engines if (name == "compile") == slow] for slow in (False, True)]
    jobs = [Job(case, group, device) for case in args.cases for group in groups if group]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with environment(), contextlib.ExitStack() as stack:
        processes = []
        for job in jobs:
            processes.append(Process(job))
            stack.callback(processes[-1].stop)
        results = run(args, processes)
    print(report.tables(results))
    return int(bool(results["errors"]))


if __name__ == "__main__":
    sys.exit(main())
