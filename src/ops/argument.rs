//! What the methods of [`Expr`](crate::Expr) take: each kind of argument, and the Rust types that fit it.

use hotfuse_ir as ir;

use super::Value;
use crate::error::{bail, ensure};
use crate::trace::Var;
use crate::{Result, Scalar};

pub(crate) use crate::{DType, Expr};

/// A Rust value that can be an argument of the kind `K`. Only this crate implements it.
pub trait Argument<K> {
    #[doc(hidden)]
    fn into_value(self) -> Value;
}

/// A tensor expression or a number.
#[derive(Debug)]
pub enum Operand {}

/// A number, a run-time scalar or a 0-d tensor.
#[derive(Debug)]
pub enum Number {}

/// A number that is known while tracing.
#[derive(Debug)]
pub enum Float {}

/// One such number, or an array, slice or vector of them.
#[derive(Debug)]
pub enum Floats {}

/// An integer.
#[derive(Debug)]
pub enum Int {}

/// One integer, or an array, slice or vector of them.
#[derive(Debug)]
pub enum Ints {}

/// As [`Ints`], for the extents of a result. In text and Python, `None` keeps an axis as it is.
#[derive(Debug)]
pub enum Extents {}

/// A `bool`.
#[derive(Debug)]
pub enum Flag {}

/// An array, slice or vector of tensor expressions.
#[derive(Debug)]
pub enum Exprs {}

/// An array, slice or vector of [`Index`]es.
#[derive(Debug)]
pub enum Indices {}

/// A tensor expression, or an `Option` of one, in which `None` stands for a whole axis.
#[derive(Debug)]
pub enum Index {}

/// A `bool` that changes the number of results, so Rust has another method in place of a setter.
pub(crate) type Switch = Flag;

/// Any value, which the definition takes apart. Rust's options have no setter for it.
pub(crate) enum Untyped {}

macro_rules! accept {
    ($($kind:ident: $($source:ty),+;)+) => {$($(
        impl Argument<$kind> for $source {
            fn into_value(self) -> Value {
                self.into()
            }
        }
    )+)+};
}

accept! {
    Expr: Expr;
    Index: Expr;
    Operand: Expr, Scalar, bool, i32, i64, usize, f32, f64;
    Number: Expr, Scalar, bool, i32, i64, usize, f32, f64;
    Float: i32, i64, f32, f64;
    Floats: i32, i64, f32, f64;
    Int: i32, i64, usize;
    Ints: i32, i64, usize;
    Extents: i32, i64, usize;
    Flag: bool;
    DType: DType;
}

impl Argument<Index> for Option<Expr> {
    fn into_value(self) -> Value {
        self.map_or(Value::None, Value::from)
    }
}

macro_rules! accept_lists {
    ($($kind:ident of $item:ident),+) => {$(
        impl<T: Argument<$item>, const N: usize> Argument<$kind> for [T; N] {
            fn into_value(self) -> Value {
                Value::list(self.map(T::into_value))
            }
        }

        impl<T: Argument<$item>> Argument<$kind> for Vec<T> {
            fn into_value(self) -> Value {
                Value::list(self.into_iter().map(T::into_value))
            }
        }

        impl<T: Argument<$item> + Copy> Argument<$kind> for &[T] {
            fn into_value(self) -> Value {
                Value::list(self.iter().copied().map(T::into_value))
            }
        }
    )+};
}

accept_lists!(Floats of Float, Ints of Int, Extents of Int, Exprs of Expr, Indices of Index);

/// How a definition receives an argument of this kind.
pub(crate) trait Kind {
    type Parsed;

    /// The error's message reads on from the argument's name.
    fn parse(value: Value) -> Result<Self::Parsed>;
}

fn mismatch<T>(expected: &str, value: &Value) -> Result<T> {
    bail!(Argument, "expected {expected}, not {}", value.describe())
}

impl Kind for Operand {
    type Parsed = Var;

    fn parse(value: Value) -> Result<Var> {
        match (value.as_scalar(), &value) {
            (Some(scalar), _) => Ok(Var::constant(scalar.to_ir(), &[]).into_number()),
            (_, Value::Expr(expr)) => expr.on_tape(),
            _ => mismatch("a tensor or a number", &value),
        }
    }
}

impl Kind for Expr {
    type Parsed = Var;

    fn parse(value: Value) -> Result<Var> {
        match value {
            Value::Expr(expr) if !expr.on_tape()?.is_number() => expr.on_tape(),
            _ => mismatch("a tensor", &value),
        }
    }
}

impl Kind for Number {
    type Parsed = Var;

    fn parse(value: Value) -> Result<Var> {
        match value {
            Value::Expr(expr) if expr.on_tape()?.rank() == 0 => expr.on_tape(),
            _ if value.as_scalar().is_some() => Operand::parse(value),
            _ => mismatch("a number", &value),
        }
    }
}

impl Kind for Float {
    type Parsed = f64;

    fn parse(value: Value) -> Result<f64> {
        value.as_scalar().map_or_else(|| mismatch("a constant number", &value), |x| Ok(x.to_ir().to_f64()))
    }
}

impl Kind for Floats {
    type Parsed = Vec<f64>;

    fn parse(value: Value) -> Result<Vec<f64>> {
        match value {
            Value::List(items) => items.into_iter().map(Float::parse).collect(),
            single => Ok(vec![Float::parse(single)?]),
        }
    }
}

impl Kind for Int {
    type Parsed = i64;

