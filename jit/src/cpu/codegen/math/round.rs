//! Rounding to whole numbers, also on x86 machines that have no instruction for it.

use cranelift_codegen::ir::InstBuilder;

use crate::cpu::codegen::vector::Vector;

impl Vector<'_> {
    /// To the nearest, ties to even.
    pub fn round(self) -> Self {
        if self.builder.features.rounding {
            return self.map(|at, x| at.ins().nearest(x));
        }
        let (size, whole) = (self.abs(), self.least_whole());
        self.replace(size.lt(whole), ((size + whole) - whole) | self.sign())
    }

    pub fn floor(self) -> Self {
        if self.builder.features.rounding {
            return self.map(|at, x| at.ins().floor(x));
        }
        let nearest = self.round();
        nearest - (nearest.gt(self) & 1.0)
    }

    pub fn ceil(self) -> Self {
        if self.builder.features.rounding { self.map(|at, x| at.ins().ceil(x)) } else { -(-self).floor() }
    }

    pub fn trunc(self) -> Self {
        match self.builder.features.rounding {
            true => self.map(|at, x| at.ins().trunc(x)),
            false => self.abs().floor() | self.sign(),
        }
    }
}
