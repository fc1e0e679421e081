//! Runs a prepared call on one set of arguments: allocates its outputs, and launches.

use std::iter;

use hotfuse::{RunOptions, Spec};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{Arguments, Few, Library, Memory};
use crate::dlpack::Array;
use crate::error::bail;
use crate::function::{Prepared, stream_at};
use crate::interpreter::released;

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
    pub fn check(&self, given: &[Spec]) -> PyResult<()> {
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

    /// `check` must have passed arguments of these layouts.
    pub fn run<'py>(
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
                Ok(array.address)
            })?;
            PyResult::Ok((object, address))
        };

        let (mut results, mut targets) = (Few::new(), Few::new());
        for (number, (output, spec)) in iter::zip(&self.outputs, self.prepared.outputs()).enumerate() {
            let (object, address) = match *output {
                Destination::New(ref allocator) => allocate(allocator, &|array| is_laid_out_as(array, spec))?,
                Destination::Argument(index) => match arguments.arrays[index] {
                    Some(Memory { address, writable: true }) => (args.get_item(index)?, address),
                    _ => bail!("output {number} is a read-only array"),
                },
            };
            results.push(object);
            targets.push(address);
        }
        let bytes = self.prepared.scratch_bytes();
        let is_enough = |array: &Array<'_>| array.shape == [bytes as i64];
        let scratch = self.scratch.as_ref().map(|allocator| allocate(allocator, &is_enough)).transpose()?;
        let mut options = RunOptions::new().stream(stream_at(stream)).openmp(library.openmp);
        if let Some((_, address)) = scratch {
            options = options.scratch(address as *mut u8, bytes);
        }

        let (inputs, scalars) = (&arguments.arrays[..self.prepared.inputs().len()], &arguments.scalars);
        let launch = || {
            let sources: Few<_> = inputs.iter().flatten().map(|array| array.address as *const u8).collect();
            let targets: Few<_> = targets.iter().map(|&address| address as *mut u8).collect();
            // SAFETY: every array is on this device and laid out as prepared, and is held until we return.
            // By then a CPU has finished. A GPU's stream is the library's current one, in whose order it
            // reuses memory. As with the library's own operations, the user keeps other threads away from
            // the arrays.
            unsafe { self.prepared.run_raw(&sources, scalars, &targets, &options) }
        };
        released(py, launch)?;

        let results = PyTuple::new(py, results)?.into_any();
        match &self.pack {
            Some(pack) => pack.bind(py).call1((results,)),
            None => Ok(results),
        }
    }
}

fn is_laid_out_as(array: &Array<'_>, spec: &Spec) -> bool {
    let shape = array.shape.iter().map(|&extent| extent as usize);
    array.dtype == spec.dtype() && addresses_alike(spec, shape, array.strides().map(|stride| stride as isize))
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
