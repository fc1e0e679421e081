//! Last steps that show what exact values in fresh memory cannot: how accurate a reduction is, in which order
//! it goes, and what a kernel assumes of an input that it overwrites.

use hotfuse_ir::graph::Reduction;
use hotfuse_ir::problem::Layout;
use hotfuse_ir::{DType, Scalar, ScalarOp::*};

use super::graph::{Maker, Value};
use super::layout;

const EPS: f64 = f32::EPSILON as f64;

impl Maker {
    /// Keeps one more output, which is made from an earlier value.
    pub fn end(&mut self) {
        let x = if self.draw.one_in(2) { self.values[0].0 } else { self.earlier() };
        let output = match self.draw.below(6) {
            0 | 1 => self.over_unread_input(x),
            2 => self.inexact_sum(x),
            3 | 4 => self.narrow_error_of_a_sum(x),
            _ => self.narrow_error_of_a_variance(x),
        };
        self.kept.insert(0, output);
    }

    /// Keeps a softmax, a `logsumexp`, or the logarithm of a running pair's sum.
    pub fn end_in_softmax(&mut self) {
        let x = if self.draw.one_in(2) { self.values[0].0 } else { self.earlier() };
        let (axes, x) = (self.long_axes(x).0, self.logits(x));
        let peak = self.of(Reduction::MAX, x, &axes);
        let output = match self.draw.below(3) {
            0 => {
                let [terms, total] = self.exponentials(x, peak, &axes);
                Value { slack: 8.0 * EPS, ..self.apply(Div, &[terms, total]) }
            }
            1 => {
                let [infinity, zero] = [f64::INFINITY, 0.0].map(|value| self.float(DType::F32, value));
                let size = self.apply(Abs, &[peak]);
                let is_finite = self.apply(Lt, &[size, infinity]);
                let shift = self.apply(Select, &[is_finite, peak, zero]);
                let total = self.exponentials(x, shift, &axes)[1];
                Value { slack: 32.0 * EPS, ..self.apply(Log, &[total]) }
            }
            _ => {
                let [peak, total] =
                    [Reduction::EXP_PEAK, Reduction::EXP_SUM].map(|part| self.of(part, x, &axes));
                self.kept.insert(0, Value { loose_zero: true, ..peak });
                Value { slack: 32.0 * EPS, ..self.apply(Log, &[total]) }
            }
        };
        self.kept.insert(0, output);
    }

    /// Keeps an operation on a transposed tensor and another, both with sides that are long enough to stage.
    pub fn end_in_transpose(&mut self) {
        let [rows, columns] = [(); 2].map(|()| self.draw.pick(&[33, 67, 35, 64, 72, 129, 5]));
        let (batch, dtype) = (self.draw.pick(&[1, 1, 3]), self.dtype(self.values[0].0));
        let (number, x) = (self.inputs.len(), self.input(dtype, &[batch, columns, rows]));
        self.inputs[number].1.strides = Layout::dense(&[batch, columns, rows]).strides;
        let transposed = Value { node: self.graph.permute(x.node, &[0, 2, 1]), ..x };
        let other = self.input(dtype, &[batch, rows, columns]);
        let y = self.combined(transposed, other);
        let y = if self.draw.one_in(3) { self.masked(y) } else { y };
        self.kept.insert(0, y);
    }

