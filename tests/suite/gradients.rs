//! Gradients and gradients of gradients against finite differences in f64, and what `grad` promises.

use hotfuse::internal::Operation;
use hotfuse::{DType, Device, DynFunction};

use crate::host::{Host, in_parallel, run};

/// Expressions of `x` and `z`, of shape [2, 3, 4], and of `c`, of shape [3]. `c` is positive.
const EXPRESSIONS: &[&str] = &[
    "add(x, z, alpha=2) + sub(x, z[0], alpha=3) + mul(x, c[:, None]) + neg(x) * abs(z)",
    "div(x, c[:, None]) + c[:, None] / (z * z + 1)",
    "remainder(x * 5, c[:, None]) + fmod(z * 5, c[:, None])",
    "pow(c[:, None], x) + x ** 3 + c[:, None] ** -0.5 + c[:, None] ** 1.7 + square(z) + 2 ** z",
    "reciprocal(c) + sqrt(c) * rsqrt(c + 1)",
    "maximum(x, z) * minimum(x, c[:, None]) + clamp(x, z, c[:, None]) * clamp(z, min=0.1)",
    "lerp(x, z, c[:, None] - 0.5)",
    "x * (floor(z) + ceil(z) + round(z) + trunc(z) + sign(z) + floor_divide(z, 0.3))",
    "exp(x) + exp2(z) + expm1(x * z) + sin(x) * cos(z) + tanh(x) + erf(z)",
    "tan(x / 2) * atan(z) + asin(x / 3) * acos(z / 3) + atan2(x, z)",
    "sinh(x) * cosh(z) + asinh(x) * acosh(z * z + 2) + atanh(z / 3)",
    "erfc(x) * erfinv(z / 3)",
    "lgamma(c) + lgamma(c / 4 - 1.7)",
    "topk(x, 2)[0] * sort(z, 1, True)[0][..., :2]",
    "topk(flatten(x), 17)[0]",
    "interpolate(x[None], [2, 9], mode='bicubic') * interpolate(z[None], [2, 9], None, 'bicubic', True)",
    "interpolate(x, 7, mode='linear') * interpolate(z, 7) + interpolate(x[None], [3, 7], None, 'bilinear', True)",
    "log(c) * log2(c) + log10(c) * log1p(c)",
    "where(x > 0, x * z, z) + masked_fill(x, z > 0, c[0]) + nan_to_num(z)",
    "relu(x) + relu6(z * 5) + hardtanh(x) + threshold(z, 0.2, 3)",
    "leaky_relu(x, c[0]) * prelu(z, c) + hardshrink(x) * softshrink(z, c[1] / 4)",
    "hardsigmoid(x * 2) + hardswish(z * 2)",
    "elu(x, c[0]) + selu(z)",
    "gelu(x) + gelu(z, approximate='tanh')",
    "silu(x) + mish(z)",
    "sigmoid(x) + logsigmoid(z) + softplus(x, c[0], 1.0)",
    "glu(x) * glu(z, 0)[..., 2:]",
    "cumsum(x * z, 1) * cumsum(x, -1)",
    "cumprod(x, 2) * logcumsumexp(z, 1) + cummax(x * z, 2)[0] * cummin(z, 0)[0]",
    "linear_recurrence(x, z, 2) * linear_recurrence(z, c[:, None], 1, reverse=True)",
    "xlogy(x, c[:, None]) * vector_norm(z, 3, 1, True) + huber_loss(x, z, delta=c[0]) + kl_div(x, c[:, None])",
    "dropout(x * z, 0.3, key=1) * randn_like(x, key=2) + stochastic_round(x, f64, key=3)",
    "sum(x, 1) * mean(z, 1) + prod(x, 1)",
    "amax(x, 2) * amin(z, 2) + max(x, 2)[0] * min(z, 2)[0] + max(x * z)",
    "var(x, 1) + std(z, 1) + var_mean(x * z, 1)[1] + logsumexp(x, 1)",
    "softmax(x, 1)",
    "log_softmax(x, -1)",
    "layer_norm(x, [3, 4], z[0], z[1], c[0])",
    "rms_norm(x, [4], z[0, 0], c[0])",
    "group_norm(reshape(x, [2, 6, 2]), 2, flatten(z)[:6], flatten(z)[6:12])",
    "batch_norm(x, None, None, c, z[0, :, 0], True)",
    "batch_norm(x, z[1, :, 0], c, c, z[0, :, 0])",
    "normalize(x) + normalize(z, 3, -1) + normalize(x, 1, 0)",
    "mse_loss(x, z) + l1_loss(x, z) + smooth_l1_loss(x, z, beta=c[0])",
    "binary_cross_entropy_with_logits(x, z, reduction='none', pos_weight=c[:, None])",
    "binary_cross_entropy_with_logits(x, z)",
    "binary_cross_entropy(sigmoid(x), sigmoid(z), c[:, None], reduction='none')",
    "nll_loss(x, reshape(arange(8) % 3, [2, 4]), c, ignore_index=1)",
    "cross_entropy(x, reshape(arange(8) % 3, [2, 4]), c, ignore_index=1, label_smoothing=0.25)",
    "cross_entropy(x, z, reduction='none')",
    "x * embedding(arange(3) // 2, z[0]) + embedding_bag(reshape(arange(6) % 2, [3, 2]), x[1], mode='max')",
    "gather(x, 2, argmax(z, 2, True)) * take_along_dim(z, argmin(x, 1, True), 1) + take(x, arange(4) // 2)",
    "scatter_add(x, 1, argmax(z, 1, True), z * x) * scatter_reduce(z, 2, argmin(x, 2, True), x, 'mean')",
    "index_reduce(x, 1, arange(3) // 2, z, 'prod') + index_reduce(x, 2, arange(4) % 2, z, 'amax', include_self=False)",
    "index_copy(x, 1, 2 - arange(2), z[:, 1:]) * index_put(z, [arange(2), None, -arange(2)], x[0, :, 0], True)",
    "scatter(x, 2, argmax(z, 2, True), z) * index_add(z, 0, arange(2) * 0, x, alpha=2) * index_fill(x, 1, arange(1), 2)",
    "index_select(x, 1, arange(3) // 2) * z[:, arange(3)[:, None] // 2, -arange(4)]",
    "pad(x, [2, 1], 'reflect') * pad(z, [0, 3], 'replicate') * pad(x, [1, 2], 'circular')",
    "roll(x, [1, -1], [1, 2]) * repeat(z[:1, :, :2], [2, 1, 2])",
    "unflatten(x, 2, [2, -1]) * repeat_interleave(z[:, :, :1, None], 2, 2)",
    "repeat_interleave(x, arange(4) % 3 + arange(4) // 3, 2, output_size=4) * z",
    "avg_pool1d(x, 3, 2, 1, True, False) + adaptive_avg_pool1d(z, 3)",
    "avg_pool2d(x, 2, 1, 1)[:, :2, :3] + adaptive_avg_pool2d(z, [2, 3])",
    "avg_pool3d(x[None], 2, ceil_mode=True) + adaptive_avg_pool3d(z[None], [1, 2, 2])",
    "max_pool1d(x, 3, 1, 1) * max_pool2d(z, 3, 1, 1)",
    "max_pool3d(x[None], 2, 1, 1, [1, 2, 2])",
    "tril(x) * triu(z, -1) + full_like(x, c[0]) * full([4], c[1], dtype=f64)",
    "permute(x, [2, 0, 1]) * transpose(flip(z, [0, 2]), 0, 1)[0, :, :3]",
    "squeeze(unsqueeze(narrow(x, 2, 1, 2), 0)) * z[..., ::2] * expand(c[:, None], [2, 3, 2])",
    "cat([x, z[:1]]) * stack([x[0], z[1], x[1]])",
    "chunk(x, 2, 2)[1] * split(z, [1, 2, 1], 2)[1] * cast(pad(x, [1, -3], value=c[0]), f64)",
    "cat(split(flatten(x * z), 2)[1:10]) * stack(chunk(flatten(z), 24)[3:21])[:, 0]",
];

