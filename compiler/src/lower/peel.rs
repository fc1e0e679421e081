//! Loop peeling, which lets rows be streamed that do not start at a cache line. The pass that stores them does the
//! elements before the first line apart, and then takes its steps from there. Other passes are left alone, so
//! no sum changes its order.

use hotfuse_ir::index::Index;
use hotfuse_ir::kernel::{AxisSet, Store, ValueId};
use hotfuse_ir::target::RowAlignment;

use super::keep::Keeping;
use super::mapping::{Mapping, Sink};
use super::site::Site;
use super::streaming::{line_of, stream_alignment};

/// A dimension whose steps start at lines.
#[derive(Clone)]
pub(super) struct Peel {
    dim: usize,
    /// Its one axis.
    pub axis: usize,
    /// The store whose lines they are.
    pub store: usize,
    /// The elements of a row before its first line.
    pub head: Index,
}

impl Peel {
    /// The peel for the first streamed store that needs one, if the schedule allows it.
    pub fn find(site: &Site, keeping: &Keeping) -> Option<Self> {
        let (kernel, schedule) = (site.map.kernel, site.map.schedule);
        let number = schedule
            .dims
            .iter()
            .position(|dim| dim.lanes > 1)
            .filter(|_| schedule.align && site.code.target.row_alignment == RowAlignment::Peeled)?;
        let (dim, axis) = (&schedule.dims[number], schedule.dims[number].axes[0]);
        let (own, loops) = (AxisSet::only(axis), site.map.space.loops_of(kernel.shared()));
        if dim.grid > 1 || kernel.scatters() || loops.iter().next_back() != Some(number) {
            return None;
        }
        let lines_of = |(store, Store { buffer, at, .. }): (usize, &Store)| {
            let line = line_of(site, *buffer);
            let has_one_row = site.map.space.digits(AxisSet::of(at) - own).is_empty();
            let fits = at.stride(axis) == Some(1) && has_one_row && dim.reach().is_multiple_of(line as u64);
            // What comes before the first line is done whole, so even the shortest row must reach that far.
            let fits = fits && kernel.extent(axis).at(*kernel.outer.range().start()) >= line;
            if !fits || !schedule.streamed.contains(buffer) || !can_shift(&site.map, keeping, store, axis) {
                return None;
            }
            let point = site.map.space.point(0);
            let start = at.with(axis, &0.into()).substitute(&|var| point.coords[var.id].clone());
            let start = start + kernel.buffers[*buffer].misalignment;
            let is_aligned = start.residue(stream_alignment(site, *buffer, dim.run as usize)) == Some(0);
            (!is_aligned).then(|| Self { dim: number, axis, store, head: (start * -1).div_mod(line).1 })
        };
        kernel.stores.iter().enumerate().find_map(lines_of)
    }

    /// Whether the loop of these sinks over `dim` can start at a line.
    pub fn applies(&self, map: &Mapping, keeping: &Keeping, dim: usize, sinks: &[Sink]) -> bool {
        let shifts =
            |sink: &Sink| matches!(*sink, Sink::Store(store) if can_shift(map, keeping, store, self.axis));
        self.dim == dim && sinks.contains(&Sink::Store(self.store)) && sinks.iter().all(shifts)
    }
}

/// Whether a store comes after all reductions, and needs no array and no scan, both of which go by steps.
fn can_shift(map: &Mapping, keeping: &Keeping, store: usize, axis: usize) -> bool {
    let (kernel, root) = (map.kernel, map.kernel.stores[store].value);
    let is_shared = |id: ValueId| kernel.reduction(id).is_some_and(|it| !it.over.is_within(kernel.taps));
    let reached = kernel.reachable([root], is_shared);
    let is_in_array = |id: ValueId| kernel[id].axes.contains(axis) && (is_shared(id) || keeping.has(id));
    let is_last = !kernel.ids().any(is_shared) || map.passes[root.index()] > 0;
    is_last
        && !kernel.scanned().contains(axis)
        && !kernel.ids().any(|id| reached[id.index()] && is_in_array(id))
}
