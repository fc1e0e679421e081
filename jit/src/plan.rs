//! A plan with the machine code of each launch, ready to run.

use std::any::Any;
use std::sync::Arc;

use hotfuse_ir::course::Course;
use hotfuse_ir::launch::{Arg, Formulas, Launch, Member, Packing, Slot};

use crate::{Error, Result};

/// A compiled program. Dropping it frees the code as soon as no launch can be using it.
pub struct Code {
    /// The bytes of registers that a GPU's compiler moved to memory.
    pub spilled_bytes: u32,
    /// The registers of a GPU's thread, or 0 if they are not known.
    pub registers: u32,
    /// What the back end that compiled it needs to launch it.
    pub loaded: Box<dyn Any + Send + Sync>,
}

impl Code {
    /// The loaded code, for the back end whose type of code this is.
    pub fn loaded<T: Any>(&self) -> Result<&T> {
        self.loaded.downcast_ref().ok_or_else(|| Error::Argument("the plan is for another device".into()))
    }
}

/// Launches that are ready to run, in order.
#[derive(Clone, Default)]
pub struct CompiledPlan {
    /// The launches.
    pub steps: Vec<Step>,
    /// The scratch memory that a run needs.
    pub scratch_bytes: usize,
}

/// What a run needs of a [`Launch`].
#[derive(Clone)]
pub struct Step {
    /// The code, which this keeps loaded.
    pub code: Arc<Code>,
    /// The number of blocks.
    pub blocks: u64,
    /// The lanes of a block.
    pub lanes: u32,
    /// The memory behind each pointer.
    pub buffers: Vec<Slot>,
    /// The value of each argument.
    pub args: Vec<Arg>,
    /// The bytes that it reads and writes.
    pub bytes: u64,
    /// A rough count of its scalar instructions.
    pub work: u64,
    /// The memory that each block touches, if that is known.
    pub course: Option<Course>,
    formulas: Arc<Formulas>,
}

impl Step {
    /// The members, if it is for a list.
    pub fn members(&self) -> &[Member] {
        &self.formulas.members
    }
}

impl CompiledPlan {
    /// Adds launches, each with the code of its program.
    pub fn extend(&mut self, launches: &[Launch], codes: &[Arc<Code>]) {
        for (launch, code) in launches.iter().zip(codes) {
            self.scratch_bytes = self.scratch_bytes.max(launch.scratch_bytes as usize);
            self.steps.push(Step {
                code: code.clone(),
                blocks: launch.blocks,
                lanes: launch.program.lanes,
                buffers: launch.buffers.clone(),
                args: launch.args.clone(),
                bytes: launch.bytes_read.saturating_add(launch.bytes_written),
                work: launch.work,
                course: launch.course.clone(),
                formulas: launch.formulas.clone(),
            });
        }
    }

    /// The same plan at another of the outer sizes that it holds for.
    pub fn at(&self, size: u64) -> Self {
        let packing = Packing::new(self.steps.iter().map(|step| &*step.formulas), size);
        let step = |Step { code, lanes, formulas, .. }: &Step| Step {
            code: code.clone(),
            blocks: formulas.blocks.at(size) as u64,
            lanes: *lanes,
            buffers: packing.buffers(formulas),
            args: formulas.args_at(size),
            bytes: formulas.bytes_read.at(size) as u64 + formulas.bytes_written.at(size) as u64,
            work: formulas.work.at(size) as u64,
            course: formulas.course.as_ref().map(|course| course.at(size)),
            formulas: formulas.clone(),
        };
        Self { steps: self.steps.iter().map(step).collect(), scratch_bytes: packing.bytes as usize }
    }
}
