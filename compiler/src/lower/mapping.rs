//! Where a schedule puts each value of a kernel: in which loops, lanes and positions of a tile, and in which pass
//! over the row. It only answers questions, and emits nothing.

use hotfuse_ir::Scalar;
use hotfuse_ir::index::Condition;
use hotfuse_ir::kernel::{AxisSet, Kernel, Reduce, ValueId};
use hotfuse_ir::loops::Start;
use hotfuse_ir::reduction::{Combiner, TwoPass};
use hotfuse_ir::schedule::{Dim, Keep, Schedule};
use hotfuse_ir::target::{Capabilities, Distribution};

use super::collective::Across;
use super::mailbox::Mailbox;
use super::space::{Position, Space, positions};
use crate::partition::decompose::Partial;

/// A kernel that one launch can run, with its schedule.
pub(super) struct Part {
    pub kernel: Kernel,
    pub schedule: Schedule,
    /// For each store, whether it is of a partial state.
    pub partials: Vec<Option<Partial>>,
    /// Where its blocks post their totals, if they share a scanned line.
    pub mailbox: Option<Mailbox>,
}

impl Part {
    /// How its launch starts. Only the first of a kernel's has the kernel's start, which a launch with a mailbox is not. A tuned
    /// schedule may have clusters.
    pub fn start(&self) -> Start {
        let start = if self.mailbox.is_some() { Start::default() } else { self.kernel.start };
        Start { backwards: start.backwards && self.schedule.cluster() == 1, finisher_yields: false, ..start }
    }
}

/// Something to do at every point of some axes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sink {
    Accumulate(ValueId),
    /// Lays out the line that a CPU is about to sort.
    Line(ValueId),
    Store(usize),
}

/// A kernel under its schedule.
pub(super) struct Mapping<'a> {
    pub kernel: &'a Kernel,
    pub schedule: &'a Schedule,
    /// For each store, whether it is of a partial state.
    pub partials: &'a [Option<Partial>],
    pub mailbox: Option<Mailbox>,
    pub space: Space<'a>,
    /// For each value, the passes over the row that come before it.
    pub passes: Vec<u32>,
    /// For each value, the axes that it varies over under this schedule, and the digits of those.
    varies: Vec<(AxisSet, Position)>,
    target: Capabilities,
}

impl<'a> Mapping<'a> {
    pub fn new(part: &'a Part, space: Space<'a>, target: Capabilities) -> Self {
        let &Part { ref kernel, ref schedule, ref partials, mailbox } = part;
        let mut varies: Vec<(AxisSet, Position)> = Vec::new();
        for id in kernel.ids() {
            let over = kernel.reduction(id).map(|reduce| reduce.over).unwrap_or_default();
            let operands = kernel[id].value.operands().into_iter().map(|operand| varies[operand.index()].0);
            let axes = space.closure(operands.fold(kernel[id].axes | over, |a, b| a | b)) - over;
            varies.push((axes, space.bits(axes)));
        }
        let mut map = Self { kernel, schedule, partials, mailbox, space, passes: Vec::new(), varies, target };
        for id in kernel.ids() {
            let after = |operand: &ValueId| map.passes[operand.index()] + map.passes_of(*operand);
            map.passes.push(kernel[id].value.operands().iter().map(after).max().unwrap_or(0));
        }
        map
    }

    /// The axes that a value varies over.
    pub fn axes_of(&self, id: ValueId) -> AxisSet {
        self.varies[id.index()].0
    }

    /// The positions of a lane's tile at which a value differs.
    pub fn tile(&self, id: ValueId) -> Vec<Position> {
        positions(&self.space.digits(self.axes_of(id)))
    }

    /// The position with only the digits that a value depends on.
    pub fn own(&self, id: ValueId, position: Position) -> Position {
        position & self.varies[id.index()].1
    }

    /// The axes at each point of which a sink is done.
    pub fn sink_axes(&self, sink: Sink) -> AxisSet {
        match sink {
            Sink::Accumulate(id) => self.axes_of(id) | self.reduction(id).over,
            Sink::Line(id) => self.axes_of(id),
            Sink::Store(number) => self.space.closure(self.kernel.axes_of(&self.kernel.stores[number])),
        }
    }

    /// Whether what varies over these axes is a vector.
    pub fn has_vector_lanes(&self, axes: AxisSet) -> bool {
        self.target.lanes.are_simd()
            && self.space.dims_of(axes).iter().any(|dim| self.space.dims[dim].lane_bits != 0)
    }

