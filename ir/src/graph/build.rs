//! Adds nodes to a graph, simplifying where that is exact.
//!
//! Callers have checked the user's arguments already, so a mismatch here is a bug and is asserted.

use smallvec::SmallVec;

use super::{AsSizes, Graph, NodeId, Op, Put, Reduction, Segment, Sizes, Window};
use crate::fault::Check;
use crate::loops::Reg;
use crate::reduction::Arithmetic;
use crate::size::Size;
use crate::{DType, Scalar, ScalarOp};

/// A kernel tests every part of a concatenation at each position, so long ones become trees.
const MAX_CONCAT_PARTS: usize = 16;

const ONE: Size = Size { value: 1, varies: false };

impl Graph {
    /// The call's tensor number `index`.
    pub fn input(&mut self, index: usize, dtype: DType, shape: &(impl AsSizes + ?Sized)) -> NodeId {
        self.intern(Op::Input(index), &[], dtype, &shape.sizes())
    }

    /// The call's run-time scalar number `index`.
    pub fn param(&mut self, index: usize, dtype: DType) -> NodeId {
        debug_assert!(matches!(dtype, DType::Bool | DType::I64 | DType::F64));
        self.intern(Op::Param(index), &[], dtype, &[])
    }

    /// A count that follows from shapes, as a 0-d i64 that is not compiled in.
    pub fn size(&mut self, count: impl Into<Size>) -> NodeId {
        self.intern(Op::Size(count.into()), &[], DType::I64, &[])
    }

    /// `value` at every position of `shape`.
    pub fn constant(&mut self, value: Scalar, shape: &(impl AsSizes + ?Sized)) -> NodeId {
        self.intern(Op::Const(value), &[], value.dtype(), &shape.sizes())
    }

    /// The value of a constant node.
    pub fn as_constant(&self, id: NodeId) -> Option<Scalar> {
        match self[id].op {
            Op::Const(value) => Some(value),
            _ => None,
        }
    }

    /// Each position's coordinate along `axis` of `shape`, as i32 or i64.
    pub fn iota(&mut self, dtype: DType, shape: &(impl AsSizes + ?Sized), axis: usize) -> NodeId {
        debug_assert!(matches!(dtype, DType::I32 | DType::I64));
        let shape = shape.sizes();
        let line = self.intern(Op::Iota, &[], dtype, &shape[axis..=axis]);
        let upright: Sizes = (0..shape.len()).map(|i| if i == axis { shape[i] } else { ONE }).collect();
        let line = self.reshape(line, &upright);
        self.broadcast(line, &shape)
    }

    /// `x` converted to `dtype`.
    pub fn cast(&mut self, x: NodeId, dtype: DType) -> NodeId {
        self.apply(ScalarOp::Cast(dtype), &[x])
    }

    /// `op` at each position. The operands' shapes are broadcast against each other, as in NumPy.
    pub fn apply(&mut self, op: ScalarOp, operands: &[NodeId]) -> NodeId {
        let dtype = self[operands[operands.len() - 1]].dtype;
        debug_assert!(operands.len() == op.arity() && op.accepts(dtype), "{op:?} on {dtype}");
        debug_assert!(operands.iter().enumerate().all(|(i, &x)| {
            self[x].dtype == if op == ScalarOp::Select && i == 0 { DType::Bool } else { dtype }
        }));
        let shape = self.common_shape(operands);
        // Computing before broadcasting keeps a value as small as what it varies over.
        let cores: SmallVec<[NodeId; 3]> = operands.iter().map(|&x| self.unbroadcast(x)).collect();
        let result = self.simplify(op, &cores).unwrap_or_else(|| {
            let small = self.common_shape(&cores);
            let operands: SmallVec<[NodeId; 3]> = cores.iter().map(|&x| self.stretch(x, &small)).collect();
            self.intern(Op::Apply(op), &operands, op.result(dtype), &small)
        });
        self.stretch(result, &shape)
    }

    /// The first operand, checked as [`Op::Check`] says. The operands' shapes are broadcast.
    pub fn check(&mut self, check: Check, operands: [NodeId; 4]) -> NodeId {
        let [passed, holds, value, bound] = operands.map(|x| self[x].dtype);
        debug_assert!(holds == DType::Bool && value == bound && matches!(value, DType::I64 | DType::F64));
        let shape = self.common_shape(&operands);
        if self.as_constant(operands[1]) == Some(Scalar::bool(true)) {
            return self.broadcast(operands[0], &shape);
        }
        let cores = operands.map(|x| self.unbroadcast(x));
        let small = self.common_shape(&cores);
        let operands = cores.map(|x| self.broadcast(x, &small));
        let checked = self.intern(Op::Check(check), &operands, passed, &small);
        self.broadcast(checked, &shape)
    }

