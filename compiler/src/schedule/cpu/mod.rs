//! Schedules for a CPU. One axis has the vector's lanes, and loops follow memory.

mod named_rows;
mod ordered;
mod tasks;
mod traffic;
mod transposes;

use hotfuse_ir::DType;
use hotfuse_ir::kernel::{Access, AxisSet, Definition, Kernel, Value, ValueId};
use hotfuse_ir::schedule::{Dim, Keep, Schedule};
use hotfuse_ir::target::Cpu;

use super::outline::{Outline, power_of_two};
use crate::cost;
use crate::partition::{Departures, Limits};
pub(crate) use tasks::mostly_runs_next;
use traffic::Hints;
use transposes::Walk;

pub(super) const LIMITS: Limits = Limits {
    recompute: 200,
    // A sigmoid. A lone exponential, or a root and a division, hides behind the time that memory takes.
    broadcast: 20,
    broadcast_uses: 1 << 16,
    gather: crate::cost::GATHER_COST,
    row_elements: 1 << 18,
    enough_rows: 8,
    few_rows: 0,
    strided_rows: 1024,
    strided_elements: u64::MAX,
    unshared_line: None,
    splits_rows: false,
    reduces_pieces: false,
    joins_puts: false,
    row_with_columns: 1 << 17,
    short_total: 1 << 15,
    restructured_from: 1 << 17,
    departures: Departures::NONE,
};

/// The longest row that is taken to stay in the cache, with its costly values.
const KEPT_ROW: u64 = 1 << 18;
/// The most elements of the strided rows that go together.
const KEPT_PIECES: u64 = 1 << 16;
/// The most vectors of a row that is unrolled whole.
const UNROLLED_VECTORS: u64 = 8;
/// The same, for a row whose positions are tested.
const TESTED_VECTORS: u64 = 40;
/// The same, for one whose elements are each looked up.
const GATHERED_VECTORS: u64 = 5;
/// The vectors from which a row is so long that a slow end does not matter.
const LONG_ROW: u64 = 128;
/// The instructions in a long step, which bound the time to compile it.
const STEP_WORK: u64 = 2048;
/// The rows whose short pieces a step takes side by side. Four made channels-last group norms a third faster.
const INTERLEAVED_ROWS: u64 = 4;
/// The rows that a step adds to its columns' states.
const ROWS_OF_A_STEP: u64 = 4;
/// Up to this many rows are all taken in one step.
const FEW_ROWS: u64 = 8;
/// The most rows that data names in one step, and the most of their vectors.
const NAMED_ROWS: u64 = 10;
const NAMED_VECTORS: u64 = 40;
/// The rows from which interleaving leaves enough tasks.
const MANY_ROWS: u64 = 64;
const LINE_BYTES: u64 = 64;
/// The widest row whose reductions take long enough, beside its elements, for other rows to fill the wait.
const NARROW_ROW: u64 = 384;
/// The points from which that is worth the longer code.
const MANY_POINTS: u64 = 1 << 18;

/// The rows that share the arithmetic of a vector's indices. Each is one more stream to memory.
const SHARING_ROWS: u32 = 8;
/// The consecutive elements of a scan that a lane takes.
const SCANNED_RUN: u32 = 4;

/// What the tuner may choose in place of the rules.
#[derive(Clone, Copy, Default)]
struct Choices {
    unroll: Option<u32>,
    hints: Option<Hints>,
}

/// The axes that have a part of their own in a schedule.
struct Axes {
    /// The one with the lanes.
    vector: usize,
    /// Those inside it, which are short and are unrolled whole.
    within: AxisSet,
    /// The other side of a transposed tile.
    across: Option<usize>,
    /// The one just outside it, if that counts rows whose short pieces alternate in memory.
    interleaved: Option<usize>,
}

pub(super) fn choose(kernel: &Kernel, host: &Cpu) -> Schedule {
    schedule(&Outline::of(kernel), host, Choices::default(), true)
}

pub(super) fn finisher(kernel: &Kernel, host: &Cpu) -> Schedule {
    schedule(&Outline::of(kernel), host, Choices { unroll: Some(1), hints: None }, false)
}

