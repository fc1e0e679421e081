//! Turns graph nodes into kernel values, by pushing coordinates through views and windows.

use hotfuse_ir::graph::{Graph, NodeId, Op, Put, Reduction, Segment, Window};
use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::kernel::{AxisSet, Builder, Checked, Kernel, Load, Reduce, Scatter, Value, ValueId};
use hotfuse_ir::problem::Strides;
use hotfuse_ir::{DType, Scalar, ScalarOp};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::stages::Stages;

/// Is told of each read of a node at some coordinates. It gives the number of the kernel's buffer that
/// holds the node, and the node's strides in it.
pub(super) type Locate<'a> = dyn FnMut(&mut Kernel, NodeId, &[Index]) -> (usize, Strides) + 'a;

/// What a stage stores at each point, and where in its result.
pub(super) struct Written {
    pub value: ValueId,
    pub coords: Vec<Index>,
    pub scatter: Option<Scatter>,
}

pub(super) struct Indexer<'a> {
    graph: &'a Graph,
    stages: &'a Stages,
    locate: &'a mut Locate<'a>,
    pub builder: Builder,
    memo: FxHashMap<(NodeId, Vec<Index>), ValueId>,
    /// The stages that this kernel computes. Fusion has checked that each is read only where it is computed.
    members: FxHashMap<NodeId, ValueId>,
}

impl<'a> Indexer<'a> {
    pub fn new(graph: &'a Graph, stages: &'a Stages, axes: &[u64], locate: &'a mut Locate<'a>) -> Self {
        let builder = Builder::new(Kernel { axes: axes.into(), ..Kernel::default() });
        Self { graph, stages, locate, builder, memo: FxHashMap::default(), members: FxHashMap::default() }
    }

    /// Makes room for about this many values.
    pub fn reserve(&mut self, values: usize) {
        self.builder.reserve(values);
        self.memo.reserve(values);
    }

    /// Computes a stage. `coords` are those of its [domain](super::stages::domain), and a reduction is `over` some axes.
    pub fn stage(&mut self, id: NodeId, coords: &[Index], over: AxisSet) -> Written {
        let value = match &self.graph[id].op {
            Op::Put(put) => return self.put(id, put, coords),
            Op::Reduce(reduction, _) if !self.stages.window[id.index()] => {
                self.builder.kernel.nodes.push(id);
                self.reduce(id, *reduction, over, coords)
            }
            _ => self.compute(id, coords),
        };
        self.members.insert(id, value);
        Written { value, coords: coords.to_vec(), scatter: None }
    }

    /// The elements that are not written are none of the kernel's business, so it does not read them.
    fn put(&mut self, id: NodeId, put: &Put, coords: &[Index]) -> Written {
        let (node, mut to) = (&self.graph[id], coords.to_vec());
        self.builder.kernel.nodes.push(id);
        for (&axis, &positions) in put.axes.iter().zip(&node.operands[3..]) {
            let position = self.read(positions, coords);
            to[axis] = self.builder.position(position, node.shape[axis]);
        }
        let is_written = self.read(node.operands[2], coords);
        let when = match self.builder.kernel[is_written].value {
            Value::Const(truth) if truth.bits() != 0 => Mask::default(),
            _ => {
                let flag = self.builder.apply(ScalarOp::Cast(DType::I64), &[is_written]);
                Condition::less(0.into(), self.builder.position(flag, 2)).into()
            }
        };
        let turn =
            if put.collisions.are_idempotent() { 0.into() } else { self.turn(node.operands[1], put, coords) };
        let scatter = Some(Scatter { when, collisions: put.collisions, turn });
        Written { value: self.read(node.operands[1], coords), coords: to, scatter }
    }

    /// The row-major position of one of a put's values, along the axes that are indexed.
    fn turn(&self, values: NodeId, put: &Put, coords: &[Index]) -> Index {
        let indexed = (0..coords.len()).filter(|axis| put.axes.contains(axis));
        indexed
            .fold(0.into(), |turn, axis| turn * self.graph[values].shape[axis] as i64 + coords[axis].clone())
    }

