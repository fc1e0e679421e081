//! What the cost of a kernel follows from, whatever its schedule. Values that a schedule treats alike are summed.

use std::collections::{BTreeMap, BTreeSet};

use hotfuse_ir::index::{Atom, Index};
use hotfuse_ir::kernel::{Access, AxisSet, Kernel, Load, Store, Value, ValueId};
use hotfuse_ir::reduction::Precision;
use hotfuse_ir::{DType, ScalarOp};
use smallvec::SmallVec;

use super::grain::Grain;
use super::instructions::{Combining, Instructions};

/// The instructions of a division of an index by a known number, with its remainder.
pub(super) const INDEX_DIVISION: f64 = 4.0;

/// Masks that leave less than this share of a load hide most of it from whole warps.
const THIN_BORDER: f64 = 0.2;

/// No tile is longer than this.
const LONGEST_PERIOD: u32 = 32;

/// A set of passes over the row, as bits.
type Passes = u32;

pub(super) struct Summary {
    pub streams: Vec<Stream>,
    pub work: Vec<Work>,
    /// For the end of each pass over the row, the words that a later one uses at each point of some axes.
    pub kept: Vec<Vec<(AxisSet, f64)>>,
    pub reductions: Vec<Reducing>,
    /// The axes that indices divide, each with the neighbours along it that make those divisions go away.
    pub periods: Vec<(usize, u32)>,
    /// The share of a window's taps that fall on an element.
    pub tap_share: f64,
    /// The bytes that have to come from memory, and those that go there.
    pub bytes_read: f64,
    pub bytes_written: f64,
}

/// Loads, or stores, that walk their buffers alike.
#[derive(Clone, PartialEq)]
pub(super) struct Stream {
    pub axes: AxisSet,
    /// For each axis, the elements from one position to the next. A division makes that a fraction.
    pub strides: SmallVec<[f64; 8]>,
    /// The size of an element.
    pub width: f64,
    /// The consecutive elements that each position takes.
    pub piece: f64,
    /// The largest power of two that divides the first element's address, in elements.
    pub alignment: f64,
    /// The size of all that one access reaches.
    pub bytes: f64,
    pub writes: bool,
    /// Whether its address waits for another load.
    pub has_data: bool,
    /// The axes along which only that moves it, and the elements among which the data chooses.
    pub choice: Option<(AxisSet, f64)>,
    /// The share of its accesses that are made, if masks leave only a thin border.
    pub share: f64,
    /// Whether its tensor is as large as the kernel's space, or nearly. Others are used many times.
    pub is_heavy: bool,
    /// Whether another stream reads the same elements at a small offset, so that L1 has them.
    pub is_shadowed: bool,
    pub passes: Passes,
    /// The instructions for its masks, and for its divisions, each time that it is made.
    pub masks: f64,
    pub divisions: f64,
    /// The buffer of each access.
    pub buffers: SmallVec<[usize; 4]>,
}

/// Arithmetic at each point of some axes.
pub(super) struct Work {
    pub axes: AxisSet,
    pub passes: Passes,
    pub grain: Grain,
    pub instructions: Instructions,
}

/// A reduction or a scan.
pub(super) struct Reducing {
    pub over: AxisSet,
    /// The axes of its result.
    pub axes: AxisSet,
    pub pass: u32,
    pub is_scan: bool,
    /// Whether a merge is one operation.
    pub is_plain: bool,
    /// Whether it is a compensated sum, whose error can go to shared memory.
    pub carries_error: bool,
    pub state_bytes: f64,
    pub combining: Combining,
}

