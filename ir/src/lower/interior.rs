//! Gives an innermost body two versions: one for tiles in which every mask holds, and one for the edges.

use rustc_hash::FxHashSet;

use super::nest::{Frame, Nest, Sink};
use super::space::{Position, positions};
use crate::index::{Condition, Mask};
use crate::kernel::{AxisSet, Value, ValueId};

impl Nest<'_> {
    /// Emits `body`, twice if that pays. `pending` are the reductions that it finishes.
    pub fn with_interior(&mut self, sinks: &[Sink], pending: &[ValueId], body: impl Fn(&mut Self)) {
        let conditions = if self.code.gpu { self.tails(sinks, pending) } else { self.edges(sinks) };
        let mut assumed = FxHashSet::default();
        let mut interior = Mask::default();
        for condition in conditions {
            // A vector is inside if its worst lane is.
            let Some(stride) = self.code.lane_stride(condition.index()) else { continue };
            let worst = if stride < 0 { self.code.vector_lanes() - 1 } else { 0 };
            let narrower =
                interior.and(&Condition::non_negative(self.code.in_lane(condition.index(), worst)).into());
            if !narrower.is_never() {
                interior = narrower;
                assumed.insert(condition);
            }
        }
        if assumed.is_empty() {
            return body(self);
        }
        let inside = self.code.test(&interior);
        let [then, otherwise] = [assumed, FxHashSet::default()].map(|assumed| {
            self.code.open_branch();
            self.frames.push(Frame { assumed, ..Frame::default() });
            body(self);
            self.frames.pop();
            self.code.close()
        });
        self.code.branch(inside, then, otherwise);
    }

    /// A GPU predicates most masks for free. It needs a second version only for a bound that may fall
    /// within a run, and cannot have one around a barrier.
    fn tails(&self, sinks: &[Sink], pending: &[ValueId]) -> Vec<Condition> {
        let run = |dim: usize| i64::from(self.part.schedule.dims[dim].run);
        let cuts_a_run = |condition: &Condition| {
            let steps = condition.index().linear().filter(|(var, _)| !self.space.bounds.contains(&var.id));
            self.is_bounded_at_launch(condition) && steps.map(|(_, scale)| scale.abs()).min() > Some(1)
        };
        let dims = self
            .space
            .dims_of(sinks.iter().fold(AxisSet::default(), |axes, &sink| axes | self.sink_axes(sink)));
        if pending.iter().any(|&id| self.crosses_lanes(id)) || self.part.schedule.align {
            return Vec::new();
        }
        let with_runs = dims.iter().filter(|&dim| run(dim) > 1).map(|dim| self.space.dims[dim].axes);
        with_runs.flat_map(|axes| self.overhangs(axes)).filter(cuts_a_run).collect()
    }

    /// A CPU has no predicates, so its interior is free of every mask that it can be.
    fn edges(&self, sinks: &[Sink]) -> Vec<Condition> {
        let reached = self.reachable(sinks);
        let masks = reached.iter().filter_map(|&id| match &self.kernel[id].value {
            Value::Test(mask) => Some(mask.clone()),
            Value::Load(load) => Some(load.valid.and(&load.needed)),
            _ => None,
        });
        let mut all: Vec<Condition> = masks.flat_map(|mask| mask.conditions().to_vec()).collect();
        all.sort_unstable();
        all.dedup();
        // Neither side of a choice between two sources is the usual one.
        let one_sided = all.iter().filter(|condition| all.binary_search(&condition.negated()).is_err());

        let sinks = sinks.iter().map(|&sink| self.sink_axes(sink));
        let reduced = reached
            .iter()
            .filter(|&&id| self.accumulator(id).is_none())
            .filter_map(|&id| self.kernel.reduction(id));
        let axes = sinks.chain(reduced.map(|reduce| reduce.over)).fold(AxisSet::default(), |a, b| a | b);
        let mut conditions: Vec<_> = self
            .space
            .dims_of(axes)
            .iter()
            .flat_map(|dim| self.overhangs(self.space.dims[dim].axes & axes))
            .collect();
        for condition in one_sided {
            for position in positions(&self.space.digits(AxisSet::of(condition.index()))) {
                conditions.extend_from_slice(self.instance(&condition.clone().into(), position).conditions());
            }
        }
        conditions
    }

    fn overhangs(&self, axes: AxisSet) -> Vec<Condition> {
        let masks =
            positions(&self.space.digits(axes)).into_iter().map(|position| self.space.inside(axes, position));
        masks.flat_map(|mask| mask.conditions().to_vec()).collect()
    }

    pub fn is_bounded_at_launch(&self, condition: &Condition) -> bool {
        self.space.bounds.iter().any(|&bound| condition.index().coefficient(bound) != 0)
    }

    /// A mask of the kernel at one position of the tile, less what is known to hold.
    pub fn instance(&self, mask: &Mask, position: Position) -> Mask {
        let point = self.space.point(position);
        let conditions = mask
            .conditions()
            .iter()
            .map(|condition| condition.index().substitute(&|var| point.coords[var.id].clone()));
        conditions.map(Condition::non_negative).filter(|condition| !self.is_assumed(condition)).collect()
    }

    /// Whether a position is inside the kernel's space along these axes, less what is known to hold.
    pub fn inside(&self, axes: AxisSet, position: Position) -> Mask {
        self.space.inside(axes, position).filter(|condition| !self.is_assumed(condition))
    }

    fn is_assumed(&self, condition: &Condition) -> bool {
        self.frames.last().is_some_and(|frame| frame.assumed.contains(condition))
    }

    /// The shallowest scope in which what relies on the assumptions may stand.
    pub fn floor(&self) -> usize {
        if self.frames.last().is_some_and(|frame| !frame.assumed.is_empty()) { self.code.depth() } else { 0 }
    }
}
