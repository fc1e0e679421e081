//! Ends a loop over taps after the last that counts for any position of the tile.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::index::Condition;
use hotfuse_ir::kernel::ValueId;
use hotfuse_ir::loops::Reg;

use super::collective::{Across, all_reduce};
use super::mapping::Sink;
use super::site::Site;
use super::values::Values;

/// For each of some sinks, the datum that bounds its taps along a dimension, if all have one.
fn counts(site: &Site, dim: usize, sinks: &[Sink]) -> Option<Vec<ValueId>> {
    let (kernel, factors) = (site.map.kernel, &site.map.schedule.dims[dim]);
    let count_of = |sink: &Sink| match *sink {
        Sink::Accumulate(id) if site.map.reduction(id).over == factors.axis_set() => kernel
            .taps_that_count(site.map.reduction(id))
            .filter(|&count| site.map.space.loops_of(site.map.axes_of(count)).is_within(site.open)),
        _ => None,
    };
    sinks.iter().map(count_of).collect()
}

/// In a step of such a loop that takes one tap for one count: notes that the tap counts, so that nothing tests it.
/// With predication that saves less than the registers that it costs.
pub(super) fn assume_counted(site: &mut Site, values: &mut Values, dim: usize, sinks: &[Sink]) {
    let (kernel, factors) = (site.map.kernel, &site.map.schedule.dims[dim]);
    let (Some(&[count]), &[tap]) = (counts(site, dim, sinks).as_deref(), &factors.axes[..]) else { return };
    let is_one = factors.reach() * u64::from(site.map.schedule.tiles[tap]) == 1
        && site.map.tile(count).len() == 1
        && !site.map.has_vector_lanes(site.map.axes_of(count));
    if is_one && !site.code.target.has_predication {
        values.bind(site, vec![(count, kernel.axes[tap] + 1)]);
        let counts =
            Condition::less(site.map.space.point(0).coords[tap].clone(), site.data[&(count, 0)].clone());
        site.assumed.current_mut().insert(counts);
    }
}

/// The steps of a dimension that some sinks need, if data bounds them.
pub(super) fn steps(site: &mut Site, values: &mut Values, dim: usize, sinks: &[Sink]) -> Option<Reg> {
    let (kernel, factors, counts) =
        (site.map.kernel, &site.map.schedule.dims[dim], counts(site, dim, sinks)?);
    let counts: Vec<Reg> =
        counts.into_iter().flat_map(|count| values.at(site, count, &site.map.tile(count))).collect();
    let code = &mut *site.code;
    let mut most = counts.into_iter().reduce(|a, b| code.apply(ScalarOp::Max, &[a, b]))?;
    if code.type_of(most).vector {
        let across = Across { lane_bits: code.vector_lanes() - 1, ..Across::ONE_LANE };
        most = all_reduce(code, vec![[(ScalarOp::Max, most)][..].into()], across)[0][0];
    }
    let step = factors.reach() as i64 * i64::from(site.map.schedule.tiles[factors.axes[0]]);
    let most = code.datum(most, kernel.axes[factors.axes[0]] + 1);
    Some(code.index(&(most + (step - 1)).div_mod(step).0))
}
