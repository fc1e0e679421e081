//! Counts what moves through shared memory as [slabs](Slab).

use hotfuse_ir::loops::WARP;
use hotfuse_ir::schedule::Slab;
use hotfuse_ir::target::Gpu;

use super::Count;
use crate::model::footprint::{Footprint, LINE_BYTES};
use crate::model::streams::Stream;

/// The instructions that find where a slab starts and ends.
const SLAB_BOUNDS: f64 = 16.0;

impl Count<'_> {
    pub(super) fn has_slab(&self, stream: &Stream) -> bool {
        stream
            .buffers
            .iter()
            .all(|&buffer| self.tiling.slabs.iter().any(|it| it.serves(buffer, stream.writes)))
    }

    /// Its stores go to shared memory in aligned runs. A load there needs no mask, and the assembler joins those of a
    /// line likewise.
    pub(super) fn stream_in_slab(&mut self, stream: &Stream, footprint: &Footprint) {
        let Footprint { thread, warp, vector, .. } = footprint;
        let joined = if stream.axes.meets(self.kernel.taps) { 1.0 } else { *vector };
        let mut accesses = (thread.stretch() / joined).ceil() * thread.stretches();
        if self.divided.meets(stream.axes) {
            accesses = accesses.max(self.positions(stream.axes));
            self.index(stream.divisions * accesses, stream.axes);
        }
        accesses *= stream.buffers.len() as f64 * self.repeats(stream.axes, stream.passes, self.rereads);
        let all = accesses * self.trips(stream.axes);
        self.demand.exchanges += all;
        self.demand.lines += all * warp.bank_conflicts();
        self.demand.code += accesses;
        self.is_fetched.push(false);
    }

    /// A block waits for all the slabs of its loads, and for all those of its stores.
    pub(super) fn slabs(&mut self) {
        let slabs = &self.tiling.slabs;
        let [fetches, writes] = [false, true].map(|way| f64::from(slabs.iter().any(|it| it.writes == way)));
        self.demand.waits += fetches;
        self.demand.barriers += fetches + writes;
        slabs.iter().for_each(|slab| self.slab(slab));
    }

    /// The block's copy of a slab.
    fn slab(&mut self, slab: &Slab) {
        let (demand, widest) = (&mut self.demand, f64::from(Gpu::WIDEST_ACCESS));
        let runs = slab.len as f64 / slab.run as f64;
        let (own, bytes) = (runs / demand.threads, demand.blocks * (runs + 1.0) * widest);
        demand.accesses += own.ceil() + 2.0;
        demand.indexing += SLAB_BOUNDS + own.ceil();
        demand.code += SLAB_BOUNDS + 4.0 * (own.ceil() + 2.0);
        demand.lines += 2.0 * own * widest * f64::from(WARP) / LINE_BYTES;
        demand.requests += bytes / LINE_BYTES + 2.0 * demand.blocks;
        demand.shared_bytes += slab.bytes() as f64;
        if slab.writes {
            (demand.l2_written, demand.stretches_written) =
                (demand.l2_written + bytes, demand.stretches_written + demand.blocks);
        } else {
            (demand.l2_read, demand.stretches_read) =
                (demand.l2_read + bytes, demand.stretches_read + demand.blocks);
        }
    }
}