pub(super) fn candidates(kernel: &Kernel, host: &Cpu) -> Vec<Schedule> {
    let outline = Outline::of(kernel);
    let hints = [true, false]
        .map(|both| Choices { unroll: None, hints: Some(Hints { stream: both, prefetch: both }) });
    let unrolls = [1, 2, 4].map(|unroll| Choices { unroll: Some(unroll), hints: None });
    let all = [Choices::default()].into_iter().chain(hints).chain(unrolls);
    all.map(|choices| schedule(&outline, host, choices, true)).collect()
}

fn schedule(outline: &Outline, host: &Cpu, choices: Choices, may_split: bool) -> Schedule {
    let (kernel, lanes) = (outline.kernel, host.vector_bytes / 4);
    let Some(inner) = outline.inner() else { return outline.schedule(Vec::new()) };
    if kernel.sorts() {
        return ordered::sort(outline, lanes);
    } else if let Some(colliding) = kernel.colliding() {
        return ordered::in_turn(outline, &colliding, host);
    }
    let vector = vector_axis(outline, inner, lanes);
    let axes = Axes {
        vector,
        within: kernel.shared().iter().filter(|&axis| axis > vector).collect(),
        across: outline.transposed().map(|(axis, _)| axis).filter(|_| vector == inner && !outline.reduces()),
        interleaved: interleaved_rows(outline, inner, lanes).filter(|_| vector == inner),
    };
    let strip = named_rows::strip(outline, vector, lanes).filter(|_| axes.within.is_empty());
    let alone =
        axes.across.into_iter().chain(axes.interleaved).chain([vector]).collect::<AxisSet>() | axes.within;

    let classes = outline.classes.iter().map(|class| class.axes - alone).filter(|axes| !axes.is_empty());
    let mut dims: Vec<_> = classes.chain(alone.iter().map(AxisSet::only)).map(Dim::serial).collect();
    for dim in &mut dims {
        let axis = dim.axes[0];
        if axes.within.contains(axis) {
            // Steps past a compiled-in extent cost nothing, and this lets other extents share their code.
            dim.unroll = kernel.axes[axis].next_multiple_of(if axis == inner { 4 } else { 1 }) as u32;
        } else if Some(axis) == axes.across {
            dim.run = transposes::rows_of_a_tile(outline, axis);
        } else if axis == vector {
            let (run, unroll) = strip.unwrap_or_else(|| vectors_of_a_step(outline, &axes, lanes));
            (dim.lanes, dim.run, dim.unroll) = (lanes, run, choices.unroll.unwrap_or(unroll));
        } else if only_reduces_columns(outline, dim.axis_set(), vector) {
            dim.unroll = rows_of_a_step(dim.axis_set().volume(&kernel.axes), strip) as u32;
        }
    }
    lengthen_moments(outline, &mut dims, vector);
    overlap_rows(outline, &mut dims, vector);
    if let Some(axis) = axes.interleaved {
        let step: u64 = dims.iter().map(|dim| u64::from(dim.unroll * dim.run)).product();
        let rows = (affordable_step(outline) / step).min(kernel.axes[axis]).clamp(1, INTERLEAVED_ROWS);
        dims.iter_mut().filter(|dim| dim.axes[0] == axis).for_each(|dim| dim.unroll = 1 << rows.ilog2());
    }
    let in_row = |dim: &Dim| dim.axis_set().meets(kernel.row);
    let reduced =
        |dim: &Dim| outline.classes.iter().any(|class| class.reduced && class.axes.meets(dim.axis_set()));
    dims.sort_by_key(|dim| (in_row(dim), reduced(dim) || dim.lanes > 1, dim.axes.last().copied()));

    if strip.is_some() {
        dims.sort_by_key(reduced);
    }
    if let Some(axis) = axes.across.filter(|_| Walk::of(outline) == Walk::AlongLoads) {
        dims.sort_by_key(|dim| dim.axes == [axis]);
    }
    let mut schedule = outline.schedule(dims);
    for axis in (kernel.shared() - alone).iter() {
        schedule.tiles[axis] = outline.kernel.period(axis, 2);
    }
    // Two rows of windows at once are two streams, which pays only if they share most of their taps.
    let mut sliding = outline.overlapping().filter(|&axis| slides_by_one(outline, axis));
    if let Some(axis) = sliding.rfind(|&axis| !alone.contains(axis) && schedule.tiles[axis] == 1) {
        schedule.tiles[axis] = 2;
    }
    share_divisions(outline, &mut schedule, vector, alone);
    if keeps_row(kernel) {
        schedule.keep = Keep::Arrays;
    }
    traffic::read_in_streams(outline, &mut schedule);
    tasks::deal(outline, &mut schedule, &axes, may_split);
    choices.hints.unwrap_or_else(|| Hints::by_size(outline)).add_to(&mut schedule, outline);
    schedule
}