impl Summary {
    pub fn of(kernel: &Kernel) -> Self {
        let ((passes, store_passes), grains) = (passes(kernel), Grain::of_all(kernel));
        let mut work: BTreeMap<_, Instructions> = BTreeMap::new();
        let mut last_use = vec![0; kernel.values.len()];
        let mut reductions = Vec::new();
        for id in kernel.ids().filter(|id| passes[id.index()] != 0) {
            let (definition, needed) = (&kernel[id], passes[id.index()]);
            let instructions = match &definition.value {
                Value::Apply(ScalarOp::Div, operands) if definition.dtype == DType::F32 => {
                    let [quotient, reciprocal] = Instructions::DIVISION;
                    let divisor = operands[1];
                    *work.entry((kernel[divisor].axes, needed, grains[divisor.index()])).or_default() +=
                        reciprocal;
                    quotient
                }
                Value::Apply(ScalarOp::Div | ScalarOp::Rem, operands)
                    if definition.dtype.is_int() && matches!(kernel[operands[1]].value, Value::Const(_)) =>
                {
                    Instructions::plain(INDEX_DIVISION * definition.dtype.bytes().div_ceil(4) as f64)
                }
                Value::Apply(op, operands) => {
                    Instructions::of(*op, kernel[operands[operands.len() - 1]].dtype)
                }
                // Whatever is narrower than a register has to be unpacked.
                Value::Load(_) => Instructions::plain(f64::from(definition.dtype.bytes() < 4)),
                Value::Index(_) | Value::Test(_) | Value::Check(_) => Instructions::plain(1.0),
                Value::Reduce(reduce) | Value::Scan(reduce) => {
                    let operands: Vec<_> = reduce.of.iter().map(|&operand| kernel[operand].dtype).collect();
                    let (combiner, is_exact) =
                        (reduce.monoid.combiner(), reduce.precision == Precision::Full);
                    let combining = Combining::of(combiner, &operands, is_exact);
                    reductions.push(Reducing {
                        over: reduce.over,
                        axes: definition.axes - reduce.over,
                        pass: needed.trailing_zeros(),
                        is_scan: matches!(definition.value, Value::Scan(_)),
                        is_plain: reduce.monoid.combiner().scalar_op().is_some(),
                        carries_error: combiner.scalar_op().is_some()
                            && combining.accumulator > combining.totals,
                        state_bytes: kernel.state_dtypes(reduce).iter().map(|it| it.bytes() as f64).sum(),
                        combining,
                    });
                    Instructions::default()
                }
                _ => Instructions::default(),
            };
            if let Value::Apply(op @ ScalarOp::Philox(_), operands) = &definition.value {
                // The keys of the rounds are computed once in a thread.
                let keys = work.entry((kernel[operands[1]].axes, needed, Grain::FINEST)).or_default();
                *keys += Instructions::plain(f64::from(op.cost()) / 2.0);
            }
            *work.entry((definition.axes, needed, grains[id.index()])).or_default() += instructions;
            for operand in definition.value.operands() {
                last_use[operand.index()] = needed.trailing_zeros().max(last_use[operand.index()]);
            }
        }

        let mut kept: BTreeMap<u32, BTreeMap<_, f64>> = BTreeMap::new();
        for id in
            kernel.ids().filter(|&id| kernel[id].axes.meets(kernel.row) && kernel.reduction(id).is_none())
        {
            for pass in passes[id.index()].trailing_zeros()..last_use[id.index()] {
                let words = kept.entry(pass).or_default().entry(kernel[id].axes).or_default();
                *words += kernel[id].dtype.bytes().div_ceil(4) as f64;
            }
        }
        let work = work.into_iter().map(|((axes, passes, grain), instructions)| Work {
            axes,
            passes,
            grain,
            instructions,
        });
        let loads = kernel.loads().map(|(id, load)| (passes[id.index()], Some(load)));
        let windows = kernel.loads().filter(|&(id, _)| kernel[id].axes.meets(kernel.taps));
        let periods = kernel.shared().iter().map(|axis| (axis, kernel.period(axis, LONGEST_PERIOD)));
        Self {
            streams: streams(kernel, loads.chain(store_passes.into_iter().map(|passes| (passes, None)))),
            work: work.collect(),
            kept: kept.into_values().map(Vec::from_iter).collect(),
            reductions,
            tap_share: windows.map(|(_, load)| load.valid.share()).fold(1.0, f64::min),
            periods: periods.filter(|&(_, period)| period > 1).collect(),
            bytes_read: traffic(kernel, false),
            bytes_written: traffic(kernel, true),
        }
    }
}

