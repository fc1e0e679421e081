//! Loop versioning. An innermost body gets one version for tiles in which every mask holds, perhaps one for
//! tiles that a mask leaves out altogether, and one for the edges. A version is chosen before any value is computed,
//! so conditions on data have no part in that.

use hotfuse_ir::index::{Condition, Mask};
use hotfuse_ir::kernel::{AxisSet, Value, ValueId};
use rustc_hash::FxHashSet;

use super::mapping::Sink;
use super::site::Site;
use super::space::positions;
use crate::code::Code;

/// An innermost body.
pub(super) struct Body<'a> {
    pub sinks: &'a [Sink],
    /// The values that the sinks need.
    pub reached: &'a [ValueId],
    /// The reductions among those that have an accumulator already.
    pub started: &'a [ValueId],
    /// Those that it finishes.
    pub pending: &'a [ValueId],
}

/// The test that picks a version, and those of its conditions that may be assumed under that test.
pub(super) fn guard(code: &Code, conditions: &[Condition]) -> (Mask, FxHashSet<Condition>) {
    let mut assumed = FxHashSet::default();
    let mut interior = Mask::default();
    for condition in conditions {
        // A vector is inside if its worst lane is.
        let Some(trend) = code.lane_trend(condition.index()) else { continue };
        let worst = if trend < 0 { code.vector_lanes() - 1 } else { 0 };
        let narrower = interior.and(&Condition::non_negative(code.in_lane(condition.index(), worst)).into());
        if !narrower.is_never() {
            interior = narrower;
            assumed.insert(condition.clone());
        }
    }
    (interior, assumed)
}

/// The conditions of each version that pays, in the order in which they are tested. One more version assumes nothing.
pub(super) fn choose(site: &Site, body: &Body) -> Vec<Vec<Condition>> {
    if site.code.target.has_predication {
        return vec![tails(site, body)];
    }
    let edges = edges(site, body);
    if let Some(divide) = divide(site, body) {
        let [inside, outside] = [divide.clone(), divide.negated()].map(|side| instances(site, &side));
        let others: Vec<_> =
            edges.into_iter().filter(|it| !inside.contains(it) && !outside.contains(it)).collect();
        return [inside, outside].map(|side| [side, others.clone()].concat()).into();
    }
    // The ends of a window's rows are common, and need none of the tests on other axes.
    let uniform: Vec<_> = edges.iter().filter(|it| is_along_other_axes(site, it)).cloned().collect();
    let steps = site.map.space.dims.iter().any(|dim| dim.lane_bits != 0 && dim.step.as_constant().is_none());
    if !site.map.kernel.taps.is_empty() && steps && uniform.len() < edges.len() {
        vec![edges, uniform]
    } else {
        vec![edges]
    }
}

/// A test with many points on each side, as that of a triangle or a concatenation has.
fn divide(site: &Site, body: &Body) -> Option<Condition> {
    let tests = body.reached.iter().filter_map(|&id| match &site.map.kernel[id].value {
        Value::Test(mask) if !site.map.kernel[id].axes.meets(site.map.kernel.taps) => Some(mask.conditions()),
        _ => None,
    });
    let mut conditions = tests.flatten().filter(|condition| !condition.index().has_data());
    conditions.find(|&condition| (0.2..0.8).contains(&Mask::from(condition.clone()).share())).cloned()
}

/// With predication, most masks are free. A second version is needed only for a bound that may fall
/// within a run, and there can be none around a barrier.
fn tails(site: &Site, body: &Body) -> Vec<Condition> {
    let space = &site.map.space;
    let run = |dim: usize| i64::from(site.map.schedule.dims[dim].run);
    let cuts_a_run = |condition: &Condition| {
        let steps = condition.index().linear().filter(|(var, _)| !space.bounds.contains(&var.id));
        site.map.is_bounded_at_launch(condition) && steps.map(|(_, scale)| scale.abs()).min() > Some(1)
    };
    let dims = space
        .dims_of(body.sinks.iter().fold(AxisSet::default(), |axes, &sink| axes | site.map.sink_axes(sink)));
    let scans = !site.map.kernel.scanned().is_empty();
    if scans || body.pending.iter().any(|&id| site.map.crosses_lanes(id)) || site.map.schedule.align {
        return Vec::new();
    }
    let with_runs = dims.iter().filter(|&dim| run(dim) > 1).map(|dim| space.dims[dim].axes);
    with_runs.flat_map(|axes| overhangs(site, axes)).filter(cuts_a_run).collect()
}

/// Without predication, the interior is free of every mask that it can be.
fn edges(site: &Site, body: &Body) -> Vec<Condition> {
    let space = &site.map.space;
    let masks = body.reached.iter().filter_map(|&id| match &site.map.kernel[id].value {
        Value::Test(mask) => Some(mask.clone()),
        Value::Load(load) => Some(load.valid.and(&load.needed)),
        Value::Check(checked) => Some(checked.valid.and(&checked.needed)),
        _ => None,
    });
    let mut all: Vec<Condition> = masks.flat_map(|mask| mask.conditions().to_vec()).collect();
    all.retain(|condition| !condition.index().has_data());
    all.sort_unstable();
    all.dedup();
    // Neither side of a choice between two sources is the usual one.
    let one_sided = all.iter().filter(|condition| all.binary_search(&condition.negated()).is_err());

    let sinks = body.sinks.iter().map(|&sink| site.map.sink_axes(sink));
    let reduced = body
        .reached
        .iter()
        .filter(|id| !body.started.contains(id))
        .filter_map(|&id| site.map.kernel.reduction(id));
    let axes = sinks.chain(reduced.map(|reduce| reduce.over)).fold(AxisSet::default(), |a, b| a | b);
    let mut conditions: Vec<_> =
        space.dims_of(axes).iter().flat_map(|dim| overhangs(site, space.dims[dim].axes & axes)).collect();
    conditions.extend(one_sided.flat_map(|condition| instances(site, condition)));
    conditions
}

/// Whether a condition has nothing to do with the dimension that has the vector's lanes.
fn is_along_other_axes(site: &Site, condition: &Condition) -> bool {
    let mut steps =
        site.map.space.dims.iter().filter(|dim| dim.lane_bits != 0).flat_map(|dim| dim.step.linear());
    site.code.lane_stride(condition.index()) == Some(0)
        && steps.all(|(var, _)| !condition.index().mentions(var.id))
}

/// A condition of the kernel at each position of the tile, where it is not settled.
fn instances(site: &Site, condition: &Condition) -> Vec<Condition> {
    let tile = positions(&site.map.space.digits(AxisSet::of(condition.index())));
    let masks = tile.into_iter().map(|position| site.instance(&condition.clone().into(), position));
    masks.flat_map(|mask| mask.conditions().to_vec()).collect()
}

/// The conditions under which the tile's positions are inside the kernel's space along these axes.
fn overhangs(site: &Site, axes: AxisSet) -> Vec<Condition> {
    let space = &site.map.space;
    let masks = positions(&space.digits(axes)).into_iter().map(|position| space.inside(axes, position));
    masks.flat_map(|mask| mask.conditions().to_vec()).collect()
}
