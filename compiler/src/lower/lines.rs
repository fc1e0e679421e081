//! Lets a CPU stream rows that do not start at a line of the cache. The pass that stores them does the
//! elements before the first line apart, and then takes its steps from there. Other passes are left alone, so
//! no sum changes its order.

use hotfuse_ir::index::{Condition, Index, Mask};
use hotfuse_ir::kernel::{AxisSet, Store, ValueId};
use hotfuse_ir::target::RowAlignment;

use super::nest::{Nest, Sink};
use super::space::Stretch;

/// A dimension whose steps start at lines.
#[derive(Clone)]
pub(super) struct Lines {
    pub dim: usize,
    /// The store whose lines they are.
    pub store: usize,
    /// The elements of a row before its first line.
    head: Index,
}

impl Nest<'_> {
    /// The lines of the first streamed store that needs them, if the schedule allows them.
    pub fn find_lines(&self) -> Option<Lines> {
        let (kernel, schedule) = (self.kernel, &self.part.schedule);
        let number = schedule
            .dims
            .iter()
            .position(|dim| dim.lanes > 1)
            .filter(|_| schedule.align && self.code.target.row_alignment == RowAlignment::Peeled)?;
        let (dim, axis) = (&schedule.dims[number], schedule.dims[number].axes[0]);
        let (own, loops) = (AxisSet::only(axis), self.space.loops_of(kernel.shared()));
        if dim.grid > 1 || loops.iter().next_back() != Some(number) {
            return None;
        }
        let lines_of = |(store, Store { buffer, at, .. }): (usize, &Store)| {
            let line = self.line_of(*buffer);
            let has_one_row = self.space.digits(AxisSet::of(at) - own).is_empty();
            let fits = at.stride(axis) == Some(1) && has_one_row && dim.reach().is_multiple_of(line as u64);
            if !fits || !schedule.streamed.contains(buffer) || !self.can_shift(store, axis) {
                return None;
            }
            let point = self.space.point(0);
            let start = at.with(axis, &0.into()).substitute(&|var| point.coords[var.id].clone());
            let start = start + kernel.buffers[*buffer].misalignment;
            let is_aligned = start.residue(self.stream_alignment(*buffer, dim.run as usize)) == Some(0);
            (!is_aligned).then(|| Lines { dim: number, store, head: (start * -1).div_mod(line).1 })
        };
        kernel.stores.iter().enumerate().find_map(lines_of)
    }

    /// Whether a store comes after all reductions, and reads nothing from arrays, which are laid out by steps.
    fn can_shift(&self, store: usize, axis: usize) -> bool {
        let (kernel, root) = (self.kernel, self.kernel.stores[store].value);
        let is_shared = |id: ValueId| kernel.reduction(id).is_some_and(|it| !it.over.is_within(kernel.taps));
        let reached = kernel.reachable([root], is_shared);
        let is_in_array =
            |id: ValueId| kernel[id].axes.contains(axis) && (is_shared(id) || self.keeping.has(id));
        let is_last = !kernel.ids().any(is_shared) || self.passes[root.index()] > 0;
        is_last && !kernel.ids().any(|id| reached[id.index()] && is_in_array(id))
    }

    /// If these sinks' loop over `dim` can start at a line: does what comes before that, and moves the start.
    pub fn start_at_line(&mut self, dim: usize, sinks: &[Sink]) {
        let Some(Lines { store, head, .. }) = self.lines.clone().filter(|lines| lines.dim == dim) else {
            return;
        };
        let axis = self.part.schedule.dims[dim].axes[0];
        let shifts = |sink: &Sink| matches!(*sink, Sink::Store(other) if self.can_shift(other, axis));
        if !sinks.contains(&Sink::Store(store)) || !sinks.iter().all(shifts) {
            return;
        }
        self.prefetch_row_end(store, axis);
        self.space.set_stretch(Some((dim, Stretch::Before(head.clone()))));
        self.within(dim, |nest| nest.passes(sinks.to_vec()));
        self.space.set_stretch(Some((dim, Stretch::From(head))));
    }

    /// The line that two rows share cannot be streamed, and streaming stores would queue behind its miss.
    fn prefetch_row_end(&mut self, store: usize, axis: usize) {
        let (Store { buffer, at, .. }, point) = (&self.kernel.stores[store], self.space.point(0));
        let last = at.with(axis, &(self.kernel.axes[axis] as i64 - 1).into());
        self.prefetch_at(*buffer, &last.substitute(&|var| point.coords[var.id].clone()));
    }

    /// Where a vector at `at` is written under `when`: whether its whole line is. Part of a line goes through
    /// the cache, since a line that is written in both ways costs many times as much.
    pub fn fills_line(&self, buffer: usize, at: &Index, when: &Mask) -> Option<Mask> {
        if !self.space.is_stretched() {
            return Some(Mask::default());
        }
        let line = self.line_of(buffer);
        let place = (self.code.in_lane(at, 0) + self.kernel.buffers[buffer].misalignment).residue(line)?;
        let at_line_end = |condition: &Condition| {
            let step = self.code.lane_stride(condition.index())?;
            // A vector may reach past its line.
            let lanes =
                ((line - place) / self.code.lane_stride(at)?).max(self.code.vector_lanes().into()) - 1;
            Some(Condition::non_negative(self.code.in_lane(condition.index(), 0) + step * lanes))
        };
        when.conditions().iter().map(at_line_end).collect()
    }
}
