//! Random graphs whose results do not depend on the order of any sum, so that they compare exactly.

use hotfuse_ir::graph::{Graph, NodeId, Reduction, Shape, element_count};
use hotfuse_ir::problem::Layout;
use hotfuse_ir::{DType, Scalar, ScalarOp, ScalarOp::*};

use super::checks::Trap;
use super::layout;
use super::recipe::Draw;
use super::sizes::SIZES;

const DTYPES: [DType; 14] = {
    use DType::*;
    [F32, F32, F32, F32, BF16, BF16, F16, F64, I32, I64, U8, I8, I16, Bool]
};
const EXTENTS: [u64; 48] = [
    1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 13, 16, 16, 17, 24, 31, 32, 33, 48, 49, 56, 63, 64, 65, 96, 100,
    127, 128, 129, 250, 256, 257, 384, 513, 768, 1000, 1024, 1031, 2048, 3136, 4096, 5003, 8192, 16384,
    20011, 50257,
];
/// No input's values are larger.
pub const INPUT_BOUND: i64 = 5;

/// A node, with what is known of its values.
#[derive(Clone, Copy)]
pub struct Value {
    pub node: NodeId,
    /// The finite values are integers of at most this magnitude. It is infinite if that is not known.
    pub bound: f64,
    /// Whether the sign of a zero is unspecified.
    pub loose_zero: bool,
    /// The error that it may have. Only an output may have any.
    pub slack: f64,
}

/// A graph that grows one step at a time.
#[derive(Default)]
pub struct Maker {
    pub graph: Graph,
    pub draw: Draw,
    /// About the most elements that a tensor may have.
    pub budget: u64,
    /// Whether the first input starts with one of the [outer sizes](super::sizes).
    pub has_outer_size: bool,
    pub inputs: Vec<(NodeId, Layout)>,
    pub params: Vec<Scalar>,
    pub traps: Vec<Trap>,
    /// The result of each step, and whether a later step has used it.
    pub values: Vec<(Value, bool)>,
    /// Values that are outputs whatever follows.
    pub kept: Vec<Value>,
    /// Those of them that go back into an input, as running statistics do, with that input's number.
    pub updates: Vec<(NodeId, usize)>,
    /// Values within a step that count as results of their own, so their sums are as exact as their dtype.
    pub declared: Vec<NodeId>,
}

impl Maker {
    pub fn begin(&mut self) {
        self.budget =
            self.draw.pick(&[200, 200, 200, 200, 1200, 1200, 1200, 1200, 5000, 5000, 17_000, 55_000]);
        let mut shape = Shape::new();
        let rank = self.draw.pick(&[1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 0]);
        let fitting = SIZES.partition_point(|&size| size <= self.budget >> rank.max(1) >> 1);
        shape.extend(self.has_outer_size.then(|| self.draw.pick(&SIZES[..fitting.max(1)])));
        let outer = shape.len();
        for left in (0..rank).rev().skip(outer) {
            let room = self.budget / element_count(&shape).max(1) / (1 << left);
            let extent = self.extent(room);
            shape.insert(outer + self.draw.index(shape.len() + 1 - outer), extent);
        }
        let dtype = self.draw.pick(&DTYPES);
        let first = self.input(dtype, &shape);
        self.values.push((first, false));
    }

    pub fn step(&mut self) {
        let (x, before) = (self.earlier(), self.graph.ids().len());
        let result = match self.draw.below(35) {
            0..=4 => self.binary(x),
            5 => self.unary(x),
            6 => {
                let dtype = self.draw.pick(&DTYPES);
                self.cast(x, dtype)
            }
            7..=9 => self.masked(x),
            10..=18 => self.view(x),
            19..=21 => self.windows(x),
            22..=24 => {
                let reduced = self.reduction(x);
                self.squeezed(reduced)
            }
            25..=28 => {
                let reduced = self.reduction(x);
                self.combined(x, reduced)
            }
            29 => {
                let reduced = self.reduction(x);
                self.kept.push(reduced);
                x
            }
            30 => self.with_running_total(x),
            31 => self.standardised(x),
            _ => {
                let picked = self.gathered(x);
                match self.draw.below(3) {
                    0 if self.shape(picked).iter().zip(&self.shape(x)).all(|(a, b)| a <= b) => {
                        self.combined(x, picked)
                    }
                    _ => self.squeezed(picked),
                }
            }
        };
        let modest = self.graph[result.node].len() <= 2 * self.budget
            && self.graph.ids().skip(before).all(|id| self.graph[id].len() <= 10 * self.budget);
        self.values.push((if modest { result } else { x }, false));
    }

