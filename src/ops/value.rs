//! The dynamically typed values that the text language and Python pass to operations.

use std::fmt;

use super::argument::{Kind, Operand};
use crate::trace::{Var, tape};
use crate::{DType, Expr, Result, Scalar};

/// An argument or a result of an operation.
#[derive(Clone, Debug)]
pub enum Value {
    /// A tensor or a run-time scalar.
    Expr(Expr),
    /// `True` or `False`.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A float.
    Float(f64),
    /// A string.
    Str(String),
    /// `None`.
    None,
    /// A dtype.
    DType(DType),
    /// A list or a tuple, or an operation's several results.
    List(Vec<Value>),
    /// `start:stop:step` in an index.
    Slice {
        /// The first position.
        start: Option<i64>,
        /// The position that ends the slice.
        stop: Option<i64>,
        /// The distance between positions.
        step: Option<i64>,
    },
    /// `...` in an index.
    Ellipsis,
}

impl Value {
    pub(crate) fn list(items: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }

    pub(crate) fn as_scalar(&self) -> Option<Scalar> {
        match *self {
            Self::Bool(value) => Some(Scalar::Bool(value)),
            Self::Int(value) => Some(Scalar::Int(value)),
            Self::Float(value) => Some(Scalar::Float(value)),
            _ => None,
        }
    }

    pub(super) fn is_tensor(&self) -> bool {
        matches!(self, Self::Expr(expr) if expr.on_tape().is_ok_and(|var| !var.is_number()))
    }

    /// A tensor or a number as an expression. As an output, a number is a 0-d bool, i64 or f64.
    pub fn into_expr(self) -> Result<Expr> {
        tape::check_room()?;
        Operand::parse(self).map(Expr::from)
    }

    /// What this is, for an error message: `f32[2, 3]`, `the integer 3`, `a list of 2`.
    pub fn describe(&self) -> String {
        match self {
            Self::Int(_) => format!("the integer {self}"),
            Self::Float(_) => format!("the float {self}"),
            Self::Str(_) => format!("the string {self}"),
            Self::DType(_) => format!("the dtype {self}"),
            Self::List(items) => format!("a list of {}", items.len()),
            _ => self.to_string(),
        }
    }
}

/// Python's spelling, with a tensor as its dtype and shape.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expr(expr) => match expr.on_tape() {
                Ok(var) => var.fmt(f),
                Err(_) => f.write_str("an expression of another trace"),
            },
            Self::Bool(value) => Scalar::Bool(*value).fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => Scalar::Float(*value).fmt(f),
            Self::Str(text) => write!(f, "'{}'", text.escape_debug()),
            Self::None => f.write_str("None"),
            Self::DType(dtype) => dtype.fmt(f),
            Self::List(items) => {
                write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Slice { .. } => f.write_str("a slice"),
            Self::Ellipsis => f.write_str("..."),
        }
    }
}

macro_rules! conversions {
    ($($source:ty => |$value:ident| $result:expr,)+) => {$(
        impl From<$source> for Value {
            fn from($value: $source) -> Self {
                $result
            }
        }
    )+};
}

conversions! {
    Expr => |value| Self::Expr(value),
    DType => |value| Self::DType(value),
    bool => |value| Self::Bool(value),
    i32 => |value| Self::Int(value.into()),
    i64 => |value| Self::Int(value),
    usize => |value| i64::try_from(value).map_or(Self::Float(value as f64), Self::Int),
    f32 => |value| Self::Float(value.into()),
    f64 => |value| Self::Float(value),
    &str => |value| Self::Str(value.into()),
    Scalar => |value| match value {
        Scalar::Bool(value) => Self::Bool(value),
        Scalar::Int(value) => Self::Int(value),
        Scalar::Float(value) => Self::Float(value),
    },
    Var => |var| var.known().map_or_else(|| Self::Expr(var.into()), |value| Scalar::from_ir(value).into()),
    Vec<Var> => |vars| Self::list(vars),
}

impl<const N: usize> From<[Var; N]> for Value {
    fn from(vars: [Var; N]) -> Self {
        Self::list(vars)
    }
}
