//! `topk` and `sort` on long lines, against a stable sort.

use hotfuse::DType::{BF16, F32, F64, I8, I64};
use hotfuse::{DType, Device};

use crate::host::{Host, run};

/// Two lines with many ties and with both zeros. Those of floats have NaNs and infinities too.
fn lines(dtype: DType, len: usize) -> Host {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    let special = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0];
    let value = |at: usize| if at % 50 < 6 && at < 200 { special[at % 50] } else { rng.i8(-99..99).into() };
    Host::from_floats(dtype, &[2, len], (0..2 * len).map(value))
}

fn check(device: &Device, call: &str, x: &Host, count: usize, descending: bool) {
    let program =
        format!("v, i = {call}; dx = grad(v, x, cast(arange({count}) % 100 + 1, x.dtype) + zeros_like(v))");
    let results =
        run(device, if x.dtype.is_float() { &program } else { program.split(';').next().unwrap() }, &[x]);
    let (len, all) = (x.shape[1], x.floats());
    let (mut values, mut positions, mut slopes) = (Vec::new(), Vec::new(), vec![0.0; all.len()]);
    for (number, line) in all.chunks(len).enumerate() {
        let key = |at: usize| if line[at].is_nan() { f64::NAN } else { line[at] + 0.0 };
        let mut order: Vec<usize> = (0..len).collect();
        order
            .sort_by(|&a, &b| if descending { key(b).total_cmp(&key(a)) } else { key(a).total_cmp(&key(b)) });
        for (rank, &at) in order[..count].iter().enumerate() {
            values.push(line[at]);
            positions.push(at as f64);
            slopes[number * len + at] = (rank % 100 + 1) as f64;
        }
    }
    for (got, expected) in results.iter().zip([values, positions, slopes]) {
        assert!(format!("{:?}", got.floats()) == format!("{expected:?}"), "{call} of {}[2, {len}]", x.dtype);
    }
}

fn the_greatest_come_in_order_and_the_first_wins_a_tie(device: &Device) {
    let short = [
        (BF16, 256, 8),
        (F32, 70, 6),
        (F32, 300, 20),
        (F64, 333, 5),
        (I8, 1000, 3),
        (F32, 2001, 100),
        (BF16, 900, 17),
    ];
    let long = [(F32, 5000, 20), (F32, 4100, 1), (BF16, 40_001, 4), (F64, 4097, 3), (I8, 9000, 5)];
    // These go through chunks of several lengths.
    let narrowed = [(F32, 70_001, 50), (BF16, 30_000, 300), (F32, 4099, 2048)];
    for (dtype, len, count) in short.into_iter().chain(long).chain(narrowed) {
        let descending = dtype != F64;
        let call = format!("topk(x, {count}, largest={})", if descending { "True" } else { "False" });
        check(device, &call, &lines(dtype, len), count, descending);
    }
}

fn a_line_with_fewer_different_values_than_are_taken_gives_its_first(device: &Device) {
    for (len, descending) in [(40, true), (40, false), (4099, true), (4099, false)] {
        let value = |at: usize| if at < len { f64::NAN } else { [0.0, -0.0, f64::NEG_INFINITY][at % 3] };
        let call = format!("topk(x, 7, largest={})", if descending { "True" } else { "False" });
        check(device, &call, &Host::from_floats(F32, &[2, len], (0..2 * len).map(value)), 7, descending);
    }
}

fn a_sort_is_stable_and_its_gradient_goes_back(device: &Device) {
    check(device, "sort(x)", &lines(F32, 100), 100, false);
    check(device, "topk(x, 30)", &lines(F64, 33), 30, true);
    check(device, "sort(x)", &lines(F64, 300), 300, false);
    for (dtype, len) in [(F32, 17), (BF16, 256), (F32, 257), (F32, 1024), (BF16, 1500), (F32, 4096)] {
        check(device, "sort(x)", &lines(dtype, len), len, false);
    }
    // These differ only in their lower halves, on both sides of each half's sign bit.
    let close = |at: usize| {
        f64::from_bits(1.0_f64.to_bits() + ((at as u64 * 37 % 64) << 27)) * [1.0, -1.0][at % 3 % 2]
    };
    for len in [12, 200] {
        check(device, "sort(x)", &Host::from_floats(F64, &[2, len], (0..2 * len).map(close)), len, false);
    }
    check(device, "sort(x, 1, True)", &lines(I8, 4096), 4096, true);
}

/// Their keys take only as many bits as the operations before them leave.
fn integers_within_known_bounds_are_sorted_as_any_others(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(1);
    let x = Host::from_floats(I64, &[2, 300], (0..600).map(|_| (rng.i64(..) >> rng.u8(11..64)) as f64));
    let uses = "a, b = sort(_x); c, d = topk(_x, 5); e, f = topk(_x, 2, largest=False)";
    for bounded in ["x & 0", "clamp(x, -256, 255)", "clamp(x, -257, -3)", "x & 4294967295"] {
        let given = run(device, &format!("y = {bounded}"), &[&x]).remove(0);
        let expected = run(device, &format!("_x = x; {uses}"), &[&given]);
        assert!(run(device, &format!("_x = {bounded}; {uses}"), &[&x]) == expected, "{bounded}");
    }
}

on_each_device!(
    integers_within_known_bounds_are_sorted_as_any_others,
    the_greatest_come_in_order_and_the_first_wins_a_tie,
    a_line_with_fewer_different_values_than_are_taken_gives_its_first,
    a_sort_is_stable_and_its_gradient_goes_back
);