    pub fn extent(&mut self, room: u64) -> u64 {
        let fitting = EXTENTS.partition_point(|&extent| extent <= room.max(1));
        // The larger of two, or most tensors would be far below their budget.
        EXTENTS[self.draw.index(fitting).max(self.draw.index(fitting))]
    }

    pub fn shape(&self, x: Value) -> Shape {
        self.graph[x.node].shape.clone()
    }

    pub fn dtype(&self, x: Value) -> DType {
        self.graph[x.node].dtype
    }

    pub fn earlier(&mut self) -> Value {
        let back = if self.draw.one_in(4) { self.draw.index(self.values.len()) } else { 0 };
        let (value, used) = self.values.iter_mut().nth_back(back).unwrap();
        *used = true;
        *value
    }

    pub fn exact(&self, node: NodeId, bound: f64) -> Value {
        let bound = match self.graph[node].dtype.int_range() {
            Some((low, high)) if low == 0 || bound >= high as f64 => (high as f64).max(-(low as f64)),
            _ => bound,
        };
        Value { node, bound, loose_zero: false, slack: 0.0 }
    }

    pub fn input(&mut self, dtype: DType, shape: &[u64]) -> Value {
        let node = self.graph.input(self.inputs.len(), dtype, shape);
        self.inputs.push((node, layout::random(&mut self.draw, dtype, shape, true)));
        self.exact(node, INPUT_BOUND as f64)
    }

    pub fn constant(&mut self, dtype: DType, value: i64) -> Value {
        let node = self.graph.constant(Scalar::int(dtype, value), &[]);
        self.exact(node, value.abs() as f64)
    }

    pub fn iota(&mut self, dtype: DType, shape: &[u64], axis: usize) -> Value {
        let node = self.graph.iota(dtype, shape, axis);
        self.exact(node, shape[axis] as f64)
    }

    /// A 0-d value of any origin.
    pub fn scalar(&mut self, dtype: DType) -> Value {
        let value = self.draw.pick(&[0, 2, -3, 1]);
        let scalar = match self.draw.below(6) {
            0..=2 => return self.constant(dtype, value),
            3 => return self.input(dtype, &[]),
            4 => self.graph.size(value.unsigned_abs()),
            _ => {
                let wide = self.draw.pick(&[DType::F64, DType::I64, DType::Bool]);
                self.params.push(Scalar::int(wide, value));
                self.graph.param(self.params.len() - 1, wide)
            }
        };
        self.cast(self.exact(scalar, 3.0), dtype)
    }

    /// Something that broadcasts to the shape of `x`, and has its dtype.
    pub fn partner(&mut self, x: Value) -> Value {
        let (shape, dtype) = (self.shape(x), self.dtype(x));
        let partner = match self.draw.below(8) {
            0 | 1 => self.input(dtype, &shape),
            2 => self.scalar(dtype),
            3 if !shape.is_empty() => {
                let (axis, index) = (self.draw.index(shape.len()), self.draw.pick(&[DType::I32, DType::I64]));
                self.iota(index, &shape, axis)
            }
            4 | 5 => {
                let fits = |other: &Shape| {
                    other.len() <= shape.len()
                        && other.iter().rev().zip(shape.iter().rev()).all(|(&a, &b)| a == b || a == 1)
                };
                let earlier: Vec<Value> = self
                    .values
                    .iter()
                    .map(|&(value, _)| value)
                    .filter(|&value| fits(&self.shape(value)))
                    .collect();
                if earlier.is_empty() { x } else { self.draw.pick(&earlier) }
            }
            _ => {
                let part: Shape =
                    shape.iter().map(|&extent| if self.draw.one_in(2) { extent } else { 1 }).collect();
                let stored = if self.draw.one_in(4) { self.draw.pick(&DTYPES) } else { dtype };
                self.input(stored, &part)
            }
        };
        self.cast(partner, dtype)
    }

