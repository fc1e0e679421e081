//! Totals over the rows that data names, as of bags of embeddings. Those of a strip of columns stay in registers while the
//! rows go by.

use hotfuse_ir::DType;
use hotfuse_ir::kernel::AxisSet;

use super::{affordable_step, is_looked_up, only_reduces_columns};
use crate::schedule::outline::Outline;

/// The vectors of a strip, which leave registers for the rest.
const STRIP: u64 = 8;
/// A row that strips do not fill is taken whole up to this many vectors, so that its end needs no test.
const WHOLE_ROW: u64 = 48;
/// The rows of a total that the first cache holds until the next strip comes to them.
const MOST_ROWS: u64 = 256;

/// If a kernel is of that kind, the run and the unrolling of a strip.
pub(super) fn strip(outline: &Outline, vector: usize, lanes: u32) -> Option<(u32, u32)> {
    let (kernel, rows) = (outline.kernel, outline.classes.iter().find(|class| class.reduced)?);
    let table =
        kernel.accesses().find(|it| is_looked_up(it, vector) && AxisSet::of(it.at).meets(rows.axes))?;
    let (len, lanes) = (kernel.axes[vector], u64::from(lanes));
    let vectors = len.div_ceil(lanes);
    let fills = len.is_multiple_of(STRIP * lanes);
    let is_whole = !fills && vectors <= WHOLE_ROW.min(affordable_step(outline) / 4).max(STRIP);
    let step = if is_whole { vectors } else { STRIP };
    let pairs = kernel.buffers[table.buffer].dtype == DType::BF16 && len.is_multiple_of(2 * lanes);
    let suits = only_reduces_columns(outline, rows.axes, vector)
        && (rows.len <= MOST_ROWS || step == vectors)
        && kernel.taps.is_empty()
        && kernel.period(vector, 4) == 1;
    suits.then_some(if pairs { (2, step as u32 / 2) } else { (1, step as u32) })
}
