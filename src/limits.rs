//! The bounds on what a program may ask for. They keep index arithmetic and planning far from overflow.

/// The most taps of a pooling window.
pub(crate) const MAX_WINDOW: u64 = 1 << 22;
/// The most primitive steps that a program's operations and gradients may expand to. Each takes about 400
/// bytes while it is traced, so this bounds what a refusal costs.
pub const MAX_STEPS: usize = 1 << 18;
/// The most pieces that `split` and `chunk` may give.
pub(crate) const MAX_PIECES: u64 = 1 << 16;
