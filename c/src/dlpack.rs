//! DLPack's types, and its codes for dtypes and devices. In C they come from `dlpack.h`.

use std::ffi::c_void;
use std::fmt;

use hotfuse::{DType, DeviceId};

use crate::status::{Result, bail};

/// A kind of memory, and which device of that kind has it.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDevice {
    /// A `DLDeviceType`.
    pub device_type: i32,
    /// The device's number.
    pub device_id: i32,
}

/// The type of a tensor's elements.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DLDataType {
    /// A `DLDataTypeCode`.
    pub code: u8,
    /// The width of one lane.
    pub bits: u8,
    /// The numbers in one element.
    pub lanes: u16,
}

/// A tensor in memory that is someone else's.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DLTensor {
    /// With `byte_offset`, the address of the element whose coordinates are all zero.
    pub data: *mut c_void,
    /// Where the memory is.
    pub device: DLDevice,
    /// The number of axes.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DLDataType,
    /// The extent of each axis.
    pub shape: *const i64,
    /// The stride of each axis in elements, or null for row-major.
    pub strides: *const i64,
    /// What is added to `data`.
    pub byte_offset: u64,
}

impl DLTensor {
    /// The address of the element whose coordinates are all zero.
    #[inline(always)]
    pub(crate) fn address(&self) -> *mut u8 {
        self.data.cast::<u8>().wrapping_add(self.byte_offset as usize)
    }
}

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

impl DLDevice {
    pub(crate) fn of(id: DeviceId) -> Self {
        match id {
            DeviceId::Cuda(ordinal) => Self { device_type: CUDA, device_id: ordinal as i32 },
            _ => Self { device_type: CPU, device_id: 0 },
        }
    }

    /// Whether this device's kernels can use that memory.
    #[inline]
    pub(crate) fn reaches(self, memory: Self) -> bool {
        // DLPack does not say which GPU managed memory is for.
        self == memory
            || matches!((self.device_type, memory.device_type), (CPU, CPU | CUDA_HOST) | (CUDA, CUDA_MANAGED))
    }
}

impl fmt::Display for DLDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device_type {
            CPU => f.write_str("cpu"),
            CUDA => write!(f, "cuda:{}", self.device_id),
            CUDA_HOST => f.write_str("pinned host memory"),
            CUDA_MANAGED => f.write_str("CUDA's managed memory"),
            other => write!(f, "DLPack's device type {other}"),
        }
    }
}

/// Each dtype's `DLDataTypeCode`.
const CODES: [(u8, &[DType]); 8] = [
    (0, &[DType::I8, DType::I16, DType::I32, DType::I64]),
    (1, &[DType::U8, DType::U16, DType::U32, DType::U64]),
    (2, &[DType::F16, DType::F32, DType::F64]),
    (4, &[DType::BF16]),
    (6, &[DType::Bool]),
    (10, &[DType::F8E4M3]),
    (12, &[DType::F8E5M2]),
    (14, &[DType::F8E8M0]),
];

impl DLDataType {
    pub(crate) fn of(dtype: DType) -> Result<Self> {
        match CODES.iter().find(|(_, dtypes)| dtypes.contains(&dtype)) {
            Some(&(code, _)) => Ok(Self { code, bits: 8 * dtype.bytes() as u8, lanes: 1 }),
            None => bail!(HOTFUSE_ERROR_DTYPE, "DLPack has no code for {dtype}"),
        }
    }

    pub(crate) fn to_dtype(self) -> Result<DType> {
        let Self { code, bits, lanes } = self;
        if lanes != 1 {
            bail!(HOTFUSE_ERROR_DTYPE, "the dtype has {lanes} lanes, and must have 1");
        }
        let is_it = |&dtype: &DType| Self::of(dtype).is_ok_and(|known| known == self);
        let Some(dtype) = DType::ALL.iter().copied().find(is_it) else {
            let known = DType::ALL.iter().map(|dtype| dtype.name()).collect::<Vec<_>>().join(", ");
            bail!(HOTFUSE_ERROR_DTYPE, "the dtype of code {code} and {bits} bits is not one of {known}");
        };
        Ok(dtype)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_reaches_only_its_own_memory_and_managed_memory() {
        let gpu = DLDevice::of(DeviceId::Cuda(1));
        let memories = [(CUDA, 1), (CUDA_MANAGED, 0), (CUDA, 0), (CPU, 1), (CUDA_HOST, 0)];
        let reaches = |(device_type, device_id)| gpu.reaches(DLDevice { device_type, device_id });
        assert_eq!(memories.map(reaches), [true, true, false, false, false]);
    }
}
