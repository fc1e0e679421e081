"""The back end's lines, which go to Python's logger and to the log that `HOTFUSE_LOG` turns on."""

import functools
import logging
from collections import Counter
from collections.abc import Callable

import torch

from .. import _native
from .graph import Kind, Node

_log = logging.getLogger("hotfuse")


def note(line: str, level: int = logging.INFO, **facts: object) -> None:
    """Logs a line. The facts become attributes of its record."""
    _log.log(level, "%s", line, extra=facts)
    _native.log_info(line)


def report(role: str, nodes: list[Node], regions: int) -> Callable[[], None]:
    """What logs what was fused of a pass, and what was not."""
    work = [node for node in nodes if isinstance(node.target, torch._ops.OperatorBase)]
    fused = Counter(node.operation for node in work if node.kind is Kind.FUSED)
    left = Counter(node.operation for node in work if node.kind is Kind.OPAQUE)
    reasons = {node.operation: f" ({node.refusal})" for node in work if node.refusal}

    def listed(counts: Counter[str], notes: dict[str, str]) -> str:
        return ", ".join(f"{n} {name}{notes.get(name, '')}" for name, n in counts.most_common()) or "nothing"

    line = (
        f"{role}: fused into {regions} regions: {listed(fused, {})}; left to PyTorch: {listed(left, reasons)}"
    )
    return functools.partial(note, line, fused=fused, left=left, regions=regions)
