//! The kernel IR: what one fused pass computes, over which axes. Nothing in it names a device.

mod axes;
mod build;
mod display;
mod patterns;
mod periods;
mod segments;
mod store;

use std::ops::{self, Range};

use smallvec::SmallVec;

use crate::fault::Check;
use crate::formula::Formula;
use crate::graph::NodeId;
use crate::index::{Datum, Index, Mask, Var};
use crate::launch::Slot;
use crate::loops::Start;
use crate::reduction::{Components, Monoid, Precision, Reduction};
use crate::size::{Outer, Size};
use crate::{DType, Scalar, ScalarOp};
pub use axes::AxisSet;
pub use build::Builder;
pub use patterns::Clamp;
pub use store::{Scatter, Store};

/// Values over a space of axes, and where some of them are stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// The extent of each axis: first the shared ones, from the outermost in memory to the innermost,
    /// and then the taps.
    pub axes: Vec<u64>,
    /// The axes that run over a window's taps. Each is private to the reductions over it.
    pub taps: AxisSet,
    /// The axes of the scans, and of the reductions that feed later work, which stay within a block or cluster unless
    /// blocks [can look back](Self::can_look_back). Such a reduction may be over only the innermost of them.
    pub row: AxisSet,
    /// The values, operands before their users.
    pub values: Vec<Definition>,
    /// The results.
    pub stores: Vec<Store>,
    /// The memory that it touches.
    pub buffers: Vec<Buffer>,
    /// The graph's nodes that went into it.
    pub nodes: Vec<NodeId>,
    /// Where the scratch memory that is free during this kernel begins.
    pub free_scratch: u64,
    /// How it follows the kernels before it.
    pub start: Start,
    /// The outer sizes that it holds for. Its extents and spans are those of the largest, and the ranges in its indices
    /// cover those.
    pub outer: Outer,
    /// The axis that ends earlier at a smaller outer size, if there is one.
    pub outer_axis: Option<usize>,
    /// That axis's extent, if it counts the partial states of a split reduction. Otherwise it is a multiple of the size.
    pub states: Option<Formula>,
}

/// A value of a [`Kernel`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(u32);

impl ValueId {
    /// The value that gives a datum.
    pub fn of(datum: &Datum) -> Self {
        Self(datum.id as u32)
    }

    /// The values that stand in some indices, each with its extent.
    pub fn data_in<'a>(indices: impl Iterator<Item = &'a Index>) -> Vec<(Self, u64)> {
        let mut data = Vec::new();
        indices.for_each(|it| it.each_datum(&mut |datum| data.push((Self::of(datum), datum.extent))));
        data.sort_unstable();
        data.dedup();
        data
    }

    /// The value's position in its kernel.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A value with what follows from it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    /// How it is computed.
    pub value: Value,
    /// Its type. For a reduction, that of the first part.
    pub dtype: DType,
    /// The axes that it varies over.
    pub axes: AxisSet,
}

/// One value at each point of the axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    /// A constant.
    Const(Scalar),
    /// The call's run-time scalar of this number.
    Param(usize),
    /// A count that is passed at launch.
    Size(Size),
    /// An index as a number.
    Index(Index),
    /// Whether a mask holds.
    Test(Mask),
    /// A scalar operation.
    Apply(ScalarOp, SmallVec<[ValueId; 3]>),
    /// An element of a buffer.
    Load(Load),
    /// Another value, which is tested on its way.
    Check(Box<Checked>),
    /// A reduction. Only `Part` uses it.
    Reduce(Reduce),
    /// One component of a reduction's result.
    Part(ValueId, usize),
    /// The running result of a reduction, which is the first component of its state. It is over the kernel's row, which is one axis.
    Scan(Reduce),
}

/// A read. Outside either mask its value is unspecified.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Load {
    /// The buffer's number.
    pub buffer: usize,
    /// The element, which may depend on data.
    pub at: Index,
    /// Where the element exists.
    pub valid: Mask,
    /// Where some result depends on it.
    pub needed: Mask,
}

