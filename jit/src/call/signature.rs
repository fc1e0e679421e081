//! What selects an entry of the plan cache.

use std::fmt;

use hotfuse_ir::DType;
use smallvec::SmallVec;

use crate::Geometry;

/// A signature as words, which stay on the stack for ordinary calls.
pub(crate) type Key = SmallVec<[u64; 128]>;

/// A function with the dtypes, shapes and strides of one call.
#[derive(Clone, Copy, Debug)]
pub struct Signature<'a> {
    /// A number that no other function has.
    pub function: u64,
    /// The inputs, in the function's order.
    pub inputs: &'a [Operand<'a>],
    /// The outputs that the caller supplies. Missing ones are laid out by the engine.
    pub outputs: &'a [Option<&'a Geometry>],
}

/// An input, less its address or value.
#[derive(Clone, Copy, Debug)]
pub enum Operand<'a> {
    /// A tensor.
    Tensor(&'a Geometry),
    /// A run-time scalar.
    Scalar(DType),
}

impl Operand<'_> {
    /// The dtype, the rank and whether it is a tensor, in one word that is never zero.
    pub(crate) fn class(&self) -> u64 {
        match *self {
            Self::Tensor(geometry) => {
                1 | (geometry.dtype() as u64) << 8 | (geometry.shape().len() as u64) << 16
            }
            Self::Scalar(dtype) => 2 | (dtype as u64) << 8,
        }
    }

    fn write(&self, key: &mut Key) {
        key.push(self.class());
        if let Self::Tensor(geometry) = self {
            for (&extent, &stride) in geometry.shape().iter().zip(geometry.strides()) {
                key.push(extent as u64);
                key.push(stride as u64);
            }
        }
    }
}

impl fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(geometry) => geometry.fmt(f),
            Self::Scalar(dtype) => write!(f, "a scalar of {dtype}"),
        }
    }
}

impl Signature<'_> {
    /// Writes words that are equal only for equal signatures.
    pub(crate) fn write(&self, key: &mut Key) {
        key.push(self.function);
        key.push(self.inputs.len() as u64);
        self.inputs.iter().for_each(|input| input.write(key));
        for output in self.outputs {
            match output {
                Some(geometry) => Operand::Tensor(geometry).write(key),
                None => key.push(0),
            }
        }
    }
}
