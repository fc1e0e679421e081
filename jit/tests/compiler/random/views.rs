//! The steps of a random graph that move elements about: views, gathers and windows.

use hotfuse_ir::graph::{NodeId, Shape, Window, element_count};
use hotfuse_ir::{DType, ScalarOp};

use super::graph::{Maker, Value};

impl Maker {
    pub fn view(&mut self, x: Value) -> Value {
        let shape = self.shape(x);
        let room = self.budget / element_count(&shape).max(1);
        let axis = shape.len().saturating_sub(1 + self.draw.index(shape.len()));
        let node = match if shape.is_empty() { 11 } else { self.draw.below(14) } {
            12 | 13 => self.bordered(x, axis),
            0 | 1 => self.graph.permute(x.node, &self.draw.order(shape.len())),
            2..=4 => {
                let shape = self.refactored(&shape, axis);
                self.graph.reshape(x.node, &shape)
            }
            5 | 6 => self.sliced(x, axis),
            7 | 8 => {
                let [before, after] =
                    [(); 2].map(|()| self.draw.pick(&[0, 1, 2, 3, 4, 8]).min(shape[axis] * room + 1));
                let fill = self.scalar(self.dtype(x));
                return joined(self.graph.pad(x.node, axis, before, after, fill.node), &[x, fill]);
            }
            9 | 10 => {
                let mut parts = vec![if room >= 2 { x } else { Value { node: self.sliced(x, axis), ..x } }];
                for _ in 0..self.draw.pick(&[1, 1, 1, 2, 3]) {
                    let mut small = shape.clone();
                    small[axis] = self.extent(shape[axis]);
                    let part = match self.draw.below(3) {
                        0 => self.input(self.dtype(x), &small),
                        1 => Value { node: self.sliced(x, axis), ..x },
                        _ => {
                            let other = self.partner(x);
                            let full = Value { node: self.graph.broadcast(other.node, &shape), ..other };
                            Value { node: self.sliced(full, axis), ..full }
                        }
                    };
                    parts.insert(parts.len() - self.draw.index(2), part);
                }
                let nodes: Vec<NodeId> = parts.iter().map(|part| part.node).collect();
                return joined(self.graph.concat(&nodes, axis), &parts);
            }
            _ => {
                let (mut wider, axis) = (shape.clone(), self.draw.index(shape.len() + 1));
                wider.insert(axis, 1);
                let upright = self.graph.reshape(x.node, &wider);
                wider[axis] = self.extent(room.max(2));
                self.graph.broadcast(upright, &wider)
            }
        };
        Value { node, ..x }
    }

    /// Another shape of as many elements: an axis is split, or two are merged, or both.
    fn refactored(&mut self, shape: &[u64], axis: usize) -> Shape {
        let (mut shape, kind) = (Shape::from(shape), self.draw.below(4));
        let axis = if kind > 0 && axis > 0 {
            shape[axis - 1] *= shape.remove(axis);
            axis - 1
        } else {
            axis
        };
        if kind != 1 && shape[axis] > 0 {
            let divisors: Vec<u64> = (1..=shape[axis]).filter(|&d| shape[axis].is_multiple_of(d)).collect();
            let inner = self.draw.pick(&divisors);
            shape[axis] /= inner;
            shape.insert(axis + 1, inner);
        }
        shape
    }

    /// Puts a few of a tensor's own elements before and after one axis or two, and may take as many away.
    fn bordered(&mut self, x: Value, axis: usize) -> NodeId {
        let mut node = x.node;
        for axis in axis.saturating_sub(self.draw.index(2))..=axis {
            let extent = self.graph[node].shape[axis];
            if extent < 4 {
                continue;
            }
            let [before, after] = [(); 2].map(|()| {
                let (len, step) = (self.draw.pick(&[1, 1, 2]), self.draw.pick(&[1, -1]));
                let start = self.draw.pick(&[1, extent - 2]);
                self.graph.slice(node, axis, start, step, len)
            });
            let cut = self.draw.pick(&[0, 0, 2]);
            let middle = self.graph.slice(node, axis, cut, 1, extent - cut);
            node = self.graph.concat(&[before, middle, after], axis);
        }
        node
    }

    fn sliced(&mut self, x: Value, axis: usize) -> NodeId {
        let extent = self.shape(x)[axis];
        let step: i64 = self.draw.pick(&[1, 1, 1, 1, 2, -1, -1, 3, -2]);
        let skipped = self.draw.pick(&[0, 0, 1, 2, 4, extent / 2]).min(extent.saturating_sub(1));
        let most = (extent - skipped).div_ceil(step.unsigned_abs());
        let len = (most - self.draw.pick(&[0, 0, 0, 1, 3, most / 2]).min(most)).max(most.min(1));
        let start = if step > 0 { skipped } else { extent.saturating_sub(1 + skipped) };
        self.graph.slice(x.node, axis, start, step, if self.draw.one_in(60) { 0 } else { len })
    }