/// The passes over the row that need each value, and the pass of each store.
fn passes(kernel: &Kernel) -> (Vec<Passes>, Vec<Passes>) {
    let is_over_row = |id: ValueId| kernel.reduction(id).is_some_and(|reduce| reduce.over == kernel.row);
    // For each value, the passes that have ended when its operands are known.
    let mut after: Vec<u32> = Vec::new();
    for id in kernel.ids() {
        let known = |operand: ValueId| after[operand.index()] + u32::from(is_over_row(operand));
        after.push(
            kernel[id].value.operands().into_iter().map(known).max().unwrap_or(0).min(Passes::BITS - 1),
        );
    }
    // What waits for nothing joins the last pass that reduces the row.
    let last = kernel.ids().filter(|&id| is_over_row(id)).map(|id| after[id.index()]).max().unwrap_or(0);
    let pass_of = |store: &Store| store.operands().iter().map(|it| after[it.index()]).fold(last, u32::max);
    let stores: Vec<Passes> = kernel.stores.iter().map(|store| 1 << pass_of(store)).collect();
    let mut needed = vec![0; kernel.values.len()];
    for (store, pass) in kernel.stores.iter().zip(&stores) {
        store.operands().iter().for_each(|operand| needed[operand.index()] |= pass);
    }
    for id in kernel.ids().rev() {
        if needed[id.index()] != 0 && kernel.reduction(id).is_some_and(|it| !it.over.is_within(kernel.taps)) {
            needed[id.index()] =
                1 << if is_over_row(id) { after[id.index()] } else { after[id.index()].max(last) };
        }
        let own = needed[id.index()];
        kernel[id].value.operands().iter().for_each(|operand| needed[operand.index()] |= own);
    }
    (needed, stores)
}

/// Groups the kernel's accesses, each of which comes with its passes, and with its load if it is one.
fn streams<'a>(kernel: &Kernel, uses: impl Iterator<Item = (Passes, Option<&'a Load>)>) -> Vec<Stream> {
    const MINOR_SHARE: u64 = 8;
    let most = kernel.accesses().map(|access| access.bytes).max().unwrap_or(0);
    let (mut streams, mut seen) = (Vec::<Stream>::new(), BTreeSet::new());
    for (access, (passes, load)) in kernel.accesses().zip(uses) {
        let (place, piece) = interleaving(kernel, &access);
        if place > 0 {
            continue;
        }
        let (buffer, axes) = (&kernel.buffers[access.buffer], AxisSet::of(access.at));
        // Data may lead anywhere in the buffer.
        let anywhere = buffer.span.end.abs_diff(buffer.span.start).next_power_of_two() as f64;
        let is_resampled = axes.iter().any(|axis| resampling_step(kernel, access.at, axis).is_some());
        let most_bits = if is_resampled { aligned_bits(kernel, access.at) } else { 8 };
        let in_units = |step: f64| {
            if most_bits == 0 { step } else { (step.ceil() as u64).next_multiple_of(1 << most_bits) as f64 }
        };
        let stride = |axis| match slope(access.at, axis).abs() {
            0.0 if axes.contains(axis) => resampling_step(kernel, access.at, axis).map_or(anywhere, in_units),
            slope => slope,
        };
        // A run that goes backwards ends at the offset.
        let start = access.at.offset() + i64::from(access.at.linear().any(|(_, scale)| scale == -1));
        let conditions = load.map_or(0, |it| it.valid.conditions().len() + it.needed.conditions().len());
        let mask = load.map(|it| it.valid.and(&it.needed)).unwrap_or_default();
        let mut stream = Stream {
            axes,
            strides: (0..kernel.axes.len()).map(stride).collect(),
            width: access.width as f64,
            alignment: f64::from(
                1 << (start + kernel.telling_misalignment(access.buffer)).trailing_zeros().min(most_bits),
            ),
            piece: piece as f64,
            bytes: access.bytes as f64 * piece as f64,
            writes: access.writes,
            has_data: access.at.has_data(),
            choice: choice(access.at).filter(|_| !is_resampled),
            share: Some(mask.share())
                .filter(|&it| it < THIN_BORDER && !axes.meets(kernel.taps))
                .unwrap_or(1.0),
            is_heavy: access.bytes.saturating_mul(piece as u64) >= most / MINOR_SHARE,
            // The taps of a resampling are neighbours, though each has data of its own.
            is_shadowed: !access.writes
                && !seen.insert((access.buffer, (!is_resampled).then(|| access.at.varying()))),
            passes,
            masks: conditions as f64 / 2.0,
            divisions: divisions(access.at),
            buffers: SmallVec::new(),
        };
        let alike = streams.iter_mut().position(|other| {
            stream.buffers = other.buffers.clone();
            *other == stream
        });
        stream.buffers.clear();
        let stream = match alike {
            Some(place) => &mut streams[place],
            None => streams.push_mut(stream),
        };
        stream.buffers.push(access.buffer);
    }
    streams
}

