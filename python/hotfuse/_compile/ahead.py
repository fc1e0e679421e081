"""Compiles regions on other threads during a function's first call.

Else each would wait for NVRTC in its turn, and so would PyTorch's libraries, which take seconds to start.
"""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from collections.abc import Iterator

import torch

from .._native import Error
from .region import Site

_MOST_THREADS = 16


@contextlib.contextmanager
def compiling(sites: list[Site]) -> Iterator[None]:
    """Fills the engine's caches until the block has ended, or before it begins where kernels are tuned."""
    gpus = {site.device for site in sites} - {"cpu"}
    streams = {gpu: torch.cuda.current_stream(gpu).cuda_stream for gpu in gpus}
    pending = deque(sites)

    def work() -> None:
        # A region that fails here fails again when it is called, where the caller gets the error.
        with contextlib.suppress(IndexError, Error):
            while site := pending.popleft():
                site.prepare(site.inputs, streams.get(site.device))

    def finish() -> None:
        work()
        for helper in helpers:
            helper.join()

    # Python's pools refuse work once the main thread has ended, and some of its releases refuse threads too.
    helpers = []
    with contextlib.suppress(RuntimeError):
        for _ in range(min(os.cpu_count() or 1, _MOST_THREADS, len(sites)) - 1):
            (helper := threading.Thread(target=work)).start()
            helpers.append(helper)
    try:
        if any(site.tuned for site in sites):
            finish()
        yield
        finish()
    finally:
        pending.clear()
