//! Checks of values that may be known only at run time. Each is made as early as it can be: a constant's while
//! tracing, a run-time scalar's before the launch, and a tensor's in the kernel.

use hotfuse_ir::fault::Check;
use hotfuse_ir::{DType, Scalar};

use super::Term;
use super::tape::{self, Var};
use crate::{Error, ErrorKind, Result};

/// The name of the user's operation, as a message starts with it.
fn subject() -> String {
    tape::with(|tape| tape.running).map(|origin| format!("{origin}: ")).unwrap_or_default()
}

/// Refuses the values of which `test` says what is wrong. Returns false, and tests nothing, if one of them
/// comes from a tensor's data.
pub(crate) fn require_of_numbers<const N: usize>(
    numbers: [Var; N],
    test: impl Fn([Scalar; N]) -> Result<(), String> + Send + Sync + 'static,
) -> Result<bool> {
    let nodes = numbers.map(Var::node);
    let constants = tape::with(|tape| nodes.map(|node| tape.graph.as_constant(node)));
    if constants.iter().all(Option::is_some) {
        test(constants.map(Option::unwrap)).map_err(|message| Error::new(ErrorKind::Argument, message))?;
        return Ok(true);
    }
    let subject = subject();
    Ok(tape::with(|tape| {
        let known = nodes.iter().all(|&node| tape.graph.is_known_at_launch(node));
        if known {
            tape.graph.require(&nodes, move |values| {
                test(std::array::from_fn(|number| values[number]))
                    .map_err(|message| format!("{subject}{message}"))
            });
        }
        known
    }))
}

impl Var {
    /// The same value, with a fault wherever `holds` is false. The message's `{}` stand for `value` and then
    /// `bound`, which are both i64 or both f64.
    ///
    /// Only what an output depends on is sure to be checked, so every use must go through the result. The run goes
    /// on after a fault, so the caller must also mask whatever a bad value would do.
    pub fn checked(self, holds: Var, message: &str, value: Var, bound: impl Term) -> Self {
        let check = Check::new(&format!("{}{message}", subject()), value.dtype());
        self.with_check(check, [holds, value, bound.beside(value)])
    }

    /// This 0-d argument, for which `holds` must be true of its value and a bound's, both as f64. The message's `{}`
    /// stand for those two.
    pub fn required(
        self,
        holds: impl FnOnce(Var, Var) -> Var,
        message: &str,
        bound: impl Term,
    ) -> Result<Self> {
        let value = self.cast(DType::F64);
        let bound = bound.beside(value).cast(DType::F64);
        let (holds, check) = (holds(value, bound), Check::new(message, DType::F64));
        let is_number = require_of_numbers([holds, value, bound], move |[holds, value, bound]| {
            if holds.bits() != 0 { Ok(()) } else { Err(check.fault(value.bits(), bound.bits()).to_string()) }
        })?;
        Ok(if is_number { self } else { self.checked(holds, message, value, bound) })
    }

    /// This integer as a divisor. As in PyTorch, a zero is a fault on the host alone.
    pub fn checked_divisor(self) -> Self {
        let zero = Self::constant(Scalar::int(DType::I64, 0), &[]);
        let mut check = Check::new(&format!("{}integer division by zero", subject()), DType::I64);
        check.is_required = false;
        self.with_check(check, [self.ne(0), zero, zero])
    }

    fn with_check(self, check: Check, others: [Var; 3]) -> Self {
        let [holds, value, bound] = others.map(Var::node);
        Self::record(&[self], |graph, x| graph.check(check, [x[0], holds, value, bound]), |_, g| [g])
    }
}
