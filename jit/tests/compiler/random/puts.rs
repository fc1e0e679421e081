//! Last steps that write at positions from data, or reduce stretches whose bounds are data.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::{Abs, Add, Lt, Max, Min, Mul, Rem};
use hotfuse_ir::graph::{Collisions, Op, Put, Reduction, Segment, Shape};

use super::graph::{Maker, Value};

impl Maker {
    /// Keeps one more output, which puts or segments have gone into.
    pub fn end_in_put(&mut self) {
        self.end_in(Self::put_in_any_order);
    }

    /// The same, where the order of the puts' writes matters.
    pub fn end_in_put_in_turn(&mut self) {
        self.end_in(|maker, base| {
            let is_wide = maker.dtype(base).bytes() >= 4;
            // Only integers give exact sums and products, whatever their size.
            let ops = if maker.dtype(base).is_float() { &[Max, Min][..] } else { &[Add, Mul, Mul, Min] };
            let merges = is_wide && !maker.draw.one_in(3);
            let op = maker.draw.pick(ops);
            maker.put(base, |_| if merges { Collisions::Merge(op) } else { Collisions::Last })
        });
    }

    /// Keeps puts whose values, positions and conditions follow from reductions and scans, so that they share a GPU's kernel.
    pub fn end_in_joined_puts(&mut self) {
        let choices: [&[u64]; 3] = [&[1, 3, 9], &[2, 5, 16, 37], &[5, 8, 50, 128, 300]];
        let (shape, number) = (choices.map(|extents| self.draw.pick(extents)), self.inputs.len());
        let x = self.dense_integers(DType::F32, &shape);
        let axes = self.draw.pick(&[&[2][..], &[2], &[1, 2], &[1], &[0, 1]]);
        let total = self.reduced(x, axes);
        let y = match self.draw.below(6) {
            0 => self.scanned(x, axes[0]),
            1 => self.sorted(x, axes[0]),
            2 => self.masked(x),
            _ => self.combined(x, total),
        };
        if self.draw.one_in(2) {
            self.kept.insert(0, y);
            if self.dtype(y) == DType::F32 && self.draw.one_in(2) {
                self.updates.push((y.node, number));
            }
        }
        for _ in 0..=self.draw.below(2) {
            let values = self.draw.pick(&[y, y, total, x]);
            let guide = self.draw.pick(&[total, y]);
            self.put_apart(values, guide);
        }
    }

    /// Keeps a new input, into which some values are put at a rotation of their line. The `guide` may decide where and whether.
    fn put_apart(&mut self, values: Value, guide: Value) {
        let (shape, axis) = (self.shape(values), self.draw.index(3));
        let (mut whole, mut line) = (shape.clone(), shape.clone());
        (whole[axis], line[axis]) = (shape[axis] + self.draw.below(7), 1);
        let (number, base) = (self.inputs.len(), self.input(self.dtype(values), &whole));
        let guide = self.cast(guide, DType::I64);
        let follows = |maker: &mut Self, shape: &Shape| {
            let fits = maker.shape(guide).iter().zip(shape).all(|(&own, &extent)| own == 1 || own == extent);
            if fits && !maker.draw.one_in(3) { maker.tame(guide, 6.0) } else { maker.data(shape) }
        };
        let (shift, condition) = (follows(self, &line), follows(self, &shape));
        let positions = self.rotation(&shape, axis, shift, whole[axis]);
        let limit = self.draw.pick(&[3, 100]);
        let operands = [condition, self.constant(DType::I64, limit)];
        let written = self.apply(Lt, &operands);
        let put = Put { axes: [axis][..].into(), collisions: Collisions::Agree, is_blank: false };
        let node = self.graph.put(put, &[base.node, values.node, written.node, positions.node]);
        if !self.draw.one_in(3) {
            self.updates.push((node, number));
        }
        self.kept.insert(0, Value { node, bound: f64::INFINITY, ..values });
    }

    /// Positions in `0..len` of which no two in a line meet.
    fn rotation(&mut self, shape: &[u64], axis: usize, shift: Value, len: u64) -> Value {
        let (own, len) = (self.iota(DType::I64, shape, axis), self.constant(DType::I64, len as i64));
        let shift = self.apply(Abs, &[shift]);
        let sum = self.apply(Add, &[own, shift]);
        self.apply(Rem, &[sum, len])
    }

