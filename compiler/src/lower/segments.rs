//! Ends a loop over taps after the last that counts for any position of the tile.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::kernel::ValueId;
use hotfuse_ir::loops::Reg;

use super::collective::{Across, all_reduce};
use super::mapping::Sink;
use super::site::Site;
use super::values::Values;

/// The steps of a dimension that some sinks need, if data bounds them.
pub(super) fn steps(site: &mut Site, values: &mut Values, dim: usize, sinks: &[Sink]) -> Option<Reg> {
    let (kernel, factors) = (site.map.kernel, &site.map.schedule.dims[dim]);
    let count_of = |sink: &Sink| match *sink {
        Sink::Accumulate(id) if site.map.reduction(id).over == factors.axis_set() => kernel
            .taps_that_count(site.map.reduction(id))
            .filter(|&count| site.map.space.loops_of(site.map.axes_of(count)).is_within(site.open)),
        _ => None,
    };
    let counts: Vec<ValueId> = sinks.iter().map(count_of).collect::<Option<_>>()?;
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
