//! A GPU program that is written by hand, with its data and the check of its results.

use hotfuse_compiler::collectives;
use hotfuse_ir::launch::{Arg, Launch, Role, Slot};
use hotfuse_ir::loops::{Program, Reg};
use hotfuse_ir::problem::Layout;
use hotfuse_ir::target::{Gpu, Target};
use hotfuse_ir::{DType, Scalar};

use crate::builder::{Builder, at};
use crate::interpret;
use crate::memory::Memory;

pub const TARGET: Target = Target::Gpu(Gpu::typical(90));

/// A program with the memory that it runs on.
pub struct Sample {
    pub code: Builder,
    pub memory: Memory,
    slots: Vec<Slot>,
    pub args: Vec<Arg>,
    blocks: u64,
    /// The error that each output may have, in units of its epsilon.
    ulps: Vec<f64>,
}

impl Sample {
    pub fn new(blocks: u64, lanes: u32, cluster: u32) -> Self {
        let code = Builder::new(lanes, cluster);
        Self { code, memory: Memory::default(), slots: vec![], args: vec![], blocks, ulps: vec![] }
    }

    pub fn threads(&self) -> u64 {
        self.blocks * u64::from(self.code.program.lanes)
    }

    /// A buffer of values, whose first lies `skew` elements past an aligned address.
    pub fn input(&mut self, values: &[Scalar], skew: u32) -> usize {
        let (dtype, shape) = (values[0].dtype(), [values.len() as u64]);
        let layout = Layout { misalignment: skew * dtype.bytes() as u32, ..Layout::dense(&shape) };
        let region = self.memory.place(dtype, &shape, &layout);
        for (address, &value) in region.addresses(dtype, &shape, &layout).into_iter().zip(values) {
            self.memory.write(address, value);
        }
        self.slots.push(Slot::Input(self.memory.inputs.len()));
        self.memory.inputs.push(region);
        self.code.buffer(dtype, false)
    }

    /// Each thread's own value.
    pub fn operand(&mut self, value: impl FnMut(u64) -> Scalar) -> Reg {
        let buffer = self.input(&(0..self.threads()).map(value).collect::<Vec<_>>(), 0);
        let index = self.code.thread(1);
        self.code.load(at(buffer, index, 0, 1), None, None)
    }

    /// Stores a run for each thread to a buffer of its own.
    pub fn result(&mut self, values: &[Reg], when: Option<Reg>, ulps: f64) {
        let (dtype, run) = (self.code.dtype(values[0]), values.len() as u32);
        let shape = [self.threads() * u64::from(run)];
        let region = self.memory.place(dtype, &shape, &Layout::dense(&shape));
        self.slots.push(Slot::Output(self.memory.outputs.len()));
        self.memory.outputs.push(region);
        self.ulps.push(ulps);
        let (buffer, index) = (self.code.buffer(dtype, true), self.code.thread(run));
        self.code.store(at(buffer, index, 0, run), values, when);
    }

    /// The program as an emitter gets it.
    pub fn program(&self) -> Program {
        collectives::expand(self.code.program.clone(), TARGET.capabilities())
    }

    pub fn launch(&self, program: Program) -> [Launch; 1] {
        [Launch {
            role: Role::Computes,
            program,
            blocks: self.blocks,
            buffers: self.slots.clone(),
            args: self.args.clone(),
            scratch_bytes: 0,
            bytes_read: 0,
            bytes_written: 0,
            work: 0,
            course: None,
            schedule: "by hand".into(),
            formulas: Default::default(),
        }]
    }

    /// Checks what `run` leaves in memory against the interpreter, which takes the program as it was written.
    pub fn check(&self, name: &str, run: impl FnOnce(&[Launch], &mut Memory) -> Result<(), String>) {
        let launch = self.launch(self.program());
        let mut expected = self.memory.with_scratch(&launch);
        let mut actual = expected.clone();
        interpret::run(&self.launch(self.code.program.clone()), &TARGET, &mut expected).unwrap();
        run(&launch, &mut actual).unwrap_or_else(|fault| panic!("{name}: {fault}"));
        let written = self.code.program.buffers.iter().filter(|buffer| buffer.written);
        for (output, (buffer, region)) in written.zip(&self.memory.outputs).enumerate() {
            let epsilon = if buffer.dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
            for (i, address) in region.bytes.clone().step_by(buffer.dtype.bytes() as usize).enumerate() {
                let (got, wanted) =
                    (actual.read(address, buffer.dtype), expected.read(address, buffer.dtype));
                let (a, b, ulps) = (got.to_f64(), wanted.to_f64(), self.ulps[output]);
                let near =
                    ulps > 0.0 && (a - b).abs() <= ulps * epsilon * b.abs() + f64::from(f32::MIN_POSITIVE);
                assert!(
                    got == wanted || (a.is_nan() && b.is_nan()) || near,
                    "{name}: element {i} of output {output} is {got:?}, not {wanted:?}"
                );
            }
        }
    }
}