/// The rows that a step adds to its columns' states. A last step that is not full takes named rows much more slowly, so
/// a narrow `strip` has a number that divides theirs.
fn rows_of_a_step(rows: u64, strip: Option<(u32, u32)>) -> u64 {
    let most = strip.map_or(0, |(run, unroll)| (NAMED_VECTORS / u64::from(run * unroll)).min(NAMED_ROWS));
    match rows {
        ROWS_OF_A_STEP..=FEW_ROWS => rows,
        _ if rows.is_multiple_of(ROWS_OF_A_STEP) => ROWS_OF_A_STEP,
        _ => (ROWS_OF_A_STEP..=most).rfind(|&step| rows.is_multiple_of(step)).unwrap_or(ROWS_OF_A_STEP),
    }
}

/// Where the quotient of a long division may change within a vector, the lowering computes two cases and selects. A step
/// then takes one vector of several rows, which share that arithmetic.
fn share_divisions(outline: &Outline, schedule: &mut Schedule, vector: usize, alone: AxisSet) {
    let (kernel, divisions, lanes) =
        (outline.kernel, outline.kernel.divisions(vector), i64::from(schedule.lanes()));
    let has_two_cases =
        divisions.iter().all(|&(step, divisor)| step > 0 && step.saturating_mul(lanes - 1) <= divisor)
            && divisions.iter().any(|&(step, divisor)| divisor % (step * lanes) != 0)
            && outline.kernel.period(vector, 4) == 1;
    let is_plain = |&axis: &usize| {
        kernel.axes[axis] >= SHARING_ROWS.into()
            && schedule.tiles[axis] == 1
            && outline.kernel.divisions(axis).is_empty()
    };
    let rows = (kernel.shared() - alone).iter().rfind(is_plain);
    if let Some(axis) =
        rows.filter(|_| has_two_cases && !outline.reduces() && kernel.taps.volume(&kernel.axes) <= 4)
    {
        schedule.tiles[axis] = SHARING_ROWS;
        schedule.dims.iter_mut().filter(|dim| dim.lanes > 1).for_each(|dim| dim.unroll = 1);
    }
}

/// The innermost axis, unless it is so short that lanes had better go across it.
fn vector_axis(outline: &Outline, inner: usize, lanes: u32) -> usize {
    let is_interleaved = interleaved_rows(outline, inner, lanes).is_some();
    let (axes, lanes) = (&outline.kernel.axes, u64::from(lanes));
    if is_interleaved && axes[inner] == lanes {
        // Its lanes are merged only once, at the end of the whole row.
        return inner;
    }
    let reduced = outline.classes.last().is_some_and(|class| class.reduced);
    let mut inside = 1;
    for axis in (0..=inner).rev() {
        let short = if reduced && axis == inner { 2 * lanes } else { lanes };
        if axes[axis] >= short || axis == 0 || inside * axes[axis] > 2 * lanes {
            return if axes[axis] > axes[inner] { axis } else { inner };
        }
        inside *= axes[axis];
    }
    inner
}

