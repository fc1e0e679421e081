//! Runs hand-built programs at every width and feature level, against `ScalarOp::eval`.

mod accuracy;
mod arm;
mod memory;
mod operations;
mod statements;
mod widening;

use std::sync::OnceLock;

use hotfuse_ir::loops::{Address, Buffer, Inst, Load, Program, Reg, Stmt, Store, Type};
use hotfuse_ir::{DType, Scalar, ScalarOp};
use memmap2::MmapMut;

use super::isa::{self, Isa};
use super::{Code, compile_for};

/// A way to compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Wide,
    /// What follows when widening refuses.
    EightLanes,
    /// Whatever is run in this mode is also compiled for aarch64.
    FourLanes,
    /// On x86-64, nothing newer than SSE2.
    Baseline,
}

impl Mode {
    fn all() -> impl Iterator<Item = Self> {
        let all = [Self::Wide, Self::EightLanes, Self::FourLanes, Self::Baseline];
        all.into_iter().filter(|&mode| mode != Self::Wide || isa::host_widens())
    }

    fn lanes(self) -> usize {
        if matches!(self, Self::Wide | Self::EightLanes) { 8 } else { 4 }
    }

    fn compile(self, program: &Program) -> Code {
        static BASELINE: OnceLock<Isa> = OnceLock::new();
        let baseline = || Isa::new(cranelift_native::builder_with_options(false).unwrap()).unwrap();
        let isa = if self == Self::Baseline { BASELINE.get_or_init(baseline) } else { Isa::host().unwrap() };
        if self == Self::FourLanes {
            arm::check_compiles(program);
        }
        if self == Self::Wide {
            let (function, specials) = super::translate(program, isa.features, true).unwrap();
            let compiled = super::select_instructions(function, isa, true).unwrap();
            super::widen::widen(&compiled, &specials).unwrap();
        }
        compile_for(program, isa, self == Self::Wide).unwrap()
    }
}

/// A program being written.
struct Sketch(Program);

impl Sketch {
    fn new(mode: Mode) -> Self {
        Self(Program { lanes: mode.lanes() as u32, cluster: 1, ..Program::default() })
    }

    fn buffer(&mut self, dtype: DType, written: bool) -> usize {
        self.0.buffers.push(Buffer { dtype, written, read_whole: false });
        self.0.buffers.len() - 1
    }

    fn register(&mut self, dtype: DType, vector: bool) -> Reg {
        self.0.registers.push(Type { dtype, vector });
        Reg(self.0.registers.len() as u32 - 1)
    }

    fn define(&mut self, dtype: DType, vector: bool, inst: Inst) -> Reg {
        let reg = self.register(dtype, vector);
        self.0.body.push(Stmt::Let(reg, inst));
        reg
    }

    fn constant(&mut self, value: Scalar) -> Reg {
        self.define(value.dtype(), false, Inst::Const(value))
    }

    fn index(&mut self, value: i64) -> Reg {
        self.constant(Scalar::int(DType::I64, value))
    }

    fn arg(&mut self, dtype: DType) -> Reg {
        self.0.args.push(dtype);
        self.define(dtype, false, Inst::Arg(self.0.args.len() - 1))
    }

    fn splat(&mut self, scalar: Reg) -> Reg {
        self.define(self.0.type_of(scalar).dtype, true, Inst::Splat(scalar))
    }

    fn apply(&mut self, op: ScalarOp, operands: &[Reg]) -> Reg {
        let last = self.0.type_of(operands[operands.len() - 1]);
        self.define(op.result(last.dtype), last.vector, Inst::Apply(op, operands.into()))
    }

    /// The position of this block's first element, if each block has `len`.
    fn start(&mut self, len: usize) -> Reg {
        let operands = [self.define(DType::I64, false, Inst::Block), self.index(len as i64)];
        self.apply(ScalarOp::Mul, &operands)
    }

    fn address(&mut self, buffer: usize, index: Reg, offset: usize, vector: bool) -> Address {
        Address { offset: offset as i64, stride: vector.then(|| self.index(1)), ..Address::of(buffer, index) }
    }

