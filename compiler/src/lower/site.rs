//! The place in the loop nest at which code is being written, and the masks that are left to test there.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::kernel::{AxisSet, Kernel, Value, ValueId};
use hotfuse_ir::loops::{Reg, Stmt};
use hotfuse_ir::target::Lanes;
use rustc_hash::{FxHashMap, FxHashSet};

use super::mapping::Mapping;
use super::scoped::Scoped;
use super::slabs::Slabs;
use super::space::Position;
use crate::code::Code;

/// The insertion point, which each job of the lowering is handed.
pub(super) struct Site<'a> {
    pub code: &'a mut Code,
    pub map: Mapping<'a>,
    pub slabs: Slabs,
    /// The dimensions whose loops are open.
    pub open: AxisSet,
    /// The conditions that a branch has shown to hold.
    pub assumed: Scoped<FxHashSet<Condition>>,
    /// The term for each value that stands in an index, at each of its positions. It is set just before each use.
    pub data: FxHashMap<(ValueId, Position), Index>,
    /// For each access to a table's rows and each position of its data, where the row of a later step starts.
    pub next_rows: Scoped<FxHashMap<(Looked, Position), Index>>,
}

/// An access to the rows that data names.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Looked {
    Load(ValueId),
    Store(usize),
}

impl Looked {
    /// Its buffer and its element.
    pub fn place(self, kernel: &Kernel) -> (usize, &Index) {
        match self {
            Self::Store(number) => (kernel.stores[number].buffer, &kernel.stores[number].at),
            Self::Load(id) => match &kernel[id].value {
                Value::Load(load) => (load.buffer, &load.at),
                _ => unreachable!("only a load reads memory"),
            },
        }
    }

    pub fn axes(self, map: &Mapping) -> AxisSet {
        map.space.closure(AxisSet::of(self.place(map.kernel).1))
    }
}

impl Site<'_> {
    /// An index of the kernel at one position of the tile.
    pub fn locate(&self, index: &Index, position: Position) -> Index {
        let point = self.map.space.point(position);
        index.rewritten(&|var| point.coords[var.id].clone(), &|datum| {
            let id = ValueId::of(datum);
            self.data[&(id, self.map.own(id, position))].clone()
        })
    }

    /// A mask of the kernel at one position of the tile, less what is known to hold.
    pub fn instance(&self, mask: &Mask, position: Position) -> Mask {
        let conditions = mask.conditions().iter().map(|condition| self.locate(condition.index(), position));
        let open = conditions.map(Condition::non_negative).filter(|condition| !self.is_assumed(condition));
        let is_refuted =
            |it: &Condition| !self.assumed.current().is_empty() && self.is_assumed(&it.negated());
        open.map(|it| if is_refuted(&it) { Condition::non_negative((-1).into()) } else { it }).collect()
    }

    /// Whether a position is inside the kernel's space along these axes, less what is known to hold.
    pub fn inside(&self, axes: AxisSet, position: Position) -> Mask {
        self.map.space.inside(axes, position).filter(|condition| !self.is_assumed(condition))
    }

    /// Whether a position is inside, and this is the first of all lanes and blocks that hold its value. That
    /// value varies over `own`, which is within `axes`. Blocks along `spread` each hold a different one.
    pub fn first_holder(
        &self,
        own: AxisSet,
        axes: AxisSet,
        spread: Option<AxisSet>,
        position: Position,
    ) -> Mask {
        let point = self.map.space.point(position);
        let mut when = self.inside(axes, position);
        let mut at_first = |index: &Index| when.require(Condition::less(index.clone(), 1.into()));
        for dim in self.map.space.dims.iter().filter(|dim| !dim.axes.meets(self.map.kernel.taps)) {
            if dim.axes.meets(axes) {
                (dim.axes - own).iter().for_each(|axis| at_first(&point.coords[axis]));
                continue;
            }
            if self.code.target.lanes == Lanes::Threads {
                at_first(&dim.lane);
                at_first(&dim.rank);
            }
            if !spread.is_some_and(|over| over.meets(dim.axes)) {
                at_first(&dim.block);
            }
        }
        when
    }

    fn is_assumed(&self, condition: &Condition) -> bool {
        self.assumed.current().contains(condition)
    }

    /// The shallowest scope in which what relies on the assumptions may stand.
    pub fn floor(&self) -> usize {
        if self.assumed.current().is_empty() { 0 } else { self.code.depth() }
    }

    /// Asks for the cache line of an element of one of the kernel's buffers.
    pub fn prefetch(&mut self, buffer: usize, at: &Index) {
        let number = self.code.buffer(&self.map.kernel.buffers[buffer]);
        let address = self.code.address(number, at, 0, 1);
        self.code.push(Stmt::Prefetch(address, None));
    }

    /// The number of elements that a reduction is over, in its dtype.
    pub fn count(&mut self, id: ValueId) -> Reg {
        let count = self.code.size(self.map.kernel.volume(self.map.reduction(id).over));
        self.code.apply(ScalarOp::Cast(self.map.kernel[id].dtype), &[count])
    }
}