    fn simplify(&mut self, op: ScalarOp, operands: &[NodeId]) -> Option<NodeId> {
        let known: SmallVec<[_; 3]> = operands.iter().map(|&x| self.as_constant(x)).collect();
        if let Some(values) = known.iter().copied().collect::<Option<SmallVec<[_; 3]>>>() {
            return Some(self.constant(op.eval(&values), &[]));
        }
        if let Some(operand) = op.passes_through(&known) {
            return Some(operands[operand]);
        }
        let first = &self[operands[0]];
        match op {
            ScalarOp::Cast(to) if to == first.dtype => Some(operands[0]),
            ScalarOp::Cast(to) if matches!(first.op, Op::Apply(ScalarOp::Cast(_))) => {
                let source = first.operands[0];
                let from = self[source].dtype;
                let widened = match (from.int_range(), first.dtype.int_range()) {
                    (Some(inner), Some(outer)) => outer.0 <= inner.0 && inner.1 <= outer.1,
                    (None, None) => first.dtype.bytes() > from.bytes(),
                    _ => false,
                };
                widened.then(|| self.cast(source, to))
            }
            ScalarOp::Select if operands[1] == operands[2] => Some(operands[1]),
            ScalarOp::Div => {
                let inverse = self.constant(Scalar::exact_reciprocal(known[1]?)?, &[]);
                Some(self.apply(ScalarOp::Mul, &[operands[0], inverse]))
            }
            _ => None,
        }
    }

    fn common_shape(&self, operands: &[NodeId]) -> Sizes {
        let rank = operands.iter().map(|&x| self[x].shape.len()).max().unwrap_or(0);
        let mut shape = Sizes::from_elem(ONE, rank);
        for &x in operands {
            for (common, (axis, &value)) in shape.iter_mut().rev().zip(self[x].shape.iter().enumerate().rev())
            {
                if value != 1 {
                    *common = Size { value, varies: self[x].outer_axis == Some(axis) };
                }
            }
        }
        shape
    }

    /// What `x` is a broadcast of, or else `x`. For a constant that is 0-d.
    pub fn unbroadcast(&mut self, x: NodeId) -> NodeId {
        match self[x].op {
            Op::Broadcast => self[x].operands[0],
            Op::Const(value) => self.constant(value, &[]),
            _ => x,
        }
    }

    /// A node that only moves the elements of its operands about.
    fn view(&mut self, op: Op, operands: &[NodeId], shape: &[Size]) -> NodeId {
        let dtype = self[operands[0]].dtype;
        debug_assert!(operands.iter().all(|&x| self[x].dtype == dtype));
        match self.as_constant(operands[0]) {
            Some(value) if operands.iter().all(|&x| self.as_constant(x) == Some(value)) => {
                self.constant(value, shape)
            }
            _ => self.intern(op, operands, dtype, shape),
        }
    }

    /// `x` stretched to `shape`, with axes added in front as needed.
    pub fn broadcast(&mut self, x: NodeId, shape: &(impl AsSizes + ?Sized)) -> NodeId {
        self.stretch(x, &shape.sizes())
    }

    fn stretch(&mut self, x: NodeId, shape: &[Size]) -> NodeId {
        if self.has_sizes(x, shape) {
            return x;
        }
        if let Some(value) = self.as_constant(x) {
            return self.intern(Op::Const(value), &[], value.dtype(), shape);
        }
        let core = self.unbroadcast(x);
        let mut aligned = Sizes::from_elem(ONE, shape.len() - self[core].shape.len());
        aligned.extend(self[core].sizes());
        debug_assert!(aligned.iter().zip(shape).all(|(from, to)| from.value == to.value || from.value == 1));
        let core = self.reshape(core, &aligned);
        if self.has_sizes(core, shape) { core } else { self.view(Op::Broadcast, &[core], shape) }
    }

    /// The elements of `x` in row-major order, with another shape.
    pub fn reshape(&mut self, x: NodeId, shape: &(impl AsSizes + ?Sized)) -> NodeId {
        let shape = shape.sizes();
        debug_assert_eq!(self[x].len(), shape.iter().fold(1, |len: u64, it| len.saturating_mul(it.value)));
        let source = if self[x].op == Op::Reshape { self[x].operands[0] } else { x };
        if self.has_sizes(source, &shape) { source } else { self.view(Op::Reshape, &[source], &shape) }
    }

    /// `x` with axis `order[i]` as its axis `i`.
    pub fn permute(&mut self, x: NodeId, order: &[usize]) -> NodeId {
        let sizes = self[x].sizes();
        let shape: Sizes = order.iter().map(|&axis| sizes[axis]).collect();
        let (source, order): (_, SmallVec<_>) = match &self[x].op {
            Op::Permute(inner) => (self[x].operands[0], order.iter().map(|&axis| inner[axis]).collect()),
            _ => (x, order.into()),
        };
        if order.is_sorted() { source } else { self.view(Op::Permute(order), &[source], &shape) }
    }

