//! The kinds of fault behind the recorded cases, at sizes that reach vectors, tails and split reductions,
//! and the places where docs/numerics.md departs from PyTorch.

use hotfuse::DType::{BF16, F16, F32, F64, I8, I32, I64, U8};
use hotfuse::{DType, Device, DynFunction, Scalar};

use crate::host::{Host, run, ulp};

const INF: f64 = f64::INFINITY;
const NAN: f64 = f64::NAN;
const FLOATS: [DType; 4] = [F16, BF16, F32, F64];

fn vector(dtype: DType, values: &[f64]) -> Host {
    Host::from_floats(dtype, &[values.len()], values.iter().copied())
}

/// The values, repeated to a length that no vector width divides.
fn tiled(dtype: DType, values: &[f64]) -> Host {
    vector(dtype, &values.repeat(67))
}

fn random(dtype: DType, shape: &[usize], range: std::ops::Range<f64>) -> Host {
    Host::random(dtype, shape, range, &mut fastrand::Rng::with_seed(3))
}

/// Compares by value and sign, with any NaN equal to any other, against `expected` repeated.
#[track_caller]
fn assert_repeats(got: &Host, expected: &[f64]) {
    let got = got.floats();
    assert!(!got.is_empty() && got.len().is_multiple_of(expected.len()));
    for part in got.chunks(expected.len()) {
        assert_eq!(format!("{part:?}"), format!("{expected:?}"));
    }
}

fn nan_passes_through_every_comparison(device: &Device) {
    let calls = "relu(x) relu6(x) hardtanh(x) clamp(x,0,1) maximum(x,x*0+1) minimum(x*0+1,x) hardshrink(x) \
                 softshrink(x) threshold(x,2,3) leaky_relu(x) hardsigmoid(x) elu(x) max_pool1d(x[None],1)";
    let program: String =
        calls.split(' ').enumerate().map(|(i, call)| format!("y{i} = isnan({call})\n")).collect();
    for dtype in FLOATS {
        run(device, &program, &[&tiled(dtype, &[NAN, 1.0, -2.0])])
            .iter()
            .for_each(|y| assert_repeats(y, &[1.0, 0.0, 0.0]));
    }
}

fn flipped_rows_and_pairs_keep_each_element_in_every_dtype(device: &Device) {
    for dtype in FLOATS.into_iter().chain([I8, U8, I32, I64]) {
        let x = Host::from_floats(dtype, &[3, 106], (0..3 * 106).map(|i| f64::from(i % 106)));
        let rows = run(device, "y = flip(x, [1])", &[&x]);
        assert_repeats(&rows[0], &(0..106).rev().map(f64::from).collect::<Vec<_>>());
        let pairs = run(device, "y = flip(reshape(x, [3, 53, 2]), [1])", &[&x]);
        assert_repeats(&pairs[0], &(0..106).rev().map(|i| f64::from(i ^ 1)).collect::<Vec<_>>());
    }
}

fn rows_whose_pieces_alternate_in_memory_keep_their_own_statistics(device: &Device) {
    let (batch, pieces, rows) = (3, 14, 27);
    for (dtype, width) in [(F32, 8), (BF16, 8), (BF16, 16), (F16, 20), (F64, 40)] {
        // Each row is its own centre, plus or minus its own spread.
        let sign = |i: usize| if (i + i / (rows * width)).is_multiple_of(2) { 1.0 } else { -1.0 };
        let row = |i: usize| i / (pieces * rows * width) * rows + i / width % rows;
        let count = batch * pieces * rows * width;
        let values = (0..count).map(|i| row(i) as f64 + sign(i) * f64::from(1 << (row(i) % 3)));
        let x = Host::from_floats(dtype, &[batch, pieces, rows, width], values);
        let y = run(device, "_v, _m = var_mean(x, [1, 3], False, True); y = (x - _m) / sqrt(_v)", &[&x]);
        for (i, y) in y[0].floats().into_iter().enumerate() {
            assert!((y - sign(i)).abs() <= 4.0 * ulp(1.0, dtype), "{dtype}, width {width}: {y} at {i}");
        }
    }
}