    pub fn cast(&mut self, x: Value, dtype: DType) -> Value {
        let node = self.graph.cast(x.node, dtype);
        let bound = if dtype.is_half() && x.bound > 256.0 { x.bound * 1.01 } else { x.bound };
        // Infinities saturate.
        let bound = if self.dtype(x).is_float() && !dtype.is_float() { f64::INFINITY } else { bound };
        Value { loose_zero: x.loose_zero && dtype.is_float(), ..self.exact(node, bound) }
    }

    /// `x` in a dtype that has arithmetic.
    pub fn numeric(&mut self, x: Value) -> Value {
        match self.dtype(x) {
            DType::F16 | DType::BF16 => self.cast(x, DType::F32),
            DType::Bool => self.cast(x, DType::I32),
            _ => x,
        }
    }

    pub fn apply(&mut self, op: ScalarOp, operands: &[Value]) -> Value {
        let nodes: Vec<NodeId> = operands.iter().map(|x| x.node).collect();
        let node = self.graph.apply(op, &nodes);
        let (a, b) = (operands[0].bound, operands[operands.len() - 1].bound);
        let float = self.graph[node].dtype.is_float();
        let bound = match op {
            Select => operands[1].bound.max(b),
            Add | Sub => a + b,
            Mul => a.max(1.0) * b.max(1.0),
            Fma => a.max(1.0) * operands[1].bound.max(1.0) + b,
            Rem if a.is_finite() && b.is_finite() => a.min(b),
            Neg | Abs | Max | Min | CopySign | Floor | Ceil | Round | Trunc => a.max(b),
            _ => f64::INFINITY,
        };
        let loose_zero = float && (matches!(op, Max | Min) || operands.iter().any(|x| x.loose_zero));
        Value { loose_zero, ..self.exact(node, bound) }
    }

    /// `x` with every zero positive.
    fn firm(&mut self, x: Value) -> Value {
        if !x.loose_zero {
            return x;
        }
        let zero = self.constant(self.dtype(x), 0);
        Value { loose_zero: false, ..self.apply(Add, &[x, zero]) }
    }

    /// `x`, changed if need be to hold integers of at most this magnitude, or 6.
    pub fn tame(&mut self, x: Value, bound: f64) -> Value {
        if x.bound <= bound.max(6.0) {
            return x;
        }
        let whole = if self.dtype(x).is_float() { self.apply(Floor, &[x]) } else { x };
        let seven = self.constant(self.dtype(x), 7);
        Value { bound: 6.0, ..self.apply(Rem, &[whole, seven]) }
    }

    /// `x` as numbers of which `count` add up exactly.
    pub fn summable(&mut self, x: Value, count: u64) -> Value {
        let x = self.numeric(x);
        if self.dtype(x).is_float() { self.tame(x, 16e6 / count as f64) } else { x }
    }

    /// A half type is usually rounded again after each operation.
    fn restored(&mut self, x: Value, dtype: DType) -> Value {
        if dtype.is_half() && !self.draw.one_in(4) { self.cast(x, dtype) } else { x }
    }

    fn unary(&mut self, x: Value) -> Value {
        let wide = self.numeric(x);
        let mut ops = vec![Neg, Abs, Not, Sqrt, Floor, Ceil, Round, Trunc];
        ops.retain(|op| op.accepts(self.dtype(wide)));
        let op = self.draw.pick(&ops);
        let result = self.apply(op, &[wide]);
        self.restored(result, self.dtype(x))
    }

    fn binary(&mut self, x: Value) -> Value {
        let other = self.partner(x);
        self.combined(x, other)
    }

    pub fn combined(&mut self, x: Value, other: Value) -> Value {
        let wide = if self.dtype(x) == DType::Bool { x } else { self.numeric(x) };
        let other = self.cast(other, self.dtype(wide));
        let mut ops = vec![Add, Add, Sub, Sub, Mul, Mul, Max, Min, Div, Rem, Xor, And, Lt, Eq, CopySign, Fma];
        ops.extend([Shl, Shr, MulHigh, Philox(self.draw.below(4) as u8)]);
        ops.retain(|op| op.accepts(self.dtype(wide)));
        let op = self.draw.pick(&ops);
        let [a, b] = if self.draw.one_in(4) { [other, wide] } else { [wide, other] };
        let operands = match op {
            Div => vec![a, self.firm(b)],
            // The sign of a NaN is unspecified too.
            CopySign => {
                let (is_number, one) = (self.apply(Eq, &[b, b]), self.constant(self.dtype(b), 1));
                let sign = self.apply(Select, &[is_number, b, one]);
                vec![a, self.firm(sign)]
            }
            Fma => [a, b, a].map(|operand| self.tame(operand, 2000.0)).into(),
            _ => vec![a, b],
        };
        let result = self.apply(op, &operands);
        self.restored(result, self.dtype(x))
    }

