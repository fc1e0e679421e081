//! Finds the registers whose NaNs have nothing in their lower 16 bits, so that rounding them to bf16
//! needs no test for NaN.
//!
//! Arithmetic gives either an operand's NaN or the machine's default one, which is of this kind. So
//! is whatever is computed from bf16 values and finite constants alone.

use hotfuse_ir::loops::{Inst, Program, Reg, Stmt};
use hotfuse_ir::{DType, ScalarOp};

/// For each register, whether all NaNs that it can hold are short.
pub fn find_short(program: &Program) -> Vec<bool> {
    let mut search = Search {
        program,
        registers: vec![true; program.registers.len()],
        arrays: vec![true; program.arrays.len()],
        again: true,
    };
    while std::mem::take(&mut search.again) {
        search.visit(&program.body);
    }
    search.registers
}

struct Search<'a> {
    program: &'a Program,
    registers: Vec<bool>,
    arrays: Vec<bool>,
    /// Whether a variable or an array changed, which an earlier statement may read.
    again: bool,
}

impl Search<'_> {
    fn is_short(&self, reg: Reg) -> bool {
        self.registers[reg.0 as usize]
    }

    fn visit(&mut self, body: &[Stmt]) {
        for stmt in body {
            match stmt {
                Stmt::Let(reg, inst) => self.registers[reg.0 as usize] = self.defines_short(*reg, inst),
                Stmt::Var(variable, value) | Stmt::Set(variable, value) if !self.is_short(*value) => {
                    self.again |= std::mem::take(&mut self.registers[variable.0 as usize]);
                }
                Stmt::Keep { array, value, .. } if !self.is_short(*value) => {
                    self.again |= std::mem::take(&mut self.arrays[*array]);
                }
                Stmt::Combine(combine) => {
                    for (result, &(_, value)) in combine.results.iter().zip(&combine.values) {
                        self.registers[result.0 as usize] = self.is_short(value);
                    }
                }
                Stmt::For { body, .. } => self.visit(body),
                Stmt::If(_, yes, no) => [yes, no].into_iter().for_each(|branch| self.visit(branch)),
                Stmt::Var(..)
                | Stmt::Set(..)
                | Stmt::Keep { .. }
                | Stmt::Sort { .. }
                | Stmt::Store(_)
                | Stmt::Scatter(_)
                | Stmt::Fetch(_)
                | Stmt::Prefetch(..)
                | Stmt::Barrier(_)
                | Stmt::Exchange(_)
                | Stmt::Post(_)
                | Stmt::Poll(_)
                | Stmt::Check(_) => {}
            }
        }
    }

    fn defines_short(&self, reg: Reg, inst: &Inst) -> bool {
        use ScalarOp::*;
        let dtype = self.program.type_of(reg).dtype;
        match inst {
            _ if !dtype.is_float() || dtype == DType::BF16 => true,
            Inst::Const(value) => !value.to_f64().is_nan() || dtype == DType::F32 && value.bits() as u16 == 0,
            Inst::Splat(from) | Inst::Get(from) => self.is_short(*from),
            Inst::Kept(array, _) => self.arrays[*array],
            Inst::Apply(InverseBinade, _) => true,
            Inst::Apply(
                Cast(_) | Select | Neg | Abs | Add | Sub | Mul | Div | DivApprox | Ratio | Fma | Max | Min
                | CopySign | Sqrt | Exp | Decay | Exp2 | Log | Exp2Approx | RecipApprox | RsqrtApprox,
                operands,
            ) => operands.iter().all(|&operand| self.is_short(operand)),
            _ => false,
        }
    }
}
