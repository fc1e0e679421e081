//! The handle that users build programs with. Its operations are generated from the table in `ops`.

use std::ops;
use std::panic::Location;

use crate::error::{bail, ensure};
use crate::ops::argument::{Argument, Operand};
use crate::ops::{BinaryOperator, Operation, UnaryOperator, Value};
use crate::trace::{Batch, Var, tape};
use crate::{DType, Error, Result, Scalar};

/// A tensor or a run-time scalar inside a function that is being traced.
///
/// It holds no data and is cheap to copy. Operators take expressions or numbers on either side, and
/// methods have the names, arguments and meaning of PyTorch's functions. Where those have optional
/// arguments, the method takes a struct from [`options`](crate::options).
///
/// Building an expression never fails on the spot: the first mistake is kept, with its file and line,
/// and comes back from the call. An expression is valid only in the trace that made it.
#[derive(Clone, Copy, Debug)]
pub struct Expr(Option<(u64, Var)>);

impl From<Var> for Expr {
    fn from(var: Var) -> Self {
        Self(tape::current_id().map(|trace| (trace, var)))
    }
}

impl Expr {
    pub(crate) fn on_tape(self) -> Result<Var> {
        match self.0 {
            Some((trace, var)) if Some(trace) == tape::current_id() => Ok(var),
            _ => bail!(Argument, "an expression was used outside the trace that made it"),
        }
    }

    /// A number as an expression, such as the left side of [`pow`](Self::pow).
    #[track_caller]
    pub fn scalar(value: impl Into<Scalar>) -> Self {
        settle(Ok(value.into().into()), None)
    }

    /// The extent of each axis.
    ///
    /// A function that reads its outer size is traced and planned again for each one. [`size`](Self::size) reads
    /// only the extent that it is asked for.
    #[track_caller]
    pub fn shape(self) -> Vec<usize> {
        keep(self.on_tape())
            .iter()
            .flat_map(|var| var.shape())
            .map(|extent| extent.exact() as usize)
            .collect()
    }

    /// The number of axes.
    #[track_caller]
    pub fn ndim(self) -> usize {
        keep(self.on_tape()).map_or(0, Var::rank)
    }

    /// The extent of one axis. A negative `dim` counts from the end.
    #[track_caller]
    pub fn size(self, dim: i64) -> usize {
        let shape = keep(self.on_tape()).map(Var::shape).unwrap_or_default();
        let axis = crate::ops::existing_axis(dim, shape.len()).map_err(|error| error.about("size"));
        keep(axis).map_or(1, |axis| shape[axis].exact() as usize)
    }

    /// The type of the elements.
    #[track_caller]
    pub fn dtype(self) -> DType {
        keep(self.on_tape()).map_or(DType::F32, |var| DType::from_ir(var.dtype()))
    }

    /// The gradient by each source, given the gradient `seed` of this expression: a vector-Jacobian
    /// product. The seed has this expression's shape, or is a number, such as `1.0` for a loss.
    ///
    /// A source may be an intermediate value, and gets zeros if this expression does not depend on it.
    /// A gradient can be differentiated again, and one that is not used costs nothing.
    #[track_caller]
    pub fn grad<const N: usize>(self, sources: [Expr; N], seed: impl Argument<Operand>) -> [Expr; N] {
        invoke("grad", vec![self.into(), Value::list(sources), seed.into_value()], Vec::new())
    }

    /// As [`grad`](Self::grad), summed over several outputs, each with its seed.
    #[track_caller]
    pub fn gradients(outputs: &[Expr], sources: &[Expr], seeds: &[Expr]) -> Vec<Expr> {
        invoke(
            "grad",
            [outputs, sources, seeds].map(|list| Value::list(list.iter().copied())).into(),
            Vec::new(),
        )
    }

    /// The same value, which [`grad`](Self::grad) differentiates by `rule` and not through its definition.
    ///
    /// The rule gets this value's gradient, and gives that of each of `inputs`. One for an input that was broadcast
    /// may have the larger shape, and is then summed. The rule runs while tracing, so it fuses like anything else,
    /// and may use any expression of the trace.
    ///
    /// ```
    /// use hotfuse::{Device, Tensor, fuse};
    ///
    /// // Rounds, but lets the gradient through where `x` is small.
    /// let quantised = fuse(|[x]| {
    ///     let y = x.round(()).with_gradient([x], move |g| [g * x.abs().le(1)]);
    ///     [y, y.grad([x], 1.0)[0]]
    /// });
    /// let [y, dx] = quantised.call([&Tensor::from_slice(&Device::auto()?, &[0.75_f32, 2.25], [2])?])?;
    /// assert_eq!([y.to_vec::<f32>()?, dx.to_vec()?], [[1.0, 2.0], [1.0, 0.0]]);
    /// # Ok::<(), hotfuse::Error>(())
    /// ```
    #[track_caller]
    pub fn with_gradient<const N: usize>(
        self,
        inputs: [Expr; N],
        rule: impl Fn(Expr) -> [Expr; N] + 'static,
    ) -> Self {
        let location = Location::caller();
        let attached = tape::begin_operation("with_gradient").and_then(|_| {
            let (value, inputs) = (floats([self])?[0], floats(inputs)?);
            let checked = move |g: Var| {
                let parts = floats(rule(g.into()))?;
                inputs.iter().zip(parts).try_for_each(|(&input, part)| require_cover(part, input))?;
                Ok(parts)
            };
            let rule = move |g| checked(g).map_err(|error: Error| error.about("with_gradient").at(location));
            Ok(value.with_fallible_gradient(inputs, rule).into())
        });
        settle(attached.map_err(|error| error.about("with_gradient")), Some(self))
    }