    fn parse(value: Value) -> Result<i64> {
        match value {
            Value::Int(int) => Ok(int),
            _ => mismatch("a constant integer", &value),
        }
    }
}

impl Kind for Ints {
    type Parsed = Vec<i64>;

    fn parse(value: Value) -> Result<Vec<i64>> {
        match value {
            Value::Int(int) => Ok(vec![int]),
            Value::List(items) => items.into_iter().map(Int::parse).collect(),
            _ => mismatch("a constant integer or a list of them", &value),
        }
    }
}

impl Kind for Extents {
    type Parsed = Vec<Option<i64>>;

    fn parse(value: Value) -> Result<Self::Parsed> {
        let extent = |item| if matches!(item, Value::None) { Ok(None) } else { Int::parse(item).map(Some) };
        match value {
            Value::List(items) => items.into_iter().map(extent).collect(),
            single => Ok(vec![Some(Int::parse(single)?)]),
        }
    }
}

impl Kind for Flag {
    type Parsed = bool;

    fn parse(value: Value) -> Result<bool> {
        match value {
            Value::Bool(flag) => Ok(flag),
            _ => mismatch("True or False", &value),
        }
    }
}

impl Kind for Exprs {
    type Parsed = Vec<Var>;

    fn parse(value: Value) -> Result<Vec<Var>> {
        let Value::List(items) = value else { return mismatch("a list of tensors", &value) };
        ensure!(!items.is_empty(), Argument, "expected at least one tensor");
        crate::trace::tape::count_listed(items.len())?;
        items.into_iter().map(Expr::parse).collect()
    }
}

impl Kind for Indices {
    type Parsed = Vec<Option<Var>>;

    fn parse(value: Value) -> Result<Self::Parsed> {
        let Value::List(items) = value else { return mismatch("a list of tensors", &value) };
        items
            .into_iter()
            .map(|item| if matches!(item, Value::None) { Ok(None) } else { Expr::parse(item).map(Some) })
            .collect()
    }
}

impl Kind for DType {
    type Parsed = ir::DType;

    fn parse(value: Value) -> Result<ir::DType> {
        match value {
            Value::DType(dtype) => Ok(dtype.to_ir()),
            _ => mismatch("a dtype, such as f32", &value),
        }
    }
}

impl Kind for Untyped {
    type Parsed = Value;

    fn parse(value: Value) -> Result<Value> {
        Ok(value)
    }
}

/// Arguments that are strings in PyTorch and enums in Rust.
macro_rules! choices {
    ($($(#[$doc:meta])+ $Choice:ident { $($(#[$variant_doc:meta])+ $Variant:ident = $text:literal,)+ })+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $Choice {
            $($(#[$variant_doc])+ $Variant,)+
        }

        impl Argument<$Choice> for $Choice {
            fn into_value(self) -> Value {
                match self {
                    $(Self::$Variant => $text.into(),)+
                }
            }
        }

        impl Kind for $Choice {
            type Parsed = Self;

            fn parse(value: Value) -> Result<Self> {
                match &value {
                    $(Value::Str(text) if text == $text => Ok(Self::$Variant),)+
                    _ => mismatch(&[$(concat!("'", $text, "'")),+].join(" or "), &value),
                }
            }
        }
    )+};
}

choices! {
    /// How a division rounds its quotient to an integer.
    Rounding {
        /// Towards zero, as in C.
        Trunc = "trunc",
        /// Down, as in Python.
        Floor = "floor",
    }

    /// Which form of GELU to compute.
    Approximate {
        /// The one with the error function.
        None = "none",
        /// The one with the hyperbolic tangent.
        Tanh = "tanh",
    }

    /// How a loss combines its terms.
    LossReduction {
        /// It returns each one.
        None = "none",
        /// Their mean.
        Mean = "mean",
        /// Their sum.
        Sum = "sum",
    }

    /// How `kl_div` combines its terms.
    DivergenceReduction {
        /// It returns each one.
        None = "none",
        /// Their mean.
        Mean = "mean",
        /// Their sum.
        Sum = "sum",
        /// Their sum over the size of the batch.
        BatchMean = "batchmean",
    }

    /// What padding is made of.
    PadMode {
        /// One value.
        Constant = "constant",
        /// The mirror image of what lies inside the edge.
        Reflect = "reflect",
        /// The edge.
        Replicate = "replicate",
        /// The other end of the axis.
        Circular = "circular",
    }

    /// How `interpolate` makes an element.
    InterpolationMode {
        /// It is the element in which its start lies.
        Nearest = "nearest",
        /// It is the element in which its centre lies.
        NearestExact = "nearest-exact",
        /// Linearly, along one axis.
        Linear = "linear",
        /// Linearly, along two.
        Bilinear = "bilinear",
        /// Linearly, along three.
        Trilinear = "trilinear",
        /// By cubics, along two axes.
        Bicubic = "bicubic",
    }

    /// How the values that go to one element are combined.
    Combining {
        /// Their sum.
        Sum = "sum",
        /// Their product.
        Prod = "prod",
        /// Their mean, which for integers is rounded down.
        Mean = "mean",
        /// The greatest.
        Amax = "amax",
        /// The least.
        Amin = "amin",
    }

    /// How `scatter` combines its values with what is there.
    ScatterMode {
        /// It adds them.
        Add = "add",
        /// It multiplies by them.
        Multiply = "multiply",
    }

    /// How the embeddings of a bag are combined.
    BagMode {
        /// Their sum.
        Sum = "sum",
        /// Their mean.
        Mean = "mean",
        /// Their maximum.
        Max = "max",
    }
}
