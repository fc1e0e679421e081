//! Counts what a launch moves and computes, and the scratch memory that it needs, at each outer size.

use hotfuse_ir::formula::Formula;
use hotfuse_ir::kernel::{Access, AxisSet, Buffer, Kernel};
use hotfuse_ir::launch::Slot;

use super::mapping::Part;
use crate::cost;

/// The bytes that some parts read or write, with each element counted once and masked ones left out.
pub(super) fn traffic(parts: &[Part], writes: bool) -> Formula {
    sum(parts.iter().flat_map(|Part { kernel, partials, .. }| {
        let mut elements = vec![Vec::new(); kernel.buffers.len()];
        if writes {
            for (store, partial) in kernel.stores.iter().zip(partials) {
                let copies = partial.as_ref().map_or(1.into(), |partial| partial.present.clone());
                elements[store.buffer].push(kernel.volume(AxisSet::of(&store.at)) * copies);
            }
        } else {
            for (_, load) in kernel.loads() {
                let (all, share) =
                    (kernel.volume(AxisSet::of(&load.at)), load.valid.and(&load.needed).share());
                let wanted = (all.value() as f64 * share).round() as u64;
                elements[load.buffer].push(if share == 1.0 { all } else { all.scaled_to(wanted) });
            }
        }
        let touched = kernel.buffers.iter().zip(elements).filter(|(_, elements)| !elements.is_empty());
        touched.map(|(buffer, elements)| {
            (sum(elements) * buffer.dtype.bytes() as i64).min(bytes(kernel, buffer))
        })
    }))
}

/// A rough count of their scalar instructions.
pub(super) fn work(parts: &[Part]) -> Formula {
    sum(parts.iter().map(|Part { kernel, .. }| {
        kernel.outer_axis.map_or(1.into(), |axis| kernel.extent(axis)).scaled_to(cost::work(kernel))
    }))
}

/// The offset and the bytes of each piece of scratch memory that they touch.
pub(super) fn scratch(parts: &[Part]) -> Vec<(u64, Formula)> {
    let buffers =
        parts.iter().flat_map(|Part { kernel, .. }| kernel.buffers.iter().map(move |it| (kernel, it)));
    let pieces = buffers.filter_map(|(kernel, buffer)| match buffer.slot {
        Slot::Scratch(offset) => Some((offset, bytes(kernel, buffer))),
        _ => None,
    });
    pieces.collect()
}

fn bytes(kernel: &Kernel, buffer: &Buffer) -> Formula {
    (kernel.end_of(buffer) + -buffer.span.start) * buffer.dtype.bytes() as i64
}

fn sum(terms: impl IntoIterator<Item = Formula>) -> Formula {
    terms.into_iter().reduce(|sum, term| sum + term).unwrap_or_default()
}

/// Whether a launch only reads a buffer, all of it, and along the axis that its blocks go along first.
pub(super) fn is_read_whole(parts: &[Part], slot: Slot) -> bool {
    const LONGEST_STEP_BYTES: u64 = 32;
    let [Part { kernel, .. }] = parts else { return false };
    let accesses: Vec<_> = kernel.accesses().filter(|it| kernel.buffers[it.buffer].slot == slot).collect();
    let (Some(first), Some(inner)) = (accesses.first(), kernel.shared().iter().next_back()) else {
        return false;
    };
    let is_in_order = |Access { at, width, writes, .. }: &Access| {
        let step = at.coefficient(inner).unsigned_abs().saturating_mul(*width);
        !writes && !at.has_data() && (1..=LONGEST_STEP_BYTES).contains(&step)
    };
    let span = &kernel.buffers[first.buffer].span;
    accesses.iter().all(is_in_order)
        && accesses.iter().any(|it| it.bytes / it.width >= span.end.abs_diff(span.start))
}
