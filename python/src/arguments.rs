//! Reads a call's arguments: Python's numbers, and the arrays of one library.

use hotfuse::{DType, DeviceId, Scalar, Spec};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyTuple, PyType};
use smallvec::SmallVec;

use crate::dlpack::{Array, Exchange};
use crate::error::{Error, bail, raise};
use crate::layout;

pub type Few<T> = SmallVec<[T; 32]>;

/// A view of memory that was never allocated has its offset for an address, and no offset is this great.
const LEAST_SURE_ADDRESS: usize = 1 << 43;

/// How to reach the arrays of one library.
#[pyclass(frozen, module = "hotfuse._native")]
pub struct Library {
    /// Gives an array's DLPack capsule, or raises the reason that it has none.
    export: Py<PyAny>,
    /// The class of arrays that need no capsule.
    direct: Option<(Py<PyType>, Exchange)>,
    /// Gives a GPU's current stream. A library without one has no arrays there.
    stream: Option<Py<PyAny>>,
    /// Raises if an array has no memory. It is asked only about those at a low address.
    vet: Option<Py<PyAny>>,
    /// Gives the number of the GPU that an array in managed memory belongs to.
    owner: Option<Py<PyAny>>,
    /// Whether its own operations run on OpenMP's threads.
    pub openmp: bool,
}

#[pymethods]
impl Library {
    #[new]
    #[pyo3(signature = (export, stream, class, /, *, vet=None, owner=None, openmp=false))]
    fn new(
        export: Py<PyAny>,
        stream: Option<Py<PyAny>>,
        class: Option<Bound<'_, PyType>>,
        vet: Option<Py<PyAny>>,
        owner: Option<Py<PyAny>>,
        openmp: bool,
    ) -> Self {
        let direct = class.and_then(|class| {
            let exchange = Exchange::find(&class.getattr("__dlpack_c_exchange_api__").ok()?)?;
            Some((class.unbind(), exchange))
        });
        Self { export, direct, stream, vet, owner, openmp }
    }

    /// One of the `written` arguments and another that may share memory with it, if there are such.
    fn overlap(&self, args: &Bound<'_, PyTuple>, written: Vec<usize>) -> PyResult<Option<(usize, usize)>> {
        let mut arguments = Arguments::default();
        arguments.read(self, args)?;
        let specs = arguments.specs()?;
        let mut is_written = vec![false; specs.len()];
        written.into_iter().filter(|&index| index < specs.len()).for_each(|index| is_written[index] = true);
        let memories = arguments.arrays.iter().zip(&specs).enumerate();
        let (indices, arrays): (Vec<_>, Vec<_>) = memories
            .filter_map(|(index, (memory, spec))| {
                Some((index, (spec, memory.as_ref()?.address, is_written[index])))
            })
            .unzip();
        Ok(Spec::first_overlap(&arrays).map(|(first, second)| (indices[first], indices[second])))
    }

    /// The device of these arguments, and their layouts.
    fn describe<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<(String, Bound<'py, PyTuple>)> {
        let mut arguments = Arguments::default();
        arguments.read(self, args)?;
        Ok((arguments.device().to_string(), layout::from_specs(args.py(), &arguments.specs()?)?))
    }
}

impl Library {
    /// The stream that a call on this device goes to, if that is a GPU.
    pub fn stream(&self, py: Python<'_>, device: DeviceId) -> PyResult<Option<usize>> {
        match (device, &self.stream) {
            (DeviceId::Cuda(ordinal), Some(current)) => current.bind(py).call1((ordinal,))?.extract(),
            (DeviceId::Cuda(_), None) => {
                bail!("this library's arrays must be on the CPU, and not on {device}")
            }
            _ => Ok(None),
        }
    }

    /// Lends an array's description. Its memory lives as long as both the object and `capsules` do.
    pub fn read<'py, R>(
        &self,
        object: &Bound<'py, PyAny>,
        capsules: &mut Vec<Bound<'py, PyAny>>,
        take: impl FnOnce(Array<'_>) -> PyResult<R>,
    ) -> PyResult<R> {
        if let Some((class, exchange)) = &self.direct
            && is_of(object, class)
            // SAFETY: it is an instance of the table's class.
            && let Some(array) = unsafe { exchange.read(object) }
        {
            return take(array?);
        }
        let capsule = self.export.bind(object.py()).call1((object,))?;
        let mut array = Array::in_capsule(capsules.push_mut(capsule))?;
        if let Some(owner) = self.owner.as_ref().filter(|_| array.is_managed) {
            array.device = DeviceId::Cuda(owner.bind(object.py()).call1((object,))?.extract()?);
        }
        take(array)
    }
}