    fn read(&mut self, id: NodeId, coords: &[Index]) -> ValueId {
        // A position outside an axis of extent 1 is masked by whoever asks for it.
        let clamp = |(coord, &extent): (&Index, &u64)| if extent == 1 { 0.into() } else { coord.clone() };
        let key = (id, coords.iter().zip(&self.graph[id].shape).map(clamp).collect::<Vec<Index>>());
        if let Some(&value) = self.memo.get(&key) {
            return value;
        }
        let value = match (self.stages.shared[id.index()], self.members.get(&id)) {
            (true, Some(&value)) => value,
            (true, None) => self.load(id, &key.1),
            (false, _) => self.compute(id, &key.1),
        };
        self.memo.insert(key, value);
        value
    }

    fn load(&mut self, id: NodeId, coords: &[Index]) -> ValueId {
        let node = &self.graph[id];
        let (buffer, strides) = (self.locate)(&mut self.builder.kernel, id, coords);
        let moving = (0..coords.len()).filter(|&axis| strides[axis] != 0);
        let valid = moving
            .fold(Mask::default(), |valid, axis| valid.and(&Mask::within(&coords[axis], node.shape[axis])));
        let load = Load { buffer, at: Index::dot(coords, &strides), valid, needed: Mask::default() };
        self.builder.add(Value::Load(load), node.dtype)
    }

    fn compute(&mut self, id: NodeId, coords: &[Index]) -> ValueId {
        let node = &self.graph[id];
        self.builder.kernel.nodes.push(id);
        let value = match &node.op {
            Op::Input(_) => return self.load(id, coords),
            Op::Param(number) => Value::Param(*number),
            Op::Size(count) => Value::Size(*count),
            Op::Const(value) => Value::Const(*value),
            Op::Iota => Value::Index(coords[0].clone()),
            Op::Apply(op) => {
                Value::Apply(*op, node.operands.iter().map(|&operand| self.read(operand, coords)).collect())
            }
            Op::Check(check) => Value::Check(Box::new(Checked {
                check: check.clone(),
                operands: std::array::from_fn(|number| self.read(node.operands[number], coords)),
                valid: within(coords, &node.shape),
                needed: Mask::default(),
            })),
            Op::Concat(axis) => return self.concat(id, *axis, coords),
            Op::Fold(windows) => return self.fold(id, windows, coords),
            Op::Gather(axis) => return self.gather(id, *axis, coords),
            Op::Segment(segment) => return self.segment(id, *segment, coords),
            Op::Put(_) => unreachable!("a put is a stage"),
            Op::Reduce(reduction, axes) => return self.window(id, *reduction, axes, coords),
            Op::Scan(reduction, axis) => Value::Scan(Reduce {
                monoid: reduction.monoid,
                over: AxisSet::of(&coords[*axis]),
                of: node.operands.iter().map(|&operand| self.read(operand, coords)).collect(),
                precision: self.graph.precision(id),
            }),
            _ => return self.view(id, coords),
        };
        self.builder.add(value, node.dtype)
    }

    fn view(&mut self, id: NodeId, coords: &[Index]) -> ValueId {
        let node = &self.graph[id];
        let source = node.operands[0];
        let inner = source_coords(self.graph, id, coords);
        let value = self.read(source, &inner);
        let padded: SmallVec<[usize; 3]> = match &node.op {
            Op::Pad { axis, .. } => SmallVec::from_slice(&[*axis]),
            Op::Unfold(windows) => windows.iter().map(|window| window.axis).collect(),
            _ => return value,
        };
        let within = |axis: usize| Mask::within(&inner[axis], self.graph[source].shape[axis]);
        let inside = padded.into_iter().fold(Mask::default(), |inside, axis| inside.and(&within(axis)));
        let fill = self.read(node.operands[1], &[]);
        self.builder.select(inside, value, fill)
    }

    fn concat(&mut self, id: NodeId, axis: usize, coords: &[Index]) -> ValueId {
        let node = &self.graph[id];
        let (mut end, mut inner) = (node.shape[axis] as i64, coords.to_vec());
        let mut later = None;
        for &part in node.operands.iter().rev() {
            let start = end - self.graph[part].shape[axis] as i64;
            inner[axis] = coords[axis].clone() + -start;
            let value = self.read(part, &inner);
            let here = Condition::less(coords[axis].clone(), end.into()).into();
            later = Some(later.map_or(value, |later| self.builder.select(here, value, later)));
            end = start;
        }
        later.expect("a concatenation has parts")
    }

