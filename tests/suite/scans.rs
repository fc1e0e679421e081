//! Scans on lines that take loops, many threads, many blocks or chunks, against a plain loop in f64.

use hotfuse::DType::{F32, F64, I16};
use hotfuse::{Device, DynFunction, Spec, Target};

use crate::host::{Host, run};

/// Shapes, each with the axis to scan. A CPU cuts the last line into chunks, of which one is not full.
const LINES: [([usize; 2], usize); 4] = [([3, 1031], 1), ([700, 12], 0), ([1, 20_000], 1), ([1, 70_001], 1)];

/// The running results of `step`, which gets the result before, if any, and the element's row-major position.
fn by_loop(([rows, width], axis): ([usize; 2], usize), step: impl Fn(Option<f64>, usize) -> f64) -> Vec<f64> {
    let mut results: Vec<f64> = Vec::new();
    for at in 0..rows * width {
        let before = if axis == 1 { (at % width > 0).then(|| at - 1) } else { at.checked_sub(width) };
        results.push(step(before.map(|before| results[before]), at));
    }
    results
}

#[track_caller]
fn assert_near(got: &Host, expected: &[f64], tolerance: f64) {
    for (at, (got, expected)) in got.floats().into_iter().zip(expected).enumerate() {
        assert!(got == *expected || (got - expected).abs() <= tolerance, "[{at}] is {got}, not {expected}");
    }
}

fn a_recurrence_runs_both_ways_and_a_zero_starts_it_afresh(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(1);
    for line @ (shape, axis) in LINES {
        let count = shape[0] * shape[1];
        // Whole terms and factors of 1 or -1 keep every order exact. No rule of arithmetic would get past the infinity.
        let mut terms: Vec<f64> = (0..count).map(|_| rng.i8(-3..4).into()).collect();
        let mut factors: Vec<f64> = (0..count).map(|_| if rng.bool() { 1.0 } else { -1.0 }).collect();
        (terms[24], factors[0]) = (f64::INFINITY, f64::NAN);
        factors[24 + if axis == 1 { 1 } else { shape[1] }] = 0.0;
        let expected = by_loop(line, |h, at| {
            terms[at] + h.filter(|_| factors[at] != 0.0).map_or(0.0, |h| h * factors[at])
        });
        let [x, a] = [&terms, &factors].map(|values| Host::from_floats(F32, &shape, values.iter().copied()));
        let reversed = format!(
            "flip(linear_recurrence(flip(x, [{axis}]), flip(a, [{axis}]), {axis}, reverse=True), [{axis}])"
        );
        assert_near(
            &run(device, &format!("y = linear_recurrence(x, a, {axis})"), &[&x, &a])[0],
            &expected,
            0.0,
        );
        assert_near(&run(device, &format!("y = {reversed}"), &[&x, &a])[0], &expected, 0.0);
    }
}

fn running_products_extremes_and_logarithms_agree_with_a_loop(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(2);
    for (line @ (shape, axis), dtype) in LINES.into_iter().zip([F64, F32, F32, F32]) {
        // A slow rise, with ties, moves the maximum all along the line.
        let rising = (0..shape[0] * shape[1]).map(|at| (at / 900) as f64 + f64::from(rng.i8(-9..9)));
        let x = Host::from_floats(dtype, &shape, rising);
        let program = format!(
            "v, i = cummax(x, {axis}); p = cumprod(where(x % 3 < 1, -1.0, 1.0), {axis}); l = logcumsumexp(x, {axis})"
        );
        let (results, x) = (run(device, &program, &[&x]), x.floats());
        let peaks = by_loop(line, |peak, at| peak.map_or(x[at], |peak| peak.max(x[at])));
        let coordinate = |at: usize| if axis == 1 { at % shape[1] } else { at / shape[1] } as f64;
        assert_near(&results[0], &peaks, 0.0);
        assert_near(
            &results[1],
            &by_loop(line, |last, at| last.filter(|_| x[at] < peaks[at]).unwrap_or(coordinate(at))),
            0.0,
        );
        assert_near(
            &results[2],
            &by_loop(line, |sign, at| sign.unwrap_or(1.0) * if x[at] % 3.0 == 0.0 { -1.0 } else { 1.0 }),
            0.0,
        );
        let sums = by_loop(line, |sum, at| sum.unwrap_or(0.0) + x[at].exp());
        let largest = sums[sums.len() - 1].ln();
        // In f64 the loop itself rounds at each of its steps.
        let tolerance = if dtype == F32 { 4.0 * crate::host::ulp(largest, dtype) } else { 1e-13 };
        assert_near(&results[3], &sums.into_iter().map(f64::ln).collect::<Vec<_>>(), tolerance);
    }
}

