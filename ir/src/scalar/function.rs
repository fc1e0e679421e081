//! The functions that a GPU takes from CUDA's library. For a CPU they are traced in other operations.

use std::f64::consts::FRAC_2_SQRT_PI;
use std::fmt;

use crate::lower_case;

/// A function of one float, which prints as its name in that library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[expect(missing_docs, reason = "each has its usual meaning")]
pub enum Function {
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Erfinv,
    Lgamma,
}

impl Function {
    /// Roughly how many instructions it takes.
    pub(super) const fn cost(self) -> u32 {
        match self {
            Self::Tan | Self::Lgamma => 50,
            Self::Asinh | Self::Acosh | Self::Atanh => 40,
            _ => 24,
        }
    }

    pub(super) fn eval(self, x: f64) -> f64 {
        let function = match self {
            Self::Tan => libm::tan,
            Self::Asin => libm::asin,
            Self::Acos => libm::acos,
            Self::Atan => libm::atan,
            Self::Sinh => libm::sinh,
            Self::Cosh => libm::cosh,
            Self::Asinh => libm::asinh,
            Self::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
            Self::Atanh => libm::atanh,
            Self::Erfinv => erfinv,
            Self::Lgamma => libm::lgamma,
        };
        function(x)
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&lower_case(self))
    }
}

/// By Newton's method, on the logarithm of `erfc` where that is the small one.
fn erfinv(x: f64) -> f64 {
    let (size, slope) = (x.abs(), |y: f64| FRAC_2_SQRT_PI * (-y * y).exp());
    let step = |y: f64, _| match size < 0.5 {
        true => y - (libm::erf(y) - size) / slope(y),
        false => y + (libm::erfc(y) / (1.0 - size)).ln() * libm::erfc(y) / slope(y),
    };
    if size == 1.0 { x * f64::INFINITY } else { (0..9).fold(size, step).copysign(x) }
}