/// A test of data. It is made only where both masks hold, since elsewhere its operands are unspecified.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Checked {
    /// What it reports.
    pub check: Check,
    /// The value that it passes on, whether the test holds, and the value and the bound to report.
    pub operands: [ValueId; 4],
    /// Where the element exists.
    pub valid: Mask,
    /// Where some result depends on it.
    pub needed: Mask,
}

/// A reduction over some of the kernel's axes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// How states merge.
    pub monoid: Monoid,
    /// The axes: all shared, or all taps.
    pub over: AxisSet,
    /// What is reduced: an element at each point, or the components of a whole state.
    pub of: SmallVec<[ValueId; 3]>,
    /// How exact it has to be.
    pub precision: Precision,
}

/// A tensor in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Buffer {
    /// Where it is.
    pub slot: Slot,
    /// The type of its elements.
    pub dtype: DType,
    /// The positions that may be touched.
    pub span: Range<i64>,
    /// How far their end moves with each step of the outer size.
    pub growth: i64,
    /// How many elements position 0 lies past an aligned address.
    pub misalignment: i64,
    /// Whether the kernel stores to it.
    pub written: bool,
}

/// A load or a store, as schedules weigh them.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    /// The buffer's number.
    pub buffer: usize,
    /// The element.
    pub at: &'a Index,
    /// The size of an element.
    pub width: u64,
    /// The size of the distinct elements that it reaches, at most.
    pub bytes: u64,
    /// Whether it is a store.
    pub writes: bool,
}

impl Value {
    /// The values that it is computed from: its own operands, and then its [`data`](Self::data).
    #[inline]
    pub fn operands(&self) -> SmallVec<[ValueId; 4]> {
        let own: &[ValueId] = match self {
            Self::Apply(_, operands) => operands,
            Self::Reduce(reduce) | Self::Scan(reduce) => &reduce.of,
            Self::Check(checked) => &checked.operands,
            Self::Part(operand, _) => std::slice::from_ref(operand),
            _ => &[],
        };
        let mut operands = SmallVec::from_slice(own);
        if matches!(self, Self::Index(_) | Self::Test(_) | Self::Load(_) | Self::Check(_))
            && self.indices().any(Index::has_data)
        {
            operands.extend(self.data().into_iter().map(|(id, _)| id));
        }
        operands
    }

    /// Whether it is a scan that gives its line in order.
    pub fn is_sort(&self) -> bool {
        matches!(self, Self::Scan(scan) if scan.monoid == Reduction::SORT.monoid)
    }

    /// Whether it comes from memory or from a draw, so that its position says nothing about it.
    pub fn is_arbitrary(&self) -> bool {
        matches!(self, Self::Load(_) | Self::Apply(ScalarOp::Philox(_), _))
    }

    /// The values that stand in its indices, each with its extent.
    pub fn data(&self) -> Vec<(ValueId, u64)> {
        ValueId::data_in(self.indices())
    }

    /// Every index in it, those of masks included.
    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        let (index, masks) = match self {
            Self::Index(index) => (Some(index), [None, None]),
            Self::Test(mask) => (None, [Some(mask), None]),
            Self::Load(load) => (Some(&load.at), [Some(&load.valid), Some(&load.needed)]),
            Self::Check(checked) => (None, [Some(&checked.valid), Some(&checked.needed)]),
            _ => (None, [None, None]),
        };
        let conditions = masks.into_iter().flatten().flat_map(|mask| mask.conditions());
        index.into_iter().chain(conditions.map(|condition| condition.index()))
    }

    /// The same value over other axes, with other operands.
    pub fn rewritten(
        &self,
        axis: &impl Fn(Var) -> Index,
        operand: &impl Fn(ValueId) -> ValueId,
        extents: &[u64],
    ) -> Self {
        let datum = |old: &Datum| old.rewritten(axis, operand);
        let index = |old: &Index| old.rewritten(axis, &datum);
        let reduce = |old: &Reduce| Reduce {
            over: old.over.substitute(axis, extents),
            of: old.of.iter().map(|&id| operand(id)).collect(),
            ..*old
        };
        match self {
            Self::Const(_) | Self::Param(_) | Self::Size(_) => self.clone(),
            Self::Index(old) => Self::Index(index(old)),
            Self::Test(mask) => Self::Test(mask.map(index)),
            Self::Apply(op, operands) => Self::Apply(*op, operands.iter().map(|&id| operand(id)).collect()),
            Self::Load(load) => Self::Load(Load {
                buffer: load.buffer,
                at: index(&load.at),
                valid: load.valid.map(index),
                needed: load.needed.map(index),
            }),
            Self::Check(checked) => Self::Check(Box::new(Checked {
                check: checked.check.clone(),
                operands: checked.operands.map(operand),
                valid: checked.valid.map(index),
                needed: checked.needed.map(index),
            })),
            Self::Reduce(old) => Self::Reduce(reduce(old)),
            Self::Scan(old) => Self::Scan(reduce(old)),
            Self::Part(reduce, part) => Self::Part(operand(*reduce), *part),
        }
    }
}

