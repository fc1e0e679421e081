//! Losses.

use hotfuse_ir::DType;

use super::activation::{logistic, soft_ramps};
use super::normalisation::{Exponentials, require_shape};
use super::random::probabilities;
use super::transcendental::times_log;
use crate::error::ensure;
use crate::ops::argument::{DivergenceReduction, LossReduction};
use crate::ops::axes::broadcast_shape;
use crate::ops::promote::{join, promote, require_float};
use crate::trace::{Extent, Shape, Term, Var, wide_dtype};
use crate::{Expr, Result};

/// PyTorch's bounds, which keep the loss of a certain but wrong prediction finite, and its gradient too.
const LEAST_LOG: f64 = -100.0;
const LEAST_VARIANCE: f64 = 1e-12_f32 as f64;

operations! {
    /// The squared differences. With `weight`, their mean is over its sum.
    pub fn mse_loss(input: Expr, target: Expr)
    MseLoss[size_average: Refused, reduce: Refused, reduction: LossReduction = "mean", weight: Expr] -> Expr {
        regression(input, target, weight, reduction, |d| (d * d).with_gradient([d], move |g| [g * 2.0 * d]))?
    }

    /// The absolute differences. With `weight`, their mean is over its sum.
    pub fn l1_loss(input: Expr, target: Expr)
    L1Loss[size_average: Refused, reduce: Refused, reduction: LossReduction = "mean", weight: Expr] -> Expr {
        regression(input, target, weight, reduction, Var::abs)?
    }

    /// The absolute differences, rounded off to a parabola within `beta` of 0.
    pub fn smooth_l1_loss(input: Expr, target: Expr) SmoothL1Loss[
        size_average: Refused, reduce: Refused, reduction: LossReduction = "mean", beta: Number = 1.0
    ] -> Expr {
        let beta = beta.required(Var::ge, "`beta` cannot be {}, which is below {}", 0.0)?;
        regression(input, target, None, reduction, |d| {
            let beta = beta.cast(d.dtype());
            let near = d.abs().lt(beta);
            let ratio = d.when(near, 0) / beta.unless(beta.eq(0), 1);
            (ratio * d * 0.5).when(near, d.abs() - beta * 0.5).with_gradient([d, beta], move |g| {
                [g * ratio.when(near, d.sign()), g * (ratio * ratio).when(near, 1) * -0.5]
            })
        })?
    }

    /// Half the squared differences up to `delta`, and from there on a straight line. With `weight`, the mean is still
    /// over the count.
    pub fn huber_loss(input: Expr, target: Expr)
    HuberLoss[reduction: LossReduction = "mean", delta: Number = 1.0, weight: Expr] -> Expr {
        let delta = delta.required(Var::gt, "`delta` cannot be {}, which is not above {}", 0.0)?;
        let dtype = regression_dtype(input, target, weight)?;
        let [x, t] = [input, target].map(|x| x.cast(dtype).wide());
        let (d, delta) = (x - t, delta.cast(x.dtype()));
        let near = d.abs().lt(delta);
        let terms = (d * d * 0.5).when(near, delta * (d.abs() - delta * 0.5)).with_gradient([d, delta], move |g| {
            [g * d.when(near, delta * d.sign()), g * (d.abs() - delta).unless(near, 0)]
        });
        combine(weight.map_or(terms, |weight| terms * weight.cast(dtype).wide()), None, reduction).cast(dtype)
    }

    /// `target * (log(target) - input)`, where `input` holds log-probabilities. `'batchmean'` divides their sum by the
    /// first extent of `input`.
    pub fn kl_div(input: Expr, target: Expr) KlDiv[
        size_average: Refused, reduce: Refused, reduction: DivergenceReduction = "mean", log_target: Flag = false
    ] -> Expr {
        [input, target].iter().try_for_each(|x| require_float(x.dtype()))?;
        let common = promote(&[input, target])?;
        let [x, t] = [input, target].map(|x| common.wide(x));
        let terms = if log_target { t.exp() * (t - x) } else { times_log(t, t) - t * x };
        common.finish(match reduction {
            DivergenceReduction::None => terms,
            DivergenceReduction::Mean => combine(terms, None, LossReduction::Mean),
            DivergenceReduction::BatchMean if input.rank() > 0 => {
                combine(terms, None, LossReduction::Sum) / x.size_of(&[0])
            }
            _ => combine(terms, None, LossReduction::Sum),
        })
    }

    /// The cross-entropy of the probabilities `input` against those in `target`. No logarithm counts as less than -100.
    pub fn binary_cross_entropy(input: Expr, target: Expr) BinaryCrossEntropy[
        weight: Expr, size_average: Refused, reduce: Refused, reduction: LossReduction = "mean"
    ] -> Expr {
        require_float(input.dtype())?;
        require_shape("target", Some(target), &input.shape())?;
        for other in std::iter::once(target).chain(weight) {
            ensure!(other.dtype() == input.dtype(), DType, "{input} and {other} must have one dtype");
            ensure!(broadcast_shape(&[input, other])? == input.shape(), Shape, "{other} is larger than {input}");
        }
        let [p, t] = [input, target].map(|x| probabilities(x.wide()));
        let (hit, miss) = (p.log(), (-p).log1p());
        let terms = ((t - 1.0) * miss.max(LEAST_LOG) - t * hit.max(LEAST_LOG))
            .with_gradient([p, t], move |g| [g * (p - t) / ((1.0 - p) * p).max(LEAST_VARIANCE), g * (miss - hit)]);
        combine(weight.map_or(terms, |weight| terms * weight.wide()), None, reduction).cast(input.dtype())
    }

    /// The cross-entropy of `sigmoid(input)` against the probabilities `target`.
    pub fn binary_cross_entropy_with_logits(input: Expr, target: Expr) BinaryCrossEntropyWithLogits[
        weight: Expr, size_average: Refused, reduce: Refused, reduction: LossReduction = "mean", pos_weight: Expr
    ] -> Expr {
        require_float(input.dtype())?;
        require_float(target.dtype())?;
        require_shape("target", Some(target), &input.shape())?;
        for factor in [weight, pos_weight].into_iter().flatten() {
            ensure!(broadcast_shape(&[input, factor])? == input.shape(), Shape, "{factor} is larger than {input}");
        }
        // The result takes the target's dtype, as in PyTorch.
        let finest = if input.dtype() == target.dtype() { input.dtype() } else { DType::F64 };
        let dtype = wide_dtype(join(input.dtype(), target.dtype()));
        let [x, t] = [input, target].map(|x| x.cast(dtype));
        let terms = logistic_loss(x, t, pos_weight.map(|factor| factor.cast(dtype)), finest);
        combine(weight.map_or(terms, |weight| terms * weight.cast(dtype)), None, reduction).cast(target.dtype())
    }

    /// The negated log-probability of each row's class.
    pub fn nll_loss(input: Expr, target: Expr) NllLoss[
        weight: Expr, size_average: Refused, ignore_index: Int = -100, reduce: Refused,
        reduction: LossReduction = "mean"
    ] -> Expr {
        let classes = Classes::new(input, weight)?;
        let targets = Targets::new(&classes, input, target, ignore_index, reduction)?;
        let picked = input.wide().gather(classes.axis, targets.class);
        targets.combine(-picked * targets.factor).cast(input.dtype())
    }

    /// `nll_loss` of `log_softmax`. `target` holds class indices, or probabilities in the shape of `input`.
    pub fn cross_entropy(input: Expr, target: Expr) CrossEntropy[
        weight: Expr, size_average: Refused, ignore_index: Int = -100, reduce: Refused,
        reduction: LossReduction = "mean", label_smoothing: Number = 0.0
    ] -> Expr {
        let label_smoothing = label_smoothing.required(Var::le, "`label_smoothing` must be from 0 to 1, not {}", 1.0)?;
        let known = label_smoothing.known().map(|known| known.to_f64());
        let classes = Classes::new(input, weight)?;
        let smoothing = label_smoothing.cast(wide_dtype(input.dtype()));
        let smoothing = known.is_none_or(|known| known > 0.0).then(|| smoothing.max(0));
        if target.shape() == input.shape() {
            ensure!(ignore_index < 0, Argument, "`ignore_index` needs class indices, not probabilities");
            against_probabilities(&classes, input, target, smoothing, reduction)?
        } else {
            let targets = Targets::new(&classes, input, target, ignore_index, reduction)?;
            let loss = targets.combine(against_indices(&classes, &targets, input, smoothing));
            // Smoothing divides by the number of classes, ignored rows too.
            let undefined = smoothing.filter(|_| classes.count == 0).map(|smoothing| smoothing.gt(0));
            undefined.map_or(loss, |undefined| loss.unless(undefined, f64::NAN)).cast(input.dtype())
        }
    }
}