    /// Keeps work on narrow groups of columns, with some of: an operand that is transposed, one with a value for each
    /// group, a second round of reductions, and sums of columns.
    pub fn end_in_groups(&mut self) {
        let choices: [&[u64]; 4] = [&[1, 2, 3], &[33, 40, 70], &[2, 5, 8], &[2, 3, 4, 10, 16]];
        let shape = choices.map(|extents| self.draw.pick(extents));
        let dtype = self.draw.pick(&[DType::F32, DType::BF16, DType::F16, DType::I32]);
        let mut x = self.dense_integers(dtype, &shape);
        if self.draw.one_in(2) {
            let other = self.dense_integers(dtype, &[shape[0], shape[2], shape[3], shape[1]]);
            let other = Value { node: self.graph.permute(other.node, &[0, 3, 1, 2]), ..other };
            x = self.apply(Add, &[x, other]);
        }
        if self.draw.one_in(2) {
            let each = self.dense_integers(dtype, &[shape[0], 1, shape[2], 1]);
            x = self.apply(Sub, &[x, each]);
        }
        for _ in 0..self.draw.below(3) {
            let reduction = self.draw.pick(&[Reduction::SUM, Reduction::MAX]);
            x = self.tame(x, 6.0);
            let total = Value { bound: 1e4, loose_zero: true, ..self.of(reduction, x, &[1, 3]) };
            x = self.apply(Sub, &[x, total]);
            if self.draw.one_in(3) {
                self.kept.insert(0, total);
            }
        }
        if self.draw.one_in(2) {
            let terms = self.tame(x, 6.0);
            let columns = self.of(Reduction::SUM, terms, &[0, 1]);
            self.kept.insert(0, columns);
        }
        self.kept.insert(0, x);
    }

    /// Keeps work that reduces rows and their pieces in turn, and that may go over its input.
    pub fn end_in_pieces(&mut self) {
        let choices: [&[u64]; 3] = [&[1, 3, 9], &[2, 5, 16, 37], &[5, 8, 32, 50, 128]];
        let (shape, number) = (choices.map(|extents| self.draw.pick(extents)), self.inputs.len());
        let dtype = self.draw.pick(&[DType::F32, DType::BF16, DType::I32]);
        let (mut x, first) = (self.dense_integers(dtype, &shape), self.draw.below(2));
        for round in first..first + 2 + self.draw.below(3) {
            let reduction = self.draw.pick(&[Reduction::SUM, Reduction::MAX]);
            let (axes, terms) = (&[1, 2][round as usize % 2..], self.tame(x, 6.0));
            let total = Value { bound: 3e4, loose_zero: true, ..self.of(reduction, terms, axes) };
            x = self.apply(Sub, &[terms, total]);
            if self.draw.one_in(3) {
                let kept = self.draw.pick(&[total, terms]);
                self.kept.insert(0, kept);
            }
        }
        self.kept.insert(0, x);
        if dtype == DType::F32 && self.draw.one_in(2) {
            self.updates.push((self.kept[self.draw.index(2).min(self.kept.len() - 1)].node, number));
            self.updates.retain(|&(node, own)| {
                own != number || self.graph[node].shape[..] == shape && self.graph[node].dtype == dtype
            });
        }
    }

    /// A new row-major input, as small integers in f32.
    pub fn dense_integers(&mut self, dtype: DType, shape: &[u64]) -> Value {
        let (number, x) = (self.inputs.len(), self.input(dtype, shape));
        self.inputs[number].1.strides = Layout::dense(shape).strides;
        self.affine(x, 1.0, 0.0)
    }

    /// Values from `x`, of which none, some or all are masked by -inf or by the least float. A few may be +inf.
    fn logits(&mut self, x: Value) -> Value {
        let (whole, scale) = (self.affine(x, 1.0, 0.0), self.draw.pick(&[0.3, 0.3, 2.0, 40.0]));
        let least = self.draw.pick(&[-9.0, -9.0, 0.0, 0.0, 5.0, 9.0]);
        let fill = self.draw.pick(&[f64::NEG_INFINITY, f64::NEG_INFINITY, f32::MIN.into()]);
        let [least, fill] = [least, fill].map(|value| self.float(DType::F32, value));
        let (is_masked, scaled) = (self.apply(Lt, &[whole, least]), self.affine(x, scale, 1.0));
        let masked = self.apply(Select, &[is_masked, fill, scaled]);
        if !self.draw.one_in(8) {
            return masked;
        }
        let [five, infinity] = [5.0, f64::INFINITY].map(|value| self.float(DType::F32, value));
        let is_five = self.apply(Eq, &[whole, five]);
        self.apply(Select, &[is_five, infinity, masked])
    }

    /// `exp(x - shift)`, and its sum.
    fn exponentials(&mut self, x: Value, shift: Value, axes: &[usize]) -> [Value; 2] {
        let distance = self.apply(Sub, &[x, shift]);
        let terms = self.apply(Exp, &[distance]);
        [terms, self.of(Reduction::SUM, terms, axes)]
    }