    /// A choice between `x` and something else, by position or by value.
    pub fn masked(&mut self, x: Value) -> Value {
        let shape = self.shape(x);
        let op = self.draw.pick(&[Le, Lt, Eq, Ne]);
        let mut condition = if shape.is_empty() || self.draw.one_in(4) {
            let wide = self.numeric(x);
            let other = self.partner(wide);
            self.apply(op, &[wide, other])
        } else {
            self.position_test(op, &shape)
        };
        if !shape.is_empty() && self.draw.one_in(4) {
            let (second, op) = (self.position_test(Lt, &shape), self.draw.pick(&[And, Or, Xor]));
            condition = self.apply(op, &[condition, second]);
        }
        if self.draw.one_in(6) {
            condition = self.apply(Not, &[condition]);
        }
        let other = if self.draw.one_in(2) { self.partner(x) } else { self.scalar(self.dtype(x)) };
        let [a, b] = if self.draw.one_in(3) { [other, x] } else { [x, other] };
        self.apply(Select, &[condition, a, b])
    }

    fn position_test(&mut self, op: ScalarOp, shape: &[u64]) -> Value {
        let index = self.draw.pick(&[DType::I64, DType::I32]);
        let axes = [(); 2].map(|()| shape.len() - 1 - self.draw.index(shape.len()));
        let [mut left, right] = axes.map(|axis| self.iota(index, shape, axis));
        let operation = self.draw.pick(&[Add, Add, Sub, Mul, Div, Rem, Max, Min]);
        let amount = self.draw.pick(&[0, 1, 2, 3, -2, 8]);
        let amount = if self.draw.one_in(5) { self.scalar(index) } else { self.constant(index, amount) };
        left = self.apply(operation, &[left, amount]);
        let limit = self.draw.below(shape[axes[0]] + 1) as i64;
        let right = if axes[0] == axes[1] { self.constant(index, limit) } else { right };
        let operands = if self.draw.one_in(3) { [right, left] } else { [left, right] };
        self.apply(op, &operands)
    }

    fn axes(&mut self, rank: usize) -> Vec<usize> {
        match self.draw.below(6) {
            _ if rank == 0 => Vec::new(),
            0 | 1 => vec![rank - 1],
            2 => vec![self.draw.index(rank)],
            _ => (0..rank).filter(|_| !self.draw.one_in(3)).collect(),
        }
    }

    pub fn reduction(&mut self, x: Value) -> Value {
        let axes = self.axes(self.shape(x).len());
        self.reduced(x, &axes)
    }