    fn load(&mut self, buffer: usize, index: Reg, offset: usize, vector: bool) -> Reg {
        let from = self.address(buffer, index, offset, vector);
        self.define(self.0.buffers[buffer].dtype, vector, Inst::Load(Load { from, when: None, clip: None }))
    }

    fn store(&mut self, buffer: usize, index: Reg, offset: usize, value: Reg) {
        let to = self.address(buffer, index, offset, self.0.type_of(value).vector);
        self.0.body.push(Stmt::Store(Store {
            to,
            values: [value][..].into(),
            when: None,
            lanes: None,
            streams: false,
        }));
    }

    /// Stores a value to a new buffer.
    fn output(&mut self, index: Reg, value: Reg) {
        let buffer = self.buffer(self.0.type_of(value).dtype, true);
        self.store(buffer, index, 0, value);
    }

    /// The statements that `write` adds, as a block of their own.
    fn nested(&mut self, write: impl FnOnce(&mut Self)) -> Vec<Stmt> {
        let outer = std::mem::take(&mut self.0.body);
        write(self);
        std::mem::replace(&mut self.0.body, outer)
    }
}

fn to_bytes(values: &[Scalar]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.bits().to_le_bytes().into_iter().take(value.dtype().bytes() as usize))
        .collect()
}

fn from_bytes(dtype: DType, bytes: &[u8]) -> Vec<Scalar> {
    let value = |bytes: &[u8]| {
        assert!(dtype != DType::Bool || bytes[0] <= 1, "a bool is stored as 0 or 1");
        Scalar::from_bits(dtype, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    };
    bytes.chunks(dtype.bytes() as usize).map(value).collect()
}

/// Runs blocks on these addresses and arguments, which must keep the program in bounds.
fn run_raw(code: &Code, args: &[u64], blocks: usize) {
    let mut workspace = MmapMut::map_anon(code.workspace_bytes()).unwrap();
    // SAFETY: each test sizes its buffers for its program, and the workspace is whole pages.
    unsafe { code.run(args.as_ptr(), workspace.as_mut_ptr(), 0..blocks as u64) };
}

/// Runs a program whose first buffers are `inputs`, and returns the others, of `len` elements each.
fn run(mode: Mode, program: &Program, inputs: &[Vec<Scalar>], len: usize, blocks: usize) -> Vec<Vec<Scalar>> {
    let outputs = &program.buffers[inputs.len()..];
    let zeros = outputs.iter().map(|output| vec![0; len * output.dtype.bytes() as usize]);
    let mut memory: Vec<_> = inputs.iter().map(|input| to_bytes(input)).chain(zeros).collect();
    let args: Vec<_> = memory.iter_mut().map(|bytes| bytes.as_mut_ptr() as u64).collect();
    run_raw(&mode.compile(program), &args, blocks);
    outputs
        .iter()
        .zip(&memory[inputs.len()..])
        .map(|(output, bytes)| from_bytes(output.dtype, bytes))
        .collect()
}

/// Applies an operation to each element of the inputs, whose length is a multiple of 16.
fn map(mode: Mode, op: ScalarOp, vector: bool, inputs: &[Vec<Scalar>]) -> Vec<Scalar> {
    let mut sketch = Sketch::new(mode);
    let (len, step) = (inputs[0].len(), if vector { mode.lanes() } else { 1 });
    let index = sketch.start(2 * step);
    let buffers: Vec<_> = inputs.iter().map(|input| sketch.buffer(input[0].dtype(), false)).collect();
    // Two copies, so that they are interleaved.
    let operands = [0, step].map(|offset| {
        buffers.iter().map(|&buffer| sketch.load(buffer, index, offset, vector)).collect::<Vec<_>>()
    });
    let results = operands.map(|operands| sketch.apply(op, &operands));
    let output = sketch.buffer(sketch.0.type_of(results[0]).dtype, true);
    sketch.store(output, index, 0, results[0]);
    sketch.store(output, index, step, results[1]);
    run(mode, &sketch.0, inputs, len, len / (2 * step)).remove(0)
}

fn is_nan(value: Scalar) -> bool {
    value.to_f64().is_nan()
}

/// Equal bits, or both NaN.
fn same(a: Scalar, b: Scalar) -> bool {
    a == b || a.dtype() == b.dtype() && is_nan(a) && is_nan(b)
}

fn all_same(a: &[Scalar], b: &[Scalar]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| same(a, b))
}

