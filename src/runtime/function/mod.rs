//! Fused functions: traced and compiled once for each signature or range of them, and then called.

mod backward;
mod fixed;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub use fixed::{Function, Outputs, fuse};
use hotfuse_jit::Geometry;
use hotfuse_jit::backend::OnFault;
use hotfuse_jit::call::{self, Call, Operand, OuterSize, Signature};
use smallvec::{Array, SmallVec};

use super::arg::{Few, Source};
use super::run::{Destination, Manner, run};
use crate::error::ensure;
use crate::trace::{self, Input, Machine, Traced};
use crate::{Arg, DType, Device, Error, ErrorKind, Expr, Result, Tensor};

type Body = dyn Fn(&[Expr]) -> Result<Vec<Expr>> + Send + Sync;

/// A fused function whose numbers of inputs and outputs are known only at run time. Clones share their
/// plans.
///
/// ```
/// use hotfuse::{Device, DynFunction, Tensor};
///
/// let total = DynFunction::new(|terms| vec![terms[1..].iter().fold(terms[0], |sum, &term| sum + term)]);
/// let x = Tensor::from_slice(&Device::reference()?, &[1.0_f32, 2.0], [2])?;
/// let outputs = total.call(&[(&x).into(), (&x).into(), 0.5.into()])?;
/// assert_eq!(outputs[0].to_vec::<f32>()?, [2.5, 4.5]);
/// # Ok::<(), hotfuse::Error>(())
/// ```
#[derive(Clone)]
pub struct DynFunction {
    definition: Arc<Definition>,
    device: Option<Device>,
    manner: Manner,
}

struct Definition {
    /// Never reused, so that a cached plan cannot serve another function. Calls that take a key have the next one.
    number: u64,
    /// Whether a trace has drawn random numbers. From then on, each call has a key after its inputs.
    takes_key: AtomicBool,
    /// The number of inputs, where it is fixed.
    arity: Option<usize>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    body: Box<Body>,
    /// See [`Signature::has_one_body`].
    has_one_body: bool,
    /// See [`call::Traced::wants_tuning`].
    wants_tuning: bool,
}

impl Definition {
    fn new(body: Box<Body>) -> Self {
        static DEFINED: AtomicU64 = AtomicU64::new(0);
        let number = DEFINED.fetch_add(2, Ordering::Relaxed);
        Self {
            number,
            takes_key: AtomicBool::new(false),
            arity: None,
            inputs: Vec::new(),
            outputs: Vec::new(),
            body,
            has_one_body: true,
            wants_tuning: false,
        }
    }
}

impl DynFunction {
    /// A function of any number of inputs. `body` runs as the closure of [`fuse`] does, so what it builds
    /// should depend only on its inputs' shapes and dtypes.
    pub fn new(body: impl Fn(&[Expr]) -> Vec<Expr> + Send + Sync + 'static) -> Self {
        Self::define(None, Vec::new(), Vec::new(), Box::new(move |inputs| Ok(body(inputs))))
    }

    /// A function of exactly these inputs and outputs.
    pub(crate) fn named(
        inputs: Vec<String>,
        outputs: Vec<String>,
        body: impl Fn(&[Expr]) -> Result<Vec<Expr>> + Send + Sync + 'static,
    ) -> Self {
        Self::define(Some(inputs.len()), inputs, outputs, Box::new(body))
    }

    fn define(arity: Option<usize>, inputs: Vec<String>, outputs: Vec<String>, body: Box<Body>) -> Self {
        Self::of(Definition { arity, inputs, outputs, ..Definition::new(body) })
    }

    fn of(definition: Definition) -> Self {
        Self { definition: Arc::new(definition), device: None, manner: Manner::USUAL }
    }

    /// The same function, running on this device.
    ///
    /// Otherwise a call runs where its first tensor is. With only views it runs on [`Device::cpu`], and
    /// with neither on [`Device::auto`].
    pub fn on(&self, device: &Device) -> Self {
        Self { definition: self.definition.clone(), device: Some(device.clone()), manner: self.manner }
    }

