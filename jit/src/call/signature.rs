//! What selects an entry of the plan cache, and which of its extents is the outer size.

use std::fmt;

use hotfuse_ir::DType;
use smallvec::SmallVec;

use crate::Geometry;

/// A signature as words, which stay on the stack for ordinary calls.
pub(crate) type Key = SmallVec<[u64; 128]>;

/// Outer sizes up to this are constants. They are few, and are often channels or coordinates that pay to unroll.
const MOST_CONSTANT: usize = 8;

/// A function with the dtypes, shapes and strides of one call.
#[derive(Clone, Copy, Debug)]
pub struct Signature<'a> {
    /// A number that no other function has.
    pub function: u64,
    /// Whether the function is one program at every shape. Otherwise each new shape is traced, and shares a plan only
    /// if it gives the same graph.
    pub has_one_body: bool,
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

    /// Leaves out one axis's extent, and the strides of axes of extent 1, which may follow from that.
    fn write_without(&self, left_out: Option<usize>, key: &mut Key) {
        key.push(self.class());
        if let Self::Tensor(geometry) = self {
            for (axis, (&extent, &stride)) in geometry.shape().iter().zip(geometry.strides()).enumerate() {
                key.push(if left_out == Some(axis) { u64::MAX } else { extent as u64 });
                key.push(if extent == 1 { 0 } else { stride as u64 });
            }
        }
    }
}

/// The extent of a call that is a symbol, and the inputs that have it.
///
/// This is only a guess at what will differ in the next call. After a wrong one, the trace holds for one size.
pub struct OuterSize {
    /// Its present value.
    pub value: u64,
    /// For each input, the axis that has it.
    pub axes: SmallVec<[Option<usize>; 16]>,
}

impl OuterSize {
    /// The leading extent of the first tensor that has one of its own. A weight of `[64]` beside `[n, 64]` has not.
    pub fn of(inputs: &[Operand<'_>]) -> Option<Self> {
        let tensors = || {
            inputs
                .iter()
                .map(|input| if let Operand::Tensor(geometry) = input { Some(*geometry) } else { None })
        };
        // The most axes, from its first long one on, of a tensor that has this extent further in.
        let deepest_around = |extent: usize| {
            let depth = |geometry: &Geometry| {
                let first = geometry.shape().iter().position(|&other| other > 1)?;
                geometry.shape()[first + 1..].contains(&extent).then(|| geometry.shape().len() - first)
            };
            tensors().flatten().filter_map(depth).max().unwrap_or(0)
        };
        let (value, depth) = tensors().flatten().find_map(|geometry| {
            let (axis, rank) = (geometry.leading_axis()?, geometry.shape().len());
            let (extent, is_one_row) = (geometry.shape()[axis], axis > 0 && axis + 1 == rank);
            let depth = deepest_around(extent);
            (!is_one_row && rank - axis >= depth).then_some((extent, depth))
        })?;
        let axis_of = |geometry: Option<&Geometry>| {
            let (axis, shape) = (geometry?.leading_axis()?, geometry?.shape());
            (shape[axis] == value && shape.len() - axis >= depth).then_some(axis)
        };
        (value > MOST_CONSTANT).then(|| Self { value: value as u64, axes: tensors().map(axis_of).collect() })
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
    /// The tensors among the inputs, and the dtypes of the scalars.
    pub(crate) fn split_inputs(&self) -> (Vec<Geometry>, Vec<DType>) {
        let (mut tensors, mut scalars) = (Vec::with_capacity(self.inputs.len()), Vec::new());
        for operand in self.inputs {
            match *operand {
                Operand::Tensor(geometry) => tensors.push(geometry.clone()),
                Operand::Scalar(dtype) => scalars.push(dtype),
            }
        }
        (tensors, scalars)
    }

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

    /// Writes words that are equal only for signatures of one [`Family`](super::Family). They leave out the leading
    /// extents of the outputs, which are checked against the trace's anyway.
    pub(crate) fn write_family(&self, outer: &OuterSize, key: &mut Key) {
        key.extend([self.function, outer.value.next_power_of_two(), self.inputs.len() as u64]);
        self.inputs.iter().zip(&outer.axes).for_each(|(input, &axis)| input.write_without(axis, key));
        for output in self.outputs {
            match output {
                Some(geometry) => Operand::Tensor(geometry).write_without(geometry.leading_axis(), key),
                None => key.push(0),
            }
        }
    }
}
