//! Slabs: the contiguous stretches of memory that a block has to itself, if it takes whole lines.
//!
//! A line is all that lies at one position of the outer axes, such as a short row or the plane of an image. A slab moves
//! between global and shared memory in aligned runs, however odd its lines' length is, and however lanes share them out.

use super::{Dim, Schedule};
use crate::index::{Index, Var};
use crate::kernel::{Access, Kernel};
use crate::loops::WARP;
use crate::target::Gpu;

/// A block's part of one buffer.
#[derive(Clone, Debug)]
pub struct Slab {
    /// The buffer's number.
    pub buffer: usize,
    /// Whether it is stored, and not loaded.
    pub writes: bool,
    /// The dimension that counts the lines.
    pub dim: usize,
    /// The lines of a block.
    pub lines: i64,
    /// The elements from one line to the next.
    pub stride: i64,
    /// Where the first line starts in the buffer.
    pub start: i64,
    /// The elements from the start of a block's first line to the end of its last.
    pub len: i64,
    /// The elements of an aligned run.
    pub run: i64,
    /// The room in shared memory before the first run, and all of it. Positions that overhang a line stay within that.
    pub margin: i64,
    /// See [`Self::margin`].
    pub room: i64,
}

impl Slab {
    /// The most shared memory of a block's slabs.
    pub const MOST_BYTES: u64 = 48 << 10;

    /// Whether it takes the stores to a buffer, or the loads from it.
    pub fn serves(&self, buffer: usize, writes: bool) -> bool {
        (self.buffer, self.writes) == (buffer, writes)
    }

    /// The shared memory that it takes.
    pub fn bytes(&self) -> u64 {
        (self.room / self.run) as u64 * u64::from(Gpu::WIDEST_ACCESS)
    }
}

impl Schedule {
    /// The slab of each of the [`Self::slabbed`] buffers that has one, as far as there is room.
    pub fn slabs(&self, kernel: &Kernel) -> Vec<Slab> {
        let Some(dim) = self.dim_of_lines(kernel).filter(|_| !self.slabbed.is_empty()) else {
            return Vec::new();
        };
        let (reached, mut left) = (self.reached_extents(kernel), Slab::MOST_BYTES);
        let buffers = (0..kernel.buffers.len()).filter(|buffer| self.slabbed.contains(buffer));
        let slabs = buffers.filter_map(|buffer| self.slab(kernel, buffer, dim, &reached));
        slabs
            .filter(|slab| {
                left.checked_sub(slab.bytes().next_multiple_of(self.slab_step()))
                    .inspect(|&rest| left = rest)
                    .is_some()
            })
            .collect()
    }

    /// The bytes that the lanes copy in one step. The lowering may round a slab's room up to those.
    pub fn slab_step(&self) -> u64 {
        u64::from(self.lanes() * Gpu::WIDEST_ACCESS)
    }

    /// The one dimension that blocks share out, if each takes one step of it and the whole of every other.
    fn dim_of_lines(&self, kernel: &Kernel) -> Option<usize> {
        let mut shared = self.dims.iter().enumerate().filter(|(_, dim)| dim.grid > 1);
        let (number, dim) = shared.next().filter(|_| shared.next().is_none())?;
        let is_even = dim.axes.len() == 1 || dim.axes.iter().all(|&axis| self.tiles[axis] == 1);
        let takes_one_step = dim.grid == Dim::WHOLE_GRID && self.steps(kernel, dim) <= dim.grid;
        let is_plain = !(self.align || self.shared_totals) && self.staged.is_empty() && self.stages == 0;
        let has_one_end = kernel.outer_axis.is_none_or(|axis| axis == dim.axes[0]);
        (is_even && takes_one_step && is_plain && has_one_end && self.cluster() == 1 && self.lanes() >= WARP)
            .then_some(number)
    }

    /// For each axis, its extent with the positions that overhang it.
    fn reached_extents(&self, kernel: &Kernel) -> Vec<u64> {
        let tiles = |axis: usize| kernel.axes[axis].div_ceil(self.tiles[axis].into());
        let mut extents = Vec::from_iter((0..kernel.axes.len()).map(tiles));
        for dim in &self.dims {
            let len = self.len(kernel, dim);
            extents[dim.axes[0]] = len.next_multiple_of(dim.reach()).div_ceil(len / tiles(dim.axes[0]));
        }
        extents.iter().zip(&self.tiles).map(|(&extent, &tile)| extent * u64::from(tile)).collect()
    }

    fn slab(&self, kernel: &Kernel, buffer: usize, dim: usize, reached: &[u64]) -> Option<Slab> {
        let (axes, writes) = (&self.dims[dim].axes, kernel.buffers[buffer].written);
        let accesses =
            Vec::from_iter(kernel.accesses().filter(|it| it.buffer == buffer && it.writes == writes));
        let stride = accesses.first()?.at.stride(axes[axes.len() - 1]).filter(|&stride| stride > 1)?;
        // Where an access is within its line, if its lines are that far apart.
        let within = |access: &Access| {
            let (mut at, mut step) = (access.at.clone(), stride);
            for &axis in axes.iter().rev() {
                at = (at.stride(axis)? == step).then(|| at.with(axis, &0.into()))?;
                step = step.saturating_mul(kernel.axes[axis] as i64);
            }
            (!at.has_data()).then_some(at)
        };
        let within: Vec<_> = accesses.iter().map(within).collect::<Option<_>>()?;
        let overhanging = |at: &Index| at.substitute(&|var: Var| Index::var(var.id, reached[var.id]));
        let (start, last) = span(within.iter().cloned());
        let (lowest, highest) = span(within.iter().cloned().chain(within.iter().map(overhanging)));

        let is_whole = match &within[..] {
            [at] if writes => !kernel.scatters() && fills(at, &kernel.axes, stride),
            // What lies between the lines is loaded for nothing.
            _ => !writes && 4 * (last + 1 - start) >= 3 * stride,
        };
        let lines = self.dims[dim].reach() as i64 * i64::from(self.tiles[axes[0]]);
        let others = stride.checked_mul(lines - 1).filter(|_| is_whole)?;
        let run = i64::from(Gpu::WIDEST_ACCESS) / kernel.buffers[buffer].dtype.bytes() as i64;
        let in_runs = |len: i64| Some(len.checked_add(run - 1)? / run * run);
        let margin = in_runs(start - lowest)?;
        let room = in_runs(others.checked_add(margin + run + highest - start)?)?;
        let len = others + last + 1 - start;
        (room as u64 <= Slab::MOST_BYTES).then_some(Slab {
            buffer,
            writes,
            dim,
            lines,
            stride,
            start,
            len,
            run,
            margin,
            room,
        })
    }
}

/// The least and the greatest value of any of some indices.
fn span(indices: impl Iterator<Item = Index>) -> (i64, i64) {
    indices.map(|at| at.range()).fold((i64::MAX, i64::MIN), |all, own| (all.0.min(own.0), all.1.max(own.1)))
}

/// Whether an index takes each of so many consecutive values once.
fn fills(at: &Index, extents: &[u64], count: i64) -> bool {
    let mut digits = Vec::from_iter(at.linear().map(|(var, scale)| (scale.abs(), extents[var.id] as i64)));
    digits.sort_unstable();
    let is_linear = digits.len() == at.terms().len();
    is_linear
        && digits.iter().try_fold(1, |unit, &(scale, extent)| (scale == unit).then(|| unit * extent))
            == Some(count)
}
