//! Opens a kernel's loops, and orders its reductions into passes.

use hotfuse_ir::index::Condition;
use hotfuse_ir::kernel::{AxisSet, Kernel, ValueId};
use hotfuse_ir::loops::Reg;
use rustc_hash::{FxHashMap, FxHashSet};

use super::finisher::Part;
use super::keep::Keeping;
use super::lines::Lines;
use super::loads::Runs;
use super::reduce::Accumulator;
use super::space::{Position, Space};
use crate::code::Code;
use crate::combiner::State;

/// The lowering of one kernel.
pub(super) struct Nest<'a> {
    pub code: &'a mut Code,
    pub part: &'a Part,
    pub kernel: &'a Kernel,
    pub space: Space<'a>,
    /// For each value, the axes that it varies over under this schedule, and the digits of those.
    pub varies: Vec<(AxisSet, Position)>,
    /// One for each open scope.
    pub frames: Vec<Frame>,
    /// For each value, the passes over the row that come before it.
    pub passes: Vec<u32>,
    pub keeping: Keeping,
    pub lines: Option<Lines>,
    /// The dimensions whose loops are open.
    pub open: AxisSet,
}

/// What has been computed in one scope.
#[derive(Default)]
pub(super) struct Frame {
    pub values: FxHashMap<(ValueId, Position), Reg>,
    pub results: FxHashMap<(ValueId, Position), State>,
    pub accumulators: FxHashMap<ValueId, Accumulator>,
    pub finished: FxHashSet<ValueId>,
    pub runs: FxHashMap<ValueId, Runs>,
    /// The values that an earlier pass has left in arrays.
    pub kept: FxHashSet<ValueId>,
    /// The conditions that are known to hold here.
    pub assumed: FxHashSet<Condition>,
    /// The passes over the row that are done.
    pub row_passes: u32,
}

/// Something to do at every point of some axes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sink {
    Accumulate(ValueId),
    Store(usize),
}

impl<'a> Nest<'a> {
    pub fn emit(code: &'a mut Code, part: &'a Part, first_block: u64) {
        let kernel = &part.kernel;
        let space = Space::new(code, kernel, &part.schedule, first_block);
        let mut varies: Vec<(AxisSet, Position)> = Vec::new();
        for id in kernel.ids() {
            let over = kernel.reduction(id).map(|reduce| reduce.over).unwrap_or_default();
            let operands = kernel[id].value.operands().iter().map(|operand| varies[operand.index()].0);
            let axes = space.closure(operands.fold(kernel[id].axes | over, |a, b| a | b)) - over;
            varies.push((axes, space.bits(axes)));
        }
        let mut nest = Self {
            code,
            part,
            kernel,
            space,
            varies,
            frames: vec![Frame::default()],
            passes: Vec::new(),
            keeping: Keeping::default(),
            lines: None,
            open: AxisSet::default(),
        };
        for id in kernel.ids() {
            let after = |operand: &ValueId| nest.passes[operand.index()] + nest.passes_of(*operand);
            nest.passes.push(kernel[id].value.operands().iter().map(after).max().unwrap_or(0));
        }
        nest.keeping = Keeping::new(&nest);
        nest.lines = nest.find_lines();
        nest.body((0..kernel.stores.len()).map(Sink::Store).collect());
    }

    pub fn frame(&mut self) -> &mut Frame {
        let last = self.frames.len() - 1;
        &mut self.frames[last]
    }

    pub fn axes_of(&self, id: ValueId) -> AxisSet {
        self.varies[id.index()].0
    }

    /// The passes over the row that a value itself takes.
    pub fn passes_of(&self, id: ValueId) -> u32 {
        let is_row = self.kernel.reduction(id).is_some_and(|reduce| reduce.over == self.kernel.row);
        u32::from(is_row) + u32::from(self.has_rounds_apart(id))
    }

    pub fn sink_axes(&self, sink: Sink) -> AxisSet {
        match sink {
            Sink::Accumulate(id) => self.axes_of(id) | self.reduction(id).over,
            Sink::Store(number) => self.space.closure(AxisSet::of(&self.kernel.stores[number].at)),
        }
    }

    /// The loops that a sink still has to be put in.
    fn unopened(&self, sink: Sink) -> AxisSet {
        self.space.loops_of(self.sink_axes(sink)) - self.open
    }

    /// The values that some sinks need, down to the reductions that have been accumulated.
    pub fn reachable(&self, sinks: &[Sink]) -> Vec<ValueId> {
        let roots = sinks.iter().flat_map(|&sink| match sink {
            Sink::Accumulate(id) => self.kernel[id].value.operands(),
            Sink::Store(number) => std::slice::from_ref(&self.kernel.stores[number].value),
        });
        let reached =
            self.kernel.reachable(roots.copied(), |id| self.accumulator(id).is_some() || self.is_kept(id));
        self.kernel.ids().filter(|id| reached[id.index()]).collect()
    }

