//! Keeps a CPU's memory busy during arithmetic, by asking for data before it is needed.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use hotfuse_ir::index::{Index, Mask};
use hotfuse_ir::kernel::{AxisSet, Kernel, Load, Store, ValueId};
use hotfuse_ir::schedule::{Dim, Prefetch};

use super::mapping::Sink;
use super::peel::Peel;
use super::site::Site;
use super::space::positions;
use super::stores::is_streamed;
use super::streaming::line_of;

/// An access to prefetch.
struct Fetch<'a> {
    buffer: usize,
    at: Cow<'a, Index>,
    wanted: Mask,
    distance: u64,
}

/// Where a load will read further along an axis, if that is known here. Data hides it, unless it only picks within a line.
fn foreseen<'a>(kernel: &Kernel, id: ValueId, load: &'a Load, axis: usize) -> Option<Cow<'a, Index>> {
    if kernel[id].value.operands().is_empty() {
        return Some(Cow::Borrowed(&load.at));
    }
    kernel.swept_along(load, axis).map(Cow::Owned)
}

/// What this pass prefetches. Loads go in the first pass that would otherwise leave memory idle, which
/// follows the row's first reduction. What a later pass stores goes in the pass before it, a step less far.
fn due<'a>(site: &Site<'a>, prefetch: &Prefetch, now: u32, peel: Option<&Peel>) -> Vec<Fetch<'a>> {
    let kernel = site.map.kernel;
    let first = kernel.reductions().filter(|(id, _)| site.map.passes[id.index()] == 0);
    let idle =
        first.map(|(id, _)| site.map.passes_of(id)).max().unwrap_or(0).max((!kernel.row.is_empty()).into());
    let dim = site.map.schedule.dims.iter().find(|dim| dim.axes.contains(&prefetch.axis));
    let nearer = prefetch.distance.saturating_sub(dim.map_or(0, Dim::reach));

    let loads = kernel.live_loads().filter(|_| now == idle).filter_map(|(id, load)| {
        Some(Fetch {
            buffer: load.buffer,
            at: foreseen(kernel, id, load, prefetch.axis)?,
            wanted: load.valid.and(&load.needed),
            distance: prefetch.distance,
        })
    });
    let stores = kernel.stores.iter().enumerate().filter_map(|(number, store)| {
        let pass = site.map.passes[store.value.index()].checked_sub(1);
        let (pass, distance) = pass.map_or((idle, prefetch.distance), |before| (before, nearer));
        let is_peeled = peel.is_some_and(|peel| peel.store == number);
        let at = if store.scatter.is_some() {
            Cow::Owned(kernel.swept(&store.at)?)
        } else {
            Cow::Borrowed(&store.at)
        };
        (now == pass && !is_peeled && !is_streamed(site, number)).then(|| Fetch {
            buffer: store.buffer,
            at,
            wanted: Mask::default(),
            distance,
        })
    });
    loads.chain(stores).filter(|fetch| prefetch.buffers.contains(&fetch.buffer)).collect()
}

/// Asks for the cache lines that the tile will touch further on, if these sinks are the place for that.
/// `now` counts the passes over the row that are done.
pub(super) fn cache_lines(site: &mut Site, sinks: &[Sink], now: u32, peel: Option<&Peel>) {
    let (kernel, Some(prefetch)) = (site.map.kernel, &site.map.schedule.prefetch) else { return };
    if !sinks.iter().any(|&sink| kernel.shared().is_within(site.map.sink_axes(sink))) {
        return;
    }
    let mut rows: BTreeMap<(usize, Index), BTreeSet<i64>> = BTreeMap::new();
    for Fetch { buffer, at, wanted, distance } in due(site, prefetch, now, peel) {
        let at = &*at;
        let axes = AxisSet::of(at) | AxisSet::of_mask(&wanted);
        if !site.map.space.loops_of(axes).is_within(site.open) {
            continue;
        }
        let further = |axis: usize| if axis == prefetch.axis { distance as i64 } else { 0 };
        if let Some((axis, count)) = rows_abreast(site, at, prefetch.axis).filter(|_| wanted.is_always()) {
            // The steps along the rows divide the next such rows among them in the order of memory.
            let point = site.map.space.point(0);
            let place =
                |id: usize| point.coords[id].clone() * if id == axis { count } else { 1 } + further(id);
            let first = site.code.in_lane(&at.substitute(&|var| place(var.id)), 0);
            let dim = site.map.schedule.dims.iter().find(|dim| dim.axes == [axis]);
            let offsets = first.offset()..first.offset() + count * dim.map_or(1, Dim::reach) as i64;
            rows.entry((buffer, first.varying())).or_default().extend(offsets);
            continue;
        }
        for position in positions(&site.map.space.digits(axes)) {
            let point = site.map.space.point(position);
            let at = at.substitute(&|var| point.coords[var.id].clone() + further(var.id));
            let Some(stride) = site.code.lane_stride(&at) else { continue };
            if !site.instance(&wanted, position).is_never() {
                let lanes = (0..i64::from(site.code.vector_lanes())).map(|lane| at.offset() + lane * stride);
                rows.entry((buffer, site.code.in_lane(&at.varying(), 0))).or_default().extend(lanes);
            }
        }
    }
    for ((buffer, row), offsets) in rows {
        for offset in one_in_each_line(&offsets, line_of(site, buffer)) {
            site.prefetch(buffer, &(row.clone() + offset));
        }
    }
}

/// If a step takes several rows along `outer` that adjoin in memory, and a loop goes along them: its axis, and their number.
fn rows_abreast(site: &Site, at: &Index, outer: usize) -> Option<(usize, i64)> {
    let (kernel, dims) = (site.map.kernel, &site.map.schedule.dims);
    let rows = dims.iter().position(|dim| dim.axes.last() == Some(&outer) && dim.unroll > 1)?;
    let along = dims.iter().position(|dim| dim.lanes > 1 && dim.grid == 1)?;
    let axis = dims[along].axes[0];
    let adjoin = at.stride(axis) == Some(1) && at.stride(outer) == Some(kernel.axes[axis] as i64);
    (rows < along && adjoin && site.open.contains(along)).then_some((axis, dims[rows].unroll.into()))
}

/// The line that two rows share cannot be streamed, and streaming stores would queue behind its miss.
pub(super) fn row_end(site: &mut Site, store: usize, axis: usize) {
    let (Store { buffer, at, .. }, point) = (&site.map.kernel.stores[store], site.map.space.point(0));
    let last = at.with(axis, &(site.map.kernel.axes[axis] as i64 - 1).into());
    site.prefetch(*buffer, &last.substitute(&|var| point.coords[var.id].clone()));
}

/// Offsets a line apart that cover the others, except for a window's overhang, which the next tile covers.
fn one_in_each_line(offsets: &BTreeSet<i64>, line: i64) -> Vec<i64> {
    let (mut picked, mut previous) = (Vec::new(), None);
    for &offset in offsets {
        let is_overhang = offsets.range(offset + line / 8..offset + line).next().is_none();
        let covered = line + if is_overhang { line / 8 } else { 0 };
        let follows = previous.replace(offset).is_some_and(|previous| offset - previous < line);
        match picked.last().copied() {
            Some(last) if offset - last < covered => {}
            last => picked.push(last.filter(|_| follows).map_or(offset, |last| last + line)),
        }
    }
    picked
}