/// The axes along which only data moves an index, and the elements over which it does.
fn choice(index: &Index) -> Option<(AxisSet, f64)> {
    let axes: AxisSet = AxisSet::of(index).iter().filter(|&axis| slope(index, axis) == 0.0).collect();
    let spans = index.terms().iter().map(|(atom, scale)| match atom {
        Atom::Data(datum) => scale.unsigned_abs() as f64 * (datum.extent - 1) as f64,
        _ => 0.0,
    });
    index.has_data().then(|| (axes, 1.0 + spans.sum::<f64>()))
}

/// If several accesses take the elements of a line in turn, as those of `x[0::2]` and `x[1::2]` do: the place of one among
/// them, and their number. The lowering covers them all with the same wide accesses.
fn interleaving(kernel: &Kernel, access: &Access) -> (i64, i64) {
    const MOST_PLACES: i64 = 16;
    let step = kernel.shared().iter().next_back().and_then(|inner| access.at.stride(inner));
    let Some(step) = step.filter(|step| (2..=MOST_PLACES).contains(step)) else { return (0, 1) };
    let alike = kernel.accesses().filter(|it| (it.buffer, it.writes) == (access.buffer, access.writes));
    let varying = access.at.varying();
    let offsets = BTreeSet::from_iter(alike.filter(|it| it.at.varying() == varying).map(|it| it.at.offset()));
    let place = access.at.offset().rem_euclid(step);
    let is_whole = (0..step).all(|other| offsets.contains(&(access.at.offset() - place + other)));
    if is_whole && !AxisSet::of(access.at).meets(kernel.taps) { (place, step) } else { (0, 1) }
}

/// How far an index moves with a step along an axis, between the places where a remainder wraps.
fn slope(index: &Index, axis: usize) -> f64 {
    let (mut direct, mut divided) = (0.0, 0.0);
    for (atom, scale) in index.terms() {
        match atom {
            Atom::Var(var) if var.id == axis => direct += *scale as f64,
            Atom::Mod(dividend, _) => direct += *scale as f64 * slope(dividend, axis),
            Atom::Div(dividend, divisor) => {
                divided += *scale as f64 * slope(dividend, axis) / *divisor as f64
            }
            _ => {}
        }
    }
    if direct == 0.0 { divided } else { direct }
}

/// The same where data moves it that is computed from positions alone. Such data is taken to go up evenly.
fn resampling_step(kernel: &Kernel, index: &Index, axis: usize) -> Option<f64> {
    index.terms().iter().find_map(|(atom, scale)| {
        let Atom::Data(datum) = atom else { return None };
        let id = Some(ValueId::of(datum)).filter(|&id| kernel[id].axes.contains(axis))?;
        let reached = kernel.reachable([id], |_| false);
        let is_random =
            |id: ValueId| matches!(kernel[id].value, Value::Load(_) | Value::Apply(ScalarOp::Philox(_), _));
        let step = scale.unsigned_abs() as f64 * (datum.extent as f64 / kernel.axes[axis] as f64).min(1.0);
        (!kernel.ids().any(|id| reached[id.index()] && is_random(id))).then_some(step)
    })
}

/// The low bits of an index that its resampled positions leave alone, as they do between the pixels of a channels-last image.
/// None are counted on where a position is not rounded from a float.
fn aligned_bits(kernel: &Kernel, index: &Index) -> u32 {
    let bits = index.terms().iter().filter_map(|(atom, scale)| {
        let Atom::Data(datum) = atom else { return None };
        let reached = kernel.reachable([ValueId::of(datum)], |_| false);
        let is_rounded = kernel.ids().any(|id| reached[id.index()] && kernel[id].dtype.is_float());
        Some(if is_rounded { scale.trailing_zeros() } else { 0 })
    });
    bits.fold(8, u32::min)
}

fn divisions(index: &Index) -> f64 {
    let mut count = 0;
    index.walk(&mut |part| {
        count += part.terms().iter().filter(|it| matches!(it.0, Atom::Div(..) | Atom::Mod(..))).count()
    });
    count as f64 * INDEX_DIVISION / 2.0
}

/// The bytes that are loaded or stored, with each element of a buffer counted once.
fn traffic(kernel: &Kernel, writes: bool) -> f64 {
    let mut reached = vec![0_u64; kernel.buffers.len()];
    for access in kernel.accesses().filter(|access| access.writes == writes) {
        reached[access.buffer] = reached[access.buffer].saturating_add(access.bytes);
    }
    let sizes =
        kernel.buffers.iter().map(|it| it.span.end.abs_diff(it.span.start) as f64 * it.dtype.bytes() as f64);
    reached.into_iter().zip(sizes).map(|(reached, size)| size.min(reached as f64)).sum()
}
