//! Translates a program's statements, and keeps track of where each register's value is.

use std::mem::offset_of;

use cranelift_codegen::ir::types::{I32, I32X4, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use hotfuse_ir::loops::{Inst, Program, Reg, Stmt, Type};
use hotfuse_ir::{DType, Scalar, ScalarOp};
use rustc_hash::FxHashMap;

use super::apply::{Input, apply};
use super::builder::{Builder, Pointer};
use super::convert::{self, Held, held_as, lane_bits};
use super::record::Record;
use super::sources::Definitions;
use super::support::{SCRATCH_BYTES, Support};
use super::vector::Vector;
use super::{magnitudes, nans, rounded, unread, word};

/// The most registers whose instructions are interleaved: enough to hide the latency of a long
/// chain, with room in 16 registers for three values each.
const INTERLEAVED_PARTS: usize = 4;

/// Where a register's value is.
#[derive(Clone)]
pub enum Place<'a> {
    Undefined,
    /// The value of every lane. It is made afresh for each use, which costs less than a spill.
    Constant(Scalar),
    /// A scalar that is not a float; see [`word`].
    Word(Value),
    /// A vector, or a scalar as one part with equal lanes.
    Lanes(Held<'a>),
    /// The elements of a loaded run.
    Run(Vec<Vector<'a>>),
    /// Those of a long run of bf16 values, still two to a lane.
    Pairs(Vec<Vector<'a>>),
}

pub struct Emitter<'a> {
    pub builder: &'a Builder,
    pub program: &'a Program,
    pub buffers: Vec<Pointer>,
    array_offsets: Vec<u64>,
    places: Vec<Place<'a>>,
    /// The indices that are another plus a constant, which an address takes for free.
    sums: FxHashMap<Reg, (Reg, i64)>,
    pub definitions: Definitions<'a>,
    short_nans: Vec<bool>,
    magnitudes: Vec<bool>,
    rounded: Vec<bool>,
    unread: Vec<bool>,
    block: Value,
}

/// Emits a loop that runs the program for each block of a range.
pub fn emit(builder: &Builder, program: &Program) {
    let b = builder;
    let buffers = (0..program.buffers.len() as i64).map(|number| b.load(I64, b.arguments.plus(8 * number)));
    let buffers = buffers.map(Pointer::new).collect();
    b.repeat(b.blocks[0], b.blocks[1], |block| {
        let definitions = Definitions::of(program);
        let mut emitter = Emitter {
            builder,
            program,
            buffers,
            array_offsets: workspace_layout(program).arrays,
            places: vec![Place::Undefined; program.registers.len()],
            sums: FxHashMap::default(),
            unread: unread::find(program, &definitions),
            definitions,
            short_nans: nans::find_short(program),
            magnitudes: magnitudes::find(program),
            rounded: rounded::find(program),
            block,
        };
        emitter.body(&program.body);
    });
}

/// Where things lie in the workspace, in bytes.
pub struct Workspace {
    pub arrays: Vec<u64>,
    /// The [`Record`], which a program with no check lacks.
    pub record: u64,
    pub size: u64,
}

pub fn workspace_layout(program: &Program) -> Workspace {
    let mut end = SCRATCH_BYTES;
    let mut arrays = Vec::new();
    for array in &program.arrays {
        arrays.push(end);
        end += (array.len * entry_bytes(program, array.entry) as u64).next_multiple_of(64);
    }
    let record_bytes = if program.checks.is_empty() { 0 } else { size_of::<Record>() as u64 };
    Workspace { arrays, record: end, size: end + record_bytes }
}

fn entry_bytes(program: &Program, entry: Type) -> usize {
    let bytes = entry.dtype.bytes() as usize;
    if entry.vector { bytes.max(4) * program.lanes as usize } else { bytes }
}

impl<'a> Emitter<'a> {
    fn place(&self, reg: Reg) -> &Place<'a> {
        &self.places[reg.0 as usize]
    }

    pub fn define(&mut self, reg: Reg, place: Place<'a>) {
        self.places[reg.0 as usize] = place;
    }

    /// The number of machine registers that hold a register's lanes.
    pub fn parts(&self, reg: Reg) -> usize {
        let ty = self.program.type_of(reg);
        if ty.vector { entry_bytes(self.program, ty) / self.builder.width() } else { 1 }
    }

    fn constant(&self, reg: Reg) -> Option<Scalar> {
        if let Place::Constant(value) = self.place(reg) { Some(*value) } else { None }
    }

    /// An index's value, if it is a constant.
    pub fn known(&self, reg: Reg) -> Option<i64> {
        self.constant(reg).map(Scalar::to_i64)
    }

    /// A scalar that is not a float, in a general register.
    pub fn word(&self, reg: Reg) -> Value {
        match self.place(reg) {
            Place::Word(value) => *value,
            Place::Constant(value) => word::constant(self.builder, *value),
            _ => word::from_lanes(self.held(reg).lanes, self.program.type_of(reg).dtype),
        }
    }

    /// Any value, in vector registers.
    pub fn held(&self, reg: Reg) -> Held<'a> {
        let (b, dtype) = (self.builder, self.program.type_of(reg).dtype);
        let lanes = match self.place(reg) {
            Place::Lanes(held) => return *held,
            Place::Word(value) => word::to_lanes(b, *value, dtype),
            Place::Constant(value) => Vector::constant(b, held_as(dtype), lane_bits(*value)),
            Place::Undefined | Place::Run(_) | Place::Pairs(_) => unreachable!("{reg:?} holds no value"),
        };
        lanes.slice(0..self.parts(reg)).into()
    }

    /// `base + index * bytes`.
    pub fn element(&self, base: Pointer, index: Reg, bytes: usize) -> Pointer {
        let (index, offset) = self.sums.get(&index).copied().unwrap_or((index, 0));
        let base = base.plus(offset.wrapping_mul(bytes as i64));
        match self.known(index) {
            Some(index) => base.plus(index.wrapping_mul(bytes as i64)),
            None => self.builder.element(base, self.word(index), bytes),
        }
    }

    fn entry(&self, array: usize, index: Reg) -> Pointer {
        let base = self.builder.scratch.plus(self.array_offsets[array] as i64);
        self.element(base, index, entry_bytes(self.program, self.program.arrays[array].entry))
    }

    fn sort(&self, array: usize, entries: Reg) {
        let (b, entry) = (self.builder, self.program.arrays[array].entry);
        let (start, entries) = (b.scratch.plus(self.array_offsets[array] as i64), self.word(entries));
        let count = b.with(|at| at.ins().imul_imm_u(entries, i64::from(self.program.lanes)));
        let sort = b.load(I64, b.support.plus(offset_of!(Support, sort) as i64));
        b.call(sort, &[b.int(entry.dtype.bytes() as i64), count, b.address(start)]);
    }

    pub fn body(&mut self, mut body: &[Stmt]) {
        while let [stmt, ..] = body {
            let mut done = 1;
            match stmt {
                Stmt::Let(reg, _) | Stmt::Var(reg, _) if self.unread[reg.0 as usize] => {}
                Stmt::Let(reg, Inst::Apply(op, _)) if self.program.type_of(*reg).vector => {
                    done = self.apply_together(*op, body);
                }
                Stmt::Let(reg, inst) => {
                    if let Inst::Apply(ScalarOp::Add, operands) = inst
                        && let Some(offset) = self.known(operands[1])
                    {
                        self.sums.insert(*reg, (operands[0], offset));
                    }
                    self.define(*reg, self.instruction(*reg, inst));
                }
                Stmt::Var(variable, value) | Stmt::Set(variable, value) => {
                    self.define(*variable, self.place(*value).clone());
                }
                Stmt::Keep { array, index, value } => match self.program.type_of(*value).vector {
                    true => self.held(*value).lanes.store(self.entry(*array, *index)),
                    false => self.store_scalar(*value, self.entry(*array, *index)),
                },
                Stmt::Sort { array, entries } => self.sort(*array, *entries),
                Stmt::Store(store) => self.store(store),
                Stmt::Scatter(scatter) => self.scatter(scatter),
                Stmt::Prefetch(address, _) => self.prefetch(address),
                Stmt::For { counter, start, end, step, body } => {
                    self.repeat(*counter, [*start, *end, *step], body)
                }
                Stmt::If(condition, yes, no) => self.choose(*condition, [yes, no]),
                Stmt::Check(check) => self.check(check),
                Stmt::Barrier(_) | Stmt::Exchange(_) | Stmt::Post(_) | Stmt::Poll(_) | Stmt::Fetch(_) => {
                    unreachable!("a CPU's lanes are not threads")
                }
                Stmt::Combine(combine) => {
                    for (&result, &(op, value)) in combine.results.iter().zip(&combine.values) {
                        let dtype = self.program.type_of(value).dtype;
                        if (op, dtype) == (ScalarOp::Min, DType::Bool) {
                            self.define(result, Place::Word(self.holds_in_all_lanes(value)));
                            continue;
                        }
                        let pair =
                            |a: Vector<'a>, b: Vector<'a>| match combine.agreeing == self.program.lanes - 1 {
                                true => a,
                                false => apply(op, dtype, &[a.into(), b.into()]).lanes,
                            };
                        self.define(result, Place::Lanes(self.held(value).lanes.reduce(pair).into()));
                    }
                }
            }
            body = &body[done..];
        }
    }

    /// Integers are all at least zero if none has its sign bit, which takes no comparison.
    fn holds_in_all_lanes(&self, condition: Reg) -> Value {
        match self.definitions.operands(condition, ScalarOp::Le) {
            Some(&[zero, x])
                if self.program.type_of(x).dtype == DType::I64 && self.known(zero) == Some(0) =>
            {
                let lanes = self.held(x).lanes;
                let merged =
                    (1..lanes.len()).fold(lanes.slice(0..1), |all, it| all | lanes.slice(it..it + 1));
                (merged & Vector::constant(self.builder, lanes.ty, 1 << 63)).none()
            }
            _ => (!self.held(condition).tested()).none(),
        }
    }

    fn instruction(&self, reg: Reg, inst: &Inst) -> Place<'a> {
        let (b, ty) = (self.builder, self.program.type_of(reg));
        let lanes = match inst {
            Inst::Const(value) => return Place::Constant(*value),
            Inst::Arg(number) => {
                let slot = (self.program.buffers.len() + number) as i64;
                return self.load_scalar(ty.dtype, b.arguments.plus(8 * slot));
            }
            Inst::Block => return Place::Word(self.block),
            Inst::Apply(op, operands) => return self.apply_to_scalars(*op, operands),
            Inst::Scale { value, multiplier, shift } => {
                let is_shift = self.known(*multiplier) == Some(1);
                let multiplier = match self.known(*multiplier) {
                    Some(multiplier) => b.int(multiplier & 0xffff_ffff),
                    None => {
                        let multiplier = self.word(*multiplier);
                        b.with(|at| at.ins().band_imm_u(multiplier, 0xffff_ffff))
                    }
                };
                let (value, shift) = (self.word(*value), self.word(*shift));
                let product = if is_shift { value } else { b.with(|at| at.ins().imul(value, multiplier)) };
                return Place::Word(b.with(|at| at.ins().ushr(product, shift)));
            }
            Inst::Load(load) => return self.load(load),
            Inst::Gather(gather) => return self.gather(gather),
            Inst::Shifted(..) => unreachable!("a CPU loads from any address"),
            Inst::Shuffle(value, bit) => self.held(*value).lanes.swapped(*bit as usize),
            Inst::Get(from) | Inst::Opaque(from) => return self.place(*from).clone(),
            Inst::Element(run, element) => match self.place(*run) {
                Place::Run(elements) => elements[*element as usize],
                Place::Pairs(pairs) => pairs[*element as usize / 2].bf16_of_pair(*element as usize % 2),
                only => return only.clone(),
            },
            Inst::Kept(array, index) if !ty.vector => {
                return self.load_scalar(ty.dtype, self.entry(*array, *index));
            }
            Inst::Kept(array, index) => {
                Vector::load(b, held_as(ty.dtype), self.parts(reg), self.entry(*array, *index))
            }
            Inst::Lane => Vector::load(
                b,
                I32X4,
                self.parts(reg),
                b.support.plus(offset_of!(Support, lane_numbers) as i64),
            ),
            Inst::Splat(scalar) => match self.constant(*scalar) {
                Some(value) => return Place::Constant(value),
                None => self.held(*scalar).lanes.slice(0..self.parts(reg)),
            },
            Inst::Pack(scalars) => {
                let held = held_as(ty.dtype);
                let part = |scalars: &[Reg]| {
                    b.assemble(scalars.len(), held.lane_type().as_int(), |lane| self.lane_bits(scalars[lane]))
                };
                Vector::new(b, held, scalars.chunks(scalars.len() / self.parts(reg)).map(part))
            }
        };
        Place::Lanes(lanes.into())
    }

    /// The bits of a lane that holds the scalar, in a general register.
    fn lane_bits(&self, scalar: Reg) -> Value {
        match self.program.type_of(scalar).dtype {
            DType::F64 => self.held(scalar).lanes.first_lane(),
            dtype if dtype.is_float() => {
                let bits = self.held(scalar).lanes.first_lane();
                self.builder.with(|at| at.ins().ireduce(I32, bits))
            }
            dtype => word::to_lane(self.builder, self.word(scalar), dtype),
        }
    }

    fn operand_dtype(&self, operands: &[Reg]) -> DType {
        self.program.type_of(operands[operands.len() - 1]).dtype
    }

    fn apply_to_scalars(&self, op: ScalarOp, operands: &[Reg]) -> Place<'a> {
        let (b, dtype) = (self.builder, self.operand_dtype(operands));
        let held = match op.result(dtype) {
            to if !dtype.is_float() && !to.is_float() => {
                let words: Vec<_> = operands.iter().map(|&operand| self.word(operand)).collect();
                return Place::Word(word::apply(b, op, dtype, &words));
            }
            to if dtype.is_int() && op != ScalarOp::Bitcast => {
                let via = if to == DType::F64 { to } else { DType::F32 };
                convert::cast(word::to_float(b, self.word(operands[0]), via).into(), via, to, true)
            }
            _ => {
                apply(op, dtype, &operands.iter().map(|&operand| self.input(&[operand])).collect::<Vec<_>>())
            }
        };
        Place::Lanes(Held { lanes: held.lanes.slice(0..1), twin: held.twin.map(|twin| twin.slice(0..1)) })
    }

    /// Emits the first statement together with those after it that apply the same operation to other
    /// vectors, as the copies of an unrolled loop do. Returns how many statements that was.
    fn apply_together(&mut self, op: ScalarOp, body: &[Stmt]) -> usize {
        let mut group: Vec<(Reg, &[Reg])> = Vec::new();
        for stmt in body {
            let Stmt::Let(reg, Inst::Apply(next, operands)) = stmt else { break };
            if let Some(&(first, first_operands)) = group.first() {
                let widest = self.parts(first).max(self.parts(first_operands[op.arity() - 1]));
                let alike = |(&a, &b): (&Reg, &Reg)| {
                    self.program.type_of(a) == self.program.type_of(b) && self.constant(a) == self.constant(b)
                };
                if *next != op
                    || self.unread[reg.0 as usize]
                    || (group.len() + 1) * widest > INTERLEAVED_PARTS
                    || !operands.iter().zip(first_operands).all(alike)
                    || group.iter().any(|(earlier, _)| operands.contains(earlier))
                {
                    break;
                }
            }
            group.push((*reg, operands));
        }
        let column = |number: usize| group.iter().map(|(_, operands)| operands[number]).collect::<Vec<_>>();
        let inputs: Vec<_> = (0..op.arity()).map(|number| self.input(&column(number))).collect();
        let all = apply(op, self.operand_dtype(group[0].1), &inputs);
        for (number, &(reg, _)) in group.iter().enumerate() {
            let share = |all: Vector<'a>| {
                all.slice(number * all.len() / group.len()..(number + 1) * all.len() / group.len())
            };
            self.define(reg, Place::Lanes(Held { lanes: share(all.lanes), twin: all.twin.map(share) }));
        }
        group.len()
    }

    /// Registers of one type, as one long vector.
    fn input(&self, regs: &[Reg]) -> Input<'a> {
        let constant = self.constant(regs[0]);
        let short_nans = regs.iter().all(|reg| self.short_nans[reg.0 as usize]);
        let is_magnitude = regs.iter().all(|reg| self.magnitudes[reg.0 as usize]);
        let is_rounded = regs.iter().all(|reg| self.rounded[reg.0 as usize]);
        let each: Vec<_> = match constant {
            Some(_) => vec![self.held(regs[0]); regs.len()],
            None => regs.iter().map(|&reg| self.held(reg)).collect(),
        };
        let join = |vectors: Vec<Vector<'a>>| {
            Vector::new(
                self.builder,
                vectors[0].ty,
                vectors.iter().flat_map(|vector| vector.parts()).copied(),
            )
        };
        let twins: Option<Vec<_>> = each.iter().map(|held| held.twin).collect();
        let lanes = join(each.iter().map(|held| held.lanes).collect());
        Input { held: Held { lanes, twin: twins.map(join) }, constant, short_nans, is_magnitude, is_rounded }
    }
}
