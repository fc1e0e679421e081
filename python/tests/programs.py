"""Seeded random PyTorch programs, as source text, with their inputs.

The data are small multiples of a quarter, so that most values are exact in any order. A step, a kink or a tie
is applied only to values that are, since it would turn a rounding into a difference.
"""

import random
import re
import types
import warnings

import torch
import torch.nn.functional as F

RATES = [0.25, -0.75]
FLOATS = [torch.float32] * 5 + [torch.float64] * 2
OTHERS = [torch.int64, torch.int32, torch.uint8, torch.bool]
HALVES = [torch.float16, torch.bfloat16]

# In a template, `a`, `b` and `c` are tensors, `d` and `e` axes of `a`, `n` a number and `t` a dtype.
EXACT = """
{a} + {b};{a} - {b};{a} * {b};{a} * {n};{n} - {a};{a} + {n};{n} * {a};-{a};{a} / 2;{a}.square()
torch.add({a}, {b}, alpha=2);torch.addcmul({a}, {b}, {c});torch.addcmul({a}, {b}, {c}, value={n})
{a}.to({t});{a}.type_as({b});{a}.clone();{a}.contiguous();{a}.clone(memory_format=torch.contiguous_format)
{a}.detach();{a}.contiguous(memory_format=torch.channels_last);{a}.sum({d});{a}.sum()
{a}.sum({d}, keepdim=True);{a}.flip({d});{a}.roll(1, {d});torch.cat([{a}, {b}], {d})
torch.stack([{a}, {a} * 2], {d});F.pad({a}, (1, 2), value={n});{a}.tril();torch.zeros_like({a})
torch.full_like({a}, {n});{a}.new_ones({a}.shape);{a}.repeat([2] + [1] * ({a}.ndim - 1))
{a} + torch.arange({a}.shape[-1], device={a}.device);{a} * torch.tensor(0.5);Reversed.apply({a})
Scaled.apply({a}, {b});{a} * 2 if settings.flag else {a} + 1;{a} + {a}.requires_grad
{a} * {a}.is_contiguous();{a} * held;{a} + settings.weight;{a}.t();{a}.transpose({d}, {e})
{a}.movedim({d}, {e});{a}.unsqueeze({d});{a}.squeeze();{a}.reshape(-1);{a}.flatten(1);{a}.view({a}.shape)
{a}[0];{a}[-1];{a}[1:];{a}[..., ::2];{a}[:, :1];{a}[None];{a}.narrow({d}, 1, 1);{a}.diagonal()
{a}.expand(2, *{a}.shape);{a}.expand_as({b});{a}.chunk(2, {d})[-1];{a}.unbind({d})[0];{a}.select({d}, 0)"""
STEPS = """
{a}.abs();{a}.relu();F.leaky_relu({a}, {n});{a}.clamp(0, {n});torch.maximum({a}, {b});{a} > {b}
{a} <= {n};{a} == {b};torch.where({a} > 0, {b}, {c});torch.where({a} > 0, {b}, {n})
{a}.masked_fill({b} > 0, {n});{a}.floor();{a}.sign();{a}.amax({d});{a}.max({d}).values;{a}.argmin({d})
({a} > 0).any({d});({a} // ({b}.abs() + 1)).detach();{a} % 2;F.hardtanh({a});F.max_pool2d({a}, 2, 1)
{a}.long();({a} > 0) & ({b} < 1);F.l1_loss({a}, {b}, reduction='none')"""
ROUNDED = """
{a}.sigmoid();{a}.tanh();{a}.sin();F.gelu({a});F.silu({a});F.logsigmoid({a});F.softplus({a});{a}.mean({d})
{a} / ({b} * {b} + 1);({a} * {a} + 1).sqrt();({a} * {a} + 1).log();{a}.softmax({d})
F.log_softmax({a}, {d});{a}.logsumexp({d});{a}.var({d}, correction=0)
F.layer_norm({a}, {a}.shape[-1:], eps=0.5);F.mse_loss({a}, {b});F.rms_norm({a}, {a}.shape[-1:], eps=0.5)
F.group_norm({a}, 1, eps=0.5);F.avg_pool2d({a}, 2, 1);torch.lerp({a}, {b}, {n})
F.batch_norm({a}, None, None, training=True, eps=0.5);torch.addcdiv({a}, {b}, {c} * {c} + 1.0)"""
UPDATES = """
{a} += {b};{a} -= {n} * {b};{a} *= {n};{a}.mul_({b});{a}.add_({b}, alpha={n});{a}.neg_();{a}.copy_({b})
{a}.zero_();{a}.fill_({n});{a}[0] = {n};{a}[..., -1] = {b}.sum();{a}[1:] *= 2;{a}[..., ::2] += 1
{a}.addcmul_({b}, {c}, value={n})"""
STEP_UPDATES = "{a}.relu_();{a}.clamp_(0, 1);{a}.masked_fill_({b} > 0, {n});F.relu({a}, inplace=True)"
ROUNDED_UPDATES = "{a}.tanh_();{a}.sigmoid_();{a} /= 3"
KINDS = [(EXACT, 9), (STEPS, 3), (ROUNDED, 3), (UPDATES, 4), (STEP_UPDATES, 1), (ROUNDED_UPDATES, 1)]


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return -g


