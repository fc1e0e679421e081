"""What `torch.compile`'s `mode` and `options` ask of the back end. They are spelt as for Inductor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from .._native import Error


@dataclass(frozen=True)
class Settings:
    """How to compile one graph."""

    cuda_graphs: bool = False
    tuned: bool = False


_MODES = {
    "default": Settings(),
    "reduce-overhead": Settings(cuda_graphs=True),
    "max-autotune": Settings(cuda_graphs=True, tuned=True),
    "max-autotune-no-cudagraphs": Settings(tuned=True),
}
_OPTIONS = {"triton.cudagraphs": "cuda_graphs", "max_autotune": "tuned"}


def read(mode: str | None, options: Mapping[str, object] | None) -> Settings:
    """Refuses whatever the back end would not act on."""
    if mode and mode not in _MODES:
        raise Error(f"the hotfuse back end has no mode {mode!r}: it has {', '.join(map(repr, _MODES))}")
    settings = _MODES[mode or "default"]
    for name, value in (options or {}).items():
        field = _OPTIONS.get(name.replace("-", "_"))
        if field is None:
            known = " and ".join(map(repr, _OPTIONS))
            raise Error(f"the hotfuse back end has no option {name!r}: it has {known}")
        if not isinstance(value, bool):
            raise Error(f"the option {name!r} must be True or False, not {value!r}")
        settings = replace(settings, **{field: value})
    return settings
