//! The path that every call takes: read the arguments, find their launcher, allocate the outputs, launch.

use std::collections::VecDeque;
use std::iter;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hotfuse::{DType, DeviceId, RunOptions, Scalar, Spec};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::dlpack::{Array, Exchange};
use crate::error::{Error, bail, guarded, raise};
use crate::function::{Prepared, stream_at};
use crate::layout;

/// The launchers that one dispatcher keeps. Making one again costs little while its plan is cached.
const LAUNCHERS: usize = 256;

type Few<T> = SmallVec<[T; 32]>;

/// How to reach the arrays of one library.
#[pyclass(frozen, module = "hotfuse._native")]
pub struct Library {
    /// Gives an array's DLPack capsule.
    export: Py<PyAny>,
    /// The class of arrays that need no capsule.
    direct: Option<(Py<PyType>, Exchange)>,
    /// Gives a GPU's current stream. Without it, calls run on our own and wait for the result.
    stream: Option<Py<PyAny>>,
}

#[pymethods]
impl Library {
    #[new]
    fn new(export: Py<PyAny>, stream: Option<Py<PyAny>>, class: Option<Bound<'_, PyType>>) -> Self {
        let direct = class.and_then(|class| {
            let exchange = Exchange::find(&class.getattr("__dlpack_c_exchange_api__").ok()?)?;
            Some((class.unbind(), exchange))
        });
        Self { export, direct, stream }
    }

    /// The device of these arguments, and their layouts.
    fn describe<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<(String, Bound<'py, PyTuple>)> {
        let mut arguments = Arguments::default();
        arguments.read(self, args)?;
        Ok((arguments.device().to_string(), layout::from_specs(args.py(), &arguments.specs()?)?))
    }
}

impl Library {
    /// Lends an array's description. Its memory lives as long as both the object and `capsules` do.
    fn read<'py, R>(
        &self,
        object: &Bound<'py, PyAny>,
        capsules: &mut Vec<Bound<'py, PyAny>>,
        take: impl FnOnce(Array<'_>) -> PyResult<R>,
    ) -> PyResult<R> {
        match &self.direct {
            // SAFETY: it is an instance of the table's class.
            Some((class, exchange)) if is_of(object, class) => take(unsafe { exchange.read(object) }?),
            _ => {
                let capsule = self.export.bind(object.py()).call1((object,))?;
                take(Array::in_capsule(capsules.push_mut(capsule))?)
            }
        }
    }
}

/// Unlike `isinstance`, this takes no object's word for it.
fn is_of(object: &Bound<'_, PyAny>, class: &Py<PyType>) -> bool {
    // SAFETY: both are live objects, and the second is a class.
    unsafe { pyo3::ffi::PyObject_TypeCheck(object.as_ptr(), class.as_ptr().cast()) != 0 }
}

/// What one call was given.
#[derive(Default)]
struct Arguments<'py> {
    /// For each argument its dtype, then -1 for a scalar, or else its rank, shape and strides.
    key: SmallVec<[i64; 256]>,
    device: Option<DeviceId>,
    /// For each argument, if it is an array, its address and whether it may be written.
    arrays: Few<Option<(usize, bool)>>,
    scalars: Few<Scalar>,
    capsules: Vec<Bound<'py, PyAny>>,
}

impl<'py> Arguments<'py> {
    fn read(&mut self, library: &Library, args: &Bound<'py, PyTuple>) -> PyResult<()> {
        let code = |dtype| DType::ALL.iter().position(|&known| known == dtype).unwrap_or_default() as i64;
        for object in args.iter_borrowed() {
            if let Some(scalar) = scalar(&object)? {
                self.key.extend([code(scalar.dtype()), -1]);
                self.scalars.push(scalar);
                self.arrays.push(None);
                continue;
            }
            library.read(&object, &mut self.capsules, |array| {
                let first = *self.device.get_or_insert(array.device);
                if first != array.device {
                    bail!("the arrays must be on one device, but are on {first} and {}", array.device);
                }
                self.key.extend([code(array.dtype), array.shape.len() as i64]);
                self.key.extend_from_slice(array.shape);
                match array.strides {
                    Some(strides) => self.key.extend_from_slice(strides),
                    None => self.key.extend(row_major(array.shape)),
                }
                self.arrays.push(Some((array.address.expose_provenance(), array.writable)));
                Ok(())
            })?;
        }
        self.key.push(if let DeviceId::Cuda(ordinal) = self.device() { ordinal as i64 } else { -1 });
        Ok(())
    }

