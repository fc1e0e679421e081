//! The interpreter's dense row-major tensors.

use crate::graph::{Shape, element_count};
use crate::{DType, Scalar};

/// A value did not fit in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the reference interpreter could not allocate {bytes} bytes")]
pub struct OutOfMemory {
    /// The size of the value.
    pub bytes: u64,
}

/// A dense row-major tensor in host memory. Equality is by bits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    dtype: DType,
    shape: Shape,
    bytes: Vec<u8>,
}

/// An empty vector with room for `count` items.
pub(super) fn reserved<T>(count: u64) -> Result<Vec<T>, OutOfMemory> {
    let mut items = Vec::new();
    match items.try_reserve_exact(count.try_into().unwrap_or(usize::MAX)) {
        Ok(()) => Ok(items),
        Err(_) => Err(OutOfMemory { bytes: count.saturating_mul(size_of::<T>() as u64) }),
    }
}

fn decode(dtype: DType, bytes: &[u8], index: usize) -> Scalar {
    let size = dtype.bytes() as usize;
    let bits = match bytes[index * size..(index + 1) * size] {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        _ => unreachable!("no dtype has {size} bytes"),
    };
    Scalar::from_bits(dtype, bits)
}

fn encode(value: Scalar, bytes: &mut [u8], index: usize) {
    let size = value.dtype().bytes() as usize;
    bytes[index * size..(index + 1) * size].copy_from_slice(&value.bits().to_le_bytes()[..size]);
}

impl Array {
    /// Wraps the little-endian bytes of the elements, which graphs see as their [carrier](DType::carrier).
    pub fn from_bytes(dtype: DType, shape: &[u64], bytes: Vec<u8>) -> Self {
        assert_eq!(bytes.len() as u64, element_count(shape) * dtype.bytes());
        Self { dtype: dtype.carrier(), shape: shape.into(), bytes }
    }

    /// Takes as many of `values` as `shape` holds.
    pub fn from_scalars(
        dtype: DType,
        shape: &[u64],
        values: impl IntoIterator<Item = Scalar>,
    ) -> Result<Self, OutOfMemory> {
        let count = element_count(shape);
        let mut bytes = reserved(count.saturating_mul(dtype.bytes()))?;
        for value in values.into_iter().take(count as usize) {
            debug_assert_eq!(value.dtype(), dtype);
            bytes.extend_from_slice(&value.bits().to_le_bytes()[..dtype.bytes() as usize]);
        }
        Ok(Self::from_bytes(dtype, shape, bytes))
    }

    /// A copy of its bits as another dtype of the same width.
    pub(super) fn reinterpreted(&self, dtype: DType) -> Result<Self, OutOfMemory> {
        assert_eq!(self.dtype.bytes(), dtype.bytes());
        Self::from_scalars(dtype, &self.shape, self.scalars().map(|it| Scalar::from_bits(dtype, it.bits())))
    }

    /// Copies a strided tensor whose first element is number `first` of `bytes`.
    pub fn from_strided(
        dtype: DType,
        shape: &[u64],
        strides: &[i64],
        bytes: &[u8],
        first: usize,
    ) -> Result<Self, OutOfMemory> {
        Self::from_scalars(dtype, shape, offsets(shape, strides, first).map(|i| decode(dtype, bytes, i)))
    }

    /// Copies into a strided tensor whose first element is number `first` of `bytes`.
    pub fn write_strided(&self, strides: &[i64], bytes: &mut [u8], first: usize) {
        for (value, index) in self.scalars().zip(offsets(&self.shape, strides, first)) {
            encode(value, bytes, index);
        }
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extents.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The little-endian bytes of the elements.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The element of this row-major number.
    pub fn get(&self, index: usize) -> Scalar {
        decode(self.dtype, &self.bytes, index)
    }

    /// The elements in row-major order.
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        (0..self.bytes.len() / self.dtype.bytes() as usize).map(|index| self.get(index))
    }

    pub(super) fn at(&self, position: &[u64]) -> Scalar {
        self.get(self.index(position))
    }

    pub(super) fn set(&mut self, position: &[u64], value: Scalar) {
        let index = self.index(position);
        encode(value, &mut self.bytes, index);
    }

    pub(super) fn reshaped(&self, shape: &[u64]) -> Result<Self, OutOfMemory> {
        Self::from_scalars(self.dtype, shape, self.scalars())
    }

    fn index(&self, position: &[u64]) -> usize {
        position.iter().zip(self.shape()).fold(0, |index, (at, extent)| index * extent + at) as usize
    }
}

/// The offset of each element of a strided tensor, in row-major order.
pub(super) fn offsets(shape: &[u64], strides: &[i64], first: usize) -> impl Iterator<Item = usize> {
    Positions::new(shape).map(move |at| {
        at.iter().zip(strides).fold(first as i64, |offset, (&at, stride)| offset + at as i64 * stride)
            as usize
    })
}

/// The positions of a shape in row-major order.
pub(super) struct Positions<'a> {
    shape: &'a [u64],
    at: Vec<u64>,
}

impl<'a> Positions<'a> {
    pub fn new(shape: &'a [u64]) -> Self {
        Self { shape, at: vec![0; shape.len()] }
    }

    pub fn map<T, F: FnMut(&[u64]) -> T>(mut self, mut visit: F) -> impl Iterator<Item = T> {
        (0..element_count(self.shape)).map(move |_| {
            let item = visit(&self.at);
            for (at, &extent) in self.at.iter_mut().zip(self.shape).rev() {
                *at += 1;
                if *at < extent {
                    break;
                }
                *at = 0;
            }
            item
        })
    }
}
