//! Faults in data, such as a class that is out of range, and the checks that find them.
//!
//! A check changes no value and guards no access: whoever builds one also masks what a bad value would do.
//! A run therefore always completes, and reports the first fault beside its results.

use std::fmt;

use crate::{DType, Scalar};

/// What a failed check says, and where it applies.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    format: String,
    /// Whether every device makes the check. PyTorch's own kernels leave some out on a GPU, and ours do the same.
    pub is_required: bool,
}

impl Check {
    /// The most bytes in a [`format`](Self::format).
    pub const LONGEST_FORMAT: usize = 200;

    /// A check for every device. The message's first `{}` stands for the value, and its second for the
    /// bound. Both have the dtype `shown`, which is i64 or f64. The text goes into generated code.
    pub fn new(message: &str, shown: DType) -> Self {
        assert!(matches!(shown, DType::I64 | DType::F64) && message.matches("{}").count() <= 2);
        assert!(message.chars().all(|c| matches!(c, ' '..='~') && !"%\"\\".contains(c)), "{message}");
        let format = message.replace("{}", if shown == DType::I64 { INTEGER } else { FLOAT });
        assert!(format.len() <= Self::LONGEST_FORMAT);
        Self { format, is_required: true }
    }

    /// The message as a format for C's `printf`, which needs no escapes in a string literal.
    pub fn format(&self) -> &str {
        &self.format
    }

    /// The fault for a value and a bound with these bits.
    pub fn fault(&self, value: u64, bound: u64) -> Fault {
        Fault::new(&self.format, value, bound)
    }
}

const INTEGER: &str = "%lld";
const FLOAT: &str = "%g";

/// A check that failed, as a message with its value and its bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault(String);

impl Fault {
    /// Fills a [`Check::format`] in with the bits of a value and a bound.
    pub fn new(format: &str, value: u64, bound: u64) -> Self {
        let (conversion, dtype) =
            if format.contains(FLOAT) { (FLOAT, DType::F64) } else { (INTEGER, DType::I64) };
        let fill =
            |text: String, bits| text.replacen(conversion, &Scalar::from_bits(dtype, bits).to_string(), 1);
        Self([value, bound].into_iter().fold(format.into(), fill))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
