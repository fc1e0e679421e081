//! Lets the reductions, which know nothing of programs, write their instructions into one.

use hotfuse_ir::loops::Reg;
use hotfuse_ir::reduction::Arithmetic;
use hotfuse_ir::{DType, Scalar, ScalarOp};

use crate::code::Code;

impl Arithmetic for Code {
    fn constant(&mut self, value: Scalar) -> Reg {
        Code::constant(self, value)
    }

    fn apply(&mut self, op: ScalarOp, operands: &[Reg]) -> Reg {
        Code::apply(self, op, operands)
    }

    fn dtype(&self, value: Reg) -> DType {
        self.type_of(value).dtype
    }

    fn known(&self, value: Reg) -> Option<Scalar> {
        Code::known(self, value)
    }

    fn number(&mut self, value: i64, like: Reg) -> Reg {
        Code::number(self, value, like)
    }
}
