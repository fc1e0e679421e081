//! Gives a kernel's large tensors one contiguous axis, by copying the others before or after it.
//!
//! A copy transposes in tiles of whole cache lines. A kernel that reduces has its loops set by its rows, and would
//! use one element of each line that it reads.

use std::cmp::Reverse;

use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::{Access, AxisSet, Kernel, Store, ValueId};
use rustc_hash::FxHashMap;

use super::MANY_USES;
use super::draft::{Draft, is_plain, is_updated};
use crate::cost;

/// The distance between neighbours from which they seldom share a cache line.
const FAR_BYTES: u64 = 32;
/// The instructions for a point from which a tile of them would overflow the cache of decoded instructions.
const HEAVY_WORK: u64 = 32;
/// A row whose contiguous pieces are shorter than this is walked about as slowly as a tensor is copied.
const SHORT_PIECE: u64 = 64;
/// The extent of an axis that is worth a vector.
const VECTOR: u64 = 8;

pub(super) fn apart(kernel: &Kernel) -> Option<Vec<Kernel>> {
    let (anchor, inner) = anchor(kernel)?;
    let volume = kernel.shared().volume(&kernel.axes);
    let is_busy = kernel.reductions().next().is_some() || cost::work(kernel) / volume >= HEAVY_WORK;
    let moves = |buffer: usize, at: &Index| {
        let is_reused = volume / AxisSet::of(at).volume(&kernel.axes) >= MANY_USES;
        match is_reused {
            true => at.coefficient(inner).abs() > 1 && kernel.axes[inner] >= VECTOR,
            false => is_busy && is_across(kernel, buffer, at, inner),
        }
    };
    let loads = kernel.loads().filter(|(_, load)| is_plain(kernel, load) && moves(load.buffer, &load.at));
    let loads: Vec<_> = loads.map(|(id, _)| id).collect();
    let is_late = |store: &Store| {
        is_busy
            && AxisSet::of(&store.at) == kernel.shared()
            && moves(store.buffer, &store.at)
            && !is_updated(kernel, store.buffer)
    };
    let (late, mut own): (Vec<_>, Vec<_>) = kernel.stores.iter().cloned().partition(is_late);
    if loads.is_empty() && late.is_empty() {
        return None;
    }

    let (mut draft, none) = (Draft::of(kernel), FxHashMap::default());
    let in_order = |axes: AxisSet| {
        let mut axes = Vec::from_iter(axes.iter());
        axes.sort_by_key(|&axis| Reverse(anchor.coefficient(axis).unsigned_abs().wrapping_sub(1)));
        axes
    };
    // A value that is stored in the right layout anyway needs no scratch memory.
    let home = |stores: &[Store], value: ValueId| {
        stores.iter().position(|store| {
            (store.value, AxisSet::of(&store.at)) == (value, kernel[value].axes)
                && store.at.stride(inner) == Some(1)
                && !is_updated(kernel, store.buffer)
        })
    };
    let (mut before, mut instead) = (Vec::new(), FxHashMap::default());
    for id in loads {
        let copy = match home(&own, id) {
            Some(number) => own.remove(number),
            None => draft.scratch(id, in_order(kernel[id].axes)),
        };
        instead.insert(id, draft.load(&copy));
        before.push(copy);
    }
    let mut after = Vec::new();
    for store in late {
        let number = home(&own, store.value).unwrap_or_else(|| {
            own.push(draft.scratch(store.value, in_order(kernel.shared())));
            own.len() - 1
        });
        after.push(Store { value: draft.load(&own[number]), ..store });
    }
    let copy = |store: &Store| draft.kernel(std::slice::from_ref(store), &none, AxisSet::default());
    let main = draft.kernel(&own, &instead, kernel.row);
    Some(before.iter().filter_map(copy).chain(main).chain(after.iter().filter_map(copy)).collect())
}

/// The access whose layout leaves the fewest bytes to copy, and its contiguous axis.
fn anchor(kernel: &Kernel) -> Option<(&Index, usize)> {
    let accesses: Vec<_> = kernel.accesses().collect();
    let most = accesses.iter().map(|access| access.bytes).max()?;
    let cost = |inner: usize| {
        let across = accesses.iter().filter(|it| is_across(kernel, it.buffer, it.at, inner));
        let has_long_pieces = kernel.row.contains(inner) && kernel.axes[inner] >= SHORT_PIECE;
        let rows = if kernel.row.is_empty() || has_long_pieces { 0 } else { most };
        across.map(|access| access.bytes).fold(rows, u64::saturating_add)
    };
    let is_whole = |access: &&Access| AxisSet::of(access.at) == kernel.shared();
    let candidates = accesses.iter().filter(is_whole).filter_map(|it| Some((it.at, contiguous_axis(it.at)?)));
    candidates.min_by_key(|&(_, inner)| (cost(inner), Reverse(inner)))
}

fn contiguous_axis(at: &Index) -> Option<usize> {
    at.linear().map(|(var, _)| var.id).find(|&axis| at.stride(axis) == Some(1))
}

/// Whether an access is contiguous along some axis, and far from that along `inner`.
fn is_across(kernel: &Kernel, buffer: usize, at: &Index, inner: usize) -> bool {
    let step = at.coefficient(inner).unsigned_abs().saturating_mul(kernel.buffers[buffer].dtype.bytes());
    step >= FAR_BYTES && contiguous_axis(at).is_some()
}
