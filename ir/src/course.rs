//! Which memory each block of a CPU's launch touches, so that a later launch can start before this one has ended.

use std::ops::Range;
use std::sync::Arc;

use crate::formula::Formula;

/// How a launch moves through memory as its blocks count up. They share out one axis in order, whose tiles are the *rows*.
#[derive(Clone, Debug)]
pub struct Course<Count = u64> {
    /// The consecutive blocks that take the same rows.
    pub abreast: Count,
    /// The points that those take, of the dimension that the axis leads.
    pub stretch: Count,
    /// The points of a row.
    pub row: u64,
    /// Every access is within one of these, but for reads that no result depends on.
    pub tracks: Arc<[Track]>,
}

/// The bytes of one buffer that each row reads, or writes.
#[derive(Clone, Debug)]
pub struct Track {
    /// The buffer's number in the launch.
    pub buffer: usize,
    /// Whether they are written.
    pub writes: bool,
    /// Those of the first row.
    pub first: Range<i64>,
    /// How far they move with each row, which is never backwards.
    pub step: i64,
}

impl Course<Formula> {
    /// The course at an outer size.
    pub fn at(&self, size: u64) -> Course {
        let [abreast, stretch] = [&self.abreast, &self.stretch].map(|count| count.at(size) as u64);
        Course { abreast, stretch, row: self.row, tracks: self.tracks.clone() }
    }
}

impl Course {
    /// The bytes of a track that a block may touch. Neither end is before that of an earlier block.
    pub fn bytes(&self, track: &Track, block: u64) -> Range<i64> {
        let start = block / self.abreast * self.stretch;
        let [first, last] = [start, start + self.stretch - 1].map(|point| (point / self.row) as i64);
        let moved = |end: i64, row: i64| end.saturating_add(track.step.saturating_mul(row));
        moved(track.first.start, first)..moved(track.first.end, last)
    }
}