    fn window(&mut self, id: NodeId, reduction: Reduction, axes: &[usize], coords: &[Index]) -> ValueId {
        let shape = &self.graph[self.graph[id].operands[0]].shape;
        let (mut inner, mut over) = (coords.to_vec(), AxisSet::default());
        for &axis in axes {
            inner[axis] = self.tap(shape[axis], coords, &mut over);
        }
        self.reduce(id, reduction, over, &inner)
    }

    /// Gathers the taps that lie on an element, so that no two lanes add to one place.
    fn fold(&mut self, id: NodeId, windows: &[Window], coords: &[Index]) -> ValueId {
        let node = &self.graph[id];
        let (mut inner, mut over, mut hit) = (coords.to_vec(), AxisSet::default(), Mask::default());
        for window in windows {
            let at = coords[window.axis].clone() + window.pad;
            let (num, den, dilation) = (window.num as i64, window.den as i64, window.dilation as i64);
            let (number, tap, miss) = if den == 1 && window.taps < window.overlap() {
                let tap = self.tap(window.taps, coords, &mut over);
                let (number, miss) = (at - tap.clone() * dilation).div_mod(num);
                (number, tap, miss)
            } else {
                let step = self.tap(window.overlap(), coords, &mut over);
                let (last, remainder) = (at.clone() * den + (den - 1)).div_mod(num);
                let every = window.overlap() == window.count;
                let number = if every { step.clone() } else { last - step.clone() };
                let into = if den == 1 && !every {
                    remainder + step * num
                } else {
                    at - (number.clone() * num).div_mod(den).0
                };
                let (tap, miss) = into.div_mod(dilation);
                (number, tap, miss)
            };
            hit = hit
                .and(&Mask::within(&number, window.count))
                .and(&Mask::within(&tap, window.taps))
                .and(&Mask::within(&miss, 1));
            inner[window.axis] = number;
            inner.push(tap);
        }
        let value = self.read(node.operands[0], &inner);
        let zero = self.builder.constant(Scalar::int(node.dtype, 0));
        let term = self.builder.select(hit, value, zero);
        let (monoid, precision) = (Reduction::SUM.monoid, self.graph.precision(id));
        self.component(Reduce { monoid, over, of: smallvec![term], precision }, 0)
    }

    /// Reads the line as a window would, so that fusion knows that any of its elements may be needed. Then
    /// the position takes the place of the taps.
    fn gather(&mut self, id: NodeId, axis: usize, coords: &[Index]) -> ValueId {
        let operands = &self.graph[id].operands;
        self.element_at(operands[0], axis, coords, AxisSet::default(), |it| it.read(operands[1], coords))
    }

    /// The element of a line at a position that may vary over some `taps`.
    fn element_at(
        &mut self,
        source: NodeId,
        axis: usize,
        coords: &[Index],
        taps: AxisSet,
        position: impl FnOnce(&mut Self) -> ValueId,
    ) -> ValueId {
        let (mut inner, mut over) = (coords.to_vec(), taps);
        let extent = self.graph[source].shape[axis];
        inner[axis] = self.tap(extent, coords, &mut over);
        let (line, position) = (self.read(source, &inner), position(self));
        let position = self.builder.position(position, extent);
        (over - taps).iter().fold(line, |line, tap| self.builder.at(line, tap, &position))
    }

    /// A window of gathers, whose taps are masked from the count on.
    fn segment(
        &mut self,
        id: NodeId,
        Segment { reduction, axis, most }: Segment,
        coords: &[Index],
    ) -> ValueId {
        let (node, mut over) = (&self.graph[id], AxisSet::default());
        let [first, count] = [1, 2].map(|number| self.read(node.operands[number], coords));
        let (count, tap) = (self.builder.position(count, most + 1), self.tap(most, coords, &mut over));
        let room = i64::from(i32::MAX).saturating_sub_unsigned(most);
        let is_short = i64::try_from(self.graph[node.operands[0]].shape[axis]).is_ok_and(|len| len <= room);
        let position = match is_short.then(|| self.builder.before_widening(first)).flatten() {
            Some(first) => {
                // From there on, every tap is beyond the end.
                let room = self.builder.constant(Scalar::int(DType::I32, room));
                let first = self.builder.apply(ScalarOp::Min, &[first, room]);
                let step = self.builder.add(Value::Index(tap.clone()), DType::I32);
                let position = self.builder.apply(ScalarOp::Add, &[first, step]);
                self.builder.apply(ScalarOp::Cast(DType::I64), &[position])
            }
            None => {
                let step = self.builder.add(Value::Index(tap.clone()), DType::I64);
                self.builder.apply(ScalarOp::Add, &[first, step])
            }
        };
        let value = self.element_at(node.operands[0], axis, coords, over, |_| position);
        let nothing = self.builder.constant(reduction.monoid.combiner().identity(&[node.dtype])[0]);
        let term = self.builder.select(Condition::less(tap, count).into(), value, nothing);
        let (monoid, precision) = (reduction.monoid, self.graph.precision(id));
        self.component(Reduce { monoid, over, of: smallvec![term], precision }, 0)
    }

