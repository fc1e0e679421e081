//! Writes GPU programs by hand, for tests of the emitter alone.

use hotfuse_ir::loops::{Address, Buffer, Combine, Inst, Load, Program, Reg, Stmt, Store, Type};
use hotfuse_ir::{DType, Scalar, ScalarOp};

/// A program that is being written.
pub struct Builder {
    pub program: Program,
}

impl Builder {
    pub fn new(lanes: u32, cluster: u32) -> Self {
        Self { program: Program { lanes, cluster, ..Program::default() } }
    }

    pub fn buffer(&mut self, dtype: DType, written: bool) -> usize {
        self.program.buffers.push(Buffer { dtype, written, read_whole: false });
        self.program.buffers.len() - 1
    }

    pub fn dtype(&self, reg: Reg) -> DType {
        self.program.type_of(reg).dtype
    }

    pub fn register(&mut self, dtype: DType) -> Reg {
        self.program.registers.push(Type { dtype, vector: false });
        Reg(self.program.registers.len() as u32 - 1)
    }

    pub fn push(&mut self, stmt: Stmt) {
        self.program.body.push(stmt);
    }

    pub fn define(&mut self, dtype: DType, inst: Inst) -> Reg {
        let reg = self.register(dtype);
        self.push(Stmt::Let(reg, inst));
        reg
    }

    pub fn constant(&mut self, value: Scalar) -> Reg {
        self.define(value.dtype(), Inst::Const(value))
    }

    pub fn index(&mut self, value: i64) -> Reg {
        self.constant(Scalar::int(DType::I32, value))
    }

    pub fn apply(&mut self, op: ScalarOp, operands: &[Reg]) -> Reg {
        let dtype = op.result(self.dtype(operands[operands.len() - 1]));
        self.define(dtype, Inst::Apply(op, operands.into()))
    }

    /// `a * factor + b`, on indices.
    pub fn affine(&mut self, a: Reg, factor: i64, b: Reg) -> Reg {
        let factor = self.index(factor);
        let product = self.apply(ScalarOp::Mul, &[a, factor]);
        self.apply(ScalarOp::Add, &[product, b])
    }

    /// The thread's number in the launch, times `run`.
    pub fn thread(&mut self, run: u32) -> Reg {
        let (block, lane) = (self.define(DType::I32, Inst::Block), self.define(DType::I32, Inst::Lane));
        let thread = self.affine(block, self.program.lanes.into(), lane);
        let zero = self.index(0);
        self.affine(thread, run.into(), zero)
    }

    pub fn load(&mut self, from: Address, when: Option<Reg>, clip: Option<[Reg; 2]>) -> Reg {
        self.define(self.program.buffers[from.buffer].dtype, Inst::Load(Load { from, when, clip }))
    }

    pub fn elements(&mut self, run: Reg, len: u32) -> Vec<Reg> {
        match len {
            1 => vec![run],
            _ => (0..len).map(|k| self.define(self.dtype(run), Inst::Element(run, k))).collect(),
        }
    }

    pub fn store(&mut self, to: Address, values: &[Reg], when: Option<Reg>) {
        self.push(Stmt::Store(Store { to, values: values.into(), when, lanes: None, streams: false }));
    }

    pub fn combine(&mut self, values: &[(ScalarOp, Reg)], lane_bits: u32, cluster: bool) -> Vec<Reg> {
        let results: Vec<Reg> = values.iter().map(|&(_, value)| self.register(self.dtype(value))).collect();
        let values = values.into();
        self.push(Stmt::Combine(Combine {
            results: results.clone(),
            values,
            lane_bits,
            agreeing: 0,
            cluster,
            breadth: results.len() as u32,
        }));
        results
    }

    /// The statements that `write` adds, taken out of the program.
    pub fn nested(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.program.body);
        write(self);
        std::mem::replace(&mut self.program.body, outer)
    }

    /// A loop that counts up to `count`.
    pub fn repeat(&mut self, count: i64, write: impl FnOnce(&mut Self, Reg)) {
        let [start, end, step] = [0, count, 1].map(|value| self.index(value));
        let counter = self.register(DType::I32);
        let body = self.nested(|builder| write(builder, counter));
        self.push(Stmt::For { counter, start, end, step, body });
    }
}

/// The place of a thread's run.
pub fn at(buffer: usize, index: Reg, offset: i64, run: u32) -> Address {
    Address { offset, run, ..Address::of(buffer, index) }
}
