//! The expressions from which random programs are put together.
//!
//! `$x` is an earlier value, and `$y` and `$z` broadcast against it. `$d` and `$e` are axes, `$D` is a
//! list of axes, `$P` a permutation, and `$S` another shape of as many elements. `$c` and `$w` are new
//! inputs with a value for each channel and each column, `$n` is one in the shape of `$x`, and `$m` one
//! with an axis more in front. `$k` is in 1..=4, `$s` in 1..=3, `$o` in 0..=1, `$i` in -2..=2, `$b` is a bool, `$t` a dtype, and `$N` a number of pooled axes.
//! A form that the reference refuses for its operands is dropped.

/// How far a back end's result may be from the reference's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Exact if its operands are, and continuous.
    Exact,
    /// Exact, but it or its gradient jumps, so it takes only exact operands.
    Kinked,
    /// Exact if its terms are short enough to add up exactly in any order.
    Sum,
    /// Close, with a bounded slope.
    Smooth,
}

pub const VIEWS: &[(Kind, &str)] = &[
    (Kind::Exact, "permute($x, $P)"),
    (Kind::Exact, "transpose($x, $d, $e)"),
    (Kind::Exact, "reshape($x, $S)"),
    (Kind::Exact, "flatten($x, $d)"),
    (Kind::Exact, "flip($x, $D)"),
    (Kind::Exact, "$x[..., $o::$s]"),
    (Kind::Exact, "$x[$o:, ..., :-$k]"),
    (Kind::Exact, "$x[:, $i]"),
    (Kind::Exact, "narrow($x, $d, $o, $k)"),
    (Kind::Exact, "chunk($x, $s, $d)[-1]"),
    (Kind::Exact, "expand(unsqueeze($x, 0), [$s] + $x.shape)"),
    (Kind::Exact, "cat([$x, $y], $d)"),
    (Kind::Exact, "cat([-$x[..., $k:], $x[..., :$k]], -1)"),
    (Kind::Exact, "stack([$x, $x * $y], $d)"),
    (Kind::Exact, "pad($x, [$k, $i], value=$i)"),
    (Kind::Exact, "pad($x, [$o, $o, $i, $s])"),
    (Kind::Exact, "embedding(arange(3 * $k) * $s % $x.shape[0], detach(flatten($x, 1)))"),
    (Kind::Kinked, "embedding(argmax($x, -1), detach(reshape($x, [$x.shape[-1], -1])[:, :2 * $k]))"),
    (Kind::Exact, "index_select($x, -1, arange($k) * $s % $x.shape[-1])"),
    (Kind::Exact, "$x[-(arange($k) % 2), ..., arange($s)[:, None] % $x.shape[-1]]"),
    (Kind::Kinked, "gather($x, -1, argmin($x, -1, True))"),
    (Kind::Kinked, "scatter($x, -1, argmin($x, -1, True), -$x)"),
    (Kind::Sum, "index_add($x, -1, arange($x.shape[-1]) * $s % $x.shape[-1] // $k, $n)"),
    (Kind::Exact, "index_fill($x, $d, -(arange($k) % 2), $i)"),
    (Kind::Exact, "roll($x, $i, $d)"),
    (Kind::Exact, "pad($x[None], [$s, $o], 'reflect')[0]"),
    (Kind::Exact, "tril($x, $i)"),
    (Kind::Exact, "triu($x, $i)"),
    (Kind::Exact, "triu($n, $x.shape[-1]) + $x"),
];

pub const ELEMENTWISE: &[(Kind, &str)] = &[
    (Kind::Exact, "$x + $y"),
    (Kind::Exact, "$y - $x"),
    (Kind::Exact, "$x * $y"),
    (Kind::Exact, "$x * 0.5 + $i"),
    (Kind::Exact, "$x * $y + $z"),
    (Kind::Exact, "masked_fill($x, arange($x.shape[-1]) % $k == $o, $i)"),
    (Kind::Kinked, "where($x > $y, $x, $z)"),
    (Kind::Kinked, "maximum($x, $y)"),
    (Kind::Kinked, "relu($x)"),
    (Kind::Kinked, "abs($x)"),
    (Kind::Kinked, "prelu($x, $c)"),
    (Kind::Kinked, "leaky_relu($x, 0.25)"),
    (Kind::Kinked, "hardshrink($x, 0.5)"),
    (Kind::Kinked, "clamp($x, -$s, $k)"),
    (Kind::Kinked, "floor($x)"),
    (Kind::Kinked, "cast($x, $t)"),
    (Kind::Kinked, "cast($x, i32) // $k % 5"),
    (Kind::Kinked, "cast($x, i32) << $k >> (cast($y, i32) & 3)"),
    (Kind::Exact, "dropout($x, 0.5, key=$k)"),
    (Kind::Exact, "$x + randint_like($x, -$s, $k, key=$i)"),
    (Kind::Smooth, "$x / (square($y) + 1)"),
    (Kind::Smooth, "tanh($x)"),
    (Kind::Smooth, "sigmoid($x)"),
    (Kind::Smooth, "gelu($x)"),
    (Kind::Smooth, "gelu($x, approximate='tanh')"),
    (Kind::Smooth, "silu($x)"),
    (Kind::Smooth, "softplus($x)"),
    (Kind::Smooth, "sin($x)"),
    (Kind::Smooth, "log1p($x * $x)"),
    (Kind::Smooth, "glu($x, $d)"),
];