/// A mean is over the sum of `weights`, or else over the count.
fn combine(terms: Var, weights: Option<Var>, reduction: LossReduction) -> Var {
    let axes: Vec<usize> = (0..terms.rank()).collect();
    let total = |x: Var| x.sum(&(0..x.rank()).collect::<Vec<_>>()).reshape(&[]);
    match reduction {
        LossReduction::None => terms,
        LossReduction::Sum => total(terms),
        LossReduction::Mean => total(terms) / weights.map_or_else(|| terms.size_of(&axes), total),
    }
}

/// Checks the operands of a loss of differences, and gives its dtype.
fn regression_dtype(input: Var, target: Var, weight: Option<Var>) -> Result<DType> {
    let shape = broadcast_shape(&[input, target])?;
    require_shape("weight", weight, &input.shape())?;
    let dtype = join(input.dtype(), target.dtype());
    let dtype = weight.filter(|w| w.rank() > 0 || shape.is_empty()).map_or(dtype, |w| join(dtype, w.dtype()));
    require_float(dtype)?;
    Ok(dtype)
}

fn regression(
    input: Var,
    target: Var,
    weight: Option<Var>,
    reduction: LossReduction,
    penalty: impl FnOnce(Var) -> Var,
) -> Result<Var> {
    let dtype = regression_dtype(input, target, weight)?;
    let ready = |x: Var| x.cast(dtype).wide();
    let (terms, weight) = (penalty(ready(input) - ready(target)), weight.map(ready));
    Ok(combine(weight.map_or(terms, |weight| terms * weight), weight, reduction).cast(dtype))
}