/// The axis next to the innermost, if it counts rows that come in short pieces, as the groups of a channels-last
/// image do. One such row alone would use only part of each line that it reads.
fn interleaved_rows(outline: &Outline, inner: usize, lanes: u32) -> Option<usize> {
    let (kernel, [rows, row]) = (outline.kernel, &outline.classes[..]) else { return None };
    let axis = inner.checked_sub(1).filter(|&axis| rows.axes.contains(axis))?;
    let suits = (rows.reduced, row.in_row) == (false, true)
        && row.reduced
        && row.axes != AxisSet::only(inner)
        && kernel.taps.is_empty()
        && kernel.axes[inner] <= UNROLLED_VECTORS * u64::from(lanes)
        && rows.len >= MANY_ROWS;
    suits.then_some(axis)
}

/// The run and the unrolling of the axis with the lanes.
fn vectors_of_a_step(outline: &Outline, axes: &Axes, lanes: u32) -> (u32, u32) {
    let (kernel, axis) = (outline.kernel, axes.vector);
    let period = outline.kernel.period(axis, 4);
    if axes.across.is_some() {
        let mut contiguous = outline.heavy.iter().filter(|it| it.at.stride(axis) == Some(1));
        let pairs = contiguous.all(|it| kernel.buffers[it.buffer].dtype == DType::BF16);
        let run = if period == 1 && pairs { 2 } else { period };
        return (run, vectors_of_a_line(outline, lanes).div_ceil(run));
    }
    if !axes.within.is_empty() {
        return (period, 1);
    }
    // The lanes of a scan exchange a total for each run, which costs several instructions a lane.
    if kernel.scanned().contains(axis) {
        return (power_of_two(kernel.axes[axis].div_ceil(lanes.into()), SCANNED_RUN), 1);
    }
    let len = kernel.axes[axis];
    if !kernel.taps.is_empty()
        && kernel.accesses().any(|it| is_looked_up(&it, axis))
        && len >= UNROLLED_VECTORS * u64::from(lanes)
    {
        // The vectors of a step share the work of finding each tap's row.
        let run =
            if period == 1 && outline.heavy.iter().any(|it| kernel.buffers[it.buffer].dtype == DType::BF16) {
                2
            } else {
                period
            };
        return (run, (UNROLLED_VECTORS as u32).div_ceil(run));
    }
    if !kernel.taps.is_empty() {
        // In a whole row the masks of its ends are constants, and its stores are in the order of memory.
        let (steps, taps) =
            (len.div_ceil((lanes * period).into()), kernel.taps.volume(&kernel.axes) * u64::from(period));
        let unroll = match steps {
            _ if steps.saturating_mul(taps) <= 64 => steps,
            _ if taps <= 16 && steps >= 8 => 2,
            _ => 1,
        };
        return (period, unroll as u32);
    }
    let vectors = len.div_ceil(lanes.into());
    let fills = |step: u64| len.is_multiple_of(step * u64::from(lanes)) || vectors >= LONG_ROW;
    let run = if period == 1 && fills(2) && takes_pairs(outline, axis) { 2 } else { period };
    let step = match vectors {
        // The pieces of a strided row are far apart, so each had better be whole lines.
        _ if keeps_row(kernel) && !kernel.row.contains(axis) && vectors > UNROLLED_VECTORS => {
            vectors_of_a_piece(outline, vectors, lanes)
        }
        // The lanes of a gather are chains enough, but a short line is taken whole.
        _ if vectors > 2 && kernel.row.is_empty() && kernel.accesses().any(|it| is_gathered(&it, axis)) => {
            if vectors <= GATHERED_VECTORS {
                vectors as u32
            } else {
                2
            }
        }
        // Such a step is long enough with its rows alone.
        _ if !has_costly_merge_over(kernel, axis)
            && (0..axis).any(|outer| has_costly_merge_over(kernel, outer)) =>
        {
            1
        }
        ..=UNROLLED_VECTORS => vectors.next_power_of_two() as u32,
        // The tests on positions in a short row, as of its two halves, are then constants. The work of finding it is done once.
        ..=TESTED_VECTORS
            if (tests_position(kernel, axis) || is_sought(kernel, axis))
                && vectors <= affordable_step(outline) =>
        {
            vectors.next_multiple_of(2) as u32
        }
        _ if has_costly_merge_over(kernel, axis) => {
            let suits = |step: u64| len.is_multiple_of(step * u64::from(lanes)) || vectors >= 16 * step;
            let longest = longest_step(outline);
            [32, 16, 8].into_iter().find(|&step| step <= longest && suits(step.into())).unwrap_or(4)
        }
        _ if traffic::only_sweeps(outline) && (vectors.is_multiple_of(8) || vectors >= LONG_ROW) => 8,
        // Some of its passes are only a few instructions a vector.
        _ if has_plain_passes(outline)
            && (vectors >= 32 && vectors.is_multiple_of(8) || vectors >= LONG_ROW) =>
        {
            8
        }
        _ => 4,
    };
    (run, step.div_ceil(run))
}

