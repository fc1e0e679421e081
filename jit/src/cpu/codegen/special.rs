//! The 256-bit instructions that have no 128-bit twin in Cranelift.
//!
//! Each is emitted as a *carrier*: an ordinary instruction with the same operands, so that Cranelift
//! allocates its registers. The carrier's source location says what widening puts in its place.

/// An instruction, or a short sequence that needs no register but its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    Unary(Unary),
    /// The low halves of two registers, side by side.
    Join,
    /// Their upper halves.
    JoinUppers,
    /// Shifts each lane by its own amount. One beyond the lane's width shifts all bits out.
    Shift(Shift),
    Load(Load),
    Store(Store),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unary {
    /// Moves the upper half to the lower.
    UpperHalf,
    /// Picks each 64-bit quarter, by two bits of the number.
    Quarters(u8),
    /// The first 64 bits, everywhere.
    Broadcast64,
    /// Eight f16 values in the lower half, to f32.
    FromF16,
    /// The reverse, rounding to the nearest.
    ToF16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shift {
    Left32,
    Left64,
    /// It copies the sign.
    Signed32,
    Right64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    /// 16 bytes, into the lower half.
    Half,
    /// That, and the 16 bytes this much further on into the upper half.
    Halves(i32),
    /// Eight f16 values, as f32.
    F16,
    /// Eight bf16 values, as f32.
    Bf16,
    /// Eight bytes, as 32-bit integers, with their signs or without.
    Bytes { signed: bool },
    /// Nothing, but the line comes into the cache.
    Prefetch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    LowerHalf,
    UpperHalf,
    /// The register, to an aligned address and past the caches.
    Stream,
    /// Its lower half, likewise.
    StreamHalf,
}
