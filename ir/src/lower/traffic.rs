//! Keeps memory busy during arithmetic and barriers: asks for lines before they are needed, and says
//! which of a CPU's stores may go past the caches.

use std::collections::{BTreeMap, BTreeSet};

use super::indices::Purpose;
use super::nest::{Nest, Sink};
use super::space::positions;
use crate::ScalarOp;
use crate::index::{Index, Mask};
use crate::kernel::{AxisSet, Buffer};
use crate::loops::{Address, Stmt};

const LINE_BYTES: i64 = 64;

impl Nest<'_> {
    /// Whether this run of a buffer is whole, aligned vectors, as a streaming store needs.
    pub fn can_stream(&self, buffer: usize, at: &Index, run: usize) -> bool {
        let Buffer { dtype, misalignment, .. } = self.kernel.buffers[buffer];
        let lanes = i64::from(self.code.vector_lanes());
        let alignment = (lanes * run as i64).min(4 * lanes / dtype.bytes() as i64);
        self.code.lane_stride(at) == Some(run as i64)
            && (self.code.in_lane(at, 0) + misalignment).residue(alignment) == Some(0)
    }

    /// Asks for what the tile will touch further on, if these sinks are the place for that. In a row,
    /// the place is the second pass: the first that would otherwise leave memory idle.
    pub fn prefetch(&mut self, sinks: &[Sink]) {
        let (kernel, Some(ahead)) = (self.kernel, &self.part.schedule.ahead) else { return };
        let passes: u32 = self.frames.iter().map(|frame| frame.row_passes).sum();
        let innermost = sinks.iter().any(|&sink| kernel.shared().is_within(self.sink_axes(sink)));
        if self.code.gpu || !innermost || passes != u32::from(!kernel.row.is_empty()) {
            return;
        }
        let loads = kernel.loads().map(|(_, load)| (load.buffer, &load.at, load.valid.and(&load.needed)));
        let cached = (0..kernel.stores.len()).filter(|&store| !self.is_streamed(store));
        let stores =
            cached.map(|store| (kernel.stores[store].buffer, &kernel.stores[store].at, Mask::default()));
        let mut rows: BTreeMap<(usize, Index), BTreeSet<i64>> = BTreeMap::new();
        for (buffer, at, wanted) in loads.chain(stores).filter(|access| ahead.buffers.contains(&access.0)) {
            let axes = AxisSet::of(at) | AxisSet::of_mask(&wanted);
            if !self.space.loops_of(axes).is_within(self.open) {
                continue;
            }
            let further = |axis: usize| if axis == ahead.axis { ahead.distance as i64 } else { 0 };
            for position in positions(&self.space.digits(axes)) {
                let point = self.space.point(position);
                let at = at.substitute(&|var| point.coords[var.id].clone() + further(var.id));
                let Some(stride) = self.code.lane_stride(&at) else { continue };
                if !self.instance(&wanted, position).is_never() {
                    let lanes =
                        (0..i64::from(self.code.vector_lanes())).map(|lane| at.offset() + lane * stride);
                    rows.entry((buffer, self.code.in_lane(&at.varying(), 0))).or_default().extend(lanes);
                }
            }
        }
        for ((buffer, row), offsets) in rows {
            let buffer = &kernel.buffers[buffer];
            let number = self.code.buffer(buffer);
            for offset in one_in_each_line(&offsets, LINE_BYTES / buffer.dtype.bytes() as i64) {
                let address = self.code.address(number, &(row.clone() + offset), 0, 1);
                self.code.push(Stmt::Prefetch(address));
            }
        }
    }

    /// On a GPU, after a row's first pass: asks for the runs that this thread will load further on.
    pub fn prefetch_runs(&mut self) {
        let (kernel, Some(ahead)) = (self.kernel, &self.part.schedule.ahead) else { return };
        for (id, load) in kernel.loads().filter(|(_, load)| ahead.buffers.contains(&load.buffer)) {
            let axes = self.axes_of(id);
            if !self.code.gpu || !self.space.loops_of(axes).is_within(self.open) {
                continue;
            }
            let buffer = &kernel.buffers[load.buffer];
            let further = load.at.coefficient(ahead.axis) * ahead.distance as i64;
            let number = self.code.buffer(buffer);
            let [further, first, last] = [further, buffer.span.start, buffer.span.end - 1]
                .map(|value| self.code.passed(value, Purpose::Ahead(number), None));
            for start in self.run_starts(id, load) {
                let start = self.code.index(&start);
                let index = self.code.apply(ScalarOp::Add, &[start, further]);
                let index = self.code.apply(ScalarOp::Min, &[index, last]);
                let index = self.code.apply(ScalarOp::Max, &[index, first]);
                self.code.push(Stmt::Prefetch(Address {
                    buffer: number,
                    index,
                    offset: 0,
                    stride: None,
                    run: 1,
                }));
            }
        }
    }
}

/// Offsets a line apart that cover the others, except for a window's overhang, which the next tile covers.
fn one_in_each_line(offsets: &BTreeSet<i64>, line: i64) -> Vec<i64> {
    let mut picked: Vec<i64> = Vec::new();
    for &offset in offsets {
        let overhang = offsets.range(offset + line / 8..offset + line).next().is_none();
        match picked.last().map(|last| offset - last) {
            Some(gap) if gap < line || overhang && gap < line + line / 8 => {}
            _ => picked.push(offset),
        }
    }
    picked
}
