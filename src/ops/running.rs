//! Scans of lines of any length.

use hotfuse_ir::graph::Reduction;

use crate::trace::{Extent, Machine, Shape, Term, Var};

/// One of a CPU's tasks scans a line. A longer line than this is cut into chunks, if there are too few lines for all threads.
/// A GPU's blocks can share a line by themselves.
const LONG_LINE: u64 = 1 << 16;
const ENOUGH_LINES: u64 = 256;
/// The elements of such a chunk, which stay in the cache.
const CHUNK: u64 = 1 << 12;

/// At each position the element before it, and `fill` at the first.
pub(super) fn previous(x: Var, axis: usize, fill: impl Term) -> Var {
    match x.shape()[axis].exact() {
        0 => x,
        len => x.slice(axis, 0, 1, len - 1).pad(axis, 1, 0, fill),
    }
}

/// Few long lines, which go in three steps: the totals of their chunks, the scan of those, and the chunks' own scans.
pub(super) struct Chunks {
    axis: usize,
    len: u64,
    /// The shapes of the lines with a whole number of chunks, and with an axis for the elements of a chunk.
    padded: Shape,
    chunked: Shape,
}

impl Chunks {
    pub fn of(x: Var, axis: usize) -> Option<Self> {
        let (mut padded, len) = (x.shape(), x.shape()[axis].exact());
        if Machine::current() == Machine::Gpu
            || len <= LONG_LINE
            || x.count() >= len.saturating_mul(ENOUGH_LINES)
        {
            return None;
        }
        let chunk =
            (CHUNK / 4..=CHUNK).rev().step_by(8).find(|&chunk| len.is_multiple_of(chunk)).unwrap_or(CHUNK);
        let (count, mut chunked) = (len.div_ceil(chunk), padded.clone());
        (padded[axis], chunked[axis]) = (Extent::from(count * chunk), count.into());
        chunked.insert(axis + 1, chunk.into());
        Some(Self { axis, len, padded, chunked })
    }

    /// The last chunk is filled up with zeros, which no result depends on.
    pub fn cut(&self, x: Var) -> Var {
        x.pad(self.axis, 0, self.padded[self.axis].exact() - self.len, 0).reshape(&self.chunked)
    }

    pub fn join(&self, chunks: Var) -> Var {
        chunks.reshape(&self.padded).slice(self.axis, 0, 1, self.len)
    }

    /// The last element of each chunk.
    pub fn ends(&self, chunks: Var) -> Var {
        chunks.slice(self.axis + 1, self.chunked[self.axis + 1].exact() - 1, 1, 1)
    }
}

/// The scan of a reduction whose state is one value.
pub(super) fn running(reduction: Reduction, x: Var, axis: usize) -> Var {
    let Some(chunks) = Chunks::of(x, axis) else { return x.scan(reduction, axis) };
    let op = reduction.monoid.combiner().scalar_op().expect("the state is one value");
    let (parts, nothing) = (chunks.cut(x), Var::constant((reduction.empty)(x.dtype()), &[]));
    let scanned = parts.scan(reduction, axis + 1);
    let keeps_order = reduction.monoid.combiner().keeps_order(x.dtype());
    let totals = if keeps_order { chunks.ends(scanned) } else { parts.reduce(reduction, &[axis + 1]) };
    chunks.join(Var::apply(op, &[previous(running(reduction, totals, axis), axis, nothing), scanned]))
}
