"""Makes a trace into a workload that moves the same elements between the same addresses."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from hotfuse import _native

from . import inputs, strides, text
from .gradients import with_plain_gradients
from .simplify import simplified
from .trace import Shape, Trace, Value, in_order, rewritten


@dataclass(frozen=True)
class Workload:
    program: str
    # Each input's name, and its description as on the command line.
    inputs: tuple[tuple[str, str], ...]
    fewest_bytes: int
    tensor_bytes: int
    # For each input, the number of the region's input whose memory it stands for.
    sources: tuple[int, ...] = field(compare=False)

    def toml(self, name: str) -> str:
        """Its table in a workload file."""
        program = f'"""\n{self.program}\n"""' if "\n" in self.program else json.dumps(self.program)
        described = ", ".join(f'{key} = "{description}"' for key, description in self.inputs)
        lines = [f"[{name}]", f"program = {program}", f"inputs = {{ {described} }}"]
        if self.fewest_bytes != self.tensor_bytes:
            lines.append(f"bytes = {self.fewest_bytes}")
        return "\n".join(lines)


def workload(trace: Trace) -> Workload:
    """Its outputs are the trace's, in order, and each has the same contents in memory."""

    def with_strides(x: Value) -> Value:
        return strides.strided(x, trace.input_strides[x.args[0]]) if x.operation == "input" else x

    outputs = with_plain_gradients(simplified(rewritten(trace.outputs, with_strides)))
    outputs = inputs.with_spread_indices(outputs)
    outputs = _laid_out(outputs, trace.output_strides)
    program, named = text.program(outputs)
    positive = inputs.positive(outputs)
    described = [
        (name, f"{x.dtype}[{','.join(map(str, x.shape))}]{'+' * (x in positive)}{x.kwargs['layout']}")
        for name, x in named.items()
    ]
    tensor_bytes = sum(map(inputs.size, [*named.values(), *outputs]))
    sources = tuple(x.args[0] for x in named.values())
    return Workload(program, tuple(described), inputs.fewest_bytes(outputs), tensor_bytes, sources)


def _laid_out(outputs: Sequence[Value], wanted: Sequence[Shape]) -> list[Value]:
    """For each output, the first of its forms that hotfuse allocates as the model does."""
    forms = [strides.output_forms(y, given) for y, given in zip(outputs, wanted, strict=True)]
    chosen = [next(each) for each in forms]
    while True:
        views = inputs.in_the_shapes_read(simplified([y for y, _ in chosen]))
        found = [_stored(y, given) for y, (_, given) in zip(views, chosen, strict=True)]
        pairs = enumerate(zip(chosen, _allocated(found), strict=True))
        wrong = [
            number for number, ((y, given), ours) in pairs if not strides.are_alike(y.shape, given, ours)
        ]
        if not wrong:
            return found
        for number in wrong:
            chosen[number] = next(forms[number])


def _stored(y: Value, given: Shape) -> Value:
    """PyTorch would return a view, or keep an operand's order, where the model needs a row-major tensor."""
    if y.operation == "input":
        return y.then("clone", shape=y.shape)
    is_reordered = any(x.operation == "permute" or x.kwargs.get("layout") for x in in_order([y]))
    is_row_major = len(y.shape) > 1 and strides.are_alike(y.shape, given, strides.dense_strides(y.shape, ""))
    must_copy = is_row_major and (is_reordered or y.operation in ("expand", "getitem"))
    return y.then("contiguous", shape=y.shape) if must_copy else y


def _allocated(outputs: Sequence[Value]) -> list[Shape]:
    """The strides that hotfuse gives the outputs of their program."""
    program, named = text.program(outputs)
    parsed = _native.Text(program)
    given = [named[name] for name in parsed.inputs]
    layouts = [(x.dtype, x.shape, strides.dense_strides(x.shape, x.kwargs["layout"])) for x in given]
    prepared = _native.Function().prepare(lambda *xs: parsed.inline(xs), "reference", layouts, [], None)
    by_name = dict(zip(parsed.outputs, prepared.outputs, strict=True))
    return [by_name[f"y{number}"][2] or () for number in range(len(outputs))]
