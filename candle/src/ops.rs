//! A transformer's layers, with the arguments of their namesakes in `candle_nn`. Unlike candle's fused kernels, each
//! has gradients and takes any strides.

use std::sync::LazyLock;

use candle_core::shape::Dim;
use candle_core::{D, DType, Result, Tensor, bail};
use hotfuse::argument::LossReduction;
use hotfuse::{Expr, options};

use crate::{Function, fuse};

/// Calls a closure of one output, which is fused once for the process.
macro_rules! fused {
    ([$($input:expr),+], |[$($name:ident),+]| $body:expr) => {{
        static FUNCTION: LazyLock<Function<{ [$(stringify!($name)),+].len() }, 1>> =
            LazyLock::new(|| fuse(|[$($name),+]| $body));
        FUNCTION.call([$($input),+]).map(|[y]| y)
    }};
}

/// `x` over its root mean square along the last axis, times `weight`.
pub fn rms_norm(x: &Tensor, weight: &Tensor, eps: f32) -> Result<Tensor> {
    fused!([x, weight, &eps], |[x, w, eps]| x
        .rms_norm(x.size(-1), options::RmsNorm::new().weight(w).eps(eps)))
}

/// `x` standardised along the last axis, times `weight`, plus `bias`.
pub fn layer_norm(x: &Tensor, weight: &Tensor, bias: &Tensor, eps: f32) -> Result<Tensor> {
    fused!([x, weight, bias, &eps], |[x, w, b, eps]| {
        x.layer_norm(x.size(-1), options::LayerNorm::new().weight(w).bias(b).eps(eps))
    })
}

/// `exp(x)` over its sum along `dim`.
pub fn softmax(x: &Tensor, dim: impl Dim) -> Result<Tensor> {
    const MOST_AXES: usize = 8;
    static BY_AXIS: LazyLock<[Function<1, 1>; MOST_AXES]> =
        LazyLock::new(|| std::array::from_fn(|axis| fuse(move |[x]| x.softmax(axis, ()))));
    // A tensor with more axes is refused by the call.
    BY_AXIS[dim.to_index(x.shape(), "softmax")?.min(MOST_AXES - 1)].call([x]).map(|[y]| y)
}

/// [`softmax`] along the last axis.
pub fn softmax_last_dim(x: &Tensor) -> Result<Tensor> {
    softmax(x, D::Minus1)
}

/// The rotary embedding that pairs each feature with the one half a head further on.
///
/// `x` is `[batch, heads, positions, features]`. `cos` and `sin` are `[positions, features / 2]`, or have the batch
/// before that, and may have more positions than `x`.
pub fn rope(x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    check_angles(x, [cos, sin])?;
    fused!([x, cos, sin], |[x, cos, sin]| {
        let halves = x.chunk(2, -1);
        Expr::cat(rotate(halves[0], halves[1], [cos, sin]), -1)
    })
}

/// As [`rope`], but pairs each even feature with the next.
pub fn rope_i(x: &Tensor, cos: &Tensor, sin: &Tensor) -> Result<Tensor> {
    check_angles(x, [cos, sin])?;
    fused!([x, cos, sin], |[x, cos, sin]| {
        let [even, odd] = [0, 1].map(|start| x.slice(-1, start, i64::MAX, 2));
        Expr::stack(rotate(even, odd, [cos, sin]), -1).flatten(-2)
    })
}

fn rotate(a: Expr, b: Expr, tables: [Expr; 2]) -> [Expr; 2] {
    let [cos, sin] = tables.map(|table| wide(table).narrow(-2, 0, a.size(2)).unsqueeze(-3));
    let (dtype, a, b) = (a.dtype(), wide(a), wide(b));
    [a * cos - b * sin, a * sin + b * cos].map(|y| y.cast(dtype))
}

/// Half types as f32, so that a formula rounds once and not after each of its operations.
pub(crate) fn wide(x: Expr) -> Expr {
    if x.dtype().is_float() && x.dtype().bytes() < 4 { x.cast(hotfuse::DType::F32) } else { x }
}

/// Refuses the tables that would only broadcast.
#[inline]
fn check_angles(x: &Tensor, tables: [&Tensor; 2]) -> Result<()> {
    let &[batch, _, positions, features] = x.dims() else {
        bail!("rope: {:?} is not [batch, heads, positions, features]", x.shape())
    };
    let fits = |table: &Tensor| match *table.dims() {
        [rows, pairs] => rows >= positions && pairs * 2 == features,
        [own_batch, rows, pairs] => own_batch == batch && rows >= positions && pairs * 2 == features,
        _ => false,
    };
    match tables.into_iter().find(|table| !fits(table)) {
        Some(table) => bail!("rope: a table of shape {:?} does not fit {:?}", table.shape(), x.shape()),
        None => Ok(()),
    }
}

/// `silu(gate) * up`, where those are the two halves of the last axis.
pub fn swiglu(x: &Tensor) -> Result<Tensor> {
    if !matches!(x.dims().last(), Some(&width) if width > 0 && width % 2 == 0) {
        bail!("swiglu: the last axis of {:?} does not have two equal halves", x.shape())
    }
    fused!([x], |[x]| {
        let halves = x.chunk(2, -1);
        halves[0].silu() * halves[1]
    })
}

/// `silu(gate) * up`: SwiGLU for a model that has two projections.
pub fn silu_mul(gate: &Tensor, up: &Tensor) -> Result<Tensor> {
    fused!([gate, up], |[gate, up]| gate.silu() * up)
}

/// The mean over the rows of `logits`, `[rows, classes]`, of the negated log-probability of each row's class.
///
/// As in candle, a row whose class is the greatest value of its dtype adds nothing, but counts towards the mean.
pub fn cross_entropy(logits: &Tensor, classes: &Tensor) -> Result<Tensor> {
    if logits.dims2()?.0 != classes.dims1()? {
        bail!("cross_entropy: {:?} classes do not fit logits of shape {:?}", classes.shape(), logits.shape())
    }
    let padding = match classes.dtype() {
        DType::U8 => u8::MAX.into(),
        DType::U32 => u32::MAX.into(),
        DType::I64 => i64::MAX,
        other => bail!("cross_entropy: classes are u8, u32 or i64, and not {}", other.as_str()),
    };
    fused!([logits, classes, &padding], |[x, classes, padding]| {
        let classes = classes.cast(hotfuse::DType::I64);
        let each = options::CrossEntropy::new().ignore_index(i64::MAX).reduction(LossReduction::None);
        x.cross_entropy(classes.masked_fill(classes.eq(padding), i64::MAX), each).mean(())
    })
}