/// The operations through which no gradient flows, or that are `grad` itself.
const FLAT: &str = "eq ne lt le gt ge logical_and logical_or logical_not bitwise_and bitwise_or bitwise_xor \
    bitwise_not isnan isinf isfinite argmax argmin any all zeros ones zeros_like ones_like detach grad bitwise_left_shift \
    bitwise_right_shift bitcast argsort one_hot rand randn randint rand_like randint_like bernoulli";

#[test]
fn the_expressions_cover_every_operation() {
    let mentions =
        |text: &str, name| text.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == name);
    let is_covered = |name| EXPRESSIONS.iter().chain([&FLAT]).any(|text| mentions(text, name));
    let missing: Vec<_> = Operation::all().map(Operation::name).filter(|&name| !is_covered(name)).collect();
    assert_eq!(missing, [""; 0]);
}

/// Checks the gradients of `s`, a number made from the expression, and of `t`, one made from those.
fn compare_with_differences(device: &Device, expression: &str) -> Option<String> {
    let program = format!(
        "_inputs = [x, z, c]; _y = {expression}
         s = sum(_y * cos(_y * 0.5 + reshape(arange(_y.numel()), _y.shape)))
         sx, sz, sc = grad(s, _inputs)
         t = sum(sx * sin(z)) + sum(sz * cos(x)) + sum(sc * c)
         tx, tz, tc = grad(t, _inputs)"
    );
    let program = program.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let function = DynFunction::parse(&program).unwrap();
    let evaluate = |inputs: &[Host; 3]| -> Vec<Vec<f64>> {
        let [x, z, c] = inputs.each_ref().map(|input| input.to(device));
        let results = function.call(&[(&x).into(), (&z).into(), (&c).into()]).unwrap();
        results.iter().map(|result| Host::of(result).floats()).collect()
    };
    let mut rng = fastrand::Rng::with_seed(7);
    let inputs = [(&[2, 3, 4][..], -2.0..2.0), (&[2, 3, 4], -2.0..2.0), (&[3], 0.5..1.5)]
        .map(|(shape, range)| Host::random(DType::F64, shape, range, &mut rng));
    let analytic = evaluate(&inputs);
    const STEP: f64 = 1e-6;
    for which in [0, 0, 1, 1, 2, 2] {
        let direction = Host::random(DType::F64, &inputs[which].shape, -1.0..1.0, &mut rng).floats();
        let [above, below] = [STEP, -STEP].map(|step| {
            let mut moved = inputs.clone();
            let values = inputs[which].floats().into_iter().zip(&direction).map(|(x, d)| x + step * d);
            moved[which] = Host::from_floats(DType::F64, &inputs[which].shape, values);
            evaluate(&moved)
        });
        for (order, number) in [("first", 0), ("second", 4)] {
            let terms = || analytic[number + 1 + which].iter().zip(&direction).map(|(g, d)| g * d);
            let (slope, scale) = (terms().sum::<f64>(), terms().map(f64::abs).sum::<f64>());
            let difference = (above[number][0] - below[number][0]) / (2.0 * STEP);
            let is_close = (slope - difference).abs() <= 1e-6 * (1.0 + scale);
            if !is_close {
                return Some(format!(
                    "{expression}: the {order} gradient by input {which} gives {slope}, not {difference}"
                ));
            }
        }
    }
    None
}

