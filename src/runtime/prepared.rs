//! Prepared calls: planned once from dtypes, shapes and strides, and run on any memory.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, mem, slice};

use hotfuse_ir::fault::Check;
use hotfuse_ir::graph::Op;
use hotfuse_jit::backend::{self, Bindings};
use hotfuse_jit::call::{Call, Operand, Traced};
use hotfuse_jit::{Geometry, Needs};
use smallvec::SmallVec;

use super::run::{Destination, Manner, run, takes_key};
use crate::error::{bail, ensure};
use crate::{Arg, Device, DynFunction, Error, ErrorKind, Result, Scalar, Spec};

/// The values of a run's scalars.
type Bits = SmallVec<[u64; 128]>;

/// The CUDA stream that a run is queued on. The default is the device's own. A CPU ignores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(backend::Stream);

impl Stream {
    /// A host's `CUstream` or `cudaStream_t`. Null is the legacy default stream.
    ///
    /// # Safety
    /// It must be a stream of the GPU's primary context, and stay alive wherever this value is used.
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(backend::Stream::Caller(stream.expose_provenance()))
    }
}

/// What a run on a GPU does about a fault in its data, such as a class that is out of range. On other devices
/// the run returns the error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFault {
    /// The device keeps the first fault for [`Device::take_fault`], which [`Device::synchronize`] and each read
    /// of a tensor call too. This is the default on the device's own stream.
    Report,
    /// The kernel prints the fault and fails an assertion, as PyTorch's do. The next synchronisation fails, and
    /// so does all later use of the context. This is the default on a host's stream, since the host
    /// synchronises by itself.
    Assert,
}

/// What [`DynFunction::prepare_with`] should know beyond the inputs.
#[derive(Clone, Debug, Default)]
pub struct PrepareOptions {
    outputs: Vec<(usize, Supplied)>,
    row_major: bool,
    stream: Stream,
}

#[derive(Clone, Debug)]
enum Supplied {
    As(Spec),
    Over(usize),
}

impl PrepareOptions {
    /// Dense outputs that overlap no input.
    pub fn new() -> Self {
        Self::default()
    }

    /// The output of this number will have this dtype, shape and strides.
    pub fn output(mut self, output: usize, spec: Spec) -> Self {
        self.outputs.push((output, Supplied::As(spec)));
        self
    }

    /// The output of this number will be written over the input of that number.
    pub fn in_place(mut self, output: usize, input: usize) -> Self {
        self.outputs.push((output, Supplied::Over(input)));
        self
    }

    /// Every output that is not placed otherwise will be row-major, whatever the inputs' order of axes.
    pub fn row_major(mut self) -> Self {
        self.row_major = true;
        self
    }

    /// The caller's stream. If it is being captured into a graph, nothing is tuned and nothing waits for
    /// the GPU.
    pub fn stream(mut self, stream: Stream) -> Self {
        self.stream = stream;
        self
    }

    /// What `shape` gives for the supplied outputs, and for the others as they are wanted. Only a first trace tells
    /// their shapes.
    pub(super) fn lay_out<T>(
        &self,
        supplied: &[Option<&Geometry>],
        shape: impl Fn(&[Option<&Geometry>]) -> Result<T>,
        outputs: impl Fn(&T) -> &[Geometry],
    ) -> Result<T> {
        let first = shape(supplied)?;
        let given = |number: usize| supplied.get(number).copied().flatten();
        let made = outputs(&first).iter().enumerate();
        if !self.row_major
            || made.clone().all(|(number, made)| given(number).is_some() || made.is_row_major())
        {
            return Ok(first);
        }
        let wanted = made.map(|(number, made)| {
            given(number)
                .map_or_else(|| Geometry::dense(made.dtype(), made.shape()), |given| Ok(given.clone()))
        });
        shape(&wanted.collect::<Result<Vec<_>, _>>()?.iter().map(Some).collect::<Vec<_>>())
    }