fn the_mean_beside_a_variance_is_infinite_wherever_an_infinity_lies(device: &Device) {
    for (len, place) in [(5, 0), (5, 3), (20_011, 0), (20_011, 9000), (20_011, 20_010)] {
        let x =
            Host::from_floats(F32, &[len, 3], (0..3 * len).map(|i| if i / 3 == place { -INF } else { 1.0 }));
        for axes in ["0", "[0, 1]"] {
            let results = run(device, &format!("v, m = var_mean(x, {axes})"), &[&x]);
            assert_repeats(&results[0], &[NAN]);
            assert_repeats(&results[1], &[-INF]);
        }
    }
}

fn extremes_find_the_first_nan_or_maximum_anywhere_in_a_long_row(device: &Device) {
    const WIDTH: usize = 20_011;
    let places = [0, 7, 4096, WIDTH - 2];
    for (dtype, marker) in [(F32, NAN), (BF16, NAN), (F16, 9.0), (I32, 9.0)] {
        let row =
            |at| (0..WIDTH).map(move |i| if i == at || i == WIDTH - 1 { marker } else { (i % 9) as f64 });
        let x = Host::from_floats(dtype, &[places.len(), WIDTH], places.into_iter().flat_map(row));
        let results = run(device, "i = argmax(x, 1); m = amax(x, 1)", &[&x]);
        assert_repeats(&results[0], &places.map(|at| at as f64));
        assert_repeats(&results[1], &[marker]);
    }
}

fn inexact_rewrites_are_not_made(device: &Device) {
    let program = "a = x * 0; b = x + 0; c = x - x; d = x / x; e = x == x; f = 0 - x";
    for dtype in FLOATS {
        let results = run(device, program, &[&tiled(dtype, &[-0.0, -2.0, INF, NAN])]);
        assert_repeats(&results[0], &[-0.0, -0.0, NAN, NAN]);
        assert_repeats(&results[1], &[0.0, -2.0, INF, NAN]);
        assert_repeats(&results[2], &[0.0, 0.0, NAN, NAN]);
        assert_repeats(&results[3], &[NAN, 1.0, NAN, NAN]);
        assert_repeats(&results[4], &[1.0, 1.0, 1.0, 0.0]);
        assert_repeats(&results[5], &[0.0, 2.0, -INF, NAN]);
    }
}

fn fusing_a_chain_changes_no_bit(device: &Device) {
    let steps =
        ["x * 1.37", "x + 0.1", "x * x", "x / 3", "gelu(x)", "x - 0.3", "softplus(x)", "x * 300", "x * x"];
    for dtype in [F16, BF16, F32] {
        let x = random(dtype, &[515], -2.0..2.0);
        let stepwise =
            steps.iter().fold(x.clone(), |x, step| run(device, &format!("y = {step}"), &[&x]).remove(0));
        let program: String =
            steps.iter().map(|step| format!("_x = {}\n", step.replace('x', "_x"))).collect();
        assert_eq!(run(device, &format!("_x = x\n{program}y = _x"), &[&x]), [stepwise]);
    }
}

fn a_recomputed_product_equals_its_own_maximum(device: &Device) {
    for width in [5, 300, 9001] {
        let x = random(F32, &[3, width], 1e8..1e9);
        let program = "_p = x * 1.2345 + 0.1; top = amax(_p - amax(_p, 1, True), 1); one = amax(softmax(_p * 1e9, 1), 1)";
        let results = run(device, program, &[&x]);
        assert_repeats(&results[0], &[0.0]);
        assert_repeats(&results[1], &[1.0]);
    }
}

fn masks_and_padding_hide_what_is_not_finite(device: &Device) {
    let x = Host::from_floats(F32, &[37, 37], std::iter::repeat_n(INF, 37 * 37));
    let program = "t = sum(tril(x, -1) == 0); g = sum(grad(triu(x), x, x) == 0)\n\
                   p = pad(1 / (1 / x), [0, 1])[:, -1]; a = avg_pool2d(exp(-1 / x)[None], 2, 2, 1)[0, 0, 0]";
    let results: Vec<f64> = run(device, program, &[&x]).iter().map(|y| y.floats()[0]).collect();
    assert_eq!(results, [37.0 * 19.0, 37.0 * 18.0, 0.0, 0.25]);
}