    fn device(&self) -> DeviceId {
        self.device.unwrap_or(DeviceId::Cpu)
    }

    fn specs(&self) -> PyResult<Vec<Spec>> {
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

fn scalar(object: &Bound<'_, PyAny>) -> PyResult<Option<Scalar>> {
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

fn row_major(shape: &[i64]) -> impl Iterator<Item = i64> {
    (1..=shape.len()).map(|next| shape[next..].iter().fold(1, |stride: i64, &n| stride.saturating_mul(n)))
}

/// A function and its arguments, which together allocate an array.
type Allocator = (Py<PyAny>, Py<PyTuple>);

/// Where an output goes: into the argument of this number, or into a new array.
#[derive(FromPyObject)]
enum Destination {
    Argument(usize),
    New(Allocator),
}

/// A prepared call, with the means to allocate for it and to shape its result.
#[pyclass(frozen, module = "hotfuse._native")]
pub struct Launcher {
    prepared: hotfuse::Prepared,
    outputs: Vec<Destination>,
    scratch: Option<Allocator>,
    /// Makes the result from the tuple of outputs.
    pack: Option<Py<PyAny>>,
}

#[pymethods]
impl Launcher {
    #[new]
    fn new(
        prepared: &Prepared,
        outputs: Vec<Destination>,
        scratch: Option<Allocator>,
        pack: Option<Py<PyAny>>,
    ) -> Self {
        Self { prepared: prepared.0.clone(), outputs, scratch, pack }
    }
}

impl Launcher {
    /// Refuses arguments that are not what the call was prepared for. Inputs come first.
    fn check(&self, given: &[Spec]) -> PyResult<()> {
        let same = |prepared: &Spec, index: usize| {
            given.get(index).is_some_and(|given| {
                (prepared.is_scalar(), prepared.dtype()) == (given.is_scalar(), given.dtype())
                    && addresses_alike(
                        prepared,
                        given.shape().iter().copied(),
                        given.strides().iter().copied(),
                    )
            })
        };
        let inputs = self.prepared.inputs().iter().enumerate().all(|(index, spec)| same(spec, index));
        let outputs = iter::zip(&self.outputs, self.prepared.outputs())
            .all(|(output, spec)| !matches!(*output, Destination::Argument(index) if !same(spec, index)));
        if !(inputs && outputs) {
            bail!("this is a bug in hotfuse: {:?} does not take {given:?}", self.prepared);
        }
        Ok(())
    }

    fn run<'py>(
        &self,
        library: &Library,
        args: &Bound<'py, PyTuple>,
        arguments: &mut Arguments<'py>,
        stream: Option<usize>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (py, device) = (args.py(), arguments.device());
        let mut allocate = |(function, arguments_of_it): &Allocator, fits: &dyn Fn(&Array<'_>) -> bool| {
            let object = function.bind(py).call1(arguments_of_it.bind(py))?;
            let address = library.read(&object, &mut arguments.capsules, |array| {
                if array.device != device || !fits(&array) {
                    bail!(
                        "the array library did not allocate on {device} with the layout that was asked for"
                    );
                }
                Ok(array.address.expose_provenance())
            })?;
            PyResult::Ok((object, address))
        };

        let (mut results, mut targets) = (Few::new(), Few::new());
        for (number, (output, spec)) in iter::zip(&self.outputs, self.prepared.outputs()).enumerate() {
            let (object, address) = match *output {
                Destination::New(ref allocator) => allocate(allocator, &|array| is_laid_out_as(array, spec))?,
                Destination::Argument(index) => match arguments.arrays[index] {
                    Some((address, true)) => (args.get_item(index)?, address),
                    _ => bail!("output {number} is a read-only array"),
                },
            };
            results.push(object);
            targets.push(address);
        }
        let bytes = self.prepared.scratch_bytes();
        let is_enough = |array: &Array<'_>| array.shape == [bytes as i64];
        let scratch = self.scratch.as_ref().map(|allocator| allocate(allocator, &is_enough)).transpose()?;
        let mut options = RunOptions::new().stream(stream_at(stream));
        if let Some((_, address)) = scratch {
            options = options.scratch(address as *mut u8, bytes);
        }

        let (inputs, scalars) = (&arguments.arrays[..self.prepared.inputs().len()], &arguments.scalars);
        let launch = || {
            let sources: Few<_> = inputs.iter().flatten().map(|&(address, _)| address as *const u8).collect();
            let targets: Few<_> = targets.iter().map(|&address| address as *mut u8).collect();
            // SAFETY: every array is on this device and laid out as prepared, and is held until we return.
            // By then a CPU has finished, and so has our own stream. Any other is the library's current
            // one, in whose order it reuses memory. As with the library's own operations, the user keeps
            // other threads away from the arrays.
            unsafe { self.prepared.run_raw(&sources, scalars, &targets, &options) }?;
            if stream.is_none() { self.prepared.device().synchronize() } else { Ok(()) }
        };
        py.detach(|| guarded(launch))?;

        let results = PyTuple::new(py, results)?.into_any();
        match &self.pack {
            Some(pack) => pack.bind(py).call1((results,)),
            None => Ok(results),
        }
    }
}

fn is_laid_out_as(array: &Array<'_>, spec: &Spec) -> bool {
    let shape = array.shape.iter().map(|&extent| extent as usize);
    array.dtype == spec.dtype()
        && match array.strides {
            Some(strides) => addresses_alike(spec, shape, strides.iter().map(|&stride| stride as isize)),
            None => addresses_alike(spec, shape, row_major(array.shape).map(|stride| stride as isize)),
        }
}

/// Strides that no element's address depends on may differ.
fn addresses_alike(
    spec: &Spec,
    shape: impl Iterator<Item = usize>,
    strides: impl Iterator<Item = isize>,
) -> bool {
    let mut axes = iter::zip(spec.shape(), spec.strides()).zip(strides);
    shape.eq(spec.shape().iter().copied())
        && (spec.shape().contains(&0) || axes.all(|((&extent, &ours), theirs)| extent == 1 || ours == theirs))
}

/// Calls the launcher that fits its arguments, and asks `miss` for one where it has none.
#[pyclass(frozen, module = "hotfuse._native")]
pub struct Dispatcher {
    library: Py<Library>,
    miss: Py<PyAny>,
    /// Where every call runs, if that is fixed. A call may have no array to tell by.
    device: Option<DeviceId>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    launchers: FxHashMap<Arc<[i64]>, Py<Launcher>>,
    oldest_first: VecDeque<Arc<[i64]>>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    fn new(library: Py<Library>, miss: Py<PyAny>, device: Option<&str>) -> PyResult<Self> {
        let device = device.map(str::parse).transpose().map_err(raise)?;
        Ok(Self { library, miss, device, known: Mutex::default() })
    }

    #[pyo3(signature = (*args))]
    fn __call__<'py>(&self, args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
        let (py, library) = (args.py(), self.library.get());
        let mut arguments = Arguments { device: self.device, ..Arguments::default() };
        arguments.read(library, args)?;
        let stream = match (arguments.device(), &library.stream) {
            (DeviceId::Cuda(ordinal), Some(current)) => Some(current.bind(py).call1((ordinal,))?.extract()?),
            _ => None,
        };
        let found = self.known().launchers.get(&arguments.key[..]).map(|launcher| launcher.clone_ref(py));
        let launcher = found.map_or_else(|| self.learn(py, &arguments, stream), Ok)?;
        launcher.get().run(library, args, &mut arguments, stream)
    }

    /// `miss` is often a method of the object that holds this one.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.miss)
    }
}

