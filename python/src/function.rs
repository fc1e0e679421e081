//! Functions whose bodies are Python's, and preparing calls of them.

use std::cell::RefCell;

use hotfuse::internal::{self, Value};
use hotfuse::{Device, DeviceId, DynFunction, ErrorKind, Expr, PrepareOptions, Stream, Target};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{Few, scalar};
use crate::error::{guarded, raise};
use crate::interpreter::{ThreadState, outlast_shutdown, released};
use crate::layout::{self, Layout};
use crate::value::{self, Handle};

/// A body that may be traced now, and what it has raised.
struct Lent {
    body: Py<PyAny>,
    state: ThreadState,
    raised: Option<PyErr>,
}

thread_local! {
    /// A function does not own its body, which would hide a cycle from Python's collector.
    static LENT: RefCell<Vec<Lent>> = const { RefCell::new(Vec::new()) };
}

/// What plans are cached under. Each use must bring a body of the same meaning.
#[pyclass(frozen, module = "hotfuse._native")]
pub struct Function(DynFunction);

/// A call that is compiled for one device and one layout of each argument.
#[pyclass(frozen, module = "hotfuse._native")]
pub struct Prepared(pub hotfuse::Prepared);

/// A program in the text language.
#[pyclass(frozen, module = "hotfuse._native")]
pub struct Text(DynFunction);

/// Where an output goes: over the input of this number, or to memory of this layout.
#[derive(FromPyObject)]
enum Place {
    Over(usize),
    Apart(Layout),
}

#[pymethods]
impl Function {
    #[new]
    #[pyo3(signature = (tuned = false))]
    fn new(tuned: bool) -> Self {
        outlast_shutdown();
        Self(if tuned { internal::tuned_function(trace) } else { internal::fallible_function(trace) })
    }

    /// Traces `body` if these dtypes and shapes are new, then plans and compiles.
    fn prepare(
        &self,
        body: Bound<'_, PyAny>,
        device: &str,
        inputs: Vec<Layout>,
        outputs: Vec<Option<Place>>,
        stream: Option<usize>,
    ) -> PyResult<Prepared> {
        let (inputs, options) = (layout::to_specs(&inputs)?, placed(&outputs)?.stream(stream_at(stream)));
        lend(body, || self.0.prepare_with(&open(device)?, &inputs, &options)).map(Prepared)
    }

    /// The outputs that could go over their inputs only at the cost of a copy.
    fn delayed(
        &self,
        body: Bound<'_, PyAny>,
        device: &str,
        inputs: Vec<Layout>,
        outputs: Vec<Option<Place>>,
    ) -> PyResult<Vec<usize>> {
        let (inputs, options) = (layout::to_specs(&inputs)?, placed(&outputs)?);
        lend(body, || internal::delayed_outputs(&self.0, &open(device)?, &inputs, &options))
    }

    /// The plan for `device`, or for a GPU of this compute capability.
    fn explain(
        &self,
        body: Bound<'_, PyAny>,
        device: &str,
        arch: Option<u32>,
        inputs: Vec<Layout>,
    ) -> PyResult<String> {
        let inputs = layout::to_specs(&inputs)?;
        lend(body, || {
            let target = arch.map_or_else(|| Ok(Target::of(&open(device)?)), Target::cuda)?;
            Ok(self.0.explain(&target, &inputs)?.to_string())
        })
    }
}

fn placed(outputs: &[Option<Place>]) -> PyResult<PrepareOptions> {
    outputs.iter().enumerate().try_fold(PrepareOptions::new(), |options, (output, place)| {
        Ok(match place {
            Some(Place::Over(input)) => options.in_place(output, *input),
            Some(Place::Apart(layout)) => options.output(output, layout::to_spec(layout)?),
            None => options,
        })
    })
}

/// A stream that an array library has named as its current one, or else the device's own.
pub fn stream_at(handle: Option<usize>) -> Stream {
    // SAFETY: array libraries work in the primary context, and keep their current stream alive.
    handle.map_or_else(Stream::default, |handle| unsafe { Stream::from_raw(handle as *mut _) })
}

pub fn open(device: &str) -> hotfuse::Result<Device> {
    match device.parse()? {
        DeviceId::Cuda(ordinal) => Device::cuda(ordinal),
        DeviceId::Reference => Device::reference(),
        _ => Device::cpu(),
    }
}

