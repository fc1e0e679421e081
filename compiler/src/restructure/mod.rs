//! Rewrites a kernel whose layouts suit no vector into several whose layouts do, with scratch memory between them.
//!
//! | Module | Takes | Gives |
//! |---|---|---|
//! | `pieces` | a concatenation with work in its parts | a kernel for each part |
//! | `lookups` | a gather that is broadcast | a kernel that makes it once, and the rest |
//! | `transposes` | tensors that are contiguous along different axes | copies, around a kernel of one layout |
//! | `groups` | reductions over narrow groups of columns | one for each column, their merge, and the rest |
//! | `spread` | a small operand with one value for each such group | a copy with one for each column |
//! | `bits` | a transpose of f16 values | one that converts none |
//! | `words` | a kernel that only moves rows of bytes | one that moves i32s |
//!
//! A GPU needs none of this, since each of its threads has an address of its own.
//!
//! `tables` puts a kernel before another too, but does so for speed alone, once the schedule is chosen.

mod bits;
mod draft;
mod groups;
mod lookups;
pub(crate) mod pieces;
mod spread;
pub(crate) mod tables;
mod transposes;
mod words;

use hotfuse_ir::kernel::Kernel;

/// The uses of each element from which a copy is next to free.
const MANY_USES: u64 = 4;

/// The kernels that compute a canonical kernel, in order. One with fewer than `least` points stays as it is.
pub(crate) fn restructure(kernel: Kernel, least: u64) -> Vec<Kernel> {
    let is_plain = (kernel.taps | kernel.scanned()).is_empty() && !kernel.scatters();
    if kernel.shared().volume(&kernel.axes) < least || !is_plain {
        return vec![kernel];
    }
    let passes = [
        pieces::apart,
        lookups::ahead,
        transposes::apart,
        groups::by_columns,
        spread::over_columns,
        bits::as_bf16,
        words::of_bytes,
    ];
    passes.into_iter().fold(vec![kernel], |kernels, pass| {
        kernels.into_iter().flat_map(|kernel| pass(&kernel).unwrap_or_else(|| vec![kernel])).collect()
    })
}
