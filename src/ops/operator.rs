//! Python's operators on values. Tensors go to the table; constants behave as they do in Python.

use super::{Operation, Value};
use crate::error::{bail, ensure};
use crate::{Result, Scalar};

/// An operator between two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are Python's")]
pub enum BinaryOperator {
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Mod,
    Pow,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

/// An operator before a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are Python's")]
pub enum UnaryOperator {
    Neg,
    Pos,
    Invert,
}

impl BinaryOperator {
    fn operation(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::FloorDiv => "floor_divide",
            Self::Mod => "remainder",
            Self::Pow => "pow",
            Self::Eq => "eq",
            Self::Ne => "ne",
            Self::Lt => "lt",
            Self::Le => "le",
            Self::Gt => "gt",
            Self::Ge => "ge",
            Self::And => "bitwise_and",
            Self::Or => "bitwise_or",
            Self::Xor => "bitwise_xor",
            Self::Shl => "bitwise_left_shift",
            Self::Shr => "bitwise_right_shift",
        }
    }

    /// The comparison that gives the same answer with its operands swapped.
    fn mirrored(self) -> Option<Self> {
        match self {
            Self::Eq | Self::Ne => Some(self),
            Self::Lt => Some(Self::Gt),
            Self::Le => Some(Self::Ge),
            Self::Gt => Some(Self::Lt),
            Self::Ge => Some(Self::Le),
            _ => None,
        }
    }

    /// Refuses what Python would refuse or would need a bigger integer for.
    fn check_constants(self, left: Scalar, right: Scalar) -> Result<()> {
        let (a, b) = (left.to_ir(), right.to_ir());
        let divides_by_zero = match self {
            Self::Div | Self::FloorDiv | Self::Mod => b.to_f64() == 0.0,
            Self::Pow => a.to_f64() == 0.0 && b.to_f64() < 0.0,
            _ => false,
        };
        ensure!(!divides_by_zero, Argument, "{}: {left} and {right} divide by zero", self.operation());
        if a.dtype().is_float() || b.dtype().is_float() {
            return Ok(());
        }
        let (a, b) = (a.to_i64(), b.to_i64());
        let is_shift = matches!(self, Self::Shl | Self::Shr);
        ensure!(!is_shift || b >= 0, Argument, "{}: {a} cannot be shifted by {b}", self.operation());
        let exact = match self {
            Self::Shl => i64::try_from(i128::from(a) << b.min(64)).ok(),
            Self::Add => a.checked_add(b),
            Self::Sub => a.checked_sub(b),
            Self::Mul => a.checked_mul(b),
            Self::FloorDiv => a.checked_div(b),
            Self::Pow => a.checked_pow(b.clamp(0, 64) as u32),
            _ => Some(0),
        };
        ensure!(
            exact.is_some(),
            Limit,
            "{}: the result for {a} and {b} does not fit in i64",
            self.operation()
        );
        Ok(())
    }
}

impl Value {
    /// `self operator other`.
    pub fn binary(self, operator: BinaryOperator, other: Value) -> Result<Value> {
        if let (Some(left), Some(right)) = (self.as_scalar(), other.as_scalar()) {
            operator.check_constants(left, right)?;
        }
        // The comparison functions take their tensor first.
        if let Some(mirrored) = operator.mirrored().filter(|_| other.is_tensor() && !self.is_tensor()) {
            return other.binary(mirrored, self);
        }
        let operands = match (operator, self, other) {
            (BinaryOperator::Pow, Self::Int(base), Self::Int(power @ ..0)) => {
                vec![(base as f64).into(), power.into()]
            }
            (_, left, right) => vec![left, right],
        };
        Operation::find(operator.operation())?.call(operands, Vec::new())
    }

    /// `operator self`.
    pub fn unary(self, operator: UnaryOperator) -> Result<Value> {
        let name = match (operator, &self) {
            (UnaryOperator::Neg, Self::Int(i64::MIN)) => bail!(Limit, "neg: the result does not fit in i64"),
            (UnaryOperator::Neg, Self::Int(value)) => return Ok(Self::Int(-value)),
            (UnaryOperator::Neg, Self::Float(value)) => return Ok(Self::Float(-value)),
            (UnaryOperator::Neg, _) => "neg",
            (UnaryOperator::Pos, _) => "_positive",
            (UnaryOperator::Invert, _) => "bitwise_not",
        };
        Operation::find(name)?.call(vec![self], Vec::new())
    }
}
