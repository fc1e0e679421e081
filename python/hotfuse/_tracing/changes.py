"""What a body has changed in the containers and objects that it could reach."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._body import instances
from .._expr import Expr
from .reach import contents_of
from .reads import Reads
from .slots import ABSENT, Slot

# Takes an object, a key and a value. `ABSENT` deletes.
Setter = Callable[[Any, Any, Any], None]


class Change(NamedTuple):
    """One item or attribute that has a new value."""

    holder: Slot
    setter: Setter
    key: Any
    old: Any
    new: Any

    @property
    def is_to_a_copy(self) -> bool:
        """Whether the user's own object is still as it was."""
        return self.holder.live is not self.holder.value

    def undo(self) -> None:
        """Puts the old value back."""
        self.setter(self.holder.live, self.key, self.old)


def _set_item(holder: Any, key: Any, value: Any) -> None:
    if value is ABSENT:
        del holder[key]
    else:
        holder[key] = value


def _set_attribute(holder: Any, name: str, value: Any) -> None:
    # Any `__setattr__` of the user's has run already, and this is what it came to.
    base = type if isinstance(holder, type) else object
    if value is ABSENT:
        base.__delattr__(holder, name)
    else:
        base.__setattr__(holder, name, value)


def _set_items(holder: Any, _: None, items: Any) -> None:
    holder.clear()
    (holder.update if isinstance(holder, set | dict) else holder.extend)(items)


def _append(holder: Any, _: None, items: Any) -> None:
    # A slice undoes it.
    holder.__delitem__(items) if isinstance(items, slice) else holder.extend(items)


def _is_same(old: Any, new: Any) -> bool:
    if isinstance(old, tuple) and type(old) is type(new):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return old is new or (
        type(old) is type(new) and type(old) in (int, float, str) and repr(old) == repr(new)
    )


def changes(reads: Reads) -> list[Change]:
    """All differences from what the body was given."""
    return [
        change
        for slot in reads.slots
        for change in _differences(slot, reads)
        if not _is_same(change.old, change.new)
    ]


def _differences(slot: Slot, reads: Reads) -> Iterator[Change]:
    live, before = slot.live, slot.before
    for name in slot.members:
        yield Change(slot, _set_attribute, name, slot.children[name].value, getattr(slot.value, name, ABSENT))
    if slot.is_log:
        if instances(live[len(before) :], Expr):
            yield Change(slot, _append, None, slice(len(before), None), live[len(before) :])
    elif isinstance(live, types.CellType):
        for name in slot.before.keys() - slot.tallies:
            yield Change(slot, _set_attribute, "cell_contents", before[name], contents_of(live))
    elif isinstance(live, dict | types.MappingProxyType):
        now = dict(live.items())
        if live is not slot.value and [key for key in before | now if key in now] != list(now):
            yield Change(slot, _set_items, None, list(before.items()), list(now.items()))
            return
        for key in before | now:
            is_read = key in slot.children or (key in reads.names() if slot.is_namespace else slot.is_whole)
            is_read |= slot.is_namespace and bool(slot.uses) and isinstance(now.get(key), Expr)
            if is_read and key not in slot.tallies:
                holder, setter = (slot.owner, _set_attribute) if slot.owner else (slot, _set_item)
                yield Change(holder, setter, key, before.get(key, ABSENT), now.get(key, ABSENT))
    elif isinstance(live, list | deque | set):
        is_same = live == before if isinstance(live, set) else list(map(id, live)) == list(map(id, before))
        if not is_same:
            yield Change(slot, _set_items, None, before, list(live))
