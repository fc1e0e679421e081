//! On a CPU, finds the rows of a large table that the next step's data names, for this step's loads to prefetch. The machine's
//! prefetcher would find each only after several misses.

use hotfuse_ir::ScalarOp;
use hotfuse_ir::kernel::{AxisSet, Kernel, Value, ValueId};
use hotfuse_ir::loops::Reg;

use super::site::Site;
use super::space::positions;
use super::values::Values;

/// The size from which a table's rows are taken to come from far away.
const LARGE_TABLE_BYTES: u64 = 4 << 20;

/// At the start of a step of `dim`, whose loop has this counter and ends before `end`: notes the rows of the next.
pub(super) fn find_rows(
    site: &mut Site,
    values: &mut Values,
    reached: &[ValueId],
    dim: usize,
    [counter, end]: [Reg; 2],
) {
    let kernel = site.map.kernel;
    let Some(inner) = kernel.shared().iter().next_back() else { return };
    let outer = |site: &Site, id: ValueId| site.map.axes_of(id) - AxisSet::only(inner);
    let looked_up = kernel.loads().filter(|&(id, load)| {
        let (buffer, outer) = (&kernel.buffers[load.buffer], outer(site, id));
        site.code.target.prefetches
            && kernel.taps.is_empty()
            && reached.contains(&id)
            && load.at.has_data()
            && load.at.stride(inner) == Some(1)
            && buffer.span.end.unsigned_abs().saturating_mul(buffer.dtype.bytes()) >= LARGE_TABLE_BYTES
            && site.map.space.loops_of(outer).iter().next_back() == Some(dim)
            && site.map.space.loops_of(outer).is_within(site.open)
            && !(outer.meets(kernel.row) || site.map.has_vector_lanes(outer))
            && is_named_at_once(kernel, id, inner)
    });
    let looked_up: Vec<_> = looked_up.collect();
    if looked_up.is_empty() {
        return;
    }

    // The data is computed as if the loop were a step further, but not past its last.
    let one = site.code.index_constant(1);
    let steps =
        [site.code.apply(ScalarOp::Add, &[counter, one]), site.code.apply(ScalarOp::Sub, &[end, one])];
    let next = site.code.apply(ScalarOp::Min, &steps);
    site.map.space.set_counter(site.code, dim, next);
    values.enter();
    for (id, load) in looked_up {
        values.bind_data(site, id);
        for position in positions(&site.map.space.digits(outer(site, id))) {
            let start = site.code.index(&site.locate(&load.at.with(inner, &0.into()), position));
            let start = site.code.datum(start, kernel.buffers[load.buffer].span.end.unsigned_abs());
            site.next_rows.current_mut().insert((id, position), start);
        }
    }
    values.leave();
    site.map.space.set_counter(site.code, dim, counter);
}

/// Whether the data in a load's indices is the same along an axis, waits for no reduction and reports no fault.
fn is_named_at_once(kernel: &Kernel, id: ValueId, axis: usize) -> bool {
    let reached = kernel.reachable(kernel[id].value.operands(), |_| false);
    let mut sources = kernel.ids().filter(|id| reached[id.index()]).map(|id| &kernel[id]);
    sources.all(|it| {
        !it.axes.contains(axis) && !matches!(it.value, Value::Reduce(_) | Value::Scan(_) | Value::Check(_))
    })
}