    /// The reductions that these sinks need, which have a pass of their own and are not finished.
    pub fn pending(&self, sinks: &[Sink]) -> Vec<ValueId> {
        let mut pending = self.reachable(sinks);
        pending
            .retain(|&id| self.has_pass(id) && !self.frames.iter().any(|frame| frame.finished.contains(&id)));
        pending
    }

    /// The whole of a scope: the kernel's, or a loop's.
    fn body(&mut self, sinks: Vec<Sink>) {
        let pending = self.pending(&sinks);
        let waiting =
            pending.iter().filter(|&&id| self.accumulator(id).is_none()).map(|&id| Sink::Accumulate(id));
        if waiting.chain(sinks.iter().copied()).all(|sink| self.unopened(sink).is_empty()) {
            self.with_interior(&sinks, &pending, |nest| nest.passes(sinks.clone()));
        } else {
            self.passes(sinks);
        }
    }

    /// Runs the reductions that belong in this scope, a pass for each level of their dependencies, and then the sinks.
    pub fn passes(&mut self, mut sinks: Vec<Sink>) {
        loop {
            let (accumulated, mut ready): (Vec<_>, Vec<_>) =
                self.pending(&sinks).into_iter().partition(|&id| self.accumulator(id).is_some());
            let placed = |id: &ValueId| self.space.loops_of(self.axes_of(*id)).is_within(self.open);
            self.finish(&accumulated.into_iter().filter(placed).collect::<Vec<_>>());

            ready.retain(|&id| {
                (self.space.loops_of(self.axes_of(id)) - self.inner_loops(id)).is_within(self.open)
            });
            let needs_any =
                |nest: &Self, sink: Sink| nest.reachable(&[sink]).iter().any(|id| ready.contains(id));
            let pass: Vec<_> =
                ready.iter().copied().filter(|&id| !needs_any(self, Sink::Accumulate(id))).collect();
            if pass.is_empty() {
                break;
            }
            let mut work: Vec<_> = pass.iter().map(|&id| Sink::Accumulate(id)).collect();
            if pass.len() == ready.len() {
                // The last pass takes along what does not wait for it, so that the data is read once.
                let waiting: Vec<_> = sinks.iter().copied().filter(|&sink| needs_any(self, sink)).collect();
                let joins = |&sink: &Sink| {
                    !waiting.contains(&sink) && !self.overwrites_what_is_needed(sink, &waiting)
                };
                work.extend(sinks.iter().copied().filter(joins));
                sinks.retain(|sink| !work.contains(sink));
            }
            self.first_rounds(&pass);
            pass.iter().for_each(|&id| self.declare(id));
            self.pass(work, pass.iter().any(|&id| self.reduction(id).over == self.kernel.row));
        }
        self.descend(sinks);
    }

    pub fn pass(&mut self, work: Vec<Sink>, over_row: bool) {
        self.descend(work);
        self.frame().row_passes += u32::from(over_row);
        if over_row && self.frame().row_passes == 1 {
            self.prefetch_runs();
        }
    }

    fn overwrites_what_is_needed(&self, sink: Sink, later: &[Sink]) -> bool {
        let Sink::Store(number) = sink else { return false };
        let everywhere = |other: &Sink| self.kernel.shared().is_within(self.sink_axes(*other));
        self.overwritten(number).next().is_some() && later.iter().any(everywhere)
    }

    /// Does the sinks that need no further loop, and puts the others in their next one.
    fn descend(&mut self, mut sinks: Vec<Sink>) {
        let here: Vec<_> = sinks.extract_if(.., |sink| self.unopened(*sink).is_empty()).collect();
        self.prefetch(&here);
        for &sink in &here {
            if let Sink::Accumulate(id) = sink {
                self.accumulate(id);
            }
        }
        let stores =
            here.iter().filter_map(|sink| if let Sink::Store(number) = sink { Some(*number) } else { None });
        self.store(&stores.collect::<Vec<_>>());

        let next = |nest: &Self, sink: Sink| nest.unopened(sink).iter().next();
        // An in-place store either is in every loop, so that any sink that reads what it overwrites shares
        // its nest, or is the only user of what it overwrites.
        while let Some(dim) = sinks.iter().filter_map(|&sink| next(self, sink)).min() {
            let inside: Vec<_> = sinks.extract_if(.., |sink| next(self, *sink) == Some(dim)).collect();
            self.start_at_line(dim, &inside);
            let (counter, range) = self.space.open_loop(self.code, dim);
            self.within(dim, |nest| nest.body(inside));
            self.code.close_loop(counter, range);
            if self.space.stretch_of(dim).is_some() {
                self.space.set_stretch(None);
            }
            self.note_kept();
        }
    }

    /// Does some work in one step of a dimension.
    pub fn within(&mut self, dim: usize, work: impl FnOnce(&mut Self)) {
        self.open |= AxisSet::only(dim);
        self.frames.push(Frame::default());
        work(self);
        self.frames.pop();
        self.open = self.open - AxisSet::only(dim);
    }
}