fn first_and_second_gradients_match_finite_differences(device: &Device) {
    let failures = in_parallel(EXPRESSIONS, |expression| compare_with_differences(device, expression));
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn results(device: &Device, program: &str, x: &[f64]) -> Vec<Vec<f64>> {
    run(device, program, &[&Host::from_floats(DType::F64, &[x.len()], x.iter().copied())])
        .iter()
        .map(Host::floats)
        .collect()
}

fn equal_values_are_distinct_sources(device: &Device) {
    let program =
        "_a = x * 2; _b = x * 2; _c = reshape(x, [1])\nda, dc, dx = grad(_a + 3 * _b + 5 * _c, [_a, _c, x])";
    assert_eq!(results(device, program, &[1.0]), [[1.0], [5.0], [13.0]]);
}

fn detached_and_unrelated_sources_get_zeros(device: &Device) {
    let program = "_later = x + 1; dx, dlater = grad(x * detach(x), [x, _later])";
    assert_eq!(results(device, program, &[3.0]), [[3.0], [0.0]]);
}

fn several_outputs_add_their_gradients(device: &Device) {
    let program = "_y = x * x; dx, = grad([_y, _y * x, x], [x], [x, ones_like(x), x])";
    assert_eq!(results(device, program, &[2.0]), [[8.0 + 12.0 + 2.0]]);
}

fn many_pieces_add_their_gradients_where_they_lie(device: &Device) {
    // On each axis of a 6 by 7 tensor: overlaps, repeats, gaps and an empty piece.
    let ranges = [0..1, 0..3, 1..2, 1..2, 2..2, 2..3, 4..6, 5..6, 4..5, 0..2];
    let mut expected = vec![1.0; 42];
    let mut terms = vec!["sum(_m)".to_owned()];
    for (number, range) in ranges.into_iter().enumerate() {
        let (weight, start, end) = (number as f64 + 2.0, range.start, range.end);
        terms.push(format!("sum(_m[{start}:{end}]) * {weight} + sum(_m[:, {start}:{end}]) * {weight} * 100"));
        for (at, sum) in expected.iter_mut().enumerate() {
            *sum += weight
                * (f64::from(range.contains(&(at / 7))) + 100.0 * f64::from(range.contains(&(at % 7))));
        }
    }
    let program = format!("_m = reshape(x, [6, 7]); dx = grad({}, x)", terms.join(" + "));
    assert_eq!(results(device, &program, &[0.0; 42]), [expected]);
}

fn smooth_functions_have_higher_derivatives_at_zero(device: &Device) {
    let program = "a = grad(softplus(x), x); b = grad(a, x); c = grad(b, x); d = grad(c, x)";
    assert_eq!(results(device, program, &[0.0]), [[0.5], [0.25], [0.0], [-0.125]]);
}

fn a_product_has_both_gradients_at_zeros(device: &Device) {
    let program = "first = grad(prod(x), x); second = grad(first[2], x)";
    assert_eq!(results(device, program, &[0.0, 2.0, 3.0]), [[6.0, 0.0, 0.0], [2.0, 0.0, 0.0]]);
    assert_eq!(results(device, program, &[0.0, 2.0, 0.0]), [[0.0, 0.0, 0.0], [2.0, 0.0, 0.0]]);
}

fn a_padding_value_gets_the_sum_over_the_border_rounded_once(device: &Device) {
    let program = "_y = pad(x, [1, 1, 0, 2], value=v); dv = grad(_y, v, ones_like(_y))";
    let x = Host::from_floats(DType::BF16, &[257, 3], [0.0; 771]);
    for dtype in [DType::BF16, DType::F32] {
        // 514 at the sides is no bf16, and rounding it before the other 10 are added would give 520.
        assert_eq!(run(device, program, &[&x, &Host::from_floats(dtype, &[], [7.0])])[0].floats(), [524.0]);
    }
}

fn a_max_pool_takes_the_first_of_equal_values_but_the_last_nan(device: &Device) {
    const NAN: f64 = f64::NAN;
    let windows =
        [([NAN, 9.0, NAN, 1.0], 2), ([1.0, 5.0, 5.0, 2.0], 1), ([NAN, 1.0, 2.0, 3.0], 0), ([NAN; 4], 3)];
    let calls = ["max_pool1d(x, 4", "max_pool2d(reshape(x, [-1, 2, 2]), 2", "max_pool1d(x, 70, 70, 35"];
    let x = Host::from_floats(DType::F32, &[36, 4], windows.map(|window| window.0).as_flattened().repeat(9));
    let places: Vec<f64> = windows.map(|window| window.1.into()).repeat(9);
    let slopes: Vec<f64> =
        places.iter().flat_map(|&at| (0..4).map(move |i| f64::from(f64::from(i) == at))).collect();
    for call in calls {
        let program = format!("_y, at = {call}, return_indices=True); dx = grad({call}), x, 1)");
        let results: Vec<_> = run(device, &program, &[&x]).iter().map(Host::floats).collect();
        assert_eq!(results, [&places[..], &slopes], "{call}");
    }
}

/// Half types have definitions of their own, which finite differences in f64 never reach.
fn half_types_have_the_gradients_of_f64(device: &Device) {
    let calls = "gelu(x) gelu(x,approximate='tanh') silu(x) sigmoid(x) mish(x) softplus(x) exp(x) rsqrt(x*x+1) 1/(x+9)";
    for (dtype, eps) in [(DType::F16, 2_f64.powi(-10)), (DType::BF16, 2_f64.powi(-7))] {
        let x = Host::from_floats(dtype, &[65], (-32..=32).map(|i| f64::from(i) / 8.0));
        let exact = Host::from_floats(DType::F64, &[65], x.floats());
        for call in calls.split(' ') {
            let program = format!("first = grad({call}, x, 1); second = grad(first, x, 1)");
            for (got, truth) in run(device, &program, &[&x]).iter().zip(run(device, &program, &[&exact])) {
                let scale = truth.floats().into_iter().map(f64::abs).fold(0.0, f64::max);
                let is_close = |(got, truth): (f64, f64)| (got - truth).abs() <= 2.0 * eps * scale;
                assert!(got.floats().into_iter().zip(truth.floats()).all(is_close), "{call} in {dtype}");
            }
        }
    }
}

fn a_hand_given_rule_takes_the_place_of_the_definition(device: &Device) {
    let function = hotfuse::fuse(|[x, w]| {
        let y = (x * w).floor().with_gradient([x, w], move |g| [g * w * w, g * x]);
        let [dx, dw] = (y * 3.0).grad([x, w], 1.0);
        [y, dx, dw, dx.grad([w], 1.0)[0]]
    });
    let [x, w] = [(&[2][..], &[1.25, 2.0][..]), (&[], &[2.0])]
        .map(|(shape, values)| Host::from_floats(DType::F32, shape, values.iter().copied()).to(device));
    let results = function.call([&x, &w]).unwrap().map(|result| Host::of(&result).floats());
    assert_eq!(results, [vec![2.0, 4.0], vec![12.0, 12.0], vec![9.75], vec![24.0]]);

    let misshapen = hotfuse::fuse(|[x]| x.exp().with_gradient([x], |g| [g.sum(())]).grad([x], 1.0));
    let error = misshapen.call([&x]).unwrap_err().to_string();
    assert!(error.contains("the rule gives f32[] as the gradient of f32[2]"), "{error}");
}

on_each_device!(
    a_hand_given_rule_takes_the_place_of_the_definition,
    half_types_have_the_gradients_of_f64,
    first_and_second_gradients_match_finite_differences,
    equal_values_are_distinct_sources,
    detached_and_unrelated_sources_get_zeros,
    several_outputs_add_their_gradients,
    many_pieces_add_their_gradients_where_they_lie,
    smooth_functions_have_higher_derivatives_at_zero,
    a_product_has_both_gradients_at_zeros,
    a_padding_value_gets_the_sum_over_the_border_rounded_once,
    a_max_pool_takes_the_first_of_equal_values_but_the_last_nan,
);

#[test]
fn a_gradient_from_what_a_host_saved_refuses_tensors_that_do_not_fit() {
    use hotfuse::Spec;
    use hotfuse::internal::{Value, fallible_function, problem};

    let backward = fallible_function(|inputs| {
        let arguments = inputs.iter().map(|&input| Value::from(input)).chain([Value::Int(1)]).collect();
        Ok(vec![Operation::find("_norm_backward")?.call(arguments, Vec::new())?.into_expr()?])
    });
    let call = |dtype, unit: &[usize], scale: &[usize]| {
        let specs = [(DType::BF16, &[3, 5][..]), (dtype, unit), (DType::F32, scale)];
        problem(&backward, &specs.map(|(dtype, shape)| Spec::tensor(dtype, shape).unwrap()))
    };
    call(DType::F32, &[3, 5], &[3, 1]).unwrap();
    for (outcome, cause) in [
        (call(DType::F32, &[5], &[3, 1]), "must have the shape [3, 5]"),
        (call(DType::F32, &[3, 5], &[2, 1]), "do not broadcast"),
        (call(DType::I32, &[3, 5], &[3, 1]), "i32"),
    ] {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