pub const REDUCTIONS: &[(Kind, &str)] = &[
    (Kind::Sum, "sum($x, $D, $b)"),
    (Kind::Sum, "sum($x, $d, True)"),
    (Kind::Sum, "sum($x)"),
    (Kind::Sum, "$x + amax($m, 0)"),
    (Kind::Sum, "cumsum($x, $d) * amin($m, 0)"),
    (Kind::Sum, "$x + cumsum($n, $d)"),
    (Kind::Sum, "roll($x - sum($x, -1, True), $i, $d)"),
    (Kind::Sum, "pad(cumsum($x, -1), [0, 0, $o, $s])"),
    (Kind::Kinked, "($x - amax($x, -1, True))[arange($s) * $k % $x.shape[0]]"),
    (Kind::Kinked, "scatter($n, -1, argsort($x, -1), $x)"),
    (Kind::Kinked, "gather($x, -1, argsort($n, -1))"),
    (Kind::Sum, "cumsum($x, $d)"),
    (Kind::Sum, "cumsum($x, -1) - sum($x, -1, True)"),
    (Kind::Sum, "cast(sum(cast($x, f32), $D, $b) - $i, f16)"),
    (Kind::Sum, "linear_recurrence($x, $i % 2, $d, reverse=$b)"),
    (Kind::Kinked, "topk($x, $s, $d, $b)[$o]"),
    (Kind::Kinked, "cummax($x, $d)[$o]"),
    (Kind::Smooth, "logcumsumexp($x, $d)"),
    (Kind::Kinked, "amax($x, $D, $b)"),
    (Kind::Kinked, "$x - amin($x, $D, True)"),
    (Kind::Kinked, "max($x, $d, $b)[$o]"),
    (Kind::Kinked, "argmin($x, $d, $b)"),
    (Kind::Kinked, "where(any($x > 2, $d, True), $x, $y)"),
    (Kind::Smooth, "mean($x, $D, $b)"),
    (Kind::Smooth, "$x - mean($x, $D, True)"),
    (Kind::Smooth, "var($x, $D, correction=$o, keepdim=$b)"),
    (Kind::Smooth, "logsumexp($x, $D, $b)"),
    (Kind::Smooth, "softmax($x, $d)"),
    (Kind::Smooth, "log_softmax($x, $d)"),
    (Kind::Smooth, "layer_norm($x, [$x.shape[-1]], $w, $w, 0.25)"),
    (Kind::Smooth, "rms_norm($x, [$x.shape[-1]], $w, 0.25)"),
    (Kind::Smooth, "group_norm($x, $s, $c, $c, 0.25)"),
    (Kind::Smooth, "batch_norm($x, None, None, $c, $c, training=True, eps=0.25)"),
    (Kind::Smooth, "mse_loss($x, $x * $y)"),
    (Kind::Smooth, "cross_entropy($x, arange($x.shape[0]) % $x.shape[1])"),
    (Kind::Smooth, "cross_entropy($x, arange($x.shape[0]) * $k % $x.shape[1], abs($c) + 1)"),
    (
        Kind::Smooth,
        "nll_loss($x, (zeros_like($x[:, 0], dtype=i64) + arange($x[:, 0].shape[-1]) * $k) % $x.shape[1], $c, reduction='none')",
    ),
];

pub const WINDOWS: &[(Kind, &str)] = &[
    (Kind::Smooth, "avg_pool$Nd($x, $k, $s, $o, $b, $b)"),
    (Kind::Smooth, "avg_pool$Nd($x, 3, 2, 1)"),
    (Kind::Smooth, "interpolate($x, scale_factor=0.5 * $k + $o)"),
    (Kind::Smooth, "adaptive_avg_pool$Nd($x, $k + $s)"),
    (Kind::Sum, "avg_pool2d($x, [$k, $s], [$s, $s], $o, $b, divisor_override=1)"),
    (Kind::Kinked, "max_pool$Nd($x, $k, $s, $o, 1 + $o, ceil_mode=$b)"),
    (Kind::Kinked, "max_pool$Nd($x, $k, $s, return_indices=True)[$o]"),
];