    pub(super) fn places<'a>(&'a self, inputs: &'a [Spec]) -> Result<Places<'a>> {
        // The function's own count is known only after tracing, which refuses anything beyond it.
        const MOST_OUTPUTS: usize = 1 << 20;

        let (mut supplied, mut in_place) = (Vec::<Option<&Geometry>>::new(), Vec::new());
        let tensors_before: Vec<usize> = inputs
            .iter()
            .scan(0, |count, spec| Some(mem::replace(count, *count + usize::from(!spec.is_scalar()))))
            .collect();
        // The output that last went over each input tensor.
        let mut takers = HashMap::new();
        for &(output, ref how) in &self.outputs {
            ensure!(output < MOST_OUTPUTS, Argument, "the function has no output {output}");
            let (spec, over) = match *how {
                Supplied::As(ref spec) => (spec, None),
                Supplied::Over(input) => {
                    ensure!(
                        input < inputs.len(),
                        Argument,
                        "output {output} cannot go over input {input}: there are {}",
                        inputs.len()
                    );
                    (&inputs[input], Some(tensors_before[input]))
                }
            };
            let Operand::Tensor(geometry) = spec.operand() else {
                bail!(Argument, "output {output} must be a tensor, and not a run-time scalar");
            };
            if let Some(other) = over.and_then(|input| takers.insert(input, output))
                && other != output
                && in_place[other] == over
            {
                bail!(Argument, "output {output} goes over the same input as another output");
            }
            supplied.resize(supplied.len().max(output + 1), None);
            in_place.resize(supplied.len(), None);
            (supplied[output], in_place[output]) = (Some(geometry), over);
        }
        Ok(Places { supplied, in_place })
    }
}

/// Where each output goes, up to the last one that the caller has placed.
pub(super) struct Places<'a> {
    pub supplied: Vec<Option<&'a Geometry>>,
    /// The number of the input tensor that it goes over.
    pub in_place: Vec<Option<usize>>,
}

/// What [`Prepared::run_raw`] may be given beyond its tensors and scalars.
#[derive(Clone, Copy, Debug, Default)]
pub struct RunOptions {
    stream: Stream,
    scratch: Option<(usize, usize)>,
    on_fault: Option<OnFault>,
    key: Option<u64>,
    openmp: bool,
}

impl RunOptions {
    /// The device's own stream, and scratch memory from its pool.
    pub fn new() -> Self {
        Self::default()
    }

    /// Queues the run on this stream.
    pub fn stream(mut self, stream: Stream) -> Self {
        self.stream = stream;
        self
    }

    /// Chooses what a GPU does about a fault in the data. The same kernels serve either choice.
    pub fn on_fault(mut self, on_fault: OnFault) -> Self {
        self.on_fault = Some(on_fault);
        self
    }

    /// The key of the random draws that name none, such as one from [`Device::next_key`]. Runs with one key draw the
    /// same numbers, and so do the replays of a captured run.
    pub fn key(mut self, key: u64) -> Self {
        self.key = Some(key);
        self
    }

    /// Runs a CPU's kernels on the calling thread's OpenMP team, if the process has such a runtime. A host that uses OpenMP
    /// itself should ask for this, since its threads spin between its operations and leave no core to hotfuse's own.
    pub fn openmp(mut self, openmp: bool) -> Self {
        self.openmp = openmp;
        self
    }

    /// Uses this device memory as scratch: at least [`Prepared::scratch_bytes`], aligned to 256 bytes.
    pub fn scratch(mut self, memory: *mut u8, bytes: usize) -> Self {
        self.scratch = Some((memory.expose_provenance(), bytes));
        self
    }
}

/// A function that is compiled for inputs of fixed dtypes, shapes and strides, and keeps its kernels loaded.
///
/// A run hashes and allocates nothing. It checks alignment and overlap, and where they are not as
/// prepared, the first such run plans for them too. It expects outputs apart from the inputs unless
/// declared in place, tensors aligned to 16 bytes on a GPU, and outputs of 2 MiB or more aligned to 32
/// bytes on a CPU.
#[derive(Clone)]
pub struct Prepared {
    device: Device,
    call: Arc<Call>,
    inputs: Vec<Spec>,
    outputs: Vec<Spec>,
    needs: Needs,
    takes_key: bool,
}

impl DynFunction {
    /// Traces, plans and compiles for these inputs, with dense outputs.
    pub fn prepare(&self, device: &Device, inputs: &[Spec]) -> Result<Prepared> {
        self.prepare_with(device, inputs, &PrepareOptions::new())
    }

