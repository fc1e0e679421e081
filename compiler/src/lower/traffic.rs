//! Keeps memory busy during arithmetic and barriers: asks for lines before they are needed, and says
//! which of a CPU's stores may go past the caches.

use std::collections::{BTreeMap, BTreeSet};

use hotfuse_ir::ScalarOp;
use hotfuse_ir::index::{Index, Mask};
use hotfuse_ir::kernel::AxisSet;
use hotfuse_ir::loops::{Address, Stmt};
use hotfuse_ir::schedule::{Ahead, Dim};
use hotfuse_ir::target::Prefetch;

use super::nest::{Nest, Sink};
use super::space::positions;
use crate::code::Purpose;

const LINE_BYTES: i64 = 64;

/// An access to fetch ahead of.
struct Fetch<'a> {
    buffer: usize,
    at: &'a Index,
    wanted: Mask,
    distance: u64,
}

impl<'a> Nest<'a> {
    /// Whether this run of a buffer is whole, aligned vectors, as a streaming store needs.
    pub fn can_stream(&self, buffer: usize, at: &Index, run: usize) -> bool {
        let address = self.code.in_lane(at, 0) + self.kernel.buffers[buffer].misalignment;
        self.code.lane_stride(at) == Some(run as i64)
            && address.residue(self.stream_alignment(buffer, run)) == Some(0)
    }

    /// That alignment, in elements.
    pub fn stream_alignment(&self, buffer: usize, run: usize) -> i64 {
        let lanes = i64::from(self.code.vector_lanes());
        (lanes * run as i64).min(4 * lanes / self.kernel.buffers[buffer].dtype.bytes() as i64)
    }

    /// What this pass fetches ahead. Loads go in the first pass that would otherwise leave memory idle, which
    /// follows the row's first reduction. What a later pass stores goes in the pass before it, a step less far.
    fn due(&self, ahead: &Ahead) -> Vec<Fetch<'a>> {
        let kernel = self.kernel;
        let now: u32 = self.frames.iter().map(|frame| frame.row_passes).sum();
        let first = kernel.reductions().filter(|(id, _)| self.passes[id.index()] == 0);
        let idle =
            first.map(|(id, _)| self.passes_of(id)).max().unwrap_or(0).max((!kernel.row.is_empty()).into());
        let dim = self.part.schedule.dims.iter().find(|dim| dim.axes.contains(&ahead.axis));
        let nearer = ahead.distance.saturating_sub(dim.map_or(0, Dim::reach));

        let loads = kernel.loads().filter(|_| now == idle).map(|(_, load)| Fetch {
            buffer: load.buffer,
            at: &load.at,
            wanted: load.valid.and(&load.needed),
            distance: ahead.distance,
        });
        let stores = kernel.stores.iter().enumerate().filter_map(|(number, store)| {
            let pass = self.passes[store.value.index()].checked_sub(1);
            let (pass, distance) = pass.map_or((idle, ahead.distance), |before| (before, nearer));
            let is_lined = self.lines.as_ref().is_some_and(|lines| lines.store == number);
            (now == pass && !is_lined && !self.is_streamed(number)).then(|| Fetch {
                buffer: store.buffer,
                at: &store.at,
                wanted: Mask::default(),
                distance,
            })
        });
        loads.chain(stores).filter(|fetch| ahead.buffers.contains(&fetch.buffer)).collect()
    }

    /// Asks for the cache lines that the tile will touch further on, if these sinks are the place for that.
    pub fn prefetch(&mut self, sinks: &[Sink]) {
        let (kernel, Some(ahead)) = (self.kernel, &self.part.schedule.ahead) else { return };
        if self.code.target.prefetch != Prefetch::CacheLines
            || !sinks.iter().any(|&sink| kernel.shared().is_within(self.sink_axes(sink)))
        {
            return;
        }
        let mut rows: BTreeMap<(usize, Index), BTreeSet<i64>> = BTreeMap::new();
        for Fetch { buffer, at, wanted, distance } in self.due(ahead) {
            let axes = AxisSet::of(at) | AxisSet::of_mask(&wanted);
            if !self.space.loops_of(axes).is_within(self.open) {
                continue;
            }
            let further = |axis: usize| if axis == ahead.axis { distance as i64 } else { 0 };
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
            for offset in one_in_each_line(&offsets, self.line_of(buffer)) {
                self.prefetch_at(buffer, &(row.clone() + offset));
            }
        }
    }

    pub fn prefetch_at(&mut self, buffer: usize, at: &Index) {
        let number = self.code.buffer(&self.kernel.buffers[buffer]);
        let address = self.code.address(number, at, 0, 1);
        self.code.push(Stmt::Prefetch(address));
    }

    /// The elements in a line of a buffer.
    pub fn line_of(&self, buffer: usize) -> i64 {
        LINE_BYTES / self.kernel.buffers[buffer].dtype.bytes() as i64
    }

    /// After a row's first pass: asks for the runs that this thread will load further on.
    pub fn prefetch_runs(&mut self) {
        let (kernel, Some(ahead)) = (self.kernel, &self.part.schedule.ahead) else { return };
        for (id, load) in kernel.loads().filter(|(_, load)| ahead.buffers.contains(&load.buffer)) {
            let axes = self.axes_of(id);
            if self.code.target.prefetch != Prefetch::Runs || !self.space.loops_of(axes).is_within(self.open)
            {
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