fn softmax_survives_a_long_run_of_minus_infinity(device: &Device) {
    for (dtype, width) in [(F32, 33), (BF16, 4099), (F32, 40_000)] {
        let value = |i| if i == width - 1 || i == width { -60_000.0 } else { -INF };
        let y = run(
            device,
            "y = softmax(x, 1)",
            &[&Host::from_floats(dtype, &[3, width], (0..3 * width).map(value))],
        );
        let y = y[0].floats();
        assert!((0..2 * width).all(|i| y[i] == if value(i) > -INF { 1.0 } else { 0.0 }));
        assert!(y[2 * width..].iter().all(|y| y.is_nan()));
    }
}

/// Shapes and axes that put moments in a lane, in a block, in a loop, and through a finisher.
const MOMENT_SHAPES: [([usize; 2], usize); 5] =
    [([30, 6], 1), ([5, 771], 1), ([3, 30_001], 1), ([30_001, 3], 0), ([203, 96], 0)];

fn variance_does_not_cancel_under_a_large_mean(device: &Device) {
    let more = [([64, 65], 1), ([2, 300_001], 1), ([300_001, 2], 0)];
    let means = [(F32, 1e4), (F32, -1e6), (F64, 1e12)];
    for ((shape, dim), (dtype, mean)) in
        MOMENT_SHAPES.into_iter().chain(more).flat_map(|shape| means.map(|mean| (shape, mean)))
    {
        let x = random(dtype, &shape, mean - 2.0..mean + 2.0);
        let (values, eps) = (x.floats(), if dtype == F32 { f32::EPSILON.into() } else { f64::EPSILON });
        // These are exact, and have no large mean.
        let small = Host::from_floats(F64, &shape, values.iter().map(|value| value - mean));
        let alone = format!("v = var(x, {dim}, keepdim=True)");
        let wanted = run(device, &alone, &[&small])[0].floats();
        for program in [format!("{alone}; y = x / v"), alone] {
            let got = run(device, &program, &[&x])[0].floats();
            let errors = got.iter().zip(&wanted).map(|(got, wanted)| (got / wanted - 1.0).abs() / eps);
            let worst = errors.max_by(f64::total_cmp).unwrap();
            assert!(worst <= 4.0, "{program} on {dtype}{shape:?} around {mean} is {worst} eps off");
        }
    }
}

fn moments_scale_with_their_data_over_the_whole_range(device: &Device) {
    let cases = MOMENT_SHAPES.map(|shape| [(shape, (F32, 126)), (shape, (F64, 1022))]);
    for ((shape, dim), (dtype, most)) in cases.into_iter().flatten() {
        let program = format!("s = std(x, {dim}); dx = grad(s, x, ones_like(s)); v, m = var_mean(x, {dim})");
        let x = random(dtype, &shape, -2.0..3.5);
        let usual = run(device, &program, &[&x]);
        for exponent in [most, most / 2 - 2, 24 - most / 2, 36 - most] {
            let times = |host: &Host, power: i32| {
                let scaled = host.floats().into_iter().map(|value| libm::ldexp(value, power * exponent));
                Host::from_floats(dtype, &host.shape, scaled)
            };
            let got = run(device, &program, &[&times(&x, 1)]);
            for ((got, usual), power) in got.iter().zip(&usual).zip([1, 0, 2, 1]) {
                assert!(
                    got.floats() == times(usual, power).floats(),
                    "{shape:?} times 2^{exponent}, {power}"
                );
            }
        }
    }
}

fn equal_values_have_no_variance_however_large(device: &Device) {
    for (shape, dim) in MOMENT_SHAPES {
        for (dtype, value) in [(F32, f32::MIN.into()), (F32, 1.7e25), (F32, 0.1), (BF16, 1e37), (F64, 1e300)]
        {
            let x = Host::from_floats(dtype, &shape, vec![value; shape[0] * shape[1]]);
            let program = format!("v, m = var_mean(x, {dim}); y = abs(layer_norm(x, x.shape[1:]))");
            let results = run(device, &program, &[&x]);
            results.iter().zip([0.0, x.floats()[0], 0.0]).for_each(|(y, all)| assert_repeats(y, &[all]));
        }
    }
}

fn a_norm_of_large_equal_values_has_a_second_gradient(device: &Device) {
    let program = "_d = grad(layer_norm(x, [4]), x, g); h = abs(grad(sum(_d * g), x))";
    let inputs = [vector(F32, &[1e16; 4]), vector(F32, &[1.0, -2.0, 0.5, 3.0])];
    assert_repeats(&run(device, program, &[&inputs[0], &inputs[1]])[0], &[0.0]);
}

