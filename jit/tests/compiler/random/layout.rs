//! Random layouts: transposed, padded, stepped, flipped, broadcast and misaligned.

use hotfuse_ir::DType;
use hotfuse_ir::problem::Layout;

use super::recipe::Draw;

/// The widest alignment that any target cares for.
const ALIGNMENT: u64 = 32;

/// A layout in which elements share an address only if `may_repeat`.
pub fn random(draw: &mut Draw, dtype: DType, shape: &[u64], may_repeat: bool) -> Layout {
    let kind = draw.below(10);
    let order = if matches!(kind, 6 | 7 | 9) { draw.order(shape.len()) } else { (0..shape.len()).collect() };
    let mut layout = Layout::in_order(shape, order.iter().copied());
    if kind >= 8 {
        let mut stride = 1;
        for &axis in order.iter().rev() {
            let (step, gap) = match draw.below(9) {
                0..=3 => (1, 0),
                4 => (1, 1),
                5 => (1, 8 - shape[axis] as i64 % 8),
                6 => (-1, 0),
                7 => (2, 0),
                _ => (i64::from(!may_repeat), 0),
            };
            layout.strides[axis] = stride * step;
            stride *= (shape[axis] as i64 * step.abs() + gap).max(1);
        }
    }
    if draw.one_in(6) {
        layout.misalignment = misalignment(draw, dtype);
    }
    layout
}

pub fn misalignment(draw: &mut Draw, dtype: DType) -> u32 {
    (draw.below(ALIGNMENT / dtype.bytes()) * dtype.bytes()) as u32
}

/// Moves a tensor by a few elements, so that every target sees another alignment.
pub fn shift(layout: &mut Layout, dtype: DType, random: &mut fastrand::Rng) {
    let elements = random.u64(1..ALIGNMENT / 2 / dtype.bytes());
    layout.misalignment = (layout.misalignment + (elements * dtype.bytes()) as u32) % ALIGNMENT as u32;
}

/// Whether two elements of a layout from [`random`] share an address.
pub fn repeats(shape: &[u64], layout: &Layout) -> bool {
    shape.iter().zip(&layout.strides).any(|(&extent, &stride)| extent > 1 && stride == 0)
}