    fn end_in(&mut self, put: fn(&mut Self, Value) -> Value) {
        let start = if self.draw.one_in(3) { self.earlier() } else { self.values[0].0 };
        if self.shape(start).is_empty() || self.graph[start.node].is_empty() {
            return;
        }
        let mut y = start;
        for _ in 0..=self.draw.below(3) {
            if self.draw.one_in(5) {
                self.kept.push(y);
            }
            y = match self.draw.below(7) {
                0 => self.masked(y),
                1 | 2 => self.segments(y),
                _ => put(self, y),
            };
        }
        let is_alike = (self.dtype(y), self.shape(y)) == (self.dtype(start), self.shape(start));
        if let Op::Input(number) = self.graph[start.node].op
            && is_alike
            && !self.draw.one_in(3)
        {
            self.updates.push((y.node, number));
        }
        self.kept.insert(0, y);
    }

    /// Integers from data, which vary along some of a shape's axes.
    fn data(&mut self, shape: &[u64]) -> Value {
        let shape: Shape = shape.iter().map(|&extent| if self.draw.one_in(2) { 1 } else { extent }).collect();
        self.input(DType::I64, &shape)
    }

    fn put_in_any_order(&mut self, base: Value) -> Value {
        let is_word = matches!(self.dtype(base), DType::I32 | DType::I64);
        self.put(base, |maker| {
            if is_word && maker.draw.one_in(2) {
                Collisions::Merge(maker.draw.pick(&[Add, Max, Min]))
            } else {
                Collisions::Agree
            }
        })
    }

    fn put(&mut self, base: Value, collisions: impl FnOnce(&mut Self) -> Collisions) -> Value {
        let (whole, dtype) = (self.shape(base), self.dtype(base));
        let mut axes = self.draw.order(whole.len());
        axes.truncate(1 + usize::from(self.draw.one_in(4)));
        let (mut shape, axis) = (whole.clone(), axes[0]);
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let shift = self.data(&shape);
        shape[axis] = self.extent(whole[axis]);

        let collisions = collisions(self);
        let mut positions: Vec<_> = axes.iter().map(|_| self.data(&shape).node).collect();
        if collisions == Collisions::Agree {
            positions[0] = self.rotation(&shape, axis, shift, whole[axis]).node;
        }
        let values = match self.draw.below(4) {
            0 => self.constant(dtype, 1),
            1 => {
                let part = |node, &axis: &usize| self.graph.slice(node, axis, 0, 1, shape[axis]);
                Value { node: axes.iter().fold(base.node, part), ..base }
            }
            _ => self.input(dtype, &shape),
        };
        let written = match self.draw.one_in(3) {
            true => self.constant(DType::Bool, 1),
            false => {
                let operands = [self.data(&shape), self.constant(DType::I64, 3)];
                self.apply(Lt, &operands)
            }
        };
        let operands =
            [&[base.node, self.graph.broadcast(values.node, &shape), written.node], &positions[..]].concat();
        let node = self.graph.put(Put { axes: axes.into(), collisions, is_blank: false }, &operands);
        match collisions {
            Collisions::Merge(Add | Mul) => Value { node, bound: f64::INFINITY, ..base },
            _ => {
                let may_tie = dtype.is_float() && matches!(collisions, Collisions::Merge(_));
                Value {
                    node,
                    bound: base.bound.max(values.bound),
                    loose_zero: base.loose_zero || may_tie,
                    ..base
                }
            }
        }
    }

    fn segments(&mut self, x: Value) -> Value {
        let (mut shape, most) = (self.shape(x), self.draw.pick(&[2, 3, 7, 15, 32]));
        let (axis, terms) = (self.draw.index(shape.len()), self.summable(x, most));
        shape.insert(axis, 1);
        let lines = self.graph.reshape(terms.node, &shape);
        shape[axis] = self.extent(shape[axis + 1]);
        shape[axis + 1] = 1;
        let scales = [3, self.draw.pick(&[1, 4])];
        let [first, count] = scales.map(|scale| {
            let operands = [self.data(&shape), self.constant(DType::I64, scale)];
            let mut scaled = self.apply(Mul, &operands);
            if most % 2 == 1 {
                // A position that was narrow takes another way.
                let narrow = self.cast(scaled, DType::I32);
                scaled = self.cast(narrow, DType::I64);
            }
            self.graph.broadcast(scaled.node, &shape)
        });
        let reduction = self.draw.pick(&[Reduction::SUM, Reduction::PARTIAL_SUM, Reduction::MAX]);
        let node = self.graph.segment(Segment { reduction, axis: axis + 1, most }, [lines, first, count]);
        shape.remove(axis + 1);
        let node = self.graph.reshape(node, &shape);
        let bound = if reduction == Reduction::MAX { f64::INFINITY } else { terms.bound * most as f64 };
        Value { loose_zero: self.dtype(terms).is_float(), ..self.exact(node, bound) }
    }
}