fn half_sums_accumulate_in_f32(device: &Device) {
    let program = "s = sum(x); m = mean(x * 60000); _c = x[:1]; dc = grad(x * _c, _c, x); p = avg_pool1d(x[None], 4096)";
    for (dtype, large) in [(F16, 60_000.0), (BF16, 59_904.0)] {
        let results = run(device, program, &[&vector(dtype, &[1.0; 4096])]);
        assert_eq!(results.iter().map(|y| y.floats()[0]).collect::<Vec<_>>(), [4096.0, large, 4096.0, 1.0]);
    }
}

fn a_division_gradient_keeps_its_range_when_the_divisor_is_broadcast(device: &Device) {
    let divisors = [1e-42, -3e-39, 1e-25, 0.3, 1e25, -3e38];
    for dtype in [F32, BF16] {
        let y = Host::from_floats(
            dtype,
            &[6, 1],
            divisors.map(|y| if dtype == BF16 && y == 1e-42 { 1e-40 } else { y }),
        );
        let near = |factor: f64| {
            Host::from_floats(dtype, &[6, 40], y.floats().into_iter().flat_map(|y| [y * factor; 40]))
        };
        let (x, g) = (near(0.75), near(0.5));
        let results = run(device, "dx, dy = grad(x / y, [x, y], g)", &[&x, &y, &g]);
        for (row, y) in y.floats().into_iter().enumerate() {
            let (x, g) = (x.floats()[row * 40], g.floats()[row * 40]);
            let (dx, dy) = (results[0].floats()[row * 40], results[1].floats()[row]);
            assert!((dx - g / y).abs() <= 4.0 * ulp(dx, dtype), "{dx} for {y}");
            // Where `x / y / y` overflows, PyTorch's gradient does too.
            let overflows = (x / y / y).abs() > f32::MAX.into();
            assert!(overflows || (dy + 40.0 * g * x / y / y).abs() <= 8.0 * ulp(dy, dtype), "{dy} for {y}");
        }
    }
}

fn casts_to_integers_saturate(device: &Device) {
    for dtype in FLOATS {
        let x = tiled(dtype, &[NAN, INF, -INF, 300.0, -1.5]);
        let results =
            run(device, "a = cast(x, u8); b = cast(x, i8); c = cast(x, i32); d = cast(x, i64)", &[&x]);
        assert_repeats(&results[0], &[0.0, 255.0, 0.0, 255.0, 0.0]);
        assert_repeats(&results[1], &[0.0, 127.0, -128.0, 127.0, -1.0]);
        assert_repeats(&results[2], &[0.0, i32::MAX.into(), i32::MIN.into(), 300.0, -1.0]);
        assert_repeats(&results[3], &[0.0, i64::MAX as f64, i64::MIN as f64, 300.0, -1.0]);
    }
}

fn an_ignored_row_has_no_gradient_whatever_its_weight(device: &Device) {
    let x = Host::from_floats(F32, &[2, 2], [0.0; 4]);
    let (target, weight) = (vector(I64, &[0.0, 1.0]), vector(F32, &[INF, 2.0]));
    for (loss, expected) in [("nll_loss", [0.0, 0.0, 0.0, -1.0]), ("cross_entropy", [0.0, 0.0, 0.5, -0.5])] {
        let program = format!("d = grad({loss}(x, t, w, ignore_index=0), x)");
        assert_eq!(run(device, &program, &[&x, &target, &weight])[0].floats(), expected, "{loss}");
    }
    let smoothed =
        DynFunction::parse("d = grad(cross_entropy(x, t, w, ignore_index=0, label_smoothing=s), x)").unwrap();
    let [x, target, weight] = [x, target, weight].map(|host| host.to(device));
    let results = smoothed.call(&[(&x).into(), (&target).into(), (&weight).into(), 0.0.into()]).unwrap();
    assert_eq!(Host::of(&results[0]).floats(), [0.0, 0.0, 0.5, -0.5]);
}

fn scalars_meet_half_tensors_at_the_stated_precision(device: &Device) {
    let function =
        DynFunction::parse("a = x + s; e = x == s; h = hardshrink(x, s); m = (x * 0 + 3) * s").unwrap();
    // The scalar rounds up to `x` in f16, and three times that would round up again.
    let x = tiled(F16, &[1.0 + 2.0 / 1024.0]).to(device);
    let results = function.call(&[(&x).into(), (1.0 + 3.0 / 2048.0).into()]).unwrap();
    let expected = [2.0 + 2.0 / 512.0, 1.0, 0.0, 3.0 + 2.0 / 512.0];
    results.iter().zip(expected).for_each(|(y, expected)| assert_repeats(&Host::of(y), &[expected]));
}

