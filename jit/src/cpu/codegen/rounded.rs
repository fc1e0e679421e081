//! Finds the floats whose value is that of a bf16, such as a negated one. Rounding those again takes no instruction.

use hotfuse_ir::ScalarOp::Add;
use hotfuse_ir::loops::{Inst, Program, Reg, Stmt};
use hotfuse_ir::{DType, Scalar};

/// What is known of a register's lanes. Each says more than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Known {
    Nothing,
    Bf16,
    Zero,
}

/// For each register, whether the lower 16 bits of its lanes are known to be zero.
pub fn find(program: &Program) -> Vec<bool> {
    let start = |dtype| if dtype == DType::BF16 { Known::Bf16 } else { Known::Nothing };
    let mut found: Vec<_> = program.registers.iter().map(|ty| start(ty.dtype)).collect();
    visit(program, &program.body, &mut found);
    found.into_iter().map(|known| known >= Known::Bf16).collect()
}

fn visit(program: &Program, body: &[Stmt], found: &mut [Known]) {
    for stmt in body {
        match stmt {
            Stmt::Let(reg, inst) if program.type_of(*reg).dtype == DType::F32 => {
                found[reg.0 as usize] = known(inst, |reg| found[reg.0 as usize]);
            }
            Stmt::For { body, .. } => visit(program, body, found),
            Stmt::If(_, yes, no) => [yes, no].into_iter().for_each(|branch| visit(program, branch, found)),
            _ => {}
        }
    }
}

fn known(inst: &Inst, of: impl Fn(Reg) -> Known) -> Known {
    let least = |operands: &[Reg]| operands.iter().map(|&operand| of(operand)).fold(Known::Zero, Ord::min);
    match inst {
        Inst::Const(value) if Scalar::to_f64(*value) == 0.0 => Known::Zero,
        Inst::Const(value) if value.bits() as u16 == 0 => Known::Bf16,
        Inst::Splat(scalar) => of(*scalar),
        Inst::Apply(Add, operands) if operands.iter().any(|&operand| of(operand) == Known::Zero) => {
            least(operands)
        }
        Inst::Apply(op, operands) => op.digits_from(operands).map_or(Known::Nothing, least),
        _ => Known::Nothing,
    }
}
