//! What a call would launch, found with nothing compiled and nothing allocated.

mod render;
mod stages;

use std::ops::RangeInclusive;

use hotfuse_compiler::plan::{self, PlannedKernel};
use hotfuse_ir::launch::{Launch, Role, Slot};
use hotfuse_ir::problem::Problem;
use hotfuse_ir::size::Outer;
use hotfuse_ir::target::{self, Gpu};
use hotfuse_jit::call::{Shaped, Signature};
use hotfuse_jit::{Geometry, sync};

pub use self::stages::Stage;
use super::prepared::Places;
use crate::error::ensure;
use crate::trace::{Machine, Traced};
use crate::{Device, DynFunction, PrepareOptions, Result, Spec};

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

    fn machine(&self) -> Machine {
        if let Kind::Device(device) = &self.0 { device.machine() } else { Machine::Gpu }
    }
}

/// A function's plan. It displays as a report for people.
///
/// Plans, and the wording of all the text here, may change from one release to the next.
#[derive(Clone, Debug)]
pub struct Explanation {
    target: target::Target,
    problem: Problem,
    /// The outer sizes that the plan holds for, with the call's as the present one.
    sizes: Outer,
    /// Their launches are in `launches`.
    kernels: Vec<PlannedKernel>,
    /// The name and the description of each input tensor, and of each output.
    inputs: Vec<(String, Spec)>,
    outputs: Vec<(String, Spec)>,
    launches: Vec<LaunchInfo>,
    cuts: Vec<CutInfo>,
}

/// One launch of a plan.
#[derive(Clone, Debug)]
pub struct LaunchInfo {
    launch: Launch,
    operations: Vec<String>,
}

/// A place where fusion stopped, so that a value goes through memory.
#[derive(Clone, Debug)]
pub struct CutInfo {
    value: String,
    reason: String,
}

impl DynFunction {
    /// The plan for these inputs, when they are aligned and the outputs are new.
    pub fn explain(&self, target: &Target, inputs: &[Spec]) -> Result<Explanation> {
        self.explain_with(target, inputs, &PrepareOptions::new())
    }

    /// As [`explain`](Self::explain), for outputs that the caller lays out or writes in place.
    pub fn explain_with(
        &self,
        target: &Target,
        inputs: &[Spec],
        options: &PrepareOptions,
    ) -> Result<Explanation> {
        let Places { supplied, in_place } = options.places(inputs)?;
        let (traced, shaped) = options.lay_out(
            &supplied,
            |outputs| self.shape(inputs, outputs, target.machine()),
            |(_, shaped)| &shaped.outputs,
        )?;
        let problem = shaped.problem_in_place(&in_place);
        let (target, plan, problem) = match &target.0 {
            Kind::Device(device) => (device.engine().target()?, device.engine().explain(&problem)?, problem),
            Kind::Described(gpu) => {
                let target = target::Target::Gpu(*gpu);
                sync::aside(move || Ok((target, plan::by_rules(&problem, &target), problem)))?
            }
        };

        let (sizes, mut kernels, mut launches) = (plan.sizes(), Vec::new(), Vec::new());
        for mut planned in plan.kernels {
            launches.extend(std::mem::take(&mut planned.launches).into_iter().map(|launch| {
                let nodes = if launch.role == Role::Computes { &planned.kernel.nodes[..] } else { &[] };
                LaunchInfo { operations: traced.operations(nodes), launch }
            }));
            kernels.push(planned);
        }
        let cuts = plan.cuts.iter().map(|cut| {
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
            problem,
            sizes,
            kernels,
            inputs: tensors.map(|input| named(self.input_names(), "input", input)).collect(),
            outputs: outputs.map(|output| named(self.output_names(), "output", output)).collect(),
            launches,
            cuts: cuts.collect(),
        })
    }

    /// Traces and lays out a call with no device, and so with no cache.
    fn shape(
        &self,
        inputs: &[Spec],
        outputs: &[Option<&Geometry>],
        machine: Machine,
    ) -> Result<(Traced, Shaped)> {
        let operands: Vec<_> = inputs.iter().map(Spec::operand).collect();
        let traced = self.trace(&operands, machine)?;
        let signature = Signature { function: 0, has_one_body: true, inputs: &operands, outputs };
        let shaped = Shaped::new(&signature, self.for_engine(traced.clone()))?;
        Ok((traced, shaped))
    }
}

/// What a GPU's compiler is given for these inputs, when they are aligned and the outputs are new. A CPU can plan it too.
pub fn problem(function: &DynFunction, inputs: &[Spec]) -> Result<Problem> {
    Ok(function.shape(inputs, &[], Machine::Gpu)?.1.problem())
}

impl Explanation {
    /// The launches, in order.
    pub fn launches(&self) -> &[LaunchInfo] {
        &self.launches
    }

    /// The outer sizes, such as batch sizes, whose calls share this plan. There are none if it is for these inputs alone.
    /// Some plans serve only the [multiples of a number](Self::outer_multiple) among them.
    pub fn outer_sizes(&self) -> Option<RangeInclusive<usize>> {
        let (least, most) = self.sizes.range().into_inner();
        (least < most).then_some(least as usize..=most as usize)
    }

    /// What those sizes must be multiples of. It is 1 unless the plan relies on a tensor's end being aligned.
    pub fn outer_multiple(&self) -> usize {
        self.sizes.divisor() as usize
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

    /// The CUDA source or the Cranelift IR of each launch, one after another.
    pub fn source(&self) -> String {
        let source = |info: &LaunchInfo| hotfuse_jit::source(&info.launch.program, &self.target);
        sync::with_room(|| self.launches.iter().map(source).collect::<Vec<_>>().join("\n"))
    }

    fn name_of(&self, slot: Slot) -> &str {
        match slot {
            Slot::Input(input) => &self.inputs[input].0,
            Slot::Output(output) => &self.outputs[output].0,
            Slot::Scratch(_) => "scratch",
            Slot::Faults => "faults",
        }
    }
}

impl LaunchInfo {
    /// How its work is divided, for people to read.
    pub fn schedule(&self) -> &str {
        &self.launch.schedule
    }

    /// The operations that went into it.
    pub fn operations(&self) -> &[String] {
        &self.operations
    }

    /// The bytes that it reads, with each element counted once.
    pub fn bytes_read(&self) -> u64 {
        self.launch.bytes_read
    }

    /// The bytes that it writes.
    pub fn bytes_written(&self) -> u64 {
        self.launch.bytes_written
    }

    /// Each tensor or piece of scratch memory that it touches, and whether it writes there.
    fn accesses(&self) -> impl Iterator<Item = (Slot, bool)> {
        self.launch
            .buffers
            .iter()
            .zip(self.launch.program.buffers.iter().cycle())
            .map(|(&slot, buffer)| (slot, buffer.written))
            .filter(|&(slot, _)| slot != Slot::Faults)
    }
}

impl CutInfo {
    /// The value's operation, dtype and shape.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// Why fusion stopped there.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}
