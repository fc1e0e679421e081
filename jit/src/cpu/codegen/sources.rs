//! Finds the cheapest place from which a gather or a scatter can read each lane's position or value. Taking it out of a
//! vector means a store and a load that waits for it, which takes twice as long as a load from where the vector came from.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::{self, And, Cast};
use hotfuse_ir::graph::Collisions;
use hotfuse_ir::loops::{Address, Inst, Load, Program, Reg, Scatter, Stmt};

/// Where the lanes of a vector are. They may be of a narrower type there, with the same values.
pub enum Source<'a> {
    /// In this register.
    Lanes(Reg),
    /// In memory that does not change: this element of each lane's run. Integers of 16 bits are unsigned.
    Memory(&'a Address, usize),
}

/// The lanes that will be read.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    All,
    /// Only those whose value is specified, as that of a lane that writes is. Their elements exist even if a load is clipped.
    Specified,
}

/// The instruction that defines each register, unless it is a counter or a variable that changes.
pub struct Definitions<'a> {
    program: &'a Program,
    all: Vec<Option<&'a Inst>>,
    /// The value of each variable that is never set.
    firsts: Vec<Option<Reg>>,
}

impl<'a> Definitions<'a> {
    pub fn of(program: &'a Program) -> Self {
        let count = program.registers.len();
        let mut definitions = Self { program, all: vec![None; count], firsts: vec![None; count] };
        definitions.visit(&program.body);
        definitions
    }

    fn visit(&mut self, body: &'a [Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Let(reg, inst) => self.all[reg.0 as usize] = Some(inst),
                Stmt::Var(variable, first) => self.firsts[variable.0 as usize] = Some(*first),
                Stmt::Set(variable, _) => self.firsts[variable.0 as usize] = None,
                Stmt::For { body, .. } => self.visit(body),
                Stmt::If(_, yes, no) => [yes, no].into_iter().for_each(|branch| self.visit(branch)),
                _ => {}
            }
        }
    }

    pub fn positions(&self, at: Reg, wanted: Wanted) -> Source<'a> {
        let narrow = self.widened(at, DType::I32, DType::I64);
        let loaded = narrow
            .and_then(|narrow| self.words(narrow))
            .or_else(|| self.loaded(narrow.unwrap_or(at), wanted));
        loaded.unwrap_or(Source::Lanes(narrow.unwrap_or(at)))
    }

    /// The f64 values that a scatter adds may be found as f32.
    pub fn values(&self, &Scatter { value, collisions, .. }: &Scatter) -> Source<'a> {
        let may_widen = collisions == Collisions::Merge(ScalarOp::Add);
        let narrow = self.widened(value, DType::F32, DType::F64).filter(|_| may_widen);
        self.loaded(narrow.unwrap_or(value), Wanted::Specified).unwrap_or(Source::Lanes(value))
    }

    fn words(&self, narrow: Reg) -> Option<Source<'a>> {
        let &[signed, mask] = self.operands(narrow, And)? else { return None };
        let Inst::Splat(mask) = self.get(mask)? else { return None };
        let is_unsigned = matches!(self.get(*mask)?, Inst::Const(mask) if mask.to_i64() == 0xffff);
        self.loaded(self.widened(signed, DType::I16, DType::I32)?, Wanted::All).filter(|_| is_unsigned)
    }

    /// Where a vector was loaded from, if the wanted lanes were, and are still there.
    fn loaded(&self, vector: Reg, wanted: Wanted) -> Option<Source<'a>> {
        let (run, element) = match self.get(vector)? {
            Inst::Element(run, element) => (*run, *element as usize),
            _ => (vector, 0),
        };
        let Inst::Load(Load { from, when: None, clip }) = self.get(run)? else { return None };
        let buffer = &self.program.buffers[from.buffer];
        // A bool in memory may be any byte.
        let is_there = !buffer.written && (clip.is_none() || wanted == Wanted::Specified);
        (is_there && buffer.dtype != DType::Bool).then_some(Source::Memory(from, element))
    }

    /// The operand, if a register is a cast between these dtypes.
    fn widened(&self, reg: Reg, from: DType, to: DType) -> Option<Reg> {
        Some(self.operands(reg, Cast(to))?[0]).filter(|&operand| self.program.type_of(operand).dtype == from)
    }

    pub fn operands(&self, reg: Reg, op: ScalarOp) -> Option<&'a [Reg]> {
        let Inst::Apply(own, operands) = self.get(reg)? else { return None };
        (*own == op).then_some(operands)
    }

    fn get(&self, reg: Reg) -> Option<&'a Inst> {
        match self.all[reg.0 as usize]? {
            Inst::Get(variable) => self.get(self.firsts[variable.0 as usize]?),
            inst => Some(inst),
        }
    }
}
