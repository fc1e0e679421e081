//! Softmax and the norms. Each reduces its rows and then works on their elements, in one kernel.

use hotfuse_ir::DType;
use hotfuse_ir::graph::Reduction;

use super::rectifier::along_channels;
use super::reduction::Over;
use super::transcendental::exp_term;
use crate::error::{bail, ensure};
use crate::ops::promote::{join, require_float};
use crate::ops::{Value, axes};
use crate::trace::{Extent, Shape, Term, Var};
use crate::{Expr, Result};

operations! {
    /// `exp(input)` over its sum along `dim`, without overflow.
    pub fn softmax(input: Expr, dim: Int) Softmax[_stacklevel: Untyped = 3, dtype: DType] -> Expr {
        let (rows, dtype) = softmax_rows(input, dim, _stacklevel, dtype)?;
        let y = rows.terms * (1.0 / rows.total);
        y.with_gradient([rows.x], move |g| [softmax_gradient(g, y, &rows.axes)]).cast(dtype)
    }

    /// `log(softmax(input, dim))`, without underflow.
    pub fn log_softmax(input: Expr, dim: Int) LogSoftmax[_stacklevel: Untyped = 3, dtype: DType] -> Expr {
        let (rows, dtype) = softmax_rows(input, dim, _stacklevel, dtype)?;
        rows.log_probabilities().cast(dtype)
    }

    /// Standardises over the last axes, which have `normalized_shape`, then scales and shifts each position.
    pub fn layer_norm(input: Expr, normalized_shape: Ints)
    LayerNorm[weight: Expr, bias: Expr, eps: Number = 1e-5] -> Expr {
        let (axes, shape) = trailing_axes(input, &normalized_shape)?;
        let halves = [Some(input), weight].into_iter().flatten().all(|x| x.dtype().is_half());
        let [weight, bias] = parameters(input, [("weight", weight), ("bias", bias)], &shape)?;
        standardise(input.wide(), axes, weight, bias, eps, halves).cast(input.dtype())
    }

    /// Divides by the root mean square over the last axes, then scales. `eps` defaults to that of f32 or f64.
    pub fn rms_norm(input: Expr, normalized_shape: Ints) RmsNorm[weight: Expr, eps: Number] -> Expr {
        let (axes, shape) = trailing_axes(input, &normalized_shape)?;
        require_float(input.dtype())?;
        require_shape("weight", weight, &shape)?;
        let x = input.wide();
        let default_eps = if x.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let eps = eps.map_or_else(|| default_eps.beside(x), |eps| eps.cast(x.dtype()));
        let scale = 1.0 / ((x * x).mean(&axes) + eps).sqrt();
        let unit = x * scale;
        let y = unit.with_gradient([x, eps], move |g| {
            [norm_gradient([g, unit, scale], &axes, Centre::Zero, Rounding::Fused), g * unit * (scale * scale * -0.5)]
        });
        weight.map_or(y, |weight| y * weight.cast(x.dtype())).cast(input.dtype())
    }

    /// Standardises each sample's `num_groups` groups of channels, then scales and shifts each channel.
    pub fn group_norm(input: Expr, num_groups: Int) GroupNorm[weight: Expr, bias: Expr, eps: Number = 1e-5] -> Expr {
        let (shape, channels) = (input.shape(), channel_count(input)?);
        let groups = num_groups as u64;
        ensure!(
            num_groups > 0 && channels.exact().is_multiple_of(groups),
            Shape,
            "the {channels} channels of {input} do not make {num_groups} equal groups"
        );
        ensure!(input.count() != groups, Shape, "{input} has only one value in each group");
        let mut grouped = shape.clone();
        grouped[1] = channels / groups.into();
        grouped.insert(1, groups.into());
        let per_channel: Shape = (1..grouped.len()).map(|axis| if axis <= 2 { grouped[axis] } else { Extent::ONE }).collect();
        let halves = [Some(input), weight].into_iter().flatten().all(|x| x.dtype().is_half());
        let [weight, bias] = parameters(input, [("weight", weight), ("bias", bias)], &[channels])?
            .map(|parameter| parameter.map(|parameter| parameter.reshape(&per_channel)));
        let y = standardise(input.wide().reshape(&grouped), (2..grouped.len()).collect(), weight, bias, eps, halves);
        y.cast(input.dtype()).reshape(&shape)
    }

    /// Standardises each channel, by the batch's statistics when `training`, else by the running ones.
    /// It never changes the running statistics, so `momentum` has no effect.
    pub fn batch_norm(input: Expr) BatchNorm[
        running_mean: Expr, running_var: Expr, weight: Expr, bias: Expr,
        training: Flag = false, momentum: Number = 0.1, eps: Number = 1e-5
    ] -> Expr {
        let _ = momentum;
        if input.shape()[..] == [0] {
            return Ok(input.into());
        }
        let (x, channels) = (input.wide(), channel_count(input)?);
        let eps = eps.required(Var::gt, "`eps` must be positive, not {}", 0.0)?;
        let named = [("running_mean", running_mean), ("running_var", running_var), ("weight", weight), ("bias", bias)];
        let [mean, variance, weight, bias] = parameters(input, named, &[channels])?
            .map(|parameter| parameter.map(|parameter| along_channels(parameter, x.rank())));
        let y = match (training, mean, variance) {
            (true, None, None) | (true, Some(_), Some(_)) => {
                ensure!(x.count() != channels || channels == 0, Shape, "{input} has only one value in each channel");
                standardise(x, (0..x.rank()).filter(|&axis| axis != 1).collect(), weight, bias, eps, false)
            }
            (false, Some(mean), Some(variance)) => {
                affine(x - mean, 1.0 / (variance + eps.cast(x.dtype())).sqrt(), weight, bias)
            }
            (true, ..) => bail!(Argument, "`running_mean` and `running_var` go together"),
            (false, ..) => bail!(Argument, "`running_mean` and `running_var` are needed unless `training`"),
        };
        y.cast(input.dtype())
    }

    /// The `ord`-norm over `dim`, or over every axis, as `torch.linalg.vector_norm`.
    pub fn vector_norm(input: Expr) VectorNorm[ord: Float = 2.0, dim: Ints, keepdim: Flag = false; dtype: DType] -> Expr {
        require_float(input.dtype())?;
        let dtype = dtype.unwrap_or(input.dtype());
        ensure!(dtype.is_float() && join(input.dtype(), dtype) == dtype, DType, "{dtype} does not hold {input}");
        let over = Over::new(input, dim, keepdim)?;
        if ord < 0.0 || ord.is_infinite() {
            over.require_values(input)?;
        }
        over.finish(vector_norm(input.cast(dtype).wide(), ord, &over.axes).cast(dtype))
    }

    /// `input` over its `p`-norm along `dim`, or over `eps` if that is greater.
    pub fn normalize(input: Expr) Normalize[p: Float = 2.0, dim: Ints = 1, eps: Number = 1e-12, out: Refused] -> Expr {
        require_float(input.dtype())?;
        let (x, over) = (input.wide(), Over::new(input, Some(dim), true)?);
        if p < 0.0 || p.is_infinite() {
            over.require_values(input)?;
        }
        let (norm, eps) = (vector_norm(x, p, &over.axes), eps.cast(x.dtype()));
        let norm = norm.unless(norm.lt(eps), eps);
        // A 2-norm is a square root, so its reciprocal is always in range.
        if p == 2.0 { x * (1.0 / norm) } else { x / norm }.cast(input.dtype())
    }

    /// The gradient of `softmax`, for a host that has kept its `output`. It is not rounded to a half type.
    fn softmax_backward as "_softmax_backward"(seed: Expr, output: Expr, dim: Int) -> Expr {
        let ([g, y], axes) = backward_operands([seed, output], &[dim])?;
        softmax_gradient(g, y, &axes)
    }

    /// The same for a norm along `dim`, given its `unit = (x - mean) * scale`. Unless it is `centred`, the mean is 0.
    fn norm_backward as "_norm_backward"(seed: Expr, unit: Expr, scale: Expr, dim: Ints)[centred: Flag = true] -> Expr {
        let (operands, axes) = backward_operands([seed, unit, scale], &dim)?;
        norm_gradient(operands, &axes, if centred { Centre::Mean } else { Centre::Zero }, Rounding::Apart)
    }
}

