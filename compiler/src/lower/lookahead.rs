//! On a CPU, finds the rows of a large table that a later step's data names, for this step's accesses to prefetch. The machine's
//! prefetcher would find each only after several misses.

use hotfuse_ir::ScalarOp::{Add, Lt, Min, Select, Sub};
use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::{AxisSet, Kernel, Value, ValueId};
use hotfuse_ir::loops::Reg;

use super::mapping::Sink;
use super::site::{Looked, Site};
use super::space::positions;
use super::values::Values;

/// The size from which a table's rows are taken to come from far away.
const LARGE_TABLE_BYTES: u64 = 4 << 20;
/// The bytes and the rows that keep memory busy.
const AHEAD_BYTES: u64 = 8 << 10;
const AHEAD_ROWS: u64 = 32;

/// A loop that is open.
#[derive(Clone, Copy)]
pub(super) struct Loop {
    pub dim: usize,
    pub counter: Reg,
    pub start: Reg,
    pub end: Reg,
    /// The end of the last task's steps.
    pub limit: Reg,
}

/// At the start of a step of the last of some loops: notes the rows of a later one, for these sinks.
pub(super) fn find_rows(
    site: &mut Site,
    values: &mut Values,
    sinks: &[Sink],
    reached: &[ValueId],
    loops: &[Loop],
) {
    let (kernel, own) = (site.map.kernel, loops[loops.len() - 1]);
    let Some(inner) = kernel.shared().iter().next_back() else { return };
    if !site.code.target.prefetches || !kernel.taps.is_empty() {
        return;
    }
    let outer = |site: &Site, access: Looked| access.axes(&site.map) - AxisSet::only(inner);
    let loads = kernel.loads().map(|(id, _)| id).filter(|id| reached.contains(id)).map(Looked::Load);
    let stores = (0..kernel.stores.len()).filter(|&it| sinks.contains(&Sink::Store(it))).map(Looked::Store);
    let looked_up = loads.chain(stores).filter(|&access| {
        let ((buffer, at), outer) = (access.place(kernel), outer(site, access));
        let buffer = &kernel.buffers[buffer];
        at.has_data()
            && at.stride(inner) == Some(1)
            && buffer.span.end.unsigned_abs().saturating_mul(buffer.dtype.bytes()) >= LARGE_TABLE_BYTES
            && site.map.space.loops_of(outer).iter().next_back() == Some(own.dim)
            && site.map.space.loops_of(outer).is_within(site.open)
            && !(outer.meets(kernel.row) || site.map.has_vector_lanes(outer))
            && is_named_at_once(kernel, at, inner)
    });
    let looked_up: Vec<_> = looked_up.collect();
    let Some(&first) = looked_up.first() else { return };

    let row_bytes = kernel.axes[inner].saturating_mul(kernel.buffers[first.place(kernel).0].dtype.bytes());
    let rows = positions(&site.map.space.digits(outer(site, first))).len() as u64;
    let steps = (AHEAD_BYTES / row_bytes).clamp(1, AHEAD_ROWS).div_ceil(rows);
    let named = site.map.space.loops_of(outer(site, first));
    let around = loops.iter().rfind(|it| it.dim != own.dim && named.contains(it.dim));
    advance(site, own, around.copied(), steps.min(site.map.space.dims[own.dim].deal.trips));
    values.enter();
    for access in looked_up {
        let (buffer, at) = access.place(kernel);
        // What is prefetched need not exist, so its position needs no clamping.
        for (datum, extent) in ValueId::data_in([at].into_iter()) {
            let given = kernel.clamp_of(datum).map_or(datum, |clamp| clamp.position);
            values.bind_as(site, datum, given, extent);
        }
        for position in positions(&site.map.space.digits(outer(site, access))) {
            let start = site.code.index(&site.locate(&at.with(inner, &0.into()), position));
            let start = site.code.datum(start, kernel.buffers[buffer].span.end.unsigned_abs());
            site.next_rows.current_mut().insert((access, position), start);
        }
    }
    values.leave();
    loops.iter().for_each(|it| site.map.space.set_counter(site.code, it.dim, it.counter));
}

/// Has indices computed as if a loop were some steps further. Past its end it starts again in the next step of the one
/// around it. Neither goes past the last task's last, as a thread mostly takes the next task too.
fn advance(site: &mut Site, own: Loop, around: Option<Loop>, steps: u64) {
    let (code, space) = (&mut *site.code, &site.map.space);
    let is_whole = steps == space.dims[own.dim].deal.steps;
    let [one, steps] = [1, steps as i64].map(|count| code.index_constant(count));
    let further = code.apply(Add, &[own.counter, steps]);
    let mut counters = vec![(own, further)];
    if let Some(around) = around.filter(|_| is_whole) {
        counters = vec![(around, code.apply(Add, &[around.counter, one]))];
    } else if let Some(around) = around {
        let (is_inside, trips) =
            (code.apply(Lt, &[further, own.end]), code.apply(Sub, &[own.end, own.start]));
        let (again, next) = (code.apply(Sub, &[further, trips]), code.apply(Add, &[around.counter, one]));
        counters = vec![
            (own, code.apply(Select, &[is_inside, further, again])),
            (around, code.apply(Select, &[is_inside, around.counter, next])),
        ];
    }
    for (Loop { dim, limit, .. }, counter) in counters {
        let last = code.apply(Sub, &[limit, one]);
        let counter = code.apply(Min, &[counter, last]);
        space.set_counter(code, dim, counter);
    }
}

/// Whether the data in an index is the same along an axis, waits for no reduction and reports no fault. It has to come from
/// memory or a draw: what follows from the coordinates alone, as in a resampling, moves steadily.
fn is_named_at_once(kernel: &Kernel, at: &Index, axis: usize) -> bool {
    let reached =
        kernel.reachable(ValueId::data_in([at].into_iter()).into_iter().map(|(id, _)| id), |_| false);
    let sources = || kernel.ids().filter(|id| reached[id.index()]).map(|id| &kernel[id]);
    sources().any(|it| it.value.is_arbitrary())
        && sources().all(|it| {
            !it.axes.contains(axis)
                && !matches!(it.value, Value::Reduce(_) | Value::Scan(_) | Value::Check(_))
        })
}