    /// As [`prepare`](Self::prepare), for outputs that the caller lays out or writes in place.
    pub fn prepare_with(
        &self,
        device: &Device,
        inputs: &[Spec],
        options: &PrepareOptions,
    ) -> Result<Prepared> {
        let Places { supplied, in_place } = options.places(inputs)?;
        let operands: Vec<_> = inputs.iter().map(Spec::operand).collect();
        let find = |outputs: &[Option<&Geometry>]| self.find(device, &operands, outputs);
        let call = options.lay_out(&supplied, find, |call| &call.shaped.outputs)?;
        let needs = device.engine().prepare(&call, &in_place, options.stream.0)?;
        let outputs = call.shaped.outputs.iter().cloned().map(Spec::of).collect();
        let takes_key = takes_key(&call, inputs.iter().filter(|spec| spec.is_scalar()).count());
        Ok(Prepared { device: device.clone(), call, inputs: inputs.into(), outputs, needs, takes_key })
    }
}

/// The outputs in place that would first go to scratch memory, and so cost a copy. Nothing is compiled.
pub fn delayed_outputs(
    function: &DynFunction,
    device: &Device,
    inputs: &[Spec],
    options: &PrepareOptions,
) -> Result<Vec<usize>> {
    let Places { supplied, in_place } = options.places(inputs)?;
    let call = function.find(device, &inputs.iter().map(Spec::operand).collect::<Vec<_>>(), &supplied)?;
    Ok(device.engine().delayed(&call.shaped.problem_in_place(&in_place))?)
}

impl Prepared {
    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The inputs that it was prepared for.
    pub fn inputs(&self) -> &[Spec] {
        &self.inputs
    }

    /// Each output's dtype, shape and strides.
    pub fn outputs(&self) -> &[Spec] {
        &self.outputs
    }

    /// Whether a run takes a [key](RunOptions::key), since its function has a random draw that names none.
    pub fn takes_key(&self) -> bool {
        self.takes_key
    }

    /// The scratch memory that a run needs. One whose alignment or overlap is not as prepared may need
    /// more, which it takes from the device's pool.
    pub fn scratch_bytes(&self) -> usize {
        self.needs.scratch_bytes
    }

    /// The number of kernels that a run launches.
    pub fn launches(&self) -> usize {
        self.needs.launches
    }

    /// Whether its kernels check their data, so that a run may meet [a fault](crate::ErrorKind::Data).
    pub fn checks_data(&self) -> bool {
        let Traced { graph, outputs, .. } = &self.call.shaped.program.traced;
        let live = graph.live(outputs.iter().copied());
        let is_made = |check: &Check| check.is_required || self.device.is_host();
        graph.ids().any(|id| live[id.index()] && matches!(&graph[id].op, Op::Check(check) if is_made(check)))
    }

    /// Refuses the run-time scalars that a run would refuse, and runs nothing.
    pub fn check_scalars(&self, scalars: &[Scalar]) -> Result<()> {
        let (given, prepared) = (scalars.len(), self.inputs.iter().filter(|spec| spec.is_scalar()).count());
        ensure!(given == prepared, Argument, "the call was prepared for {prepared} scalars, but got {given}");
        let mut bits = Bits::new();
        self.push_bits(scalars, &mut bits)?;
        bits.extend(self.takes_key.then_some(0));
        self.call.shaped.program.preconditions.test(&bits).map_err(|it| Error::new(ErrorKind::Argument, it))
    }

    #[inline(always)]
    fn push_bits(&self, scalars: &[Scalar], bits: &mut Bits) -> Result<()> {
        for (index, (scalar, &dtype)) in scalars.iter().zip(&self.call.shaped.scalars).enumerate() {
            let given = scalar.dtype();
            ensure!(given.to_ir() == dtype, DType, "scalar {index} was prepared as {dtype}, but is {given}");
        }
        scalars.iter().for_each(|scalar| bits.push(scalar.to_ir().bits()));
        Ok(())
    }

    /// Runs on tensors or views that are laid out as prepared. They may overlap as in
    /// [`DynFunction::call_into`].
    pub fn run(&self, inputs: &[Arg<'_>], outputs: &[Arg<'_>]) -> Result<()> {
        check("input", &self.inputs, inputs)?;
        check("output", &self.outputs, outputs)?;
        for (index, output) in outputs.iter().enumerate() {
            output.output(index)?;
        }
        // SAFETY: the call is this device's, and the arguments were just checked against its signature.
        unsafe { run(&self.device, &self.call, inputs, Destination::Supplied(outputs), Manner::USUAL) }
    }

