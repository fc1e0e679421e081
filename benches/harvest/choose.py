"""Chooses a model's workloads, so that each model weighs the same and shows all the kinds that it has."""

import itertools
import re
from collections.abc import Iterable

from .workload import Workload

MOST_OF_A_MODEL = 16
LEAST_BYTES = 10**6
# A GPU's benchmark holds six sets of the tensors.
MOST_BYTES = 3 << 30


def chosen(workloads: Iterable[Workload], earlier: set[Workload]) -> set[Workload]:
    """Each kind gives one workload in turn, until there are enough. None is among the `earlier` ones."""
    kinds: dict[frozenset[str], list[Workload]] = {}
    for workload in dict.fromkeys(workloads):
        fits = workload.fewest_bytes >= LEAST_BYTES and workload.tensor_bytes <= MOST_BYTES
        if fits and workload.inputs and workload not in earlier:
            kinds.setdefault(_kind(workload), []).append(workload)
    by_traffic = sorted(kinds.values(), key=lambda kind: -sum(each.fewest_bytes for each in kind))
    turns = itertools.zip_longest(*map(_spread, by_traffic))
    return set([workload for turn in turns for workload in turn if workload][:MOST_OF_A_MODEL])


def _kind(workload: Workload) -> frozenset[str]:
    """The functions that it calls, but for those that only rename or convert elements."""
    return frozenset(re.findall(r"(\w+)\(", workload.program)) - {"cast", "reshape", "expand", "contiguous"}


def _spread(kind: list[Workload]) -> list[Workload]:
    """The one of median size first, and then the largest and the smallest of the rest by turns."""
    rest = sorted(kind, key=lambda workload: workload.fewest_bytes)
    order = [rest.pop(len(rest) // 2)]
    while rest:
        order.append(rest.pop(-(len(order) % 2)))
    return order
