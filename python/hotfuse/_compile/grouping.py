"""Gathers fused nodes into few regions, and orders those among PyTorch's operations.

A fused node waits in a group with those that it reads, until an operation of PyTorch's needs one of their
values. No group depends on another, so no order has a cycle. Within a region, hotfuse draws the kernels.
"""

import heapq
import operator

from .classify import mutates
from .graph import Group, Kind, Node

# All that passes between a region's kernels is allocated at once, and so are its outputs.
_MOST_NODES = 256


def group(nodes: list[Node]) -> list[Node | Group]:
    """PyTorch's nodes and the regions, in the order in which they run. Views are in neither."""
    return _Grouping(nodes).steps


def _needs(node: Node) -> list[Node]:
    """What must run before a node, or in its region."""
    needed = [source.base for source in node.inputs if source.kind is not Kind.KNOWN]
    if node.is_store:
        needed += [each for each in node.args[0].readers() if each is not node and each.op != "output"]
    return needed


def _is_barrier(node: Node) -> bool:
    """Whether nothing may move across a node. One that is there only for its effect may switch streams."""
    has_effect = not node.users and getattr(node.target, "namespace", "aten") not in ("aten", "prims")
    return node.op == "output" or (node.kind is Kind.OPAQUE and (mutates(node) or has_effect))


class _Grouping:
    def __init__(self, nodes: list[Node]) -> None:
        self.steps: list[Node | Group] = []
        self._done: set[Node] = set()
        self._waiting: dict[Node, Group] = {}
        # Groups that have grown since the last region, and so may have become complete.
        self._grown: list[Node] = []
        self._barriers = [node for node in reversed(nodes) if _is_barrier(node)]

        for node in nodes:
            if node.kind is Kind.FUSED and node not in self._done and node not in self._waiting:
                self._join(node)
            elif node.kind is Kind.OPAQUE or node.op == "placeholder":
                is_barrier = node is self._barriers[-1]
                self._run(self._groups_of(list(self._waiting) if is_barrier else _needs(node)))
                self.steps.append(node)
                self._done.add(node)
                if is_barrier:
                    self._barriers.pop()

    def _groups_of(self, nodes: list[Node]) -> list[Group]:
        return list({id(found): found for node in nodes if (found := self._waiting.get(node))}.values())

    def _join(self, node: Node) -> None:
        groups = self._groups_of(_needs(node))
        if sum(map(len, groups)) >= _MOST_NODES:
            self._run(groups)
            if node in self._done:
                return
            groups = []
        joined = [member for each in groups for member in each] + [node, *node.parts]
        self._waiting.update(dict.fromkeys(joined, joined))
        self._grown.append(node)

    def _run(self, groups: list[Group]) -> None:
        if not groups:
            return
        # A group that only the graph's output waits for would keep its inputs alive until then.
        complete = [each for each in self._groups_of(self._grown) if self._is_complete(each)]
        self._grown.clear()
        regions: dict[str, list[Group]] = {}
        for each in self._groups_of([each[0] for each in groups + complete]):
            device = next(member.tensor.device for member in each if member.tensor)
            on_device = regions.setdefault(device, [[]])
            if on_device[-1] and len(on_device[-1]) + len(each) > _MOST_NODES:
                on_device.append([])
            on_device[-1] += each
        for members in (members for on_device in regions.values() for members in on_device):
            for member in members:
                del self._waiting[member]
            members += self._followers(members)
            self._done.update(members)
            self.steps.append(sorted(members, key=lambda member: member.index))

    def _is_complete(self, members: Group) -> bool:
        readers = (reader for member in members for reader in member.readers())
        return all(reader.op == "output" or self._waiting.get(reader) is members for reader in readers)

    def _followers(self, members: Group) -> Group:
        """The later nodes that can use a region's values while they are in registers."""
        inside, added = set(members), []
        pending = [(reader.index, id(reader), reader) for member in members for reader in member.readers()]
        heapq.heapify(pending)
        while pending and len(inside) < _MOST_NODES:
            node = heapq.heappop(pending)[-1]
            is_free = node.kind is Kind.FUSED and node not in inside and node not in self._waiting
            if not is_free or node.index > self._barriers[-1].index:
                continue
            if all(needed in inside or needed in self._done for needed in _needs(node)):
                for member in [node, *node.parts]:
                    inside.add(member)
                    added.append(member)
                    for reader in member.readers():
                        heapq.heappush(pending, (reader.index, id(reader), reader))
        stores = any(node.is_store for node in added)
        for node in reversed(added):
            # A store may have been let in because this node, which reads the old value, comes with it.
            is_bound = stores and any(source.base.op == "placeholder" for source in node.inputs)
            if not is_bound and _is_better_later(node, inside):
                inside.remove(node)
        return [node for node in added if node in inside]


def _is_better_later(node: Node, region: set[Node]) -> bool:
    """Whether a node shrinks nothing, and only later regions read it, which can compute it themselves."""
    if not node.tensor or node.is_store or node.target is operator.getitem:
        return False
    if any(source.tensor and source.tensor.count > node.tensor.count for source in node.inputs):
        return False
    return all(reader.kind is Kind.FUSED and reader not in region for reader in node.readers())