impl Datum {
    /// The same datum over other axes, and from another value.
    fn rewritten(&self, axis: &impl Fn(Var) -> Index, operand: &impl Fn(ValueId) -> ValueId) -> Index {
        Self { id: operand(ValueId::of(self)).index(), ..self.substitute(axis) }.into()
    }
}

impl AxisSet {
    /// The axes that stand for these after a change of axes. `extents` are the old ones.
    pub fn substitute(self, axis: &impl Fn(Var) -> Index, extents: &[u64]) -> Self {
        self.iter().fold(Self::default(), |axes, id| axes | Self::of(&axis(Var { id, extent: extents[id] })))
    }
}

impl Kernel {
    /// Every value, operands before their users.
    pub fn ids(&self) -> impl DoubleEndedIterator<Item = ValueId> + use<> {
        (0..self.values.len() as u32).map(ValueId)
    }

    /// The extent of an axis.
    pub fn extent(&self, axis: usize) -> Formula {
        let size = Size { value: self.axes[axis], varies: self.outer_axis == Some(axis) };
        self.states.clone().filter(|_| size.varies).unwrap_or_else(|| self.outer.formula(size))
    }

    /// The product of some axes' extents.
    pub fn volume(&self, axes: AxisSet) -> Formula {
        match self.outer_axis.filter(|&axis| axes.contains(axis)) {
            Some(axis) => self.extent(axis) * Formula::count((axes - AxisSet::only(axis)).volume(&self.axes)),
            None => Formula::count(axes.volume(&self.axes)),
        }
    }

    /// Moves the kernel to other bounds, within those that its indices were made for.
    pub fn resize(&mut self, outer: Outer) {
        let (old, size) = (std::mem::replace(&mut self.outer, outer), outer.value());
        if let Some(axis) = self.outer_axis {
            self.axes[axis] = old.resize(Size { value: self.axes[axis], varies: true }, size);
        }
        for buffer in &mut self.buffers {
            buffer.span.end += buffer.growth * (size as i64 - old.value() as i64);
        }
        for definition in &mut self.values {
            if let Value::Size(count) = &mut definition.value {
                count.value = old.resize(*count, size);
            }
        }
    }

    /// The kernel for one of its sizes alone.
    pub fn at(&self, size: u64) -> Self {
        let (mut kernel, mut outer) = (self.clone(), self.outer.at(size));
        outer.pin();
        kernel.resize(outer);
        kernel
    }

    /// The end of a buffer's span.
    pub fn end_of(&self, buffer: &Buffer) -> Formula {
        let part = buffer.growth * self.outer.value() as i64;
        self.outer.formula(Size { value: part as u64, varies: part > 0 }) + (buffer.span.end - part)
    }

    /// The axes that are not taps.
    pub fn shared(&self) -> AxisSet {
        (0..self.axes.len()).collect::<AxisSet>() - self.taps
    }

    /// Every reduction, those over taps included.
    pub fn reductions(&self) -> impl Iterator<Item = (ValueId, &Reduce)> {
        self.ids().filter_map(|id| Some((id, self.reduction(id)?)))
    }

    /// The value as a reduction, if it is one.
    #[inline]
    pub fn reduction(&self, id: ValueId) -> Option<&Reduce> {
        match &self[id].value {
            Value::Reduce(reduce) => Some(reduce),
            _ => None,
        }
    }