/// Large and small factors take turns, so any two that are an even number of turns apart would overflow.
fn a_running_product_multiplies_only_neighbours(device: &Device) {
    for line @ (shape, axis) in LINES.into_iter().chain([([1, 300_000], 1)]) {
        for spacing in [1, 4, 32, 2048] {
            let factor =
                |at: usize| match (if axis == 1 { at % shape[1] } else { at / shape[1] }) % (2 * spacing) {
                    0 => 2_f64.powi(80),
                    place if place == spacing => 2_f64.powi(-80),
                    _ => 1.0,
                };
            let x = Host::from_floats(F32, &shape, (0..shape[0] * shape[1]).map(factor));
            let expected = by_loop(line, |product, at| product.unwrap_or(1.0) * factor(at));
            assert_near(&run(device, &format!("y = cumprod(x, {axis})"), &[&x])[0], &expected, 0.0);
        }
    }
}

fn masked_logits_count_for_nothing_in_a_running_logarithm(device: &Device) {
    const NONE: f64 = f64::NEG_INFINITY;
    let x = Host::from_floats(F32, &[5], [NONE, NONE, 2.0, NONE, f64::INFINITY]);
    let results = run(device, "y = logcumsumexp(x, 0); dx = grad(logcumsumexp(x[:4], 0), x, 1)", &[&x]);
    assert_near(&results[0], &[NONE, NONE, 2.0, 2.0, f64::INFINITY], 0.0);
    assert_near(&results[1], &[0.0, 0.0, 2.0, 0.0, 0.0], 0.0);
}

fn a_scan_down_columns_keeps_them_apart_in_rows_of_odd_width(device: &Device) {
    let ([rows, lines, width], mut rng) = ([100, 16, 131], fastrand::Rng::with_seed(4));
    let terms: Vec<f64> = (0..rows * lines * width).map(|_| rng.i8(-3..4).into()).collect();
    let sums = by_loop(([rows, lines * width], 0), |sum, at| sum.unwrap_or(0.0) + terms[at]);
    let least = sums.chunks(width).map(|line| line.iter().copied().fold(f64::INFINITY, f64::min));
    let x = Host::from_floats(F32, &[rows, lines, width], terms.iter().copied());
    assert_near(&run(device, "y = amin(cumsum(x, 0), -1)", &[&x])[0], &Vec::from_iter(least), 0.0);
}

fn a_sum_of_narrow_integers_is_exact_on_both_sides_of_32_bits(device: &Device) {
    for len in [65_535, 65_536, 65_537] {
        let x = Host::from_floats(I16, &[len], std::iter::repeat_n(-32_768.0, len));
        let results = run(device, "y = cumsum(x, 0); n = cumsum(x < 0, 0)", &[&x]);
        for (result, term) in results.iter().zip([-32_768.0, 1.0]) {
            assert_near(result, &by_loop(([1, len], 1), |sum, _| sum.unwrap_or(0.0) + term), 0.0);
        }
    }
}

/// The answers come from the whole scan, by a second call.
fn a_scan_that_is_shifted_cut_or_picked_from_has_the_same_values(device: &Device) {
    let scans =
        ["cumsum(x, 1)", "cumprod(sign(x + 0.5), 1)", "cummax(x, 1)[1]", "linear_recurrence(x, sign(x), 1)"];
    let views = [
        "pad(_c.transpose(1, 2), [2, 1], value=7)",
        "cat([x[:, :1], -_c[:, :-1].float()], 1)",
        "flip(_c, [1])[:, 3:][..., None] * 2",
        "_c[:, -1:] - _c; z = _c[:, 2] > 0",
        "_c.half()[:, 1]",
        "(_c.int() | -64).view(f32)[:, -1].view(i32)",
    ];
    let mut rng = fastrand::Rng::with_seed(5);
    for shape in [[3, 37, 5], [130, 300, 1]] {
        let x = Host::from_floats(F32, &shape, (0..shape.iter().product()).map(|_| rng.i8(-3..4).into()));
        let programs = Vec::from_iter(scans.iter().flat_map(|scan| views.map(|view| (scan, view))));
        crate::host::in_parallel(&programs, |(scan, view)| {
            let found = run(device, &format!("_c = {scan}; y = {view}"), &[&x]);
            let whole = &run(device, &format!("y = {scan}"), &[&x])[0];
            let inputs: &[&Host] = if view.contains("x[") { &[whole, &x] } else { &[whole] };
            let expected = run(device, &format!("_c = c; y = {view}"), inputs);
            let values =
                |results: &[Host]| Vec::from_iter(results.iter().map(|y| (y.shape.clone(), y.floats())));
            assert!(values(&found) == values(&expected), "{view} of {scan} on {shape:?}");
            None::<()>
        });
    }
}

fn a_check_sees_the_real_values_of_a_scan_that_is_cut_after_it(device: &Device) {
    let x = Host::from_floats(I16, &[4], [1.0; 4]);
    let results = run(device, "_c = cumsum(x, 0); y = one_hot(_c - 1, 4)[:1]; z = (12 // _c)[:1]", &[&x]);
    assert_eq!([results[0].floats(), results[1].floats()], [vec![1.0, 0.0, 0.0, 0.0], vec![12.0]]);
    assert_eq!(run(device, "y = (12 // cumsum(x, 0))[:3]", &[&x])[0].floats(), [12.0, 6.0, 4.0]);
}