    /// `x`, to be written over an input that the graph names but that no element comes from.
    fn over_unread_input(&mut self, x: Value) -> Value {
        let (shape, dtype, number) = (self.shape(x), self.dtype(x), self.inputs.len());
        let unread = self.input(dtype, &shape);
        self.inputs[number].1.misalignment = layout::misalignment(&mut self.draw, dtype);
        let result = if shape.is_empty() {
            x
        } else {
            let (position, zero) = (self.iota(DType::I32, &shape, 0), self.constant(DType::I32, 0));
            let never = self.apply(Lt, &[position, zero]);
            self.apply(Select, &[never, unread, x])
        };
        self.updates.push((result.node, number));
        result
    }

    /// A sum whose bits tell the order of its terms.
    fn inexact_sum(&mut self, x: Value) -> Value {
        let (axes, count) = self.long_axes(x);
        let terms = self.affine(x, 0.1, 0.0);
        let sum = self.of(Reduction::SUM, terms, &axes);
        Value { slack: 4.0 * EPS * 0.6 * count, ..sum }
    }

    /// The terms are nearly equal, so the roundings of a running sum all fall one way.
    fn narrow_error_of_a_sum(&mut self, x: Value) -> Value {
        let (axes, count) = self.long_axes(x);
        let terms = self.affine(x, EPS / 16.0, 0.1);
        let wide = self.cast(terms, DType::F64);
        let sums = [terms, wide].map(|terms| self.of(Reduction::SUM, terms, &axes));
        self.narrow_difference(sums, 4.0 * EPS * 0.1 * count)
    }

    /// The mean is so large that rounding it takes much of the spread.
    fn narrow_error_of_a_variance(&mut self, x: Value) -> Value {
        let (axes, count) = self.long_axes(x);
        let values = self.affine(x, 1.0, 1e6);
        let wide = self.cast(values, DType::F64);
        let squares = [values, wide].map(|values| self.moment(Reduction::SQUARED_DEVIATIONS, values, &axes));
        self.narrow_difference(squares, 4.0 * EPS * 36.0 * count)
    }

    /// How far a result in f32 is from the same in f64: as a half type, or as whether that is within a bound.
    fn narrow_difference(&mut self, [single, double]: [Value; 2], bound: f64) -> Value {
        self.declared.extend([single.node, double.node]);
        let single = self.cast(single, DType::F64);
        let difference = self.apply(Sub, &[single, double]);
        match self.draw.pick(&[DType::F16, DType::BF16, DType::Bool]) {
            DType::Bool => {
                let operands = [self.apply(Abs, &[difference]), self.float(DType::F64, bound)];
                self.apply(Le, &operands)
            }
            half => Value { slack: bound, ..self.cast(difference, half) },
        }
    }

    /// Axes that include the longest, and the number of their positions.
    fn long_axes(&mut self, x: Value) -> (Vec<usize>, f64) {
        let shape = self.shape(x);
        let longest = (0..shape.len()).max_by_key(|&axis| shape[axis]);
        let axes: Vec<_> =
            (0..shape.len()).filter(|&axis| Some(axis) == longest || self.draw.one_in(2)).collect();
        let count = axes.iter().map(|&axis| shape[axis] as f64).product();
        (axes, count)
    }

    /// Integers of magnitude up to 6 that come from `x`, in f32, scaled and shifted.
    pub fn affine(&mut self, x: Value, scale: f64, shift: f64) -> Value {
        let single = self.cast(x, DType::F32);
        let operands = [self.tame(single, 6.0), self.float(DType::F32, scale), self.float(DType::F32, shift)];
        let product = self.apply(Mul, &operands[..2]);
        self.apply(Add, &[product, operands[2]])
    }

    fn of(&mut self, reduction: Reduction, x: Value, axes: &[usize]) -> Value {
        Value { node: self.graph.reduce(reduction, &[x.node], axes), bound: f64::INFINITY, ..x }
    }

    fn float(&mut self, dtype: DType, value: f64) -> Value {
        let node = self.graph.constant(Scalar::float(dtype, value), &[]);
        Value { node, bound: f64::INFINITY, loose_zero: false, slack: 0.0 }
    }
}
