//! What a kind of device does for the engine: compile, launch, hold memory and keep time.

use std::ptr;
use std::time::{Duration, Instant};

use hotfuse_ir::fault::Fault;
use hotfuse_ir::launch::{Arg, Slot};
use hotfuse_ir::loops::Program;
use hotfuse_ir::target::Target;
use smallvec::SmallVec;

use crate::host::HostBuffer;
use crate::plan::{Code, CompiledPlan, Step};
use crate::{Error, Result};

/// Where a GPU's launches are queued. Other devices run them at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stream {
    /// The device's own stream, which orders all that happens to its [`Buffer`]s.
    #[default]
    Own,
    /// A `CUstream` of the caller's.
    Caller(usize),
    /// The stream of [`Backend::time`], whose graph is gone before that returns.
    Timer(usize),
}

/// What a run does when a check of its data fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFault {
    /// The host returns the first fault. A GPU keeps it for [`Backend::take_fault`].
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

/// Uninitialised memory of a device, aligned as scratch memory must be.
pub enum Buffer {
    /// In the host's memory.
    Host(HostBuffer),
    /// In a GPU's.
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::DeviceBuffer),
}

impl Buffer {
    /// The first byte's address.
    pub fn address(&self) -> usize {
        match self {
            Self::Host(buffer) => buffer.address(),
            #[cfg(feature = "cuda")]
            Self::Cuda(buffer) => buffer.address(),
        }
    }
}

/// Runs one call on the set of buffers of this number, on this stream.
pub type Timed<'a> = dyn FnMut(usize, Stream) -> Result<()> + 'a;

/// A device. The provided methods are those of one that works in the host's memory.
pub trait Backend: Send + Sync {
    /// The model's name, under which tuning results are stored.
    fn model(&self) -> &str;

    /// What to plan for. The reference interpreter has no plans.
    fn target(&self) -> Option<Target>;

    /// Compiles a program, or loads it from the disk cache.
    fn compile(&self, program: &Program) -> Result<Code>;

    /// Launches a plan of this device's.
    ///
    /// # Safety
    /// The bindings must be valid memory of this device, laid out as the plan was made for, that
    /// nothing else writes (nor, for outputs and scratch, reads) until the launches are done.
    unsafe fn run(&self, plan: &CompiledPlan, bindings: &Bindings<'_>) -> Result<()>;

    /// The time of a plain copy that moves `bytes`, half read and half written.
    fn copy_time(&self, bytes: usize) -> Result<Duration>;

    /// Whether the stream is being captured into a graph.
    fn is_capturing(&self, _stream: Stream) -> bool {
        false
    }

    /// Frees the code of dropped kernels, where that had to wait. It may wait for the device.
    fn collect(&self) {}

    /// Waits for all that was queued on the device's own stream.
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    /// Returns the first fault that finished launches have reported since the last one was taken. It never waits.
    fn take_fault(&self) -> Result<()> {
        Ok(())
    }

    /// Allocates memory.
    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        HostBuffer::new(bytes).map(Buffer::Host)
    }

    /// Sets memory to zero.
    ///
    /// # Safety
    /// The range must be memory of this device that nothing else uses meanwhile.
    unsafe fn zero(&self, to: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::write_bytes(to as *mut u8, 0, bytes) };
        Ok(())
    }

    /// Copies from the host.
    ///
    /// # Safety
    /// As for [`zero`](Self::zero).
    unsafe fn upload(&self, from: &[u8], to: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to as *mut u8, from.len()) };
        Ok(())
    }

    /// Copies to the host, after all that was queued on the device's own stream.
    ///
    /// # Safety
    /// `from` must be this device's memory, which nothing writes meanwhile, and `to` must be writable.
    unsafe fn download(&self, from: usize, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to, bytes) };
        Ok(())
    }

    /// Copies within the device.
    ///
    /// # Safety
    /// As for [`download`](Self::download) and [`zero`](Self::zero). The ranges must be apart.
    unsafe fn copy(&self, from: usize, to: usize, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    /// How many sets of buffers to time a call of `bytes` on.
    fn timing_sets(&self, _bytes: usize) -> usize {
        1
    }

    /// The time of one call: on the host, the best of several after a warm-up.
    fn time(&self, sets: usize, call: &mut Timed<'_>) -> Result<Duration> {
        const LEAST_CALLS: usize = 5;
        const MOST_CALLS: usize = 200;
        // As long as the benchmarks give each peer.
        const ENOUGH: Duration = Duration::from_millis(200);

        (0..sets).try_for_each(|set| call(set, Stream::Own))?;
        let (began, mut best) = (Instant::now(), Duration::MAX);
        for round in 0..MOST_CALLS {
            if round >= LEAST_CALLS && began.elapsed() > ENOUGH {
                break;
            }
            let start = Instant::now();
            call(round % sets, Stream::Own)?;
            best = best.min(start.elapsed());
        }
        Ok(best)
    }
}