    /// Runs on the caller's memory. `tensors` and `scalars` are the inputs of each kind, in their order.
    /// A tensor's pointer is to its element whose coordinates are all zero.
    ///
    /// On a GPU this only queues kernels, and may be captured in a CUDA graph. Kernels that a graph has
    /// captured stay loaded until the process ends. On a host's stream, each random draw needs a `key` of its own,
    /// or else the run [one for all](RunOptions::key).
    ///
    /// # Safety
    /// - Each pointer must be to a tensor of the prepared dtype, shape and strides in this device's
    ///   memory, within one allocation from its lowest element to its highest. An empty tensor's is ignored.
    /// - Inputs must be initialised, in the stream's order. Outputs and scratch must be writable.
    /// - Until the run is done (on a GPU, until the stream has passed it, and for each replay of a graph),
    ///   all this memory must stay allocated, nothing else may write to it, and nothing else may read the
    ///   outputs or the scratch. The scratch must overlap no tensor.
    pub unsafe fn run_raw(
        &self,
        tensors: &[*const u8],
        scalars: &[Scalar],
        outputs: &[*mut u8],
        options: &RunOptions,
    ) -> Result<()> {
        let mut bits = Bits::new();
        self.push_bits(scalars, &mut bits)?;
        if let Some((_, bytes)) = options.scratch {
            let needed = self.needs.scratch_bytes;
            ensure!(
                bytes >= needed,
                Argument,
                "the call needs {needed} bytes of scratch memory, but got {bytes}"
            );
        }
        if self.takes_key {
            ensure!(
                options.key.is_some() || self.device.is_host() || options.stream == Stream::default(),
                Argument,
                "a host's stream may be captured, and each replay would then draw the same numbers: give each draw \
                 a `key`, from a tensor that changes between runs"
            );
            bits.push(options.key.unwrap_or_else(|| self.device.next_key()));
        }
        tensors.iter().for_each(|pointer| _ = pointer.expose_provenance());
        outputs.iter().for_each(|pointer| _ = pointer.expose_provenance());
        // SAFETY: a thin pointer is laid out as its address is.
        let (inputs, outputs) = unsafe {
            let inputs = slice::from_raw_parts(tensors.as_ptr().cast::<usize>(), tensors.len());
            (inputs, slice::from_raw_parts(outputs.as_ptr().cast::<usize>(), outputs.len()))
        };
        let RunOptions { stream: Stream(stream), scratch, on_fault, .. } = *options;
        let on_fault = match (on_fault, stream) {
            (Some(OnFault::Report), _) | (None, backend::Stream::Own) => backend::OnFault::Report,
            _ => backend::OnFault::Assert,
        };
        let bindings =
            Bindings { inputs, outputs, scalars: &bits, scratch, stream, on_fault, openmp: options.openmp };
        // SAFETY: the caller's promise.
        Ok(unsafe { self.device.engine().run(&self.call, &bindings) }?)
    }

    pub(super) fn call(&self) -> &Call {
        &self.call
    }
}

fn check(role: &str, specs: &[Spec], args: &[Arg<'_>]) -> Result<()> {
    ensure!(
        specs.len() == args.len(),
        Argument,
        "the call was prepared for {} {role}s, but got {}",
        specs.len(),
        args.len()
    );
    for (index, (spec, arg)) in specs.iter().zip(args).enumerate() {
        let same = match (spec.operand(), arg.operand()) {
            (Operand::Tensor(prepared), Operand::Tensor(given)) => prepared.coincides_with(given),
            (Operand::Scalar(prepared), Operand::Scalar(given)) => prepared == given,
            _ => false,
        };
        ensure!(same, Argument, "{role} {index} was prepared as {spec}, but is {}", arg.operand());
    }
    Ok(())
}

impl fmt::Debug for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Prepared");
        fields.field("device", &self.device).field("inputs", &self.inputs).field("outputs", &self.outputs);
        fields.finish_non_exhaustive()
    }
}
