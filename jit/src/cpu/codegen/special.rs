//! The 256-bit instructions that have no 128-bit twin in Cranelift.
//!
//! Each is emitted as a *carrier*: an ordinary instruction with the same operands, so that Cranelift
//! allocates its registers. The carrier's source location says what widening puts in its place.

use cranelift_codegen::ir::{InstBuilder, Value};

use super::builder::{ACCESS, Builder, Pointer};

/// An instruction, or a short sequence that needs no register but its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    Unary(Unary),
    /// The low halves of two registers, side by side.
    Join,
    /// Their upper halves.
    JoinUppers,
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
pub enum Load {
    /// 16 bytes, into the lower half.
    Half,
    /// That, and the 16 bytes this much further on into the upper half.
    Halves(i32),
    /// Eight f16 values, as f32.
    F16,
    /// Eight bf16 values, as f32.
    Bf16,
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

impl Builder {
    pub fn special(&self, unary: Unary, value: Value) -> Value {
        let value = self.bytes(value);
        self.carrier(Special::Unary(unary), |at| at.ins().iabs(value))
    }

    pub fn special_join(&self, lower: Value, upper: Value) -> Value {
        let (lower, upper) = (self.bytes(lower), self.bytes(upper));
        self.carrier(Special::Join, |at| at.ins().avg_round(lower, upper))
    }

    pub fn special_join_uppers(&self, lower: Value, upper: Value) -> Value {
        let (lower, upper) = (self.bytes(lower), self.bytes(upper));
        self.carrier(Special::JoinUppers, |at| at.ins().avg_round(lower, upper))
    }

    pub fn special_load(&self, load: Load, from: Pointer) -> Value {
        let (base, offset) = self.operands(from);
        // Cranelift never merges an extending load into the instruction that uses it.
        self.carrier(Special::Load(load), |at| at.ins().sload8x8(ACCESS, base, offset))
    }

    pub fn special_store(&self, store: Store, value: Value, to: Pointer) {
        let (value, (base, offset)) = (self.bytes(value), self.operands(to));
        self.carrier(Special::Store(store), |at| at.ins().store(ACCESS, value, base, offset));
    }
}
