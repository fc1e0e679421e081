//! Gives an innermost body several versions: one for tiles in which every mask holds, perhaps one for
//! tiles that a mask leaves out altogether, and one for the edges.

use hotfuse_ir::index::{Condition, Mask};
use hotfuse_ir::kernel::{AxisSet, Value, ValueId};
use rustc_hash::FxHashSet;

use super::nest::{Frame, Nest, Sink};
use super::space::{Position, positions};

impl Nest<'_> {
    /// Emits `body`, more than once if that pays. `pending` are the reductions that it finishes.
    pub fn with_interior(&mut self, sinks: &[Sink], pending: &[ValueId], body: impl Fn(&mut Self)) {
        let conditions =
            if self.code.target.has_predication { self.tails(sinks, pending) } else { self.edges(sinks) };
        let mut versions = vec![conditions];
        if let Some(divide) = (!self.code.target.has_predication).then(|| self.divide(sinks)).flatten() {
            let [inside, outside] = [divide.clone(), divide.negated()].map(|side| self.instances(&side));
            let others =
                versions.remove(0).into_iter().filter(|it| !inside.contains(it) && !outside.contains(it));
            let others: Vec<_> = others.collect();
            versions = [inside, outside].map(|side| [side, others.clone()].concat()).into();
        } else if !self.code.target.has_predication {
            // The ends of a window's rows are common, and need none of the tests on other axes.
            let (uniform, varying): (Vec<_>, Vec<_>) =
                versions[0].iter().cloned().partition(|it| self.is_along_other_axes(it));
            let steps =
                self.space.dims.iter().any(|dim| dim.lane_bits != 0 && dim.step.as_constant().is_none());
            if !self.kernel.taps.is_empty() && steps && !varying.is_empty() {
                versions.push(uniform);
            }
        }
        self.versions(&versions, &body);
    }

    /// Emits `body` for the tiles that meet the first conditions, else the second, and so on, else any.
    fn versions(&mut self, versions: &[Vec<Condition>], body: &impl Fn(&mut Self)) {
        let [conditions, rest @ ..] = versions else { return body(self) };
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
                assumed.insert(condition.clone());
            }
        }
        if assumed.is_empty() {
            return self.versions(rest, body);
        }
        let inside = self.code.test(&interior);
        let [then, otherwise] = [(assumed, &[][..]), (FxHashSet::default(), rest)].map(|(assumed, rest)| {
            self.code.open_branch();
            self.frames.push(Frame { assumed, ..Frame::default() });
            self.versions(rest, body);
            self.frames.pop();
            self.code.close()
        });
        self.code.branch(inside, then, otherwise);
    }

    /// Whether a condition has nothing to do with the dimension that has the vector's lanes.
    fn is_along_other_axes(&self, condition: &Condition) -> bool {
        let mut steps =
            self.space.dims.iter().filter(|dim| dim.lane_bits != 0).flat_map(|dim| dim.step.linear());
        self.code.lane_stride(condition.index()) == Some(0)
            && steps.all(|(var, _)| !condition.index().mentions(var.id))
    }

    /// A test with many points on each side, as that of a triangle or a concatenation has.
    fn divide(&self, sinks: &[Sink]) -> Option<Condition> {
        let tests = self.reachable(sinks).into_iter().filter_map(|id| match &self.kernel[id].value {
            Value::Test(mask) if !self.kernel[id].axes.meets(self.kernel.taps) => Some(mask.conditions()),
            _ => None,
        });
        tests
            .flatten()
            .find(|&condition| (0.2..0.8).contains(&Mask::from(condition.clone()).share()))
            .cloned()
    }

    /// A condition of the kernel at each position of the tile, where it is not settled.
    fn instances(&self, condition: &Condition) -> Vec<Condition> {
        let tile = positions(&self.space.digits(AxisSet::of(condition.index())));
        let masks = tile.into_iter().map(|position| self.instance(&condition.clone().into(), position));
        masks.flat_map(|mask| mask.conditions().to_vec()).collect()
    }

    /// With predication, most masks are free. A second version is needed only for a bound that may fall
    /// within a run, and there can be none around a barrier.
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

    /// Without predication, the interior is free of every mask that it can be.
    fn edges(&self, sinks: &[Sink]) -> Vec<Condition> {
        let reached = self.reachable(sinks);
        let masks = reached.iter().filter_map(|&id| match &self.kernel[id].value {
            Value::Test(mask) => Some(mask.clone()),
            Value::Load(load) => Some(load.valid.and(&load.needed)),
            Value::Check(checked) => Some(checked.valid.and(&checked.needed)),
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
        conditions.extend(one_sided.flat_map(|condition| self.instances(condition)));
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
        let open = conditions.map(Condition::non_negative).filter(|condition| !self.is_assumed(condition));
        open.map(|it| if self.is_assumed(&it.negated()) { Condition::non_negative((-1).into()) } else { it })
            .collect()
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