    /// Every scan.
    pub fn scans(&self) -> impl Iterator<Item = (ValueId, &Reduce)> {
        self.ids().filter_map(|id| match &self[id].value {
            Value::Scan(scan) => Some((id, scan)),
            _ => None,
        })
    }

    /// The axis that is scanned, if one is. Its order matters, so it is never split into several.
    pub fn scanned(&self) -> AxisSet {
        self.scans().next().map(|(_, scan)| scan.over).unwrap_or_default()
    }

    /// Whether the blocks of a GPU can share its scanned lines, since none needs anything of a later one.
    pub fn can_look_back(&self) -> bool {
        !(self.scanned().is_empty() || self.sorts())
            && self.reductions().all(|(_, reduce)| reduce.over.is_within(self.taps))
    }

    /// Whether one of its scans is a sort.
    pub fn sorts(&self) -> bool {
        self.values.iter().any(|definition| definition.value.is_sort())
    }

    /// The dtype of each component of a reduction's state.
    pub fn state_dtypes(&self, reduce: &Reduce) -> Components<DType> {
        reduce.monoid.combiner().dtypes(reduce.of.iter().map(|&operand| self[operand].dtype).collect())
    }

    /// Every load.
    pub fn loads(&self) -> impl Iterator<Item = (ValueId, &Load)> {
        self.ids().filter_map(|id| match &self[id].value {
            Value::Load(load) => Some((id, load)),
            _ => None,
        })
    }

    /// Every load and store.
    pub fn accesses(&self) -> impl Iterator<Item = Access<'_>> {
        let loads = self.loads().map(|(_, load)| (load.buffer, &load.at, false));
        let stores = self.stores.iter().map(|store| (store.buffer, &store.at, true));
        loads.chain(stores).map(|(buffer, at, writes)| {
            let Buffer { dtype, span, .. } = &self.buffers[buffer];
            let elements = AxisSet::of(at).volume(&self.axes).min(span.end.abs_diff(span.start));
            Access { buffer, at, width: dtype.bytes(), bytes: elements * dtype.bytes(), writes }
        })
    }

    /// How much of a buffer's misalignment may decide which elements a thread takes. That is none of it where
    /// floats are rounded as they merge, since an address must not change the order of a sum.
    pub fn telling_misalignment(&self, buffer: usize) -> i64 {
        let shows_order = |(id, reduce): (ValueId, &Reduce)| {
            reduce.monoid.combiner().rounds_floats()
                && self[id].dtype.is_float()
                && !reduce.over.is_within(self.taps)
        };
        match self.buffers[buffer].misalignment {
            0 => 0,
            _ if self.reductions().chain(self.scans()).any(shows_order) => 0,
            misalignment => misalignment,
        }
    }

    /// Every index in the kernel.
    pub fn indices(&self) -> impl Iterator<Item = &Index> {
        let stores = self.stores.iter().flat_map(Store::indices);
        self.values.iter().flat_map(|definition| definition.value.indices()).chain(stores)
    }

    /// For each value, whether one of `roots` is computed from it. The search ends at `stop` values.
    pub fn reachable(
        &self,
        roots: impl IntoIterator<Item = ValueId>,
        stop: impl Fn(ValueId) -> bool,
    ) -> Vec<bool> {
        let mut reached = vec![false; self.values.len()];
        roots.into_iter().for_each(|root| reached[root.index()] = true);
        for id in self.ids().rev() {
            if reached[id.index()] && !stop(id) {
                self[id].value.operands().iter().for_each(|operand| reached[operand.index()] = true);
            }
        }
        reached
    }

    /// For each value, whether it serves only to make a check.
    pub fn only_for_checks(&self) -> Vec<bool> {
        let mut only = vec![true; self.values.len()];
        self.roots().for_each(|root| only[root.index()] = false);
        for id in self.ids().rev() {
            let used = match &self[id].value {
                _ if only[id.index()] => continue,
                Value::Check(checked) => checked.operands[..1].into(),
                value => value.operands(),
            };
            used.iter().for_each(|operand| only[operand.index()] = false);
        }
        only
    }
}

impl ops::Index<ValueId> for Kernel {
    type Output = Definition;

    fn index(&self, id: ValueId) -> &Definition {
        &self.values[id.index()]
    }
}
