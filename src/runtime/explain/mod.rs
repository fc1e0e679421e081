//! What a call would launch, found with nothing compiled and nothing allocated.

mod render;

use hotfuse_ir::launch::{Launch, Slot};
use hotfuse_ir::problem::Problem;
use hotfuse_ir::target::{self, Gpu};
use hotfuse_jit::call::{Shaped, Signature};
use hotfuse_jit::plan::Outline;
use hotfuse_jit::schedule;

use super::function::for_engine;
use crate::error::ensure;
use crate::{Device, DynFunction, Result, Spec};

/// What to explain a function for: a device, or a GPU that need not be present.
#[derive(Clone, Debug)]
pub struct Target(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Device(Device),
    Described(Gpu),
}

impl Target {
    /// A device, with the tuning results that it would use.
    pub fn of(device: &Device) -> Self {
        Self(Kind::Device(device.clone()))
    }

    /// A typical GPU of this compute capability, such as 90 for `sm_90`.
    pub fn cuda(arch: u32) -> Result<Self> {
        ensure!(
            (75..1000).contains(&arch),
            Unsupported,
            "sm_{arch} is not supported: GPUs from sm_75 on are"
        );
        Ok(Self(Kind::Described(Gpu::typical(arch))))
    }
}

/// A function's plan. It displays as a report for people.
#[derive(Clone, Debug)]
pub struct Explanation {
    target: target::Target,
    /// The name and the description of each input tensor, and of each output.
    inputs: Vec<(String, Spec)>,
    outputs: Vec<(String, Spec)>,
    launches: Vec<LaunchInfo>,
    cuts: Vec<CutInfo>,
}

/// One launch of a plan.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaunchInfo {
    /// How its work is divided, for people to read.
    pub schedule: String,
    /// The operations that went into it.
    pub operations: Vec<String>,
    /// Whether it only finishes the reductions of the launch before it.
    pub finishes: bool,
    /// The bytes that it reads, with each element counted once.
    pub bytes_read: u64,
    /// The bytes that it writes.
    pub bytes_written: u64,
    /// The number of a GPU's blocks, or of a CPU's tasks.
    pub blocks: u64,
    /// The threads of a block, or the lanes of a task.
    pub lanes: u32,
    launch: Launch,
}

/// A place where fusion stopped, so that a value goes through memory.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CutInfo {
    /// The value's operation, dtype and shape.
    pub value: String,
    /// Why.
    pub reason: String,
}

impl DynFunction {
    /// The plan for these inputs, when they are aligned and the outputs are new.
    pub fn explain(&self, target: &Target, inputs: &[Spec]) -> Result<Explanation> {
        let operands: Vec<_> = inputs.iter().map(Spec::operand).collect();
        let traced = self.trace(&operands)?;
        let signature = Signature { function: 0, inputs: &operands, outputs: &[] };
        let shaped = Shaped::new(&signature, for_engine(traced.clone()))?;
        let (target, outline) = match &target.0 {
            Kind::Device(device) => (device.engine().target()?, device.engine().outline(&shaped.problem)?),
            Kind::Described(gpu) => {
                let target = target::Target::Gpu(*gpu);
                (target, Outline::new(&shaped.problem, &target, |kernel| schedule::choose(kernel, &target)))
            }
        };

        let mut launches = Vec::new();
        for (kernel, lowered) in outline.kernels {
            launches.extend(lowered.into_iter().enumerate().map(|(index, launch)| LaunchInfo {
                schedule: launch.schedule.clone(),
                operations: if index == 0 { traced.operations(&kernel.nodes) } else { Vec::new() },
                finishes: index > 0,
                bytes_read: launch.bytes_read,
                bytes_written: launch.bytes_written,
                blocks: launch.blocks,
                lanes: launch.program.lanes,
                launch,
            }));
        }
        let cuts = outline.cuts.iter().map(|cut| {
            let node = &traced.graph[cut.node];
            let operation = traced.operations(&[cut.node]).pop().unwrap_or_else(|| "a value".into());
            CutInfo {
                value: format!("{operation} ({}{:?})", node.dtype, &node.shape[..]),
                reason: cut.reason.to_string(),
            }
        });
        let named = |names: &[String], role: &str, (index, spec): (usize, Spec)| {
            (names.get(index).cloned().unwrap_or_else(|| format!("{role} {index}")), spec)
        };
        let tensors = inputs.iter().cloned().enumerate().filter(|(_, spec)| !spec.is_scalar());
        let outputs = shaped.outputs.into_iter().map(Spec::of).enumerate();
        Ok(Explanation {
            target,
            inputs: tensors.map(|input| named(self.input_names(), "input", input)).collect(),
            outputs: outputs.map(|output| named(self.output_names(), "output", output)).collect(),
            launches,
            cuts: cuts.collect(),
        })
    }
}

/// What the compiler is given for these inputs, when they are aligned and the outputs are new.
pub fn problem(function: &DynFunction, inputs: &[Spec]) -> Result<Problem> {
    let operands: Vec<_> = inputs.iter().map(Spec::operand).collect();
    let signature = Signature { function: 0, inputs: &operands, outputs: &[] };
    Ok(Shaped::new(&signature, for_engine(function.trace(&operands)?))?.problem)
}

impl Explanation {
    /// The launches, in order.
    pub fn launches(&self) -> &[LaunchInfo] {
        &self.launches
    }

    /// Where fusion stopped, and why.
    pub fn cuts(&self) -> &[CutInfo] {
        &self.cuts
    }

    /// Each output's dtype, shape and strides.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &Spec> {
        self.outputs.iter().map(|(_, spec)| spec)
    }

    /// The scratch memory that a call needs.
    pub fn scratch_bytes(&self) -> u64 {
        self.launches.iter().map(|info| info.launch.scratch_bytes).max().unwrap_or(0)
    }

    /// The width of a CPU's vectors, in bits.
    pub fn vector_bits(&self) -> Option<u32> {
        if let target::Target::Cpu(cpu) = self.target { Some(8 * cpu.vector_bytes) } else { None }
    }

    /// The CUDA source or the Cranelift IR of each launch.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = String> {
        self.launches.iter().map(|info| hotfuse_jit::plan::source(&info.launch.program, &self.target))
    }

    /// All of [`sources`](Self::sources), one after another.
    pub fn source(&self) -> String {
        self.sources().collect::<Vec<_>>().join("\n")
    }

    fn name_of(&self, slot: Slot) -> &str {
        match slot {
            Slot::Input(input) => &self.inputs[input].0,
            Slot::Output(output) => &self.outputs[output].0,
            Slot::Scratch(_) => "scratch",
        }
    }
}

impl LaunchInfo {
    /// Each piece of memory that it touches, and whether it writes there.
    fn accesses(&self) -> impl Iterator<Item = (Slot, bool)> {
        self.launch
            .buffers
            .iter()
            .zip(&self.launch.program.buffers)
            .map(|(&slot, buffer)| (slot, buffer.written))
    }
}