    /// The loops from the row's first one inwards.
    pub fn row_loops(&self) -> AxisSet {
        let first = self.space.loops_of(self.kernel.row).iter().next();
        first.map(|first| (first..self.space.dims.len()).collect()).unwrap_or_default()
    }

    /// The loads that read what a store overwrites.
    pub fn overwritten(&self, store: usize) -> impl Iterator<Item = ValueId> + use<'a> {
        let buffer = self.kernel.stores[store].buffer;
        self.kernel.loads().filter(move |(_, load)| load.buffer == buffer).map(|(id, _)| id)
    }

    pub fn is_bounded_at_launch(&self, condition: &Condition) -> bool {
        self.space.bounds.iter().any(|&bound| condition.index().coefficient(bound) != 0)
    }

    pub fn reduction(&self, id: ValueId) -> &'a Reduce {
        self.kernel.reduction(id).expect("only a reduction accumulates")
    }

    pub fn combiner(&self, id: ValueId) -> &'static dyn Combiner {
        self.reduction(id).monoid.combiner()
    }

    /// What a plain sum starts from.
    pub fn empty_sum(&self, id: ValueId) -> Scalar {
        self.combiner(id).identity(&[self.kernel[id].dtype])[0]
    }

    /// Says so if a value is a two-pass reduction of elements, and not one of partial states.
    pub fn two_pass(&self, id: ValueId) -> Option<TwoPass> {
        self.kernel.reduction(id).filter(|reduce| reduce.of.len() == 1)?.monoid.combiner().two_pass()
    }

    /// Whether a value is a reduction with a pass of its own. An unrolled window is computed on demand.
    pub fn has_pass(&self, id: ValueId) -> bool {
        let over = self.kernel.reduction(id).map(|reduce| reduce.over).unwrap_or_default();
        !over.is_within(self.kernel.taps) || !self.space.loops_of(over).is_empty()
    }

    /// The passes over the row that a value itself takes.
    pub fn passes_of(&self, id: ValueId) -> u32 {
        let is_row = self.kernel.reduction(id).is_some_and(|reduce| reduce.over == self.kernel.row);
        u32::from(is_row) + u32::from(self.has_rounds_apart(id))
    }

    /// Whether a value is a reduction that takes a pass for each round.
    pub fn has_rounds_apart(&self, id: ValueId) -> bool {
        let kernel = self.kernel;
        self.two_pass(id).is_some_and(|it| kernel.row.volume(&kernel.axes) <= it.most_elements)
            && self.reduction(id).over == kernel.row
            && self.schedule.keep == Keep::Arrays
            && !self.space.loops_of(kernel.row).is_empty()
    }

    /// Whether the lanes hold all the elements of a two-pass reduction in registers that can stay as they are.
    /// Merging within each lane first would then only repeat the work.
    pub fn merges_at_once(&self, id: ValueId) -> bool {
        let (reduce, schedule) = (self.reduction(id), self.schedule);
        // A limited grid gets a loop for extents that are passed at launch, which must not change the order of a sum.
        let never_loops = |grid: u64| {
            grid == 1 || grid == Dim::WHOLE_GRID && self.target.distribution == Distribution::Cyclic
        };
        let is_whole =
            |dim: usize| self.space.dims[dim].deal.steps == 1 && never_loops(schedule.dims[dim].grid);
        self.two_pass(id).is_some()
            && self.space.dims_of(reduce.over).iter().all(is_whole)
            && schedule.keep != Keep::Packed
            && self.crosses_lanes(id)
    }

    /// The loops that a reduction's result varies over, and that run inside the first of its own.
    pub fn inner_loops(&self, id: ValueId) -> AxisSet {
        let first = self.space.loops_of(self.reduction(id).over).iter().next().unwrap_or(usize::MAX);
        self.space.loops_of(self.axes_of(id)).iter().filter(|&dim| dim > first).collect()
    }

    /// The lanes and blocks that a reduction is spread over.
    pub fn across(&self, id: ValueId) -> Across {
        self.space.dims_of(self.reduction(id).over).iter().fold(Across::ONE_LANE, |across, dim| {
            let Dim { lanes, cluster, .. } = self.schedule.dims[dim];
            Across {
                lane_bits: across.lane_bits | self.space.dims[dim].lane_bits,
                odd_factor: across.odd_factor * (lanes >> lanes.trailing_zeros()),
                blocks: across.blocks * cluster,
                ..across
            }
        })
    }

    pub fn crosses_lanes(&self, id: ValueId) -> bool {
        self.across(id) != Across::ONE_LANE
    }
}