    /// One element of each line, at positions of any origin, of which some are outside.
    pub fn gathered(&mut self, mut x: Value) -> Value {
        let mut shape = self.shape(x);
        if shape.is_empty() {
            return x;
        }
        let mut axis = self.draw.index(shape.len());
        let extent = std::mem::replace(&mut shape[axis], 1);
        let seeds = match self.draw.below(6) {
            // Whole rows of a table, as an embedding takes.
            4 | 5 => {
                let count = self.extent((self.budget / element_count(&shape).max(1)).max(1));
                let mut table = self.shape(x);
                table.insert(0, 1);
                (x.node, axis) = (self.graph.reshape(x.node, &table), axis + 1);
                table.fill(1);
                table[0] = count;
                self.input(DType::I64, &table)
            }
            0 => self.reduced(x, &[axis]),
            1 => {
                let line = self.input(DType::I64, &shape);
                let other = self.partner(line);
                Value { node: self.graph.broadcast(other.node, &shape), ..other }
            }
            _ => {
                // Many positions may share one line, as the rows of a loss share its weights.
                if let Some(other) = (0..shape.len()).find(|&other| other != axis && shape[other] == 1) {
                    shape[other] = self.extent(self.budget / element_count(&self.shape(x)).max(1));
                }
                self.input(DType::I64, &shape)
            }
        };
        let steps =
            [(extent as i64 / 8).max(1), extent as i64 / 2].map(|step| self.constant(DType::I64, step));
        let seeds = self.cast(seeds, DType::I64);
        let spread = self.apply(ScalarOp::Mul, &[seeds, steps[0]]);
        let positions = self.apply(ScalarOp::Add, &[spread, steps[1]]);
        Value { node: self.graph.gather(x.node, axis, positions.node), ..x }
    }

    /// A pool, a pool's gradient, or the bare taps.
    pub fn windows(&mut self, x: Value) -> Value {
        let shape = self.shape(x);
        if shape.is_empty() || shape.len() > 5 || shape.contains(&0) {
            return x;
        }
        let count = self.draw.pick(&[1, 1, 2, 2, 2, 3]).min(shape.len());
        let first =
            if self.draw.one_in(4) { self.draw.index(shape.len() - count + 1) } else { shape.len() - count };
        let mut room = (8 * self.budget / element_count(&shape)).max(2);
        let windows: Vec<Window> = (first..first + count)
            .map(|axis| {
                let window = self.window(axis, shape[axis], room);
                room = (room * shape[axis] / (window.count * window.taps)).max(2);
                window
            })
            .collect();
        let fill =
            if self.draw.one_in(3) { self.scalar(self.dtype(x)) } else { self.constant(self.dtype(x), 0) };
        let mut taps = joined(self.graph.unfold(x.node, &windows, fill.node), &[x, fill]);
        let (tap_axes, all): (Vec<usize>, _) =
            ((shape.len()..shape.len() + count).collect(), self.shape(taps));
        match self.draw.below(8) {
            0..=3 => {
                let pooled = self.reduced(taps, &tap_axes);
                Value { node: self.graph.reshape(pooled.node, &all[..shape.len()]), ..pooled }
            }
            7 if element_count(&all) <= self.budget => taps,
            kind => {
                let one_a_window: Shape =
                    (0..all.len()).map(|axis| if axis < shape.len() { all[axis] } else { 1 }).collect();
                let spread = match kind {
                    4 => self.input(self.dtype(x), &one_a_window),
                    5 => self.reduced(taps, &tap_axes),
                    _ => self.partner(taps),
                };
                if kind == 4 || self.draw.one_in(2) {
                    taps = Value { node: self.graph.broadcast(spread.node, &all), ..spread };
                } else {
                    let wide = self.numeric(taps);
                    let spread = self.cast(spread, self.dtype(wide));
                    taps = self.apply(ScalarOp::Mul, &[wide, spread]);
                }
                let terms = windows.iter().map(|window| window.overlap() * window.taps).product();
                let taps = self.summable(taps, terms);
                let bound = self
                    .dtype(taps)
                    .int_range()
                    .map_or(taps.bound * terms as f64, |(_, high)| high as f64 + 1.0);
                Value {
                    node: self.graph.fold(taps.node, &windows, &shape),
                    bound,
                    loose_zero: false,
                    slack: 0.0,
                }
            }
        }
    }

    /// Windows that make an axis at most about `room` times as large.
    fn window(&mut self, axis: usize, extent: u64, room: u64) -> Window {
        if self.draw.one_in(5) {
            let count = self.extent((2 * extent).min(64));
            let taps = extent.div_ceil(count) + self.draw.below(2);
            return Window { axis, count, taps, num: extent, den: count, dilation: 1, pad: 0 };
        }
        let (num, dilation) = (self.draw.pick(&[1, 2, 2, 2, 3, 4, 5]), self.draw.pick(&[1, 1, 1, 1, 2, 3]));
        let taps = self.draw.pick(&[2, 3, 3, 3, 1, 4, 5, 7, 16, 40]).min(room * num);
        let span = (taps - 1) * dilation + 1;
        let pad = if self.draw.one_in(10) { -1 } else { self.draw.below(span / 2 + 1) as i64 };
        let slack = (extent as i64 + 2 * pad - span as i64).max(0) as u64;
        let count = 1 + if self.draw.one_in(3) { slack.div_ceil(num) } else { slack / num };
        Window { axis, count, taps, num, den: 1, dilation, pad }
    }
}

/// A node whose elements come from these values.
fn joined(node: NodeId, parts: &[Value]) -> Value {
    let bound = parts.iter().map(|part| part.bound).fold(0.0, f64::max);
    Value { node, bound, loose_zero: parts.iter().any(|part| part.loose_zero), slack: 0.0 }
}
