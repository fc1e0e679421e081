"""Processes that each hold one case under one engine, so that they can compile side by side."""

from __future__ import annotations

import contextlib
import faulthandler
import multiprocessing
import os
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from ..peers.torch_peer import skip_instruction_set_trials
from .steps import Case, Stepper, stepper

# A worker that is still busy after this long prints where it is, and goes on.
_PATIENCE_SECONDS = 180


def use_caches(folder: str) -> None:
    """So that a first step compiles all that is not in this folder."""
    for variable in ["HOTFUSE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"]:
        os.environ[variable] = os.path.join(folder, variable)


def _serve(pipe: Connection, case: Case, engine: str, folder: str) -> None:
    own: Stepper | None = None
    use_caches(os.path.join(folder, case.model, engine.partition("+")[0]))
    if case.device == "cpu":
        skip_instruction_set_trials()
    while request := pipe.recv():
        method, args = request
        faulthandler.dump_traceback_later(_PATIENCE_SECONDS)
        try:
            own = own or stepper(case, engine)
            pipe.send(getattr(own, method)(*args))
        except Exception:
            pipe.send(RuntimeError(f"{case}, {engine}:\n{traceback.format_exc()}"))
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """Calls the methods of a case's stepper in another process.

    Its caches go under `folder`, and are shared with other workers of the same case and back end.
    """

    def __init__(self, case: Case, engine: str, folder: str) -> None:
        context = multiprocessing.get_context("forkserver")
        # Importing PyTorch takes seconds. Its compiler's import would touch the GPU, which no fork survives.
        context.set_forkserver_preload(["torch"])
        self.case, self.engine = case, engine
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, case, engine, folder))
        self._process.start()
        theirs.close()

    def call(self, method: str, *args: object) -> Any:
        self._pipe.send((method, args))
        result = self._pipe.recv()
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self) -> None:
        if self._process.is_alive():
            self._pipe.send(None)
        self._process.join()


@contextlib.contextmanager
def started(entries: list[tuple[Case, str]], folder: str) -> Iterator[list[Worker]]:
    """A worker for each case and engine, once all have built their models."""
    workers = [Worker(case, engine, folder) for case, engine in entries]
    try:
        # One that fails here fails again at its next call.
        with ThreadPoolExecutor(len(workers)) as pool:
            pool.map(lambda worker: worker.call("wait"), workers)
        yield workers
    finally:
        with ThreadPoolExecutor(len(workers)) as pool:
            pool.map(Worker.stop, workers)
