//! The tiles that a schedule stages in shared memory.

use std::cmp::Reverse;

use super::{Dim, Schedule};
use crate::kernel::{Kernel, ValueId};

/// The width of a bank of shared memory.
const BANK_BYTES: u64 = 4;

/// What one load gives a whole block.
#[derive(Clone, Debug)]
pub struct StagedTile {
    /// The load.
    pub load: ValueId,
    /// The dimensions that it varies over. The one along which it is most nearly contiguous is last.
    pub dims: Vec<usize>,
    /// The block's reach along each of those.
    pub extents: Vec<u64>,
    /// The same, with each row padded by a bank, so that a warp which reads a column has no bank conflict.
    pub padded: Vec<u64>,
}

impl Schedule {
    /// A tile for each load of a staged buffer, other than those of a window or by data.
    pub fn staged_tiles(&self, kernel: &Kernel) -> Vec<StagedTile> {
        let tiles =
            kernel.loads().filter(|(_, load)| self.staged.contains(&load.buffer)).map(|(id, load)| {
                let own = &kernel[id];
                if own.axes.meets(kernel.taps) || !own.value.operands().is_empty() {
                    return None;
                }
                let mut dims: Vec<_> =
                    (0..self.dims.len()).filter(|&dim| self.dims[dim].axis_set().meets(own.axes)).collect();
                dims.sort_by_key(|&dim| {
                    let stride =
                        self.dims[dim].axes.last().map_or(0, |&axis| load.at.coefficient(axis).abs());
                    (stride != 0, Reverse(stride))
                });
                let extents: Vec<_> = dims.iter().map(|&dim| self.dims[dim].reach()).collect();
                let mut padded = extents.clone();
                *padded.last_mut()? += BANK_BYTES.div_ceil(own.dtype.bytes());
                Some(StagedTile { load: id, dims, extents, padded })
            });
        tiles.flatten().collect()
    }

    /// Whether each block takes one step with no reduction across its lanes, and has room for its tiles.
    pub(super) fn can_stage(&self, kernel: &Kernel, shared_bytes: u32) -> bool {
        let takes_one_step = |dim: &Dim| {
            let is_spread = dim.grid == Dim::WHOLE_GRID && self.steps(kernel, dim) <= dim.grid;
            dim.axis_set().meets(kernel.taps) || is_spread && dim.cluster == 1
        };
        let bytes = |tile: StagedTile| {
            (tile.padded.iter().product::<u64>() * kernel[tile.load].dtype.bytes()).next_multiple_of(8)
        };
        !self.align
            && self.tiles.iter().all(|&tile| tile == 1)
            && self.dims.iter().all(takes_one_step)
            && kernel.reductions().all(|(_, reduce)| reduce.over.is_within(kernel.taps))
            && self.staged_tiles(kernel).into_iter().map(bytes).sum::<u64>() <= shared_bytes.into()
    }
}