    /// `len` positions of `x` along `axis`, from `start` on, `step` apart.
    pub fn slice(&mut self, x: NodeId, axis: usize, start: u64, step: i64, len: u64) -> NodeId {
        let step = if len <= 1 { 1 } else { step };
        let shape = self.with_extent(x, axis, len);
        if self.has_sizes(x, &shape) && step == 1 {
            x
        } else {
            self.view(Op::Slice { axis, start, step }, &[x], &shape)
        }
    }

    /// `x` with the 0-d `fill` before and after it along `axis`.
    pub fn pad(&mut self, x: NodeId, axis: usize, before: u64, after: u64, fill: NodeId) -> NodeId {
        let shape = self.with_extent(x, axis, before + self[x].shape[axis] + after);
        if self.has_sizes(x, &shape) {
            x
        } else if self[x].is_empty() {
            self.broadcast(fill, &shape)
        } else {
            self.view(Op::Pad { axis, before }, &[x, fill], &shape)
        }
    }

    /// One or more tensors of one dtype, joined along `axis`.
    pub fn concat(&mut self, parts: &[NodeId], axis: usize) -> NodeId {
        let filled: Vec<NodeId> = parts.iter().copied().filter(|&x| self[x].shape[axis] > 0).collect();
        match filled.len() {
            0 => parts[0],
            1 => filled[0],
            2..=MAX_CONCAT_PARTS => {
                let extent = filled.iter().map(|&x| self.exact_extent(x, axis)).sum();
                let shape = self.with_extent(filled[0], axis, extent);
                self.view(Op::Concat(axis), &filled, &shape)
            }
            _ => {
                let groups: Vec<_> =
                    filled.chunks(MAX_CONCAT_PARTS).map(|group| self.concat(group, axis)).collect();
                self.concat(&groups, axis)
            }
        }
    }

    /// The taps of `windows` over `x`, with the 0-d `fill` outside it. See [`Op::Unfold`].
    pub fn unfold(&mut self, x: NodeId, windows: &[Window], fill: NodeId) -> NodeId {
        let mut shape = self[x].sizes();
        for window in windows {
            self.exact_extent(x, window.axis);
            shape[window.axis] = window.count.into();
            shape.push(window.taps.into());
        }
        if self[x].is_empty() {
            self.broadcast(fill, &shape)
        } else {
            self.view(Op::Unfold(windows.into()), &[x, fill], &shape)
        }
    }

    /// Adds the `taps` of `windows` back onto a tensor of `shape`. See [`Op::Fold`].
    pub fn fold(&mut self, taps: NodeId, windows: &[Window], shape: &(impl AsSizes + ?Sized)) -> NodeId {
        let (dtype, shape) = (self[taps].dtype, &shape.sizes());
        debug_assert!(ScalarOp::Add.accepts(dtype) && self[taps].shape.len() == shape.len() + windows.len());
        if self[taps].is_empty() {
            return self.constant(Scalar::int(dtype, 0), shape);
        }
        self.intern(Op::Fold(windows.into()), &[taps], dtype, shape)
    }

    /// From each line of `x` along `axis`, the element at an i64 position, or the nearest one. The
    /// positions have extent 1 there, and along the other axes both are broadcast.
    pub fn gather(&mut self, x: NodeId, axis: usize, positions: NodeId) -> NodeId {
        debug_assert!(self[positions].dtype == DType::I64 && self[positions].shape[axis] == 1);
        debug_assert_eq!(self[x].shape.len(), self[positions].shape.len());
        let (dtype, mut shape) = (self[x].dtype, self.common_shape(&[x, positions]));
        let extent = self.exact_extent(x, axis);
        shape[axis] = ONE;
        match (extent, self.as_constant(x)) {
            (0, _) => self.constant(Scalar::int(dtype, 0), &shape),
            (1, _) => self.broadcast(x, &shape),
            (_, Some(value)) => self.constant(value, &shape),
            _ => {
                let positions = self.broadcast(positions, &shape);
                self.intern(Op::Gather(axis), &[x, positions], dtype, &shape)
            }
        }
    }

    /// From each line of `x`, which is not empty, the reduction of `count` elements from `first` on. Those two are as the
    /// positions of [`Self::gather`].
    pub fn segment(&mut self, segment: Segment, [x, first, count]: [NodeId; 3]) -> NodeId {
        let dtype = self[x].dtype;
        debug_assert!(segment.most >= 2 && segment.reduction.monoid.combiner().scalar_op().is_some());
        debug_assert!(!dtype.is_half() && dtype != DType::Bool && !self[x].is_empty());
        let mut shape = self.common_shape(&[x, first, count]);
        shape[segment.axis] = ONE;
        let [first, count] = [first, count].map(|it| self.broadcast(it, &shape));
        self.intern(Op::Segment(segment), &[x, first, count], dtype, &shape)
    }

