//! Finds the cheapest place from which a gather can read each lane's position. Taking it out of a vector means a store
//! and a load that waits for it, which takes twice as long as a load from where the vector came from.

use hotfuse_ir::DType;
use hotfuse_ir::ScalarOp::{self, And, Cast};
use hotfuse_ir::loops::{Address, Inst, Load, Program, Reg, Stmt};

/// Where a vector of positions is.
pub enum Positions<'a> {
    /// In this register, which may be a narrower one with the same values.
    Lanes(Reg),
    /// In memory that does not change, as unsigned 16-bit integers: this element of each lane's run.
    Words(&'a Address, usize),
}

/// The instruction that defines each register, unless it is a variable or a counter.
pub struct Definitions<'a> {
    program: &'a Program,
    all: Vec<Option<&'a Inst>>,
}

impl<'a> Definitions<'a> {
    pub fn of(program: &'a Program) -> Self {
        let mut definitions = Self { program, all: vec![None; program.registers.len()] };
        definitions.visit(&program.body);
        definitions
    }

    fn visit(&mut self, body: &'a [Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Let(reg, inst) => self.all[reg.0 as usize] = Some(inst),
                Stmt::For { body, .. } => self.visit(body),
                Stmt::If(_, yes, no) => [yes, no].into_iter().for_each(|branch| self.visit(branch)),
                _ => {}
            }
        }
    }

    pub fn positions(&self, at: Reg) -> Positions<'a> {
        let narrow = self.widened(at, DType::I32, DType::I64);
        narrow.and_then(|narrow| self.words(narrow)).unwrap_or(Positions::Lanes(narrow.unwrap_or(at)))
    }

    fn words(&self, narrow: Reg) -> Option<Positions<'a>> {
        let &[signed, mask] = self.operands(narrow, And)? else { return None };
        let Inst::Splat(mask) = self.get(mask)? else { return None };
        let words = self.widened(signed, DType::I16, DType::I32)?;
        let (run, element) = match self.get(words)? {
            Inst::Element(run, element) => (*run, *element as usize),
            _ => (words, 0),
        };
        let Inst::Load(Load { from, when: None, clip: None }) = self.get(run)? else { return None };
        let is_unsigned = matches!(self.get(*mask)?, Inst::Const(mask) if mask.to_i64() == 0xffff);
        (is_unsigned && !self.program.buffers[from.buffer].written).then_some(Positions::Words(from, element))
    }

    /// The operand, if a register is a cast between these dtypes.
    fn widened(&self, reg: Reg, from: DType, to: DType) -> Option<Reg> {
        Some(self.operands(reg, Cast(to))?[0]).filter(|&operand| self.program.type_of(operand).dtype == from)
    }

    fn operands(&self, reg: Reg, op: ScalarOp) -> Option<&'a [Reg]> {
        let Inst::Apply(own, operands) = self.get(reg)? else { return None };
        (*own == op).then_some(operands)
    }

    fn get(&self, reg: Reg) -> Option<&'a Inst> {
        self.all[reg.0 as usize]
    }
}