    /// Maps `body` over the first axis of `inputs`, and stacks each of its results along a new first axis.
    ///
    /// It is traced once, on one example of each input, and may use any other expression, which all examples then
    /// share. There is no loop: the result is fused and differentiated as if it had been written with that axis.
    ///
    /// ```
    /// use hotfuse::{Device, Expr, Tensor, fuse};
    ///
    /// // The gradient of a loss by a shared weight, for each example.
    /// let slopes = fuse(|[x, w]| Expr::vmap(&[x], |x| (x[0] * w).square().grad([w], 1.0).into())[0]);
    /// let x = Tensor::from_slice(&Device::auto()?, &[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?;
    /// let [slopes] = slopes.call([&x, &Tensor::from_slice(x.device(), &[0.5_f32], [1])?])?;
    /// assert_eq!(slopes.to_vec::<f32>()?, [5.0, 25.0]);
    /// # Ok::<(), hotfuse::Error>(())
    /// ```
    #[track_caller]
    pub fn vmap(inputs: &[Expr], body: impl FnOnce(&[Expr]) -> Vec<Expr>) -> Vec<Expr> {
        let vars = |exprs: &[Expr]| exprs.iter().map(|expr| expr.on_tape()).collect::<Result<Vec<_>>>();
        let about = |error: Error| error.about("vmap");
        let Some(batch) = keep(vars(inputs).and_then(|inputs| Batch::over(&inputs)).map_err(about)) else {
            return body(inputs);
        };
        let results = body(&batch.examples().iter().map(|&example| example.into()).collect::<Vec<_>>());
        let mapped = tape::begin_operation("vmap").and_then(|_| batch.finish(&vars(&results)?));
        keep(mapped.map_err(about)).map_or(results, |mapped| mapped.into_iter().map(Self::from).collect())
    }

    /// This tensor with no axes as a number: like a run-time scalar, it widens no tensor of its own category.
    ///
    /// That suits a host whose numbers are on the device. Its value is then checked as a tensor's is, by the kernels.
    #[track_caller]
    pub fn as_number(self) -> Self {
        let number = tape::begin_operation("as_number").and_then(|_| {
            let x = self.on_tape()?;
            ensure!(x.rank() == 0, Shape, "as_number: {x} must have no axes");
            let dtype = crate::Spec::scalar(DType::from_ir(x.dtype())).dtype();
            Ok(x.cast(dtype.to_ir()).into_number().into())
        });
        settle(number, Some(self))
    }

    /// `start..end` of axis `dim`, in steps of `step`, as Python slices it: negative bounds count from
    /// the end, and bounds past an end are clamped.
    #[track_caller]
    pub fn slice(self, dim: i64, start: i64, end: i64, step: i64) -> Self {
        self.index_axis(dim, Value::Slice { start: Some(start), stop: Some(end), step: Some(step) })
    }

    /// Position `index` of axis `dim`, without that axis.
    #[track_caller]
    pub fn select(self, dim: i64, index: i64) -> Self {
        self.index_axis(dim, Value::Int(index))
    }

    #[track_caller]
    fn index_axis(self, dim: i64, index: Value) -> Self {
        let indexed = crate::ops::existing_axis(dim, self.ndim()).and_then(|axis| {
            let mut indices = vec![Value::Slice { start: None, stop: None, step: None }; axis];
            indices.push(index);
            Value::from(self).index(indices)
        });
        settle(indexed, Some(self))
    }
}

fn floats<const N: usize>(exprs: [Expr; N]) -> Result<[Var; N]> {
    let vars = exprs.into_iter().map(Expr::on_tape).collect::<Result<Vec<_>>>()?;
    match vars.iter().find(|var| !var.dtype().is_float()) {
        Some(other) => bail!(DType, "only floating-point values have gradients, not {other}"),
        None => Ok(std::array::from_fn(|number| vars[number])),
    }
}