/// `-(boost * t * log(p) + (1 - t) * log(1 - p))` for `p = sigmoid(x)`, as a sum of positive terms.
fn logistic_loss(x: Var, t: Var, boost: Option<Var>, dtype: DType) -> Var {
    let (false_alarm, miss) = soft_ramps(x, dtype);
    let factor = boost.unwrap_or_else(|| 1.beside(x));
    (t * factor).fma(miss, (1.0 - t) * false_alarm).with_gradient([x, t, factor], move |g| {
        let (p, q) = logistic(x, dtype);
        let by_target = boost.map_or(-x, |boost| boost.fma(miss, -false_alarm));
        [g * (1.0 - t).fma(p, -(t * factor * q)), g * by_target, g * t * miss]
    })
}

/// The class axis of a loss's input, with each class's weight lined up along it.
struct Classes {
    axis: usize,
    count: Extent,
    weight: Option<Var>,
}

impl Classes {
    fn new(input: Var, weight: Option<Var>) -> Result<Self> {
        require_float(input.dtype())?;
        ensure!(input.rank() > 0, Shape, "{input} has no axis of classes");
        let axis = usize::from(input.rank() > 1);
        let count = input.shape()[axis];
        require_shape("weight", weight, &[count])?;
        if let Some(weight) = weight {
            ensure!(
                weight.dtype() == input.dtype(),
                DType,
                "{input} and `weight` {weight} must have one dtype"
            );
        }
        let line: Shape = (0..input.rank()).map(|i| if i == axis { count } else { Extent::ONE }).collect();
        Ok(Self { axis, count, weight: weight.map(|weight| weight.wide().reshape(&line)) })
    }

    /// Each row's weighted sum, negated.
    fn surprise(&self, log_probabilities: Var) -> Var {
        -self.weight.map_or(log_probabilities, |weight| log_probabilities * weight).sum(&[self.axis])
    }
}

/// Class indices. Each value is one a row, with the class axis kept at extent 1.
struct Targets {
    shape: Shape,
    class: Var,
    counted: Var,
    weight: Var,
    /// The weight, or NaN and a fault for a class that is out of range. The loss and its gradients all use it.
    factor: Var,
    reduction: LossReduction,
}