/// The vectors across a strided row. Memory is the faster the longer each piece is, as long as the row stays in the cache.
fn vectors_of_a_piece(outline: &Outline, vectors: u64, lanes: u32) -> u32 {
    let points = outline.kernel.row.volume(&outline.kernel.axes) * u64::from(lanes);
    let suits =
        |step: u64| step * points <= KEPT_PIECES && step <= affordable_step(outline) && vectors >= LONG_ROW;
    [16, 8].into_iter().find(|&step| suits(step.into()) && outline.volume() >= MANY_POINTS).unwrap_or(4)
}

/// Whether a lane had better take two neighbours. Two bf16 values fill it without a shuffle, but each wider operand,
/// such as a weight for each column, then needs shuffles in every row that is stored.
fn takes_pairs(outline: &Outline, axis: usize) -> bool {
    let kernel = outline.kernel;
    let is_pair =
        |it: &Access| kernel.buffers[it.buffer].dtype == DType::BF16 && it.at.stride(axis) == Some(1);
    // In halves of an instruction for each vector.
    let gain = |it: Access| match (is_pair(&it), it.writes) {
        (true, true) => 5,
        (true, false) => 1,
        (false, true) => 0,
        (false, false) => -(it.width.max(4) as i64),
    };
    let along = |it: &Access| it.at.mentions(axis);
    let stores_rows = outline.heavy.iter().any(|it| it.writes && along(it));
    outline.heavy.iter().filter(|it| along(it)).all(is_pair)
        && (!stores_rows || kernel.accesses().filter(along).map(gain).sum::<i64>() >= 0)
}

/// The vectors that fill a cache line of each large tensor, or half a line of bytes.
fn vectors_of_a_line(outline: &Outline, lanes: u32) -> u32 {
    let narrowest = outline.heavy.iter().map(|access| access.width).min().unwrap_or(4);
    (LINE_BYTES / narrowest.clamp(2, 4)) as u32 / lanes
}

/// Whether it is of rows along this axis that data names.
fn is_looked_up(access: &Access, axis: usize) -> bool {
    access.at.has_data() && access.at.stride(axis) == Some(1)
}

/// Whether data gives each element along this axis a position of its own.
fn is_gathered(access: &Access, axis: usize) -> bool {
    access.at.has_data() && access.at.stride(axis).is_none()
}

/// Each pass over a narrow row waits for the last one's result, and a row that data names waits for memory. So a step
/// takes several.
fn overlap_rows(outline: &Outline, dims: &mut [Dim], vector: usize) {
    let kernel = outline.kernel;
    let waits = kernel.row == AxisSet::only(vector)
        || outline.heavy.iter().any(|it| is_looked_up(it, vector)) && !outline.reduces();
    let is_narrow = waits && kernel.axes[vector] <= NARROW_ROW;
    if !is_narrow || outline.volume() < MANY_POINTS || !(kernel.taps | kernel.scanned()).is_empty() {
        return;
    }
    let step: u64 = dims.iter().map(|dim| u64::from(dim.unroll * dim.run)).product();
    let rows = (affordable_step(outline) / step)
        .min(2 * NARROW_ROW / kernel.axes[vector])
        .clamp(1, INTERLEAVED_ROWS);
    if let Some(dim) = dims.iter_mut().find(|dim| dim.axes.last().map(|axis| axis + 1) == Some(vector)) {
        dim.unroll = 1 << rows.min(dim.axis_set().volume(&kernel.axes)).ilog2();
    }
}