    /// An axis of taps for a window at `coords`, which is added to `over`. Windows side by side share
    /// axes, and so their loads. A window within another gets later ones, which is the order of their loops.
    fn tap(&mut self, extent: u64, coords: &[Index], over: &mut AxisSet) -> Index {
        if extent == 1 {
            return 0.into();
        }
        let kernel = &mut self.builder.kernel;
        let outer = coords.iter().fold(*over, |outer, coord| outer | AxisSet::of(coord)).iter().next_back();
        let free = kernel.taps.iter().find(|&axis| Some(axis) > outer && kernel.axes[axis] == extent);
        let axis = free.unwrap_or_else(|| {
            kernel.axes.push(extent);
            kernel.axes.len() - 1
        });
        kernel.taps |= AxisSet::only(axis);
        *over |= AxisSet::only(axis);
        Index::var(axis, extent)
    }

    fn reduce(&mut self, id: NodeId, reduction: Reduction, over: AxisSet, coords: &[Index]) -> ValueId {
        let operands = &self.graph[id].operands;
        let of = operands.iter().map(|&operand| self.read(operand, coords)).collect();
        let (monoid, part) = (reduction.monoid, reduction.part);
        self.component(Reduce { monoid, over, of, precision: self.graph.precision(id) }, part)
    }

    /// One component of a reduction's result.
    fn component(&mut self, reduce: Reduce, part: usize) -> ValueId {
        let dtypes = self.builder.kernel.state_dtypes(&reduce);
        let whole = self.builder.add(Value::Reduce(reduce), dtypes[0]);
        self.builder.add(Value::Part(whole, part), dtypes[part])
    }
}

/// Where coordinates lie inside a shape.
fn within(coords: &[Index], shape: &[u64]) -> Mask {
    coords
        .iter()
        .zip(shape)
        .fold(Mask::default(), |inside, (at, &extent)| inside.and(&Mask::within(at, extent)))
}

/// Where a view's element at `coords` lies in its first operand.
fn source_coords(graph: &Graph, id: NodeId, coords: &[Index]) -> Vec<Index> {
    let node = &graph[id];
    let shape = &graph[node.operands[0]].shape;
    let mut inner = coords.to_vec();
    match &node.op {
        Op::Reshape => inner = reshaped(coords, &node.shape, shape),
        Op::Permute(order) => order.iter().zip(coords).for_each(|(&axis, coord)| inner[axis] = coord.clone()),
        Op::Slice { axis, start, step } => inner[*axis] = coords[*axis].clone() * *step + *start as i64,
        Op::Pad { axis, before } => inner[*axis] = coords[*axis].clone() + -(*before as i64),
        Op::Unfold(windows) => {
            for (window, tap) in windows.iter().zip(inner.split_off(shape.len())) {
                let start = (coords[window.axis].clone() * window.num as i64).div_mod(window.den as i64).0;
                inner[window.axis] = start + tap * window.dilation as i64 + -window.pad;
            }
        }
        // Reading clamps the axes that a broadcast stretches.
        _ => {}
    }
    inner
}

/// Regroups only the runs of axes that change, so that a padded coordinate does not carry into the others.
fn reshaped(coords: &[Index], from: &[u64], to: &[u64]) -> Vec<Index> {
    let mut inner = Vec::with_capacity(to.len());
    let mut start = 0;
    while start < from.len() {
        let (mut end, mut until) = (start + 1, inner.len());
        let (mut have, mut want) = (from[start], 1);
        while have != want {
            if want < have {
                want *= to[until];
                until += 1;
            } else {
                have *= from[end];
                end += 1;
            }
        }
        inner.extend(
            Index::flatten(&coords[start..end], &from[start..end]).unflatten(&to[inner.len()..until]),
        );
        start = end;
    }
    inner.resize(to.len(), 0.into());
    inner
}
