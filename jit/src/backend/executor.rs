//! Running a compiled plan: what a run is given, and the part of a device that launches it.

use hotfuse_ir::fault::Fault;
use hotfuse_ir::launch::{Arg, Slot};
use smallvec::SmallVec;

use crate::plan::{CompiledPlan, Step};
use crate::{Error, Result};

/// Launches plans. The provided methods are those of a device whose runs are over when they return.
pub trait Executor {
    /// Launches a plan of this device's.
    ///
    /// # Safety
    /// The bindings must be valid memory of this device, laid out as the plan was made for, that
    /// nothing else writes (nor, for outputs and scratch, reads) until the launches are done.
    unsafe fn run(&self, plan: &CompiledPlan, bindings: &Bindings<'_>) -> Result<()>;

    /// Whether the stream is being captured into a graph.
    fn is_capturing(&self, _stream: Stream) -> bool {
        false
    }

    /// Waits for all that was queued on the device's own stream.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// Returns the first fault that finished launches have reported since the last one was taken. It never waits.
    fn take_fault(&self) -> Result<()> {
        Ok(())
    }
}

/// Where a GPU's launches are queued. Other devices run them at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stream {
    /// The device's own stream, which orders all that happens to its [`Buffer`](super::Buffer)s.
    #[default]
    Own,
    /// A `CUstream` of the caller's.
    Caller(usize),
    /// The stream of [`Timer::time`](super::Timer::time), whose graph is gone before that returns.
    Timer(usize),
}

/// What a run does when a check of its data fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFault {
    /// The host returns the first fault. A GPU keeps it for [`Executor::take_fault`].
    #[default]
    Report,
    /// A GPU prints the fault and fails an assertion, which ruins its context. The host reports it.
    Assert,
    /// Nothing, for made-up data.
    Ignore,
}

/// The memory and the numbers of one run.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bindings<'a> {
    /// The address of each input's element whose coordinates are all zero.
    pub inputs: &'a [usize],
    /// The same, of each output.
    pub outputs: &'a [usize],
    /// The bits of each run-time scalar.
    pub scalars: &'a [u64],
    /// The address and the size of scratch memory that the caller brings.
    pub scratch: Option<(usize, usize)>,
    /// Where to queue the launches.
    pub stream: Stream,
    /// What to do about a fault in the data.
    pub on_fault: OnFault,
    /// Whether a CPU's launches may run on the caller's OpenMP team.
    pub openmp: bool,
}

impl Bindings<'_> {
    /// The caller's scratch memory, if it is enough for the plan.
    pub fn scratch_for(&self, plan: &CompiledPlan) -> Option<usize> {
        match self.scratch {
            Some((address, bytes)) if bytes >= plan.scratch_bytes => Some(address),
            _ => (plan.scratch_bytes == 0).then_some(0),
        }
    }

    /// The outcome of a run on the host that is complete, and perhaps met a fault.
    pub fn outcome(&self, fault: Option<Fault>) -> Result<()> {
        fault.filter(|_| self.on_fault != OnFault::Ignore).map_or(Ok(()), |fault| Err(Error::Data(fault)))
    }

    /// Calls `launch` with each step's place in the plan, the step, and its parameters. `faults` gives the
    /// address of [`Slot::Faults`].
    pub fn for_each_step(
        &self,
        plan: &CompiledPlan,
        scratch: usize,
        faults: impl Fn() -> u64,
        mut launch: impl FnMut(usize, &Step, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let (mut few, mut many) = ([0; 16], SmallVec::<[u64; 512]>::new());
        for (index, step) in plan.steps.iter().enumerate() {
            let addresses = step.buffers.iter().map(|slot| match *slot {
                Slot::Input(input) => self.inputs[input] as u64,
                Slot::Output(output) => self.outputs[output] as u64,
                Slot::Scratch(offset) => scratch as u64 + offset,
                Slot::Faults => faults(),
            });
            let numbers = step.args.iter().map(|arg| match *arg {
                Arg::Fixed(value) => value as u64,
                Arg::Param(scalar) => self.scalars[scalar],
            });
            // Room that is already there is filled in far fewer instructions than pushing takes.
            let count = step.buffers.len() + step.args.len();
            let words = few.get_mut(..count).unwrap_or_else(|| {
                many.resize(count, 0);
                &mut many
            });
            let (first, second) = words.split_at_mut(step.buffers.len());
            first.iter_mut().zip(addresses).for_each(|(word, address)| *word = address);
            second.iter_mut().zip(numbers).for_each(|(word, number)| *word = number);
            launch(index, step, words)?;
        }
        Ok(())
    }
}