/// Runs `work` without the GIL: it may wait for another thread's trace, which needs that.
fn lend<T: Send>(body: Bound<'_, PyAny>, work: impl FnOnce() -> hotfuse::Result<T> + Send) -> PyResult<T> {
    let py = body.py();
    let state = ThreadState::current(py);
    LENT.with_borrow_mut(|lent| lent.push(Lent { body: body.unbind(), state, raised: None }));
    let result = released(py, work);
    LENT.with_borrow_mut(Vec::pop).and_then(|lent| lent.raised).map_or(result, Err)
}

fn trace(inputs: &[Expr]) -> hotfuse::Result<Vec<Expr>> {
    // Keys come from the array library's generator, and not from the device's.
    internal::lend_key(None)?;
    let state = LENT.with_borrow(|lent| lent.last().expect("traces run in `lend`").state);
    let call = |py: Python<'_>| {
        let body = LENT.with_borrow(|lent| lent.last().expect("it is still lent").body.clone_ref(py));
        call_body(body.bind(py), inputs).map_err(|error| {
            LENT.with_borrow_mut(|lent| lent.last_mut().expect("it is still lent").raised = Some(error));
            internal::error(ErrorKind::Argument, "the function's body raised an exception")
        })
    };
    // SAFETY: a trace runs on the thread that lent its body, which has released the GIL.
    unsafe { state.attach(call) }
}

fn call_body(body: &Bound<'_, PyAny>, inputs: &[Expr]) -> PyResult<Vec<Expr>> {
    expressions(&body.call1(PyTuple::new(body.py(), inputs.iter().map(|&input| Handle(input.into())))?)?)
}

fn expressions(values: &Bound<'_, PyAny>) -> PyResult<Vec<Expr>> {
    values.try_iter()?.map(|value| value::from_python(&value?)?.into_expr().map_err(raise)).collect()
}

#[pymethods]
impl Prepared {
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        layout::from_specs(py, self.0.outputs())
    }

    #[getter]
    fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes()
    }

    #[getter]
    fn checks_data(&self) -> bool {
        self.0.checks_data()
    }

    #[pyo3(signature = (*scalars))]
    fn check_scalars(&self, scalars: &Bound<'_, PyTuple>) -> PyResult<()> {
        let scalars = scalars.iter().filter_map(|object| scalar(&object).transpose());
        let scalars = scalars.collect::<PyResult<Few<_>>>()?;
        guarded(|| self.0.check_scalars(&scalars))
    }
}

#[pymethods]
impl Text {
    #[new]
    fn new(py: Python<'_>, text: &str) -> PyResult<Self> {
        released(py, || DynFunction::parse(text)).map(Self)
    }

    #[getter]
    fn inputs(&self) -> Vec<String> {
        self.0.input_names().into()
    }

    #[getter]
    fn outputs(&self) -> Vec<String> {
        self.0.output_names().into()
    }

    /// Adds the program to the current trace.
    fn inline(&self, inputs: &Bound<'_, PyAny>) -> PyResult<Vec<Handle>> {
        let inputs = expressions(inputs)?;
        let outputs = guarded(|| internal::inline(&self.0, &inputs))?;
        Ok(outputs.into_iter().map(|output| Handle(Value::Expr(output))).collect())
    }
}

/// Maps `body` over the first axis of `inputs`, in the current trace.
#[pyfunction]
fn vmap(inputs: &Bound<'_, PyAny>, body: &Bound<'_, PyAny>) -> PyResult<Vec<Handle>> {
    let (inputs, mut raised) = (expressions(inputs)?, None);
    let each = |examples: &[Expr]| {
        call_body(body, examples).unwrap_or_else(|error| {
            raised = Some(error);
            Vec::new()
        })
    };
    let outputs = guarded(|| Ok(Expr::vmap(&inputs, each)))?;
    raised.map_or_else(|| Ok(outputs.into_iter().map(|output| Handle(output.into())).collect()), Err)
}

/// A tensor with no axes as a number.
#[pyfunction]
fn as_number(tensor: &Handle) -> PyResult<Handle> {
    guarded(|| Ok(Handle(tensor.0.clone().into_expr()?.as_number().into())))
}

/// How many plans a device has made, how many kernels it has compiled, and how many it has launched.
#[pyfunction]
fn counters(device: &str) -> PyResult<(u64, u64, u64)> {
    let counters = guarded(|| open(device))?.counters();
    Ok((counters.plans, counters.compiled, counters.launches))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Function>()?;
    module.add_class::<Prepared>()?;
    module.add_class::<Text>()?;
    module.add_function(wrap_pyfunction!(vmap, module)?)?;
    module.add_function(wrap_pyfunction!(as_number, module)?)?;
    module.add_function(wrap_pyfunction!(counters, module)?)
}