    /// Any reduction of these axes, which stay with extent 1.
    pub fn reduced(&mut self, x: Value, axes: &[usize]) -> Value {
        use Reduction as R;
        let (shape, dtype) = (self.shape(x), self.dtype(x));
        let count: u64 = axes.iter().map(|&axis| shape[axis]).product();
        let kinds = [R::SUM, R::SUM, R::SUM, R::SUM, R::MAX, R::MAX, R::MIN, R::ARG_MAX, R::ARG_MIN, R::PROD];
        let kind = if self.draw.one_in(6) {
            self.draw.pick(&[R::MEAN, R::SQUARED_DEVIATIONS])
        } else {
            self.draw.pick(&kinds)
        };
        let ordered = if dtype.is_half() { self.numeric(x) } else { x };
        let result = match kind.name {
            "sum" => {
                let terms = self.summable(x, count);
                let node = self.graph.reduce(kind, &[terms.node], axes);
                self.exact(node, terms.bound * count as f64)
            }
            "prod" => {
                let wide = self.numeric(x);
                let [zero, one, minus_one] = [0, 1, -1].map(|value| self.constant(self.dtype(wide), value));
                let factors = match self.dtype(wide).is_float() {
                    false => self.apply(Or, &[wide, one]),
                    true if wide.bound.powf(count as f64) < 16e6 && count > 0 => wide,
                    true => {
                        let negative = self.apply(Lt, &[wide, zero]);
                        self.apply(Select, &[negative, minus_one, one])
                    }
                };
                let node = self.graph.reduce(kind, &[factors.node], axes);
                Value {
                    loose_zero: factors.loose_zero,
                    ..self.exact(node, factors.bound.max(1.0).powf(count as f64))
                }
            }
            "max" | "min" => {
                let node = self.graph.reduce(kind, &[ordered.node], axes);
                let bound = if count == 0 { f64::INFINITY } else { x.bound };
                Value { loose_zero: dtype.is_float(), ..self.exact(node, bound) }
            }
            "argmax" | "argmin" => {
                let index = self.draw.pick(&[DType::I64, DType::I32]);
                let mut position = self.constant(index, 0);
                for &axis in axes {
                    let (extent, along) =
                        (self.constant(index, shape[axis] as i64), self.iota(index, &shape, axis));
                    position = self.apply(Mul, &[position, extent]);
                    position = self.apply(Add, &[position, along]);
                }
                let node = self.graph.reduce(kind, &[ordered.node, position.node], axes);
                return self.exact(node, count as f64);
            }
            _ => self.whole_moment(kind, x, axes, count),
        };
        self.restored(result, dtype)
    }

    /// The mean, or the squared deviations taken out of their unit.
    pub fn moment(&mut self, kind: Reduction, x: Value, axes: &[usize]) -> Value {
        let [moment, unit] = [kind, Reduction::UNIT].map(|kind| {
            let node = self.graph.reduce(kind, &[x.node], axes);
            self.exact(node, 0.0)
        });
        let powers = if kind == Reduction::MEAN { 0 } else { 2 };
        (0..powers).fold(moment, |moment, _| self.apply(Mul, &[moment, unit]))
    }

    /// A moment times the count, which is an integer, and so is exact once rounded.
    fn whole_moment(&mut self, kind: Reduction, x: Value, axes: &[usize], count: u64) -> Value {
        let x = self.cast(x, if count > 40 { DType::F64 } else { DType::F32 });
        let x = self.tame(x, 6.0);
        let moment = self.moment(kind, x, axes);
        let size = self.graph.size(count);
        let size = self.cast(self.exact(size, 0.0), self.dtype(x));
        let scaled = self.apply(Mul, &[moment, size]);
        Value { bound: (6.0 * count as f64).powi(2), loose_zero: true, ..self.apply(Round, &[scaled]) }
    }

    /// Keeps as an output what a norm would compute from both moments in f32, which is not exact.
    fn standardised(&mut self, x: Value) -> Value {
        let (shape, single) = (self.shape(x), self.cast(x, DType::F32));
        let (axes, values) = (self.axes(shape.len()), self.tame(single, 6.0));
        let [mean, squares] =
            [Reduction::MEAN, Reduction::SQUARED_DEVIATIONS].map(|kind| self.moment(kind, values, &axes));
        let count = self.constant(DType::F32, axes.iter().map(|&axis| shape[axis] as i64).product());
        let (centred, variance) = (self.apply(Sub, &[values, mean]), self.apply(Div, &[squares, count]));
        let result = self.apply(Add, &[centred, variance]);
        self.kept.push(Value { slack: 1e-4, ..result });
        x
    }

    fn with_running_total(&mut self, x: Value) -> Value {
        let reduced = self.reduction(x);
        let (number, running) = (self.inputs.len(), self.input(self.dtype(reduced), &self.shape(reduced)));
        let updated = self.combined(running, reduced);
        self.kept.push(updated);
        self.updates.push((updated.node, number));
        if self.draw.one_in(2) { x } else { self.combined(x, reduced) }
    }

    fn squeezed(&mut self, x: Value) -> Value {
        let shape: Shape = self.shape(x).into_iter().filter(|&extent| extent != 1).collect();
        if self.draw.one_in(2) { Value { node: self.graph.reshape(x.node, &shape), ..x } } else { x }
    }
}
