//! Reads an array's address and layout through DLPack, from a capsule or from the C exchange table.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;

use hotfuse::{DType, DeviceId};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::error::bail;

/// `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
struct RawTensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [*mut c_void; 2],
    flags: u64,
    tensor: RawTensor,
}

const READ_ONLY: u64 = 1;
const COPIED: u64 = 2;

type Describe = unsafe extern "C" fn(*mut ffi::PyObject, *mut RawTensor) -> c_int;

/// The start of `DLPackExchangeAPI`.
#[repr(C)]
struct ExchangeTable {
    version: [u32; 2],
    previous: *const c_void,
    owning_functions: [*const c_void; 3],
    describe: Option<Describe>,
}

/// An array, valid until Python code runs that could change it.
pub struct Array<'a> {
    /// Its provenance is exposed.
    pub address: usize,
    pub device: DeviceId,
    /// Whether it is in CUDA's managed memory, for which DLPack need not say which GPU is meant.
    pub is_managed: bool,
    pub dtype: DType,
    pub shape: &'a [i64],
    /// Absent for a row-major array.
    strides: Option<&'a [i64]>,
    pub writable: bool,
}

/// A library's function that describes one of its arrays, with no allocation and no Python.
#[derive(Clone, Copy)]
pub struct Exchange(Describe);

impl Exchange {
    /// From a class's `__dlpack_c_exchange_api__`, if that is of a version that we know.
    pub fn find(table: &Bound<'_, PyAny>) -> Option<Self> {
        let table = contents::<ExchangeTable>(table, c"dlpack_exchange_api")?;
        // SAFETY: the capsule's name says what it points to, and every version starts with its number.
        unsafe { ((*table).version[0] == 1).then(|| (*table).describe).flatten().map(Self) }
    }

    /// Gives nothing for an array that the library cannot describe so.
    ///
    /// # Safety
    /// `object` must be an instance of the class that the table came from.
    pub unsafe fn read<'a>(self, object: &'a Bound<'_, PyAny>) -> Option<PyResult<Array<'a>>> {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the caller's promise, and the GIL is held.
        if unsafe { (self.0)(object.as_ptr(), tensor.as_mut_ptr()) } != 0 {
            drop(PyErr::take(object.py()));
            return None;
        }
        // SAFETY: success has filled it in, with pointers into the object that last until Python changes it.
        Some(unsafe { Array::new(tensor.assume_init(), true) })
    }
}

fn contents<T>(capsule: &Bound<'_, PyAny>, name: &CStr) -> Option<*const T> {
    // SAFETY: the first function takes any object, and the second cannot fail after it.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) == 1)
            .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()).cast_const().cast())
    }
}

impl<'a> Array<'a> {
    /// Looks into the result of `__dlpack__`. The capsule is not consumed, so it keeps the memory alive.
    pub fn in_capsule(capsule: &'a Bound<'_, PyAny>) -> PyResult<Self> {
        // SAFETY: a capsule's name says what it points to, and that lives as long as the capsule.
        unsafe {
            if let Some(managed) = contents::<Versioned>(capsule, c"dltensor_versioned") {
                let [major, _] = (*managed).version;
                if major != 1 {
                    bail!("the array is exported by version {major} of DLPack, and hotfuse knows version 1");
                }
                return Self::new((*managed).tensor, (*managed).flags & (READ_ONLY | COPIED) == 0);
            }
            match contents::<RawTensor>(capsule, c"dltensor") {
                Some(tensor) => Self::new(*tensor, true),
                None => bail!("`__dlpack__` did not give a DLPack capsule"),
            }
        }
    }

    pub fn strides(&self) -> impl Iterator<Item = i64> {
        let row_major =
            |axis: usize| self.shape[axis + 1..].iter().fold(1, |all: i64, &n| all.saturating_mul(n));
        // CuPy divides a negative stride in bytes as an unsigned number, which clears its highest bits.
        let lost = self.dtype.bytes().trailing_zeros();
        let signed = move |stride: i64| (stride << lost) >> lost;
        (0..self.shape.len())
            .map(move |axis| self.strides.map_or_else(|| row_major(axis), |given| signed(given[axis])))
    }

    /// # Safety
    /// The tensor's pointers must be valid for `'a`.
    unsafe fn new(tensor: RawTensor, writable: bool) -> PyResult<Self> {
        const CPU: i32 = 1;
        const CUDA: i32 = 2;
        const CUDA_HOST: i32 = 3;
        const CUDA_MANAGED: i32 = 13;

        let device = match tensor.device_type {
            CPU | CUDA_HOST => DeviceId::Cpu,
            CUDA | CUDA_MANAGED => DeviceId::Cuda(tensor.device_id as usize),
            other => bail!("hotfuse runs on CPUs and CUDA GPUs, and not on DLPack's device type {other}"),
        };
        let numbers = |start: *const i64| match tensor.ndim {
            ..=0 => &[][..],
            // SAFETY: the caller's promise.
            count => unsafe { slice::from_raw_parts(start, count as usize) },
        };
        Ok(Self {
            address: tensor.data.wrapping_add(tensor.byte_offset as usize).expose_provenance(),
            device,
            is_managed: tensor.device_type == CUDA_MANAGED,
            dtype: dtype_of(&tensor)?,
            shape: numbers(tensor.shape),
            strides: (!tensor.strides.is_null()).then(|| numbers(tensor.strides)),
            writable,
        })
    }
}

fn dtype_of(tensor: &RawTensor) -> PyResult<DType> {
    const KINDS: [&str; 7] = ["int", "uint", "float", "handle", "bfloat", "complex", "bool"];

    Ok(match (tensor.code, tensor.bits, tensor.lanes) {
        (0, 8, 1) => DType::I8,
        (0, 16, 1) => DType::I16,
        (0, 32, 1) => DType::I32,
        (0, 64, 1) => DType::I64,
        (1, 8, 1) => DType::U8,
        (1, 16, 1) => DType::U16,
        (1, 32, 1) => DType::U32,
        (1, 64, 1) => DType::U64,
        (2, 16, 1) => DType::F16,
        (2, 32, 1) => DType::F32,
        (2, 64, 1) => DType::F64,
        (4, 16, 1) => DType::BF16,
        (6, 8, 1) => DType::Bool,
        (10, 8, 1) => DType::F8E4M3,
        (12, 8, 1) => DType::F8E5M2,
        (14, 8, 1) => DType::F8E8M0,
        (code, bits, _) => {
            let kind = KINDS.get(usize::from(code)).unwrap_or(&"float");
            let known: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
            bail!("the dtype {kind}{bits} is not supported: cast to one of {}", known.join(", "))
        }
    })
}