/// Values at which some operation changes its behaviour.
fn edges(dtype: DType) -> Vec<Scalar> {
    let powers = [-1074, -149, -126, -25, -24, -14, 7, 8, 16, 23, 24, 31, 32, 52, 53, 63, 128];
    let others =
        [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 65520.0, 1.00390625, 1.01171875, f64::INFINITY, f64::NAN];
    let sizes = powers.into_iter().map(|power| libm::exp2(power.into())).chain(others);
    let mut values: Vec<_> = sizes.flat_map(|size| [size, -size]).map(|x| Scalar::float(dtype, x)).collect();
    if dtype == DType::I64 {
        // Rounding to f64 first would make this a tie in f32.
        values.extend([1, -1].map(|sign| Scalar::int(dtype, sign * ((1 << 60) + (1 << 36)))));
    }
    let near = |value: Scalar| {
        [0, 1, u64::MAX].map(|step| Scalar::from_bits(dtype, value.bits().wrapping_add(step)))
    };
    let mut values: Vec<_> = values.into_iter().flat_map(near).collect();
    values.sort_unstable();
    values.dedup();
    values
}

/// A mix of any bits, ordinary magnitudes and small whole numbers.
fn random(rng: &mut fastrand::Rng, dtype: DType) -> Scalar {
    match rng.u8(..4) {
        _ if dtype == DType::Bool => Scalar::bool(rng.bool()),
        0 => Scalar::from_bits(dtype, rng.u64(..)),
        1 => Scalar::int(dtype, rng.i64(-9..10)),
        _ => Scalar::float(dtype, (rng.f64() - 0.5) * libm::exp2(rng.i32(-6..12).into())),
    }
}

/// Operands for an operation: every pair of edges, then `extra` or more random ones.
fn operands(op: ScalarOp, dtype: DType, extra: usize) -> Vec<Vec<Scalar>> {
    let (mut rng, edges) = (fastrand::Rng::with_seed(1), edges(dtype));
    let pairs = edges.len().pow(op.arity().min(2) as u32);
    let column = |number: usize| {
        let place = op.arity() - 1 - number;
        let value = |i: usize| match place {
            2 if op == ScalarOp::Select => Scalar::bool(rng.bool()),
            0 | 1 if i < pairs => edges[i / edges.len().pow(place as u32) % edges.len()],
            _ => random(&mut rng, dtype),
        };
        (0..(pairs + extra).next_multiple_of(16)).map(value).collect()
    };
    (0..op.arity()).map(column).collect()
}

fn exact_ops() -> impl Iterator<Item = ScalarOp> {
    use ScalarOp::*;
    let ops = [
        Select,
        Neg,
        Abs,
        Add,
        Sub,
        Mul,
        Div,
        Rem,
        Fma,
        Max,
        Min,
        CopySign,
        Not,
        And,
        Or,
        Xor,
        Eq,
        Ne,
        Lt,
        Le,
        Floor,
        Ceil,
        Round,
        Trunc,
        Sqrt,
        Ratio,
        InverseBinade,
        Shl,
        Shr,
        MulHigh,
        Bitcast,
    ];
    ops.into_iter().chain(DType::ALL.map(Cast))
}

const FUNCTIONS: [ScalarOp; 15] = {
    use ScalarOp::*;
    [
        Pow,
        Exp,
        Exp2,
        Expm1,
        Log,
        Log2,
        Log10,
        Log1p,
        Sin,
        Cos,
        Tanh,
        Erf,
        Exp2Approx,
        RecipApprox,
        RsqrtApprox,
    ]
};