fn run_time_scalars_combine_as_in_python(device: &Device) {
    let function =
        DynFunction::parse("a = n * n + 1; b = n / 2; c = x * (1 + s - 1) * 1e12; d = t + t").unwrap();
    let x = vector(F32, &[1.0]).to(device);
    let results =
        function.call(&[3_000_000_001_i64.into(), (&x).into(), 2_f64.powi(-40).into(), true.into()]).unwrap();
    let values: Vec<Scalar> = results.iter().flat_map(|y| Host::of(y).scalars().next()).collect();
    let tiny = f64::from(2_f32.powi(-40) * 1e12);
    assert_eq!(values, [9_000_000_006_000_000_002_i64.into(), 1_500_000_000.5.into(), tiny.into(), 2.into()]);
}

fn u8_and_i8_meet_in_i32(device: &Device) {
    let y = run(device, "y = a + b", &[&vector(U8, &[255.0]), &vector(I8, &[127.0])]);
    assert_eq!(y, [vector(I32, &[382.0])]);
}

fn the_product_of_a_0_d_tensor_has_a_gradient_of_one(device: &Device) {
    for value in [INF, 0.0, 3.0] {
        assert_repeats(
            &run(device, "dx = grad(prod(x), x)", &[&Host::from_floats(F32, &[], [value])])[0],
            &[1.0],
        );
    }
}

fn a_vector_may_straddle_two_windows_or_two_repeats(device: &Device) {
    let count = |len: usize| Host::from_floats(F32, &[9, len], (0..9 * len).map(|at| at as f64));
    for (len, windows) in [(500, 7), (131, 10), (77, 11), (30, 7)] {
        let program = format!("dx = grad(adaptive_avg_pool1d(x, {windows}), x, g)");
        let found = run(device, &program, &[&count(len), &count(windows)])[0].floats();
        let mut expected = vec![0.0; 9 * len];
        for (row, window) in (0..9).flat_map(|row| (0..windows).map(move |window| (row, window))) {
            let (start, end) = (window * len / windows, ((window + 1) * len).div_ceil(windows));
            let share = (row * windows + window) as f64 / (end - start) as f64;
            expected[row * len..][start..end].iter_mut().for_each(|sum| *sum += share);
        }
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 1e-6 * b), "{len} to {windows}");
    }
    for times in [7, 9, 48] {
        let program = format!("y = reshape(expand(x[..., None], [9, 5, {times}]), [9, -1])[:, 3:] + 0");
        let expected = (0..9 * 5 * times).filter(|at| at % (5 * times) >= 3).map(|at| (at / times) as f64);
        assert_eq!(run(device, &program, &[&count(5)])[0].floats(), Vec::from_iter(expected), "{times}");
    }
}

fn a_product_takes_several_axes(device: &Device) {
    let x = Host::from_floats(F32, &[2, 2, 2], (1..=8).map(f64::from));
    assert_eq!(run(device, "y = prod(x, [0, 2])", &[&x]), [vector(F32, &[60.0, 672.0])]);
}

fn half_types_work_where_pytorch_has_no_kernel(device: &Device) {
    for dtype in [F16, BF16] {
        let x = Host::from_floats(dtype, &[1, 2, 2, 2], (1..=8).map(f64::from));
        let results = run(device, "y = avg_pool3d(x, 2); dx = grad(y, x)", &[&x]);
        assert_repeats(&results[0], &[4.5]);
        assert_repeats(&results[1], &[0.125]);
    }
}