/// The most vectors in a step of moments. It should be long, since merging it into the running state takes
/// about 40 cycles, but a row that is kept merges nothing.
fn longest_step(outline: &Outline) -> u32 {
    let most = if keeps_row(outline.kernel) { UNROLLED_VECTORS } else { STEP_WORK };
    affordable_step(outline).clamp(4, most) as u32
}

/// The most vectors in a step that still compiles quickly.
fn affordable_step(outline: &Outline) -> u64 {
    STEP_WORK / cost::work(outline.kernel).div_ceil(outline.volume()).max(1)
}

fn keeps_row(kernel: &Kernel) -> bool {
    !kernel.row.is_empty() && kernel.row.volume(&kernel.axes) <= KEPT_ROW
}

/// Where the inner axes give moments only a short step, unrolls the next axis that they are over.
fn lengthen_moments(outline: &Outline, dims: &mut [Dim], vector: usize) {
    // Each position of that axis is one more stream from memory.
    let (kernel, longest) = (outline.kernel, longest_step(outline).min(16));
    let over = dims.iter_mut().filter(|dim| has_costly_merge_over(kernel, dim.axes[0]));
    let (outer, inner): (Vec<_>, Vec<_>) = over.partition(|dim| dim.axes[0] < vector);
    let step: u32 = inner.iter().map(|dim| dim.unroll * dim.run).product();
    if let Some(dim) = outer.into_iter().last().filter(|_| step < longest / 2) {
        dim.unroll = power_of_two(dim.axis_set().volume(&kernel.axes), 1 << (longest / step).ilog2());
    }
}

fn has_costly_merge_over(kernel: &Kernel, axis: usize) -> bool {
    kernel.reductions().any(|(_, it)| it.monoid.combiner().two_pass().is_some() && it.over.contains(axis))
}

fn tests_position(kernel: &Kernel, axis: usize) -> bool {
    kernel.values.iter().any(|it| matches!(it.value, Value::Test(_)) && it.axes == AxisSet::only(axis))
}

/// Whether elementwise work finds each of its rows by data, or by tests of where that is.
fn is_sought(kernel: &Kernel, vector: usize) -> bool {
    let tests_rows = |it: &Definition| matches!(it.value, Value::Test(_)) && !it.axes.contains(vector);
    kernel.row.is_empty()
        && (kernel.values.iter().any(tests_rows) && kernel.reductions().next().is_none()
            || kernel.accesses().any(|it| is_looked_up(&it, vector)))
}

/// Whether a row has passes that each make one reduction, and so hold few values.
fn has_plain_passes(outline: &Outline) -> bool {
    let kernel = outline.kernel;
    let follows = |(number, (id, _)): (usize, (ValueId, _))| {
        let reached = kernel.reachable([id], |_| false);
        kernel.reductions().take(number).all(|(earlier, _)| reached[earlier.index()])
    };
    !kernel.row.is_empty()
        && affordable_step(outline) >= 32
        && kernel.reductions().all(|(_, reduce)| reduce.over == kernel.row)
        && kernel.reductions().enumerate().all(follows)
}

fn slides_by_one(outline: &Outline, axis: usize) -> bool {
    outline.heavy.iter().any(|access| {
        let step = access.at.coefficient(axis).abs();
        access.at.linear().any(|(var, scale)| outline.kernel.taps.contains(var.id) && scale.abs() == step)
    })
}

/// Whether running states for each column are all that the kernel writes as it goes down these axes.
/// Taking several rows at once then saves most of the stores; otherwise it only adds streams.
fn only_reduces_columns(outline: &Outline, axes: AxisSet, vector: usize) -> bool {
    let kernel = outline.kernel;
    outline.reduces_across(axes, AxisSet::only(vector))
        && kernel.row.is_empty()
        && !kernel.stores.iter().any(|store| AxisSet::of(&store.at).meets(axes))
}
