//! Last steps with scans: alone, of each other, and among the reductions, masks and windows that they fuse with.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::{Eq, Or, Select};
use hotfuse_ir::graph::Reduction;

use super::graph::{Maker, Value};

impl Maker {
    /// Keeps one more output, which a scan has gone into.
    pub fn end_in_scan(&mut self) {
        let x = if self.draw.one_in(2) { self.values[0].0 } else { self.earlier() };
        let shape = self.shape(x);
        let Some(longest) = (0..shape.len()).max_by_key(|&axis| shape[axis]) else { return };
        let axis = if self.draw.one_in(2) { longest } else { self.draw.index(shape.len()) };
        let mut y = match self.draw.below(5) {
            4 => self.sorted(x, axis),
            0 => self.backwards(x, axis),
            1 => self.recurrence(x, axis),
            _ => self.scanned(x, axis),
        };
        for _ in 0..self.draw.below(3) {
            y = match self.draw.below(10) {
                6 => self.backwards(y, axis),
                7 => self.recurrence(y, axis),
                8 => {
                    let across = self.draw.index(shape.len());
                    let reduced = self.reduced(y, &[across]);
                    if self.draw.one_in(2) { self.scanned(reduced, axis) } else { reduced }
                }
                0 => self.scanned(y, axis),
                1 => self.masked(y),
                2 => self.combined(y, x),
                3 => {
                    let reduced = self.reduced(y, &[axis]);
                    self.combined(y, reduced)
                }
                4 => {
                    let reduced = self.reduced(x, &[axis]);
                    let shifted = self.combined(y, reduced);
                    self.scanned(shifted, axis)
                }
                _ => {
                    let reduced = self.reduction(y);
                    self.kept.insert(0, reduced);
                    y
                }
            };
        }
        if self.draw.one_in(4) {
            y = self.inexact_scan(y, axis);
        }
        self.kept.insert(0, y);
    }

    /// Any scan whose values are exact.
    pub fn scanned(&mut self, x: Value, axis: usize) -> Value {
        let (count, wide) = (self.shape(x)[axis], self.numeric(x));
        let (kind, elements) = match self.draw.below(6) {
            0 => (Reduction::MAX, if self.dtype(x).is_half() { wide } else { x }),
            1 if !self.dtype(wide).is_float() => {
                let one = self.constant(self.dtype(wide), 1);
                (Reduction::PROD, self.apply(Or, &[wide, one]))
            }
            _ => (Reduction::SUM, self.summable(x, count)),
        };
        let node = self.graph.scan(kind, &[elements.node], axis);
        let bound = if kind == Reduction::PROD { f64::INFINITY } else { elements.bound * count as f64 };
        Value { loose_zero: kind == Reduction::MAX && self.dtype(x).is_float(), ..self.exact(node, bound) }
    }

    /// Each line in order.
    pub fn sorted(&mut self, x: Value, axis: usize) -> Value {
        const LONGEST: u64 = 4096;
        let dtype = self.draw.pick(&[DType::I32, DType::I64]);
        if self.shape(x)[axis] > LONGEST {
            return self.scanned(x, axis);
        }
        let keys = self.cast(x, dtype);
        Value { node: self.graph.scan(Reduction::SORT, &[keys.node], axis), ..keys }
    }

    /// A scan from the end of the axis.
    fn backwards(&mut self, x: Value, axis: usize) -> Value {
        let len = self.shape(x)[axis];
        let flipped = |maker: &mut Self, x: Value| Value {
            node: maker.graph.slice(x.node, axis, len.max(1) - 1, -1, len),
            ..x
        };
        let reversed = flipped(self, x);
        let scanned = self.scanned(reversed, axis);
        flipped(self, scanned)
    }

    /// A recurrence whose factors are 1, -1 and a few zeros, so that it is exact and shows the order of its merges.
    fn recurrence(&mut self, x: Value, axis: usize) -> Value {
        let (count, dtype) = (self.shape(x)[axis], self.draw.pick(&[DType::F32, DType::F32, DType::F64]));
        let floats = self.cast(x, dtype);
        let (terms, choices) = (self.summable(floats, count), self.partner(floats));
        let mut factors = self.constant(dtype, 1);
        for (choice, factor) in [(1, -1), (-2, -1), (5, self.draw.pick(&[0, 1]))] {
            let [choice, factor] = [choice, factor].map(|value| self.constant(dtype, value));
            let is_chosen = self.apply(Eq, &[choices, choice]);
            factors = self.apply(Select, &[is_chosen, factor, factors]);
        }
        let node = self.graph.scan(Reduction::RECURRENCE, &[terms.node, factors.node], axis);
        Value { loose_zero: true, ..self.exact(node, terms.bound * count as f64) }
    }

    /// Running sums whose bits tell the order of their terms.
    fn inexact_scan(&mut self, x: Value, axis: usize) -> Value {
        let (terms, count) = (self.affine(x, 0.1, 0.0), self.shape(x)[axis] as f64);
        let kind = self.draw.pick(&[Reduction::SUM, Reduction::SUM, Reduction::LOG_SUM]);
        let node = self.graph.scan(kind, &[terms.node], axis);
        Value { node, slack: 4.0 * f64::from(f32::EPSILON) * 0.6 * count, ..terms }
    }
}