    /// The inputs' names, in order, for a function that was made from text. Others have none.
    pub fn input_names(&self) -> &[String] {
        &self.definition.inputs
    }

    /// The outputs' names, likewise.
    pub fn output_names(&self) -> &[String] {
        &self.definition.outputs
    }

    /// Runs the function, and returns its outputs in new tensors.
    ///
    /// Each is dense, in the order of axes of the first input of its shape (for a pool, `interpolate` or a `pad` with its
    /// input's own elements, of that input), else row-major. On a GPU the call returns once its kernels are queued.
    pub fn call(&self, inputs: &[Arg<'_>]) -> Result<Vec<Tensor>> {
        let mut outputs = SmallVec::<[Tensor; 0]>::new();
        self.call_allocating(inputs, &mut outputs)?;
        Ok(outputs.into_vec())
    }

    /// Runs the function into the caller's tensors or views, which may have any strides that do not
    /// overlap themselves or each other.
    ///
    /// They may overlap the inputs: the results are as if every input were read first. It costs least
    /// when an output is exactly an input.
    pub fn call_into(&self, inputs: &[Arg<'_>], outputs: &[Arg<'_>]) -> Result<()> {
        let mut supplied = Few::new();
        for (index, output) in outputs.iter().enumerate() {
            supplied.push(Some(output.output(index)?));
        }
        let mut operands = Few::new();
        operands.extend(inputs.iter().map(Arg::operand));
        self.with_device(inputs.iter().chain(outputs), |device| {
            let call = self.find(device, &operands, &supplied)?;
            let (made, given) = (call.shaped.outputs.len(), outputs.len());
            ensure!(made == given, Argument, "{given} outputs were supplied, but the function has {made}");
            // SAFETY: the call was found on this device by these very arguments.
            unsafe { run(device, &call, inputs, Destination::Supplied(outputs), self.manner) }
        })
    }

    /// After an error, `outputs` must be dropped unread.
    fn call_allocating<A: Array<Item = Tensor>>(
        &self,
        inputs: &[Arg<'_>],
        outputs: &mut SmallVec<A>,
    ) -> Result<()> {
        let mut operands = Few::new();
        operands.extend(inputs.iter().map(Arg::operand));
        self.with_device(inputs.iter(), |device| {
            let call = self.find(device, &operands, &[])?;
            for geometry in &call.shaped.outputs {
                // SAFETY: an output that was not supplied is dense, and a run writes all of it.
                outputs.push(unsafe { Tensor::uninit(device, geometry.clone()) }?);
            }
            // SAFETY: the call was found on this device by these inputs, and has laid out the outputs.
            unsafe { run(device, &call, inputs, Destination::Fresh(outputs), self.manner) }
        })
    }

    fn with_device<'a>(
        &self,
        mut args: impl Iterator<Item = &'a Arg<'a>> + Clone,
        work: impl FnOnce(&Device) -> Result<()>,
    ) -> Result<()> {
        let tensors_device =
            |arg: &Arg<'a>| if let Source::Tensor(tensor) = arg.0 { Some(tensor.device()) } else { None };
        match self.device.as_ref().or_else(|| args.clone().find_map(tensors_device)) {
            Some(device) => work(device),
            None if args.any(|arg| matches!(arg.0, Source::View(_))) => work(&Device::cpu()?),
            None => work(&Device::auto()?),
        }
    }

    /// The device's cache entry for a signature, which is traced on a miss.
    pub(super) fn find(
        &self,
        device: &Device,
        inputs: &[Operand<'_>],
        outputs: &[Option<&Geometry>],
    ) -> Result<Arc<Call>> {
        let Definition { number, ref takes_key, has_one_body, .. } = *self.definition;
        let plain = Signature { function: number, has_one_body, inputs, outputs };
        let mut early = None;
        if !takes_key.load(Ordering::Relaxed) {
            let found = device.engine().call(&plain, || {
                let traced = self.trace(inputs, device.machine())?;
                if !traced.takes_key {
                    return Ok(self.for_engine(traced));
                }
                early = Some(traced);
                Err(Error::new(ErrorKind::Argument, "the signature lacks the key"))
            });
            if early.is_none() {
                return found;
            }
            takes_key.store(true, Ordering::Relaxed);
        }
        let mut keyed = Few::new();
        keyed.extend(inputs.iter().copied().chain([Operand::Scalar(DType::I64.to_ir())]));
        let signature = Signature { function: number + 1, inputs: &keyed, ..plain };
        device.engine().call(&signature, || {
            Ok(self.for_engine(early.map_or_else(|| self.trace(inputs, device.machine()), Ok)?))
        })
    }

    pub(super) fn for_engine(&self, Traced { graph, outputs, dtypes, follows, .. }: Traced) -> call::Traced {
        call::Traced { graph, outputs, dtypes, follows, wants_tuning: self.definition.wants_tuning }
    }

    pub(super) fn trace(&self, inputs: &[Operand<'_>], machine: Machine) -> Result<Traced> {
        let Definition { arity, inputs: names, body, .. } = &*self.definition;
        if let Some(arity) = *arity {
            let names = if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) };
            ensure!(
                inputs.len() == arity,
                Argument,
                "the function takes {arity} inputs{names}, but got {}",
                inputs.len()
            );
        }
        let outer = OuterSize::of(inputs);
        let declare = |(number, operand): (usize, &Operand<'_>)| match *operand {
            Operand::Tensor(geometry) => Input::Tensor {
                dtype: DType::from_ir(geometry.dtype()),
                shape: geometry.shape().into(),
                outer_axis: outer.as_ref().and_then(|outer| outer.axes[number]),
            },
            Operand::Scalar(dtype) => Input::Scalar(DType::from_ir(dtype)),
        };
        trace::trace(&inputs.iter().enumerate().map(declare).collect::<Vec<_>>(), machine, body)
    }
}

impl fmt::Debug for DynFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Definition { inputs, outputs, .. } = &*self.definition;
        f.debug_struct("DynFunction")
            .field("inputs", inputs)
            .field("outputs", outputs)
            .finish_non_exhaustive()
    }
}

