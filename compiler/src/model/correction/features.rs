//! What the correction knows of a schedule. Most are shares, or logarithms of counts, so that they mean the same at any
//! size and on any GPU. A change here needs new weights.

use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::{Dim, Keep, Schedule};
use hotfuse_ir::target::Gpu;

use super::FEATURES;
use crate::model::estimate::Estimate;
use crate::model::footprint::{Footprint, LINE_BYTES};
use crate::model::streams::Stream;
use crate::model::{Costs, Demand, Tiled};

pub(super) fn all(
    tiled: &Tiled,
    schedule: &Schedule,
    demand: &Demand,
    estimate: &Estimate,
    gpu: &Gpu,
) -> [f32; FEATURES] {
    let groups: [&[f64]; 10] = [
        &counts(demand),
        &traffic(demand),
        &shares_of_time(estimate, gpu),
        &occupancy(demand, estimate, gpu),
        &form(schedule),
        &factors(tiled, schedule),
        &fit(tiled, schedule),
        &footprints(tiled, false),
        &footprints(tiled, true),
        &kind(tiled),
    ];
    let all = Vec::from_iter(groups.into_iter().flatten().map(|&it| it as f32));
    all.try_into().expect("the groups make up the features")
}

/// What a thread does and holds.
#[rustfmt::skip]
fn counts(it: &Demand) -> [f64; 35] {
    [
        it.threads, it.cluster, it.resident, it.stages, it.states,
        it.arithmetic, it.special, it.indexing, it.accesses, it.exchanges, it.remote, it.steps, it.code, it.edges,
        it.lines, it.wavefronts, it.fetched_words, it.fetches,
        it.waits, it.fetched_steps, it.shuffles, it.barriers, it.cluster_waits, it.look_backs,
        it.loaded, it.fetched, it.broadcast, it.kept, it.packed, it.merged, it.exchanged, it.addresses, it.looked_up,
        it.accumulators, it.positions,
    ]
    .map(f64::ln_1p)
}

/// The launch's traffic, for each of the bytes that it has to move.
fn traffic(it: &Demand) -> Vec<f64> {
    let moved = (it.bytes_read + it.bytes_written).max(1.0);
    let bytes =
        [it.bytes_reread, it.bytes_revisited, it.l2_read, it.l2_written, it.unwritten, it.state_bytes];
    let pieces = [it.requests, it.stretches_read, it.stretches_written, it.stretches_broken];
    let of_thread = moved / (it.blocks * it.threads);
    (bytes.map(|bytes| 4.0 * bytes).into_iter().chain(pieces.map(|pieces| 1024.0 * pieces)))
        .map(|count| (count / moved).ln_1p())
        .chain([it.bytes_written / moved, of_thread.ln(), (of_thread / it.accesses.max(0.01)).ln()])
        .collect()
}

fn shares_of_time(estimate: &Estimate, gpu: &Gpu) -> Vec<f64> {
    let cycles = estimate.time * f64::from(gpu.megahertz);
    let shares = estimate.parts.iter().chain(&estimate.others).map(|part| part / cycles);
    shares.chain([cycles.ln(), estimate.working]).collect()
}

/// How full a multiprocessor is, and how evenly the blocks come out.
fn occupancy(demand: &Demand, estimate: &Estimate, gpu: &Gpu) -> [f64; 14] {
    let (&Estimate { waves, late, .. }, resident) = (estimate, estimate.resident.max(1.0));
    let (each, warps) =
        (demand.blocks / demand.multiprocessors(gpu), (demand.threads / f64::from(WARP)).ceil());
    let in_flight = demand.loaded + demand.fetched * (demand.stages - 1.0).max(0.0);
    let rows = demand.row_bytes * demand.blocks / waves;
    [
        Costs::FITTED.registers(demand).ln(),
        Costs::FITTED.crowding(demand),
        demand.register_limit().ln(),
        resident.ln(),
        (resident * warps).ln(),
        f64::from(!(warps as u32).is_power_of_two()),
        resident * demand.shared_bytes / f64::from(gpu.resident_shared_bytes),
        (resident * demand.threads * in_flight / 1024.0).ln_1p(),
        (4.0 * rows / f64::from(gpu.l2_bytes)).ln_1p(),
        waves.ln(),
        late,
        waves / (waves - 1e-9).ceil(),
        each / each.ceil(),
        (each / resident).min(1.0),
    ]
}

/// The schedule's own choices.
fn form(it: &Schedule) -> Vec<f64> {
    let choices = [
        it.lead > 0,
        it.align,
        it.resident > 0,
        it.stages > 0,
        it.keep == Keep::Packed,
        !it.slabbed.is_empty(),
        !it.staged.is_empty(),
        it.shared_totals,
    ];
    let factors: [u32; 4] = [
        it.dims.iter().map(|dim| dim.unroll).product(),
        it.dims.iter().map(|dim| dim.run).product(),
        it.tiles.iter().product(),
        1 + it.dims.iter().map(|dim| (dim.axes.len() as u32 - 1) * dim.unroll).sum::<u32>(),
    ];
    let factors = factors.map(|factor| f64::from(factor).ln());
    choices.map(f64::from).into_iter().chain(factors).chain([it.dims.len() as f64]).collect()
}