class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x)
        return x * 2 + y.sum().to(x.dtype)

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0], None


class Program:
    def __init__(self, seed, device="cpu"):
        self.seed, self.device = seed, device
        rng = random.Random(seed)
        self._shape = [rng.choice([1, 2, 2, 3, 3, 4, 5, 9, 12]) for _ in range(rng.randint(1, 4))]
        self._dtypes = FLOATS + OTHERS * (rng.random() < 0.4) + HALVES * 2 * (rng.random() < 0.25)
        self.count = rng.randint(1, 3)
        self.lines, self.names = [], [f"x{number}" for number in range(self.count)]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._write(rng)

    def source(self):
        parameters = ", ".join([*self.names[: self.count], "rate"])
        body = "".join(f"        {line}\n" for line in [*self.lines, f"return {', '.join(self.results)},"])
        return (
            "def make(settings, held, scale):\n"
            "    def change(new):\n        nonlocal scale\n        scale = new\n"
            f"    def program({parameters}):\n{body}    return program, change\n"
        )

    def instance(self):
        """A new function, what it closes over, and what changes that between calls."""
        rng = random.Random(f"{self.seed} outside")
        held, weight = (self._tensor(rng, self._shape[-1:], torch.float32) for _ in range(2))
        settings = types.SimpleNamespace(flag=True, shift=1, weight=torch.nn.Parameter(weight))
        namespace = {"torch": torch, "F": F, "Reversed": Reversed, "Scaled": Scaled, "__name__": __name__}
        exec(compile(self.source(), f"<program {self.seed}>", "exec"), namespace)
        function, rescale = namespace["make"](settings, held, 0.5)

        def change():
            settings.flag, settings.shift = False, 2
            settings.weight = torch.nn.Parameter(-weight)
            held.neg_()
            rescale(-0.5)

        return function, settings, change

    def inputs(self):
        """The arguments, and the leaves that they come from."""
        rng, arguments, leaves = random.Random(f"{self.seed} inputs"), [], []
        for _ in range(self.count):
            shape = [1 if rng.random() < 0.12 else extent for extent in self._shape]
            shape = shape[rng.choice([0, 0, 0, 0, 1, len(shape)]) :]
            x = self._tensor(rng, shape, rng.choice(self._dtypes))
            if x.is_floating_point() and rng.random() < 0.6:
                leaves.append(x.requires_grad_())
                x = x.clone() if rng.random() < 0.4 else x
            arguments.append(x)
        return arguments, leaves

    def _tensor(self, rng, shape, dtype):
        order = rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.5 else range(len(shape))
        strides, reach = [0] * len(shape), 1
        for axis in reversed(order):
            strides[axis] = reach * rng.choice([1] * 7 + [2]) + (rng.random() < 0.05)
            reach = strides[axis] * shape[axis]
        offset = rng.choice([0, 0, 1, 3])
        generator = torch.Generator().manual_seed(rng.getrandbits(32))
        values = torch.randint(-8, 9, [offset + reach], generator=generator)
        values = values / 4 if dtype.is_floating_point else values % 2 if dtype is torch.bool else values % 4
        return values.to(self.device, dtype).as_strided(shape, strides, offset).detach()

    def _variables(self):
        """All variables after an eager run of the lines so far, and after another with other numbers."""
        self.results = self.names
        (function, _, change), runs = self.instance(), []
        for rate in RATES:
            values = function(*self.inputs()[0], rate)
            # Autograd refuses some views only when they are used.
            runs.append({name: (x + x, x.detach())[1] for name, x in zip(self.names, values, strict=True)})
            change()
        return runs[0] | {f"later {name}": x for name, x in runs[1].items()}

    def _write(self, rng):
        variables, rounded, wanted = self._variables(), set(), rng.randint(2, 8)
        self.magnitude, self.eps = 1.0, 0.0
        self._note(variables)
        for _ in range(60):
            kind = rng.choices(*zip(*KINDS, strict=True))[0]
            template = rng.choice(re.split("[;\n]", kind.strip()))
            # Later variables are likelier, which makes chains.
            a, b, c = rng.choices(self.names, range(1, len(self.names) + 1), k=3)
            used = [name for key, name in zip("abc", (a, b, c), strict=True) if f"{{{key}}}" in template]
            is_update, is_rounded = kind in (UPDATES, STEP_UPDATES, ROUNDED_UPDATES), rounded & set(used)
            shares = {name for name in self.names if torch._C._is_alias_of(variables[name], variables[a])}
            is_step = kind in (STEPS, STEP_UPDATES) or re.search(r"to\(|type_as|copy_|\] = ", template)
            # Eager's own result is undefined where an update reads what it writes, or writes an element
            # twice.
            is_undefined = is_update and (shares & set(used[1:]) or 0 in variables[a].stride())
            if (is_step and is_rounded) or is_undefined:
                continue
            d, e = (rng.randrange(-variables[a].ndim, variables[a].ndim or 1) for _ in range(2))
            n = rng.choice(["2", "0.5", "rate", "rate * 2", "scale", "settings.shift"])
            text = template.format(a=a, b=b, c=c, d=d, e=e, n=f"({n})", t=rng.choice(self._dtypes))
            new = [] if is_update else [f"v{len(self.names)}"]
            statement = text if is_update else f"{new[0]} = {text}"
            lines = ["with torch.no_grad():", f"    {statement}"] if rng.random() < 0.12 else [statement]
            before = self.lines, self.names
            self.lines, self.names = self.lines + lines, self.names + new
            try:
                found = self._variables()
            except (RuntimeError, IndexError, ValueError, TypeError) as error:
                # A number that is out of range goes unchecked where no result depends on it.
                if rng.random() < 0.02 and "overflow" not in str(error):
                    break
                found = None
            if found is None or not all(map(_is_tame, found.values())):
                self.lines, self.names = before
                continue
            variables, changed = found, set(new) or shares
            self._note(variables)
            checked = [*changed, *(f"later {name}" for name in changed)]
            is_fine = all(torch.equal(x := variables[name].double() * 64, x.round()) for name in checked)
            if is_rounded or kind in (ROUNDED, ROUNDED_UPDATES) or not is_fine:
                rounded |= changed
            if len(self.lines) >= wanted:
                break
        self.results = [self.names[-1], *rng.sample(self.names, min(len(self.names), rng.randint(0, 2)))]

    def _note(self, variables):
        for x in variables.values():
            self.magnitude = max(self.magnitude, x.detach().double().abs().max().item() if x.numel() else 0)
            self.eps = max(self.eps, torch.finfo(x.dtype if x.is_floating_point() else torch.float32).eps)


def _is_tame(x):
    # A byte that has wrapped, or a negative float that has been cast to one, is far outside this.
    return x.numel() <= 20_000 and x.ndim <= 6 and bool((x.detach().double().abs() <= 100).all())