impl Targets {
    fn new(
        classes: &Classes,
        input: Var,
        target: Var,
        ignore_index: i64,
        reduction: LossReduction,
    ) -> Result<Self> {
        let is_index = target.dtype() == DType::I64 || (target.dtype() == DType::U8 && input.rank() <= 2);
        // PyTorch does not look at the dtype of an empty target that it reduces.
        let unread = target.is_empty() && !matches!(reduction, LossReduction::None);
        ensure!(is_index || unread, DType, "class indices must be i64, not {target}");
        let (axis, mut shape) = (classes.axis, input.shape());
        shape.remove(axis);
        // PyTorch lets one row's target be a vector of one.
        let target = if shape.is_empty() && target.shape()[..] == [1] { target.reshape(&[]) } else { target };
        ensure!(target.shape() == shape, Shape, "{input} needs a target of shape {shape:?}, not {target}");
        // Without classes a target can only be ignored, and PyTorch allows that at some ranks alone.
        let allowed = classes.count > 0 || target.is_empty() || matches!(input.rank(), 1 | 2 | 4);
        ensure!(allowed, Shape, "{input} has no classes for the target {target}");
        let class = target.with_axis(axis).cast(DType::I64);
        let (counted, in_range) = (class.ne(ignore_index), class.is_below(classes.count));
        // An ignored row's gradient of 0 must not meet an infinite weight.
        let weight = classes.weight.map(|weight| weight.gather(axis, class).when(counted, 0));
        let weight = weight.unwrap_or_else(|| 1.beside(input.wide()));
        let (is_valid, count) = (in_range | !counted, classes.count.exact() as i64);
        let is_valid = is_valid.checked(is_valid, "class {} is out of range for {} classes", class, count);
        Ok(Self { shape, class, counted, weight, factor: weight.when(is_valid, f64::NAN), reduction })
    }

    fn combine(&self, losses: Var) -> Var {
        let [losses, weights] = [losses, self.weight].map(|x| x.when(self.counted, 0).reshape(&self.shape));
        combine(losses, Some(weights), self.reduction)
    }
}

fn against_indices(classes: &Classes, targets: &Targets, input: Var, smoothing: Option<Var>) -> Var {
    let rows = Exponentials::new(input, vec![classes.axis]);
    let Exponentials { x, peak, terms, total, .. } = rows.clone();
    // The row is read anyway, and unlike a gather, a sum lets the gradient overwrite it.
    let chosen = targets.class.one_hot(classes.axis, classes.count);
    let losses = (total.log() - (x.when(chosen, 0).sum(&[classes.axis]) - peak))
        .with_gradient([x], move |g| [terms.fma(g / total, (-g).when(chosen, 0))])
        * targets.factor;
    let Some(smoothing) = smoothing else { return losses };
    // A run-time smoothing of 0 must not meet an infinite weight, nor the infinite surprise of a masked class.
    let smoothed = smoothing.gt(0);
    let classes = Classes { weight: classes.weight.map(|weight| weight.when(smoothed, 0)), ..*classes };
    let spread = classes.surprise(rows.log_probabilities()).when(smoothed, 0);
    losses * (1.0 - smoothing) + spread * (smoothing / Var::size(classes.count, smoothing.dtype()))
}

fn against_probabilities(
    classes: &Classes,
    input: Var,
    target: Var,
    smoothing: Option<Var>,
    reduction: LossReduction,
) -> Result<Var> {
    ensure!(
        target.dtype().is_float(),
        DType,
        "a target of the input's shape holds probabilities, not {target}"
    );
    let dtype = join(input.dtype(), target.dtype());
    let (input, target) = (input.cast(dtype), target.cast(dtype).wide());
    let target = smoothing.map_or(target, |smoothing| {
        let smoothing = smoothing.cast(target.dtype());
        target.fma(1.0 - smoothing, smoothing / Var::size(classes.count, target.dtype()))
    });
    let classes = Classes { weight: classes.weight.map(|weight| weight.cast(target.dtype())), ..*classes };
    let losses = classes.surprise(Exponentials::new(input, vec![classes.axis]).log_probabilities() * target);
    let mut shape = input.shape();
    shape.remove(classes.axis);
    let loss = combine(losses.reshape(&shape), None, reduction);
    // PyTorch counts the rows as elements over classes.
    let undefined = classes.count == 0 && matches!(reduction, LossReduction::Mean);
    Ok(if undefined { loss * f64::NAN } else { loss }.cast(dtype))
}