/// NVIDIA's assembler drops such a negation if it can see it.
fn an_extremum_of_integers_keeps_each_negation(device: &Device) {
    let columns =
        [3, 5, 7].map(|step| (0..512).map(move |i| f64::from(i * step % 23 - 11)).collect::<Vec<_>>());
    let [a, b, c] = &columns;
    type Right = fn(f64, f64, f64) -> f64;
    let cases: [(&str, Right); 6] = [
        ("y = maximum(maximum(-a, b), c)", |a, b, c| (-a).max(b).max(c)),
        ("y = minimum(minimum(-a, -b), c)", |a, b, c| (-a).min(-b).min(c)),
        ("y = maximum(maximum(a * -1, 0 - b), c)", |a, b, c| (-a).max(-b).max(c)),
        ("y = clamp(clamp(-a, min=b), min=c)", |a, b, c| (-a).max(b).max(c)),
        ("y = where(where(-a > b, -a, b) > c, where(-a > b, -a, b), c)", |a, b, c| (-a).max(b).max(c)),
        ("y = maximum(maximum(abs(a), b), c)", |a, b, c| a.abs().max(b).max(c)),
    ];
    for dtype in [I8, I32, I64] {
        let [x, y, z] = [a, b, c].map(|column| vector(dtype, column));
        for (program, right) in cases {
            let expected: Vec<f64> = (0..a.len()).map(|i| right(a[i], b[i], c[i])).collect();
            assert_eq!(run(device, program, &[&x, &y, &z])[0].floats(), expected, "{program} in {dtype}");
        }
    }
}

on_each_device!(
    nan_passes_through_every_comparison,
    rows_whose_pieces_alternate_in_memory_keep_their_own_statistics,
    flipped_rows_and_pairs_keep_each_element_in_every_dtype,
    the_mean_beside_a_variance_is_infinite_wherever_an_infinity_lies,
    extremes_find_the_first_nan_or_maximum_anywhere_in_a_long_row,
    inexact_rewrites_are_not_made,
    fusing_a_chain_changes_no_bit,
    a_recomputed_product_equals_its_own_maximum,
    masks_and_padding_hide_what_is_not_finite,
    softmax_survives_a_long_run_of_minus_infinity,
    variance_does_not_cancel_under_a_large_mean,
    moments_scale_with_their_data_over_the_whole_range,
    equal_values_have_no_variance_however_large,
    a_norm_of_large_equal_values_has_a_second_gradient,
    half_sums_accumulate_in_f32,
    a_division_gradient_keeps_its_range_when_the_divisor_is_broadcast,
    casts_to_integers_saturate,
    an_ignored_row_has_no_gradient_whatever_its_weight,
    scalars_meet_half_tensors_at_the_stated_precision,
    run_time_scalars_combine_as_in_python,
    u8_and_i8_meet_in_i32,
    the_product_of_a_0_d_tensor_has_a_gradient_of_one,
    a_product_takes_several_axes,
    a_vector_may_straddle_two_windows_or_two_repeats,
    half_types_work_where_pytorch_has_no_kernel,
    an_extremum_of_integers_keeps_each_negation,
);

/// Too long for the reference interpreter.
mod long {
    use super::*;

    fn a_sum_of_a_hundred_million_values_stays_accurate(device: &Device) {
        let x = random(F32, &[10_000], 0.0..1.0);
        let truth = x.floats().iter().sum::<f64>().powi(2);
        let sum = run(device, "y = sum(x[:, None] * x)", &[&x])[0].floats()[0];
        assert!((sum - truth).abs() <= 4.0 * f64::from(f32::EPSILON) * truth, "{sum} is not {truth}");
    }

    fn a_total_that_a_larger_result_waits_for_counts_each_term_once(device: &Device) {
        let program = "y = (sum(t) + amax(-t) + 2 * amin(t) + prod(t % 2 * 2 - 1)) * c + t[..., None]";
        for shape in [&[40_003][..], &[1_100_003], &[3, 300_007], &[700, 9, 101]] {
            let count = shape.iter().product::<usize>();
            let t = Host::from_floats(I32, shape, (0..count).map(|i| (i % 7 + 2) as f64));
            let sum: f64 = t.floats().iter().sum();
            let sign =
                if t.floats().iter().filter(|&&t| t % 2.0 == 0.0).count() % 2 == 0 { 1.0 } else { -1.0 };
            let y = run(device, program, &[&t, &vector(I32, &[1.0, 2.0])]).remove(0).floats();
            let expected =
                t.floats().into_iter().flat_map(|t| [1.0, 2.0].map(|c| (sum + 2.0 + sign) * c + t));
            assert!(y.into_iter().eq(expected), "{shape:?}");
        }
    }

    on_each_device!(
        compiled: a_sum_of_a_hundred_million_values_stays_accurate,
        a_total_that_a_larger_result_waits_for_counts_each_term_once
    );
}