#[test]
fn the_sizes_that_one_plan_serves_all_pick_from_a_scan_or_none_does() {
    let function = DynFunction::parse("_c = cumsum(x, -1); y = _c / _c[..., -1:]").unwrap();
    let [few, many] = [42, 43].map(|batch| {
        function.explain(&Target::cuda(90).unwrap(), &[Spec::tensor(F32, [batch, 3, 8000]).unwrap()]).unwrap()
    });
    assert!(few.launches().len() > 1 && few.outer_sizes().is_none_or(|it| !it.contains(&43)), "{few}");
    assert!(many.launches().len() == 1 && many.outer_sizes().is_none_or(|it| !it.contains(&42)), "{many}");
}

#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_blocks_that_share_a_line_give_exact_sums_and_the_same_bits_in_every_run() {
    let device = Device::cuda(0).unwrap();
    let mut rng = fastrand::Rng::with_seed(3);
    // Each has more blocks than the device holds at once.
    for line @ (shape, axis) in [([1, 30_000_001], 1), ([3, 4_000_000], 1), ([1_000_000, 12], 0)] {
        let terms: Vec<f64> = (0..shape[0] * shape[1]).map(|_| rng.i8(-3..4).into()).collect();
        let x = Host::from_floats(F32, &shape, terms.iter().copied());
        let program =
            format!("y = cumsum(x, {axis}); n = cumsum(cast(x, i64), {axis}); r = cumsum(x * 0.1, {axis})");
        let (first, sums) =
            (run(&device, &program, &[&x]), by_loop(line, |sum, at| sum.unwrap_or(0.0) + terms[at]));
        first[..2].iter().for_each(|result| assert_near(result, &sums, 0.0));
        assert!((0..3).all(|_| run(&device, &program, &[&x])[2].bytes == first[2].bytes), "{shape:?}");
    }
}

fn a_scan_is_added_to_a_sum_over_another_axis(device: &Device) {
    for [terms, len, width] in [[32, 16, 170], [5, 1024, 16]] {
        let x = Host::from_floats(F32, &[len, width], (0..len * width).map(|at| (at % 7) as f64));
        let z = Host::from_floats(
            F32,
            &[terms, len, width],
            (0..terms * len * width).map(|at| (at / (len * width)) as f64),
        );
        let running = by_loop(([len, width], 0), |before, at| before.unwrap_or(0.0) + (at % 7) as f64);
        let expected = Vec::from_iter(running.iter().map(|it| it + (terms * (terms - 1) / 2) as f64));
        assert_near(&run(device, "y = cumsum(x, 0) + sum(z, 0)", &[&x, &z])[0], &expected, 0.0);
    }
}

on_each_device!(
    a_scan_down_columns_keeps_them_apart_in_rows_of_odd_width,
    a_sum_of_narrow_integers_is_exact_on_both_sides_of_32_bits,
    a_recurrence_runs_both_ways_and_a_zero_starts_it_afresh,
    running_products_extremes_and_logarithms_agree_with_a_loop,
    a_running_product_multiplies_only_neighbours,
    masked_logits_count_for_nothing_in_a_running_logarithm,
    a_check_sees_the_real_values_of_a_scan_that_is_cut_after_it,
    a_scan_that_is_shifted_cut_or_picked_from_has_the_same_values,
    a_scan_is_added_to_a_sum_over_another_axis,
);

#[test]
fn a_scan_in_either_direction_is_one_kernel_with_its_neighbours() {
    for program in [
        "y = linear_recurrence(x, sigmoid(z), 1) * z",
        "y = linear_recurrence(x, sigmoid(z), 1, reverse=True) * z",
        "dx = grad(cumsum(x, 1), x, z) * x",
        "v, i = cummax(x * z, 1)",
        "y = logcumsumexp(x, 1) - z",
    ] {
        let specs = [(); 2].map(|()| Spec::tensor(F32, [4096, 1024]).unwrap());
        let explanation =
            DynFunction::parse(program).unwrap().explain(&Target::cuda(90).unwrap(), &specs).unwrap();
        assert_eq!(explanation.launches().len(), 1, "{program}");
    }
}

#[test]
fn a_gpu_reads_a_few_long_lines_once_and_with_many_blocks() {
    for (program, shape) in [
        ("y = cumsum(x * x, 1) + x", [1, 20_000_000]),
        ("y = linear_recurrence(x, sigmoid(x), 1, reverse=True)", [4, 3_000_001]),
        ("v, i = cummax(x, 0)", [2_000_000, 8]),
    ] {
        let specs = [Spec::tensor(F32, shape).unwrap()];
        let explanation =
            DynFunction::parse(program).unwrap().explain(&Target::cuda(90).unwrap(), &specs).unwrap();
        let [clearing, scan] = explanation.launches() else { panic!("{explanation}") };
        assert_eq!([clearing.bytes_read(), scan.bytes_read()], [0, 4 * (shape[0] * shape[1]) as u64]);
        assert!(clearing.operations().is_empty() && !scan.operations().is_empty(), "{explanation}");
    }
}