/// What softmax and its kin share: the exponentials of each row, shifted by its maximum.
#[derive(Clone)]
pub(super) struct Exponentials {
    pub x: Var,
    pub axes: Vec<usize>,
    pub peak: Var,
    pub terms: Var,
    pub total: Var,
}

impl Exponentials {
    pub fn new(input: Var, axes: Vec<usize>) -> Self {
        let x = input.wide();
        let peak = x.reduce(Reduction::MAX, &axes).detach();
        let terms = exp_term(x - peak, input.dtype());
        Self { x, peak, terms, total: terms.sum(&axes), axes }
    }

    pub fn log_probabilities(self) -> Var {
        let y = self.x - self.peak - self.total.log();
        y.with_gradient([self.x], move |g| [self.terms.fma(-g.sum(&self.axes) / self.total, g)])
    }
}

/// The third argument is `_stacklevel` in `torch.nn.functional` and `dtype` in `torch`.
fn softmax_rows(input: Var, dim: i64, third: Value, dtype: Option<DType>) -> Result<(Exponentials, DType)> {
    let dtype = match (third, dtype) {
        (Value::DType(dtype), None) => dtype.to_ir(),
        (Value::Int(_) | Value::None, _) => dtype.unwrap_or(input.dtype()),
        (other, _) => bail!(Argument, "`_stacklevel`: expected an integer, not {}", other.describe()),
    };
    require_float(dtype)?;
    Ok((Exponentials::new(input.cast(dtype), axes::axes(&[dim], input.rank())?), dtype))
}