impl Dispatcher {
    /// No Python code runs under this lock, so the GIL is never given up while it is held.
    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    fn learn(
        &self,
        py: Python<'_>,
        arguments: &Arguments<'_>,
        stream: Option<usize>,
    ) -> PyResult<Py<Launcher>> {
        let specs = arguments.specs()?;
        let addresses: Vec<_> =
            arguments.arrays.iter().map(|array| array.map(|(address, _)| address)).collect();
        let request = (arguments.device().to_string(), layout::from_specs(py, &specs)?, addresses, stream);
        let launcher = self.miss.bind(py).call1(request)?.cast_into::<Launcher>()?.unbind();
        launcher.get().check(&specs)?;

        let key: Arc<[i64]> = arguments.key[..].into();
        let mut known = self.known();
        let mut displaced = known.launchers.insert(key.clone(), launcher.clone_ref(py));
        if displaced.is_none() {
            known.oldest_first.push_back(key);
            if known.oldest_first.len() > LAUNCHERS {
                displaced = known.oldest_first.pop_front().and_then(|oldest| known.launchers.remove(&oldest));
            }
        }
        drop(known);
        drop(displaced);
        Ok(launcher)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Library>()?;
    module.add_class::<Launcher>()?;
    module.add_class::<Dispatcher>()
}
