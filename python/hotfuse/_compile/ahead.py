"""Compiles regions on other threads, from when a graph is traced until its first call has ended.

Else each would wait for NVRTC in its turn, and so would Dynamo's guards, and PyTorch's libraries, which take
seconds to start.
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


class Ahead:
    """Fills the engine's caches for the regions that it is told of."""

    def __init__(self) -> None:
        self._pending = deque[tuple[Site, int | None]]()
        self._helpers: list[threading.Thread] = []

    def start(self, sites: list[Site]) -> None:
        """Goes on in the background."""
        gpus = {site.device for site in sites} - {"cpu"}
        streams = {gpu: torch.cuda.current_stream(gpu).cuda_stream for gpu in gpus}
        self._pending.extend((site, streams.get(site.device)) for site in sites)
        self._helpers = [helper for helper in self._helpers if helper.is_alive()]
        wanted = min((os.cpu_count() or 1) - 1, _MOST_THREADS, len(self._pending))
        # Python's pools refuse work once the main thread has ended, and some releases refuse threads too.
        with contextlib.suppress(RuntimeError):
            while len(self._helpers) < wanted:
                (helper := threading.Thread(target=self._work)).start()
                self._helpers.append(helper)

    @contextlib.contextmanager
    def finishing(self, is_tuned: bool) -> Iterator[None]:
        """All is compiled when the block has ended, or before it begins where kernels are timed."""
        try:
            if is_tuned:
                self._finish()
            yield
            self._finish()
        finally:
            self._pending.clear()

    def _work(self) -> None:
        # A region that fails here fails again when it is called, where the caller gets the error.
        with contextlib.suppress(IndexError, Error):
            while True:
                site, stream = self._pending.popleft()
                site.prepare(site.inputs, stream)

    def _finish(self) -> None:
        self._work()
        for helper in self._helpers:
            helper.join()