    /// The first of the operands of an [`Op::Put`], with those writes. The others are broadcast, and none is empty.
    pub fn put(&mut self, put: Put, operands: &[NodeId]) -> NodeId {
        let (base, mut written) = (self[operands[0]].sizes(), self.common_shape(&operands[1..]));
        let dtype = self[operands[0]].dtype;
        debug_assert!(operands.len() == 3 + put.axes.len() && self[operands[1]].dtype == dtype);
        debug_assert!(written.len() == base.len() && operands.iter().all(|&it| !self[it].is_empty()));
        (0..base.len()).filter(|axis| !put.axes.contains(axis)).for_each(|axis| written[axis] = base[axis]);
        let mut operands = operands.to_vec();
        operands[1..].iter_mut().for_each(|it| *it = self.broadcast(*it, &written));
        self.intern(Op::Put(put), &operands, dtype, &base)
    }

    /// Reduces `axes` of the operands, and keeps them with extent 1. Later operands are broadcast to the first.
    pub fn reduce(&mut self, reduction: Reduction, operands: &[NodeId], axes: &[usize]) -> NodeId {
        let full = self[operands[0]].sizes();
        let operands: SmallVec<[NodeId; 2]> = operands.iter().map(|&x| self.broadcast(x, &full)).collect();
        let combiner = reduction.monoid.combiner();
        let dtype = combiner.dtypes(operands.iter().map(|&x| self[x].dtype).collect())[reduction.part];
        debug_assert!(!self[operands[0]].dtype.is_half());
        let axes: SmallVec<_> =
            (0..full.len()).filter(|axis| axes.contains(axis) && full[*axis].value != 1).collect();
        let shape: Sizes =
            (0..full.len()).map(|axis| if axes.contains(&axis) { ONE } else { full[axis] }).collect();
        if self[operands[0]].is_empty() {
            return self.constant((reduction.empty)(dtype), &shape);
        }
        if !axes.is_empty() {
            debug_assert!(!combiner.is_for_scans());
            return self.intern(Op::Reduce(reduction, axes), &operands, dtype, &shape);
        }
        let operands: SmallVec<[Reg; 2]> = operands.iter().map(|x| Reg(x.0)).collect();
        let result = combiner.of_one(&mut Elementwise(self), &operands)[reduction.part];
        self.broadcast(NodeId(result.0), &shape)
    }

    /// The running results of a reduction along `axis`. Later operands are broadcast to the first. See [`Op::Scan`].
    pub fn scan(&mut self, reduction: Reduction, operands: &[NodeId], axis: usize) -> NodeId {
        let (x, combiner) = (operands[0], reduction.monoid.combiner());
        debug_assert!(
            (combiner.scalar_op().is_some() || combiner.is_for_scans()) && !self[x].dtype.is_half()
        );
        if self[x].is_empty() || self.exact_extent(x, axis) == 1 {
            return self.reduce(reduction, operands, &[]);
        }
        let shape = self[x].sizes();
        let operands: SmallVec<[NodeId; 2]> = operands.iter().map(|&x| self.broadcast(x, &shape)).collect();
        self.intern(Op::Scan(reduction, axis), &operands, self[x].dtype, &shape)
    }

    /// The shape of `x` with another extent along an axis. That is no multiple of the outer size, so the old one
    /// must not vary either.
    fn with_extent(&mut self, x: NodeId, axis: usize, extent: u64) -> Sizes {
        self.exact_extent(x, axis);
        let mut shape = self[x].sizes();
        shape[axis] = extent.into();
        shape
    }
}

/// A graph as a combiner sees it, where a register's number is that of a node.
struct Elementwise<'a>(&'a mut Graph);

impl Arithmetic for Elementwise<'_> {
    fn constant(&mut self, value: Scalar) -> Reg {
        Reg(self.0.constant(value, &[]).0)
    }

    fn apply(&mut self, op: ScalarOp, operands: &[Reg]) -> Reg {
        let operands: SmallVec<[NodeId; 3]> = operands.iter().map(|reg| NodeId(reg.0)).collect();
        Reg(self.0.apply(op, &operands).0)
    }

    fn dtype(&self, value: Reg) -> DType {
        self.0[NodeId(value.0)].dtype
    }

    fn known(&self, value: Reg) -> Option<Scalar> {
        self.0.as_constant(NodeId(value.0))
    }
}