/// Refuses a gradient whose shape is not one that its input broadcasts to.
fn require_cover(gradient: Var, input: Var) -> Result<()> {
    let mut pairs = input.shape().into_iter().rev().zip(gradient.shape().into_iter().rev());
    let covers = gradient.rank() >= input.rank() && pairs.all(|(own, given)| own == 1 || own == given);
    ensure!(covers, Shape, "the rule gives {gradient} as the gradient of {input}");
    Ok(())
}

/// What a method of [`Expr`] can return.
pub(crate) trait Returned: Sized {
    fn from_value(value: Value) -> Result<Self>;

    /// What the method returns after a mistake.
    fn stand_in(expr: Expr) -> Self;
}

impl Returned for Expr {
    fn from_value(value: Value) -> Result<Self> {
        value.into_expr()
    }

    fn stand_in(expr: Expr) -> Self {
        expr
    }
}

impl Returned for Vec<Expr> {
    fn from_value(value: Value) -> Result<Self> {
        match value {
            Value::List(items) => items.into_iter().map(Value::into_expr).collect(),
            single => Ok(vec![single.into_expr()?]),
        }
    }

    fn stand_in(expr: Expr) -> Self {
        vec![expr]
    }
}

impl<const N: usize> Returned for [Expr; N] {
    fn from_value(value: Value) -> Result<Self> {
        Vec::from_value(value)?.try_into().or_else(|_| bail!(Argument, "expected {N} results"))
    }

    fn stand_in(expr: Expr) -> Self {
        [expr; N]
    }
}

/// Calls the table's operation `name` on behalf of a method.
#[track_caller]
pub(crate) fn invoke<R: Returned>(name: &str, positional: Vec<Value>, keywords: Vec<(&str, Value)>) -> R {
    let receiver = match positional.first() {
        Some(&Value::Expr(receiver)) => Some(receiver),
        _ => None,
    };
    settle(Operation::find(name).and_then(|operation| operation.call(positional, keywords)), receiver)
}

/// After a mistake the receiver stands in for the result, since its shape is the likeliest.
#[track_caller]
fn settle<R: Returned>(result: Result<Value>, receiver: Option<Expr>) -> R {
    keep(result.and_then(R::from_value)).unwrap_or_else(|| R::stand_in(receiver.unwrap_or(Expr(None))))
}

#[track_caller]
fn keep<T>(result: Result<T>) -> Option<T> {
    let location = Location::caller();
    result.map_err(|error| tape::keep_mistake(error.at(location))).ok()
}

macro_rules! binary_operators {
    ($($operator:ident: $Trait:ident::$method:ident, $Assign:ident::$assign:ident for $numbers:tt;)+) => {$(
        impl<T: Argument<Operand>> ops::$Trait<T> for Expr {
            type Output = Expr;

            #[track_caller]
            fn $method(self, other: T) -> Expr {
                settle(Value::from(self).binary(BinaryOperator::$operator, other.into_value()), Some(self))
            }
        }

        impl<T: Argument<Operand>> ops::$Assign<T> for Expr {
            #[track_caller]
            fn $assign(&mut self, other: T) {
                *self = ops::$Trait::$method(*self, other);
            }
        }

        binary_operators!(@left $operator: $Trait::$method for $numbers);
    )+};
    (@left $operator:ident: $Trait:ident::$method:ident for [$($number:ty),+]) => {$(
        impl ops::$Trait<Expr> for $number {
            type Output = Expr;

            #[track_caller]
            fn $method(self, other: Expr) -> Expr {
                settle(Value::from(self).binary(BinaryOperator::$operator, other.into()), Some(other))
            }
        }
    )+};
}

// One float and one integer type on the left, so that `(2.0 * x).relu()` needs no annotation.
binary_operators! {
    Add: Add::add, AddAssign::add_assign for [f64, i64];
    Sub: Sub::sub, SubAssign::sub_assign for [f64, i64];
    Mul: Mul::mul, MulAssign::mul_assign for [f64, i64];
    Div: Div::div, DivAssign::div_assign for [f64, i64];
    Mod: Rem::rem, RemAssign::rem_assign for [f64, i64];
    And: BitAnd::bitand, BitAndAssign::bitand_assign for [bool, i64];
    Or: BitOr::bitor, BitOrAssign::bitor_assign for [bool, i64];
    Xor: BitXor::bitxor, BitXorAssign::bitxor_assign for [bool, i64];
    Shl: Shl::shl, ShlAssign::shl_assign for [i64];
    Shr: Shr::shr, ShrAssign::shr_assign for [i64];
}

impl ops::Neg for Expr {
    type Output = Expr;

    #[track_caller]
    fn neg(self) -> Expr {
        settle(Value::from(self).unary(UnaryOperator::Neg), Some(self))
    }
}

impl ops::Not for Expr {
    type Output = Expr;

    #[track_caller]
    fn not(self) -> Expr {
        settle(Value::from(self).unary(UnaryOperator::Invert), Some(self))
    }
}