fn trailing_axes(input: Var, normalized_shape: &[i64]) -> Result<(Vec<usize>, Shape)> {
    let shape = axes::shape(normalized_shape)?;
    ensure!(!shape.is_empty(), Shape, "`normalized_shape` needs at least one axis");
    ensure!(input.shape().ends_with(&shape), Shape, "{input} does not end in `normalized_shape` {shape:?}");
    Ok(((input.rank() - shape.len()..input.rank()).collect(), shape))
}

fn channel_count(input: Var) -> Result<Extent> {
    ensure!(input.rank() >= 2, Shape, "{input} needs a batch axis and a channel axis");
    Ok(input.shape()[1])
}

pub(super) fn require_shape(name: &str, parameter: Option<Var>, shape: &[Extent]) -> Result<()> {
    match parameter {
        Some(x) if x.shape()[..] != *shape => {
            bail!(Shape, "`{name}` must have the shape {shape:?}, but is {x}")
        }
        _ => Ok(()),
    }
}

/// A norm's parameters, ready to compute with. They share the input's dtype, or are f32 beside a half type.
fn parameters<const N: usize>(
    input: Var,
    named: [(&str, Option<Var>); N],
    shape: &[Extent],
) -> Result<[Option<Var>; N]> {
    require_float(input.dtype())?;
    let first = named.iter().find_map(|(_, parameter)| *parameter).map(Var::dtype);
    let dtype = if input.dtype().is_half() && first == Some(DType::F32) { DType::F32 } else { input.dtype() };
    for (name, parameter) in named {
        require_shape(name, parameter, shape)?;
        if let Some(x) = parameter {
            ensure!(x.dtype() == dtype, DType, "`{name}` must be {dtype} beside {input}, but is {x}");
        }
    }
    Ok(named.map(|(_, parameter)| parameter.map(Var::wide)))
}

/// The two scales are multiplied first: for a batch or group norm, that is work for each channel only.
fn affine(centred: Var, scale: Var, weight: Option<Var>, bias: Option<Var>) -> Var {
    let scale = weight.map_or(scale, |weight| scale * weight);
    bias.map_or_else(|| centred * scale, |bias| centred.fma(scale, bias))
}

/// `halves` says that the result and its gradients all end in half precision.
fn standardise(
    x: Var,
    axes: Vec<usize>,
    weight: Option<Var>,
    bias: Option<Var>,
    eps: Var,
    halves: bool,
) -> Var {
    // The approximation takes no subnormals, which such an `eps` rules out.
    let quick = halves && eps.known().is_some_and(|eps| eps.to_f64() >= f32::MIN_POSITIVE.into());
    let eps = eps.cast(x.dtype());
    let moments = x.moments(&axes);
    let (centred, spread) = (x - moments.mean, moments.variance_plus(eps));
    let scale = if quick { spread.rsqrt_approx() } else { 1.0 / spread.sqrt() };
    let y = affine(centred, scale, weight, bias);
    let [weight, bias] =
        [(weight, 1.0), (bias, 0.0)].map(|(given, absent)| given.unwrap_or_else(|| absent.beside(x)));
    y.with_gradient([x, weight, bias, eps], move |g| {
        let unit = centred * scale;
        [
            standardised_gradient(g, unit, scale, weight, &axes),
            g * unit,
            g,
            g * weight * unit * (scale * scale * -0.5),
        ]
    })
}