/// Unlike `isinstance`, this takes no object's word for it.
fn is_of(object: &Bound<'_, PyAny>, class: &Py<PyType>) -> bool {
    // SAFETY: both are live objects, and the second is a class.
    unsafe { pyo3::ffi::PyObject_TypeCheck(object.as_ptr(), class.as_ptr().cast()) != 0 }
}

/// Where an array is.
#[derive(Clone, Copy)]
pub struct Memory {
    pub address: usize,
    pub writable: bool,
}

/// What one call was given.
#[derive(Default)]
pub struct Arguments<'py> {
    /// For each argument its dtype, then -1 for a scalar, or else its rank, shape and strides.
    pub key: SmallVec<[i64; 256]>,
    pub device: Option<DeviceId>,
    /// One for each argument, and none for a scalar.
    pub arrays: Few<Option<Memory>>,
    pub scalars: Few<Scalar>,
    pub capsules: Vec<Bound<'py, PyAny>>,
}

impl<'py> Arguments<'py> {
    pub fn read(&mut self, library: &Library, args: &Bound<'py, PyTuple>) -> PyResult<()> {
        crate::interpreter::outlast_shutdown();
        let code = |dtype| DType::ALL.iter().position(|&known| known == dtype).unwrap_or_default() as i64;
        for object in args.iter_borrowed() {
            if let Some(scalar) = scalar(&object)? {
                self.key.extend([code(scalar.dtype()), -1]);
                self.scalars.push(scalar);
                self.arrays.push(None);
                continue;
            }
            let address = library.read(&object, &mut self.capsules, |array| {
                let first = *self.device.get_or_insert(array.device);
                if first != array.device {
                    bail!("the arrays must be on one device, but are on {first} and {}", array.device);
                }
                self.key.extend([code(array.dtype), array.shape.len() as i64]);
                self.key.extend_from_slice(array.shape);
                self.key.extend(array.strides());
                self.arrays.push(Some(Memory { address: array.address, writable: array.writable }));
                Ok(array.address)
            })?;
            if let Some(vet) = library.vet.as_ref().filter(|_| address < LEAST_SURE_ADDRESS) {
                vet.bind(args.py()).call1((object,))?;
            }
        }
        self.key.push(if let DeviceId::Cuda(ordinal) = self.device() { ordinal as i64 } else { -1 });
        Ok(())
    }

    pub fn device(&self) -> DeviceId {
        self.device.unwrap_or(DeviceId::Cpu)
    }

    pub fn specs(&self) -> PyResult<Vec<Spec>> {
        let (mut words, mut specs) = (self.key.iter().copied(), Vec::new());
        while let (Some(code), Some(rank)) = (words.next(), words.next()) {
            let dtype = DType::ALL[code as usize];
            let Ok(rank) = usize::try_from(rank) else {
                specs.push(Spec::scalar(dtype));
                continue;
            };
            let shape: Vec<_> = words.by_ref().take(rank).map(|extent| extent as usize).collect();
            let strides: Vec<_> = words.by_ref().take(rank).map(|stride| stride as isize).collect();
            specs
                .push(Spec::tensor(dtype, shape).and_then(|spec| spec.with_strides(strides)).map_err(raise)?);
        }
        Ok(specs)
    }
}

pub fn scalar(object: &Bound<'_, PyAny>) -> PyResult<Option<Scalar>> {
    Ok(if let Ok(float) = object.cast_exact::<PyFloat>() {
        Some(Scalar::Float(float.value()))
    } else if let Ok(flag) = object.cast_exact::<PyBool>() {
        Some(Scalar::Bool(flag.is_true()))
    } else if object.is_exact_instance_of::<PyInt>() {
        let too_big = |_| Error::new_err(format!("the integer {object} does not fit in i64"));
        Some(Scalar::Int(object.extract().map_err(too_big)?))
    } else {
        None
    })
}