/// A function of any number of inputs whose body can fail, and may be another at each shape, as a host's is.
pub fn fallible_function(body: impl Fn(&[Expr]) -> Result<Vec<Expr>> + Send + Sync + 'static) -> DynFunction {
    DynFunction::of(Definition { has_one_body: false, ..Definition::new(Box::new(body)) })
}

/// As [`fallible_function`], with kernels that are tuned unless the device's tuning is off.
pub fn tuned_function(body: impl Fn(&[Expr]) -> Result<Vec<Expr>> + Send + Sync + 'static) -> DynFunction {
    DynFunction::of(Definition { has_one_body: false, wants_tuning: true, ..Definition::new(Box::new(body)) })
}

/// The same function and kernels, for calls on made-up data, whose faults are no errors and whose draws are always
/// the same.
pub fn ignoring_faults(function: &DynFunction) -> DynFunction {
    DynFunction { manner: Manner { on_fault: OnFault::Ignore, key: Some(0) }, ..function.clone() }
}

/// Has the rest of the current trace count its keys from a host's i64, or refuse the draws that name none.
pub fn lend_key(key: Option<Expr>) -> Result<()> {
    trace::tape::check_room()?;
    trace::keys::lend(key.map(Expr::on_tape).transpose()?);
    Ok(())
}

/// Adds a function's body to the current trace. There must be an expression for each of its inputs.
pub fn inline(function: &DynFunction, inputs: &[Expr]) -> Result<Vec<Expr>> {
    let Definition { arity, body, .. } = &*function.definition;
    let given = inputs.len();
    ensure!(arity.is_none_or(|arity| arity == given), Argument, "the function does not take {given} inputs");
    body(inputs)
}