/// The gradient by `x` of `unit * weight`, where `unit = (x - mean) * scale`.
fn standardised_gradient(g: Var, unit: Var, scale: Var, weight: Var, axes: &[usize]) -> Var {
    // A weight that is constant along the axes stays outside the sums, which its own gradient then shares.
    let extent_along = |axis: usize| {
        (axis + weight.rank()).checked_sub(unit.rank()).map_or(Extent::ONE, |i| weight.shape()[i])
    };
    let is_outside = axes.iter().all(|&axis| extent_along(axis) == 1);
    let (g, scale) = if is_outside { (g, scale * weight) } else { (g * weight, scale) };
    norm_gradient([g, unit, scale], axes, Centre::Mean, Rounding::Fused)
}

/// What a norm measures its values from.
#[derive(Clone, Copy, PartialEq)]
enum Centre {
    Mean,
    Zero,
}

/// Whether a product is rounded before it is subtracted. Each caller keeps to one, since the tuner's stored winners
/// are found by a kernel's operations.
#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Fused,
    Apart,
}

/// The gradient by `x` of `unit = (x - centre) * scale`, where `scale` gives `unit` a mean square of about 1.
fn norm_gradient([g, unit, scale]: [Var; 3], axes: &[usize], centre: Centre, rounding: Rounding) -> Var {
    let along_unit = (g * unit).mean(axes);
    let centred = if centre == Centre::Mean { g - g.mean(axes) } else { g };
    let rest = if rounding == Rounding::Fused {
        unit.fma(-along_unit, centred)
    } else {
        centred - unit * along_unit
    };
    rest * scale
}

fn softmax_gradient(g: Var, y: Var, axes: &[usize]) -> Var {
    y * (g - (g * y).sum(axes))
}

/// A seed and what was saved for it, in one wide dtype, and the axes of their rows. The first two have one shape, to
/// which any others broadcast.
fn backward_operands<const N: usize>(operands: [Var; N], dims: &[i64]) -> Result<([Var; N], Vec<usize>)> {
    operands.iter().try_for_each(|x| require_float(x.dtype()))?;
    let shape = axes::broadcast_shape(&operands)?;
    for x in &operands[..2] {
        ensure!(x.shape() == shape, Shape, "{x} must have the shape {shape:?}");
    }
    let dtype = operands.iter().map(|x| x.dtype()).fold(DType::F32, join);
    Ok((operands.map(|x| x.cast(dtype)), axes::axes(dims, shape.len())?))
}

fn vector_norm(x: Var, p: f64, axes: &[usize]) -> Var {
    const MOST_FACTORS: f64 = 32.0;
    match p {
        2.0 => root_of_squares((x * x).sum(axes)),
        1.0 => x.abs().sum(axes),
        0.0 => x.ne(0).cast(x.dtype()).sum(axes),
        f64::INFINITY => x.abs().reduce(Reduction::MAX, axes),
        f64::NEG_INFINITY => x.abs().reduce(Reduction::MIN, axes),
        // At 0 either power may have an infinite slope, where PyTorch takes the subgradient 0.
        _ => {
            let power =
                |base: Var, p: f64| base.unless(base.eq(0), 1.0).pow(p).unless(base.eq(0), 0_f64.powf(p));
            // The root divides the products' roundings by their number.
            let terms = match p.fract() == 0.0 && (3.0..=MOST_FACTORS).contains(&p) {
                true => (1..p as u32).fold(x.abs(), |product, _| product * x.abs()),
                false => power(x.abs(), p),
            };
            power(terms.sum(axes), 1.0 / p)
        }
    }
}

/// The square root, with a gradient of 0 at 0, where the sum of squares under it is flat.
fn root_of_squares(squares: Var) -> Var {
    let is_zero = squares.eq(0);
    squares.sqrt().with_gradient([squares], move |g| {
        [(g / (squares.unless(is_zero, 1.0).sqrt() * 2.0)).unless(is_zero, 0.0)]
    })
}
