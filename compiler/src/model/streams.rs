//! Sorts a kernel's loads and stores into streams, by how they walk their buffers.

use std::collections::BTreeSet;

use hotfuse_ir::index::{Atom, Index};
use hotfuse_ir::kernel::{Access, AxisSet, Kernel, Load, ValueId};
use smallvec::SmallVec;

/// The instructions of a division of an index by a known number, with its remainder.
pub(super) const INDEX_DIVISION: f64 = 4.0;

/// Masks that leave less than this share of a load keep most of a warp from looking anything up.
const THIN_BORDER: f64 = 0.2;

/// A set of passes over the row, as bits.
pub(super) type Passes = u32;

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
    /// The share of its accesses that are made, if masks leave only a thin border of each line.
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

/// Groups the kernel's accesses, each of which comes with its passes, and with its load if it is one.
pub(super) fn streams<'a>(
    kernel: &Kernel,
    uses: impl Iterator<Item = (Passes, Option<&'a Load>)>,
) -> Vec<Stream> {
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
        let most_bits = if is_resampled { aligned_bits(access.at) } else { 8 };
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
        let is_along_line =
            kernel.shared().iter().next_back().is_some_and(|it| AxisSet::of_mask(&mask).contains(it));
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
                .filter(|&it| it < THIN_BORDER && is_along_line && !axes.meets(kernel.taps))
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
        let step = scale.unsigned_abs() as f64 * (datum.extent as f64 / kernel.axes[axis] as f64).min(1.0);
        (!kernel.ids().any(|id| reached[id.index()] && kernel[id].value.is_arbitrary())).then_some(step)
    })
}

/// The low bits of an index that its resampled positions leave alone, as they do between the pixels of a channels-last image.
fn aligned_bits(index: &Index) -> u32 {
    let of_data = index.terms().iter().filter(|(atom, _)| matches!(atom, Atom::Data(_)));
    of_data.map(|(_, scale)| scale.trailing_zeros()).fold(8, u32::min)
}

fn divisions(index: &Index) -> f64 {
    let mut count = 0;
    index.walk(&mut |part| {
        count += part.terms().iter().filter(|it| matches!(it.0, Atom::Div(..) | Atom::Mod(..))).count()
    });
    count as f64 * INDEX_DIVISION / 2.0
}
