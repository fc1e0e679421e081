"""Says where a fused function is not fused."""

import functools
import logging

_log = logging.getLogger("hotfuse")


@functools.lru_cache(1024)
def report(line: str) -> None:
    """Logs a line as a warning, the first time that it comes."""
    _log.warning("%s", line)