/// The factors of the innermost axis, of the one that is bounded at launch, of the row, and of other reductions. They
/// decide which masks the code has, and whether it has a version without them.
fn factors(&Tiled { kernel, summary, .. }: &Tiled, schedule: &Schedule) -> Vec<f64> {
    let reduced = summary.reductions.iter().fold(AxisSet::default(), |all, it| all | it.over);
    let [innermost, outer] =
        [kernel.shared().iter().next_back(), kernel.outer_axis].map(|axis| axis.into_iter().collect());
    let of_axes = |axes: AxisSet| {
        let dims = || schedule.dims.iter().filter(|dim| dim.axis_set().meets(axes));
        let product = |factor: fn(&Dim) -> u32| f64::from(dims().map(factor).product::<u32>()).ln();
        [product(|dim| dim.lanes), product(|dim| dim.unroll), product(|dim| dim.run)]
    };
    [innermost, outer, kernel.row, reduced - kernel.row - kernel.taps].into_iter().flat_map(of_axes).collect()
}

/// How well the schedule's steps and tiles cover the kernel's space, and which of its axes are looped over.
fn fit(&Tiled { kernel, .. }: &Tiled, schedule: &Schedule) -> [f64; 6] {
    // The share of the steps along a line that need no mask.
    let whole = |len: u64, step: u64| (len / step) as f64 / len.div_ceil(step) as f64;
    let steps = |dim: &Dim| schedule.steps(kernel, dim);
    let over_dims = |share: &dyn Fn(&Dim) -> f64| schedule.dims.iter().map(share).product::<f64>();
    let loops_over =
        |axes: AxisSet| schedule.dims.iter().any(|it| it.axis_set().meets(axes) && steps(it) > it.grid);
    [
        over_dims(&|dim| schedule.len(kernel, dim) as f64 / (steps(dim) * dim.reach()) as f64),
        over_dims(&|dim| steps(dim) as f64 / steps(dim).next_multiple_of(steps(dim).min(dim.grid)) as f64),
        over_dims(&|dim| whole(schedule.len(kernel, dim), dim.reach())),
        kernel.axes.iter().zip(&schedule.tiles).map(|(&extent, &tile)| whole(extent, tile.into())).product(),
        loops_over(kernel.row).into(),
        loops_over(kernel.shared() - kernel.row).into(),
    ]
}

/// The number of large tensors that are loaded, or stored, and the mean shape of their accesses.
fn footprints(Tiled { summary, tiling, .. }: &Tiled, writes: bool) -> Vec<f64> {
    let all = summary.streams.iter().zip(&tiling.footprints);
    let (mut count, mut bytes, mut sums) = (0.0_f64, 0.0_f64, [0.0; 7]);
    for (stream, Footprint { thread, warp, block, vector, alignment, .. }) in
        all.filter(|(stream, _)| stream.is_heavy && stream.writes == writes)
    {
        let [access, of_thread, of_warp, of_block] =
            [*vector, thread.stretch(), warp.stretch(), block.stretch()].map(|len| len * stream.width);
        let shape = [
            access,
            of_thread,
            of_warp,
            of_block,
            thread.stretches(),
            block.stretches(),
            alignment.min(LINE_BYTES),
        ];
        let buffers = stream.buffers.len() as f64;
        (count, bytes) = (count + buffers, bytes + buffers * stream.bytes);
        sums.iter_mut().zip(shape).for_each(|(sum, size)| *sum += buffers * stream.bytes * size.ln());
    }
    sums.map(|sum| sum / bytes.max(1.0)).into_iter().chain([count.ln_1p()]).collect()
}

/// The kind of kernel.
fn kind(Tiled { kernel, summary, tiling }: &Tiled) -> [f64; 8] {
    let streams = || summary.streams.iter();
    let elements = |(stream, Footprint { thread, .. }): (&Stream, &Footprint)| {
        stream.buffers.len() as f64 * thread.stretch() * thread.stretches()
    };
    [
        streams().zip(&tiling.footprints).filter(|(it, _)| !it.is_heavy).map(elements).sum::<f64>().ln_1p(),
        streams().map(|it| it.masks).sum::<f64>().ln_1p(),
        streams().fold(0, |all, it| all | it.passes).count_ones().into(),
        streams().any(|it| it.has_data).into(),
        tiling.footprints.iter().any(|it| it.straddles).into(),
        (summary.reductions.len() as f64).ln_1p(),
        summary.reductions.iter().any(|it| it.is_scan).into(),
        (!kernel.taps.is_empty()).into(),
    ]
}
