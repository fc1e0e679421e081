//! Measures the error of each math function in ulp, and holds it to its bound.
//!
//! `--nocapture` prints the figures. From `HOTFUSE_TEST_SCALE=8` on, every half value is tried.

use std::f64::consts::{FRAC_1_SQRT_2, PI};

use hotfuse::half::{bf16, f16};
use hotfuse::{DType, Device};

use crate::host::{Host, in_parallel, run, ulp};
use crate::pytorch::{ask_oracle, scale};

fn sigmoid(x: f64) -> f64 {
    if x < 0.0 { x.exp() / (1.0 + x.exp()) } else { 1.0 / (1.0 + (-x).exp()) }
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// libm has none. PyTorch's samples check this one, through the reference.
fn erfinv(x: f64) -> f64 {
    use hotfuse_ir::{DType, Function, Scalar, ScalarOp};
    ScalarOp::Library(Function::Erfinv).eval(&[Scalar::float(DType::F64, x)]).to_f64()
}

type Truth = fn(f64) -> f64;

const FUNCTIONS: &[(&str, Truth)] = &[
    ("exp(x)", f64::exp),
    ("exp2(x)", f64::exp2),
    ("expm1(x)", f64::exp_m1),
    ("log(x)", f64::ln),
    ("log2(x)", f64::log2),
    ("log10(x)", f64::log10),
    ("log1p(x)", f64::ln_1p),
    ("sin(x)", f64::sin),
    ("cos(x)", f64::cos),
    ("tanh(x)", f64::tanh),
    ("erf(x)", libm::erf),
    ("tan(x)", f64::tan),
    ("asin(x)", f64::asin),
    ("acos(x)", f64::acos),
    ("atan(x)", f64::atan),
    ("atan2(x, full_like(x, -3))", |x| x.atan2(-3.0)),
    ("sinh(x)", f64::sinh),
    ("cosh(x)", f64::cosh),
    ("asinh(x)", libm::asinh),
    ("acosh(x)", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("atanh(x)", libm::atanh),
    ("erfc(x)", libm::erfc),
    ("erfinv(x)", erfinv),
    ("lgamma(abs(x))", |x| libm::lgamma(x.abs())),
    ("sqrt(x)", f64::sqrt),
    ("rsqrt(x)", |x| 1.0 / x.sqrt()),
    ("reciprocal(x)", f64::recip),
    ("pow(x, 2.75)", |x| x.powf(2.75)),
    ("pow(1.5, x)", |x| 1.5_f64.powf(x)),
    ("sigmoid(x)", sigmoid),
    ("logsigmoid(x)", |x| -softplus(-x)),
    ("elu(x)", |x| if x > 0.0 { x } else { x.exp_m1() }),
    ("selu(x)", |x| 1.050_700_987_355_480_5 * if x > 0.0 { x } else { 1.673_263_242_354_377_2 * x.exp_m1() }),
    ("softplus(x)", |x| if x > 20.0 { x } else { softplus(x) }),
    ("silu(x)", |x| x * sigmoid(x)),
    ("mish(x)", |x| x * softplus(x).tanh()),
    ("gelu(x)", |x| x * libm::erfc(-x * FRAC_1_SQRT_2) / 2.0),
    ("gelu(x, approximate='tanh')", |x| x * sigmoid((8.0 / PI).sqrt() * (x + 0.044_715 * x.powi(3)))),
];

fn bound(call: &str, dtype: DType) -> f64 {
    match (call, dtype) {
        (_, DType::F16 | DType::BF16) => 1.0,
        ("sqrt(x)" | "reciprocal(x)", _) => 0.5,
        _ => 4.0,
    }
}

/// The worst error and its argument. A truth is a value and a small correction to it.
fn worst_error(
    device: &Device,
    call: &str,
    x: &Host,
    truths: impl Iterator<Item = (f64, f64)>,
) -> (f64, f64) {
    let dtype = x.dtype;
    let has_tail = ["gelu", "silu", "mish", "softplus"].iter().any(|name| call.starts_with(name));
    let tail_unit = if has_tail { ulp(1.0, dtype) / bound(call, dtype) } else { 0.0 };
    let error = |x: f64, y: f64, (truth, correction): (f64, f64)| {
        if y.is_finite() && truth.is_finite() {
            return ((y - truth) - correction).abs() / ulp(truth, dtype).max(tail_unit * x.abs());
        }
        let rounded = Host::from_floats(dtype, &[], [truth]).floats()[0];
        if y == rounded || (y.is_nan() && truth.is_nan()) { 0.0 } else { f64::INFINITY }
    };
    let results = run(device, &format!("y = {call}"), &[x])[0].floats();
    let errors =
        x.floats().into_iter().zip(results).zip(truths).map(|((x, y), truth)| (error(x, y, truth), x));
    errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
}

/// Finite values: evenly spread over the bit patterns, and for f32 also densely from -20 to 20, and towards 1.
fn arguments(dtype: DType) -> Host {
    let count = 8192 * scale();
    let mut rng = fastrand::Rng::with_seed(1);
    let halves = (0..=u16::MAX).step_by((65536 / count).max(1) | 1);
    let mut values: Vec<f64> = match dtype {
        DType::F16 => halves.map(|bits| f16::from_bits(bits).into()).collect(),
        DType::BF16 => halves.map(|bits| bf16::from_bits(bits).into()).collect(),
        _ => (0..count / 2)
            .flat_map(|_| [f32::from_bits(rng.u32(..)).into(), rng.f64() * 40.0 - 20.0])
            .collect(),
    };
    if dtype == DType::F32 {
        values.extend((0..count / 4).flat_map(|_| [rng.f64(), 1.0 - (-24.0 * rng.f64()).exp2()]));
    }
    values.retain(|value| value.is_finite());
    Host::from_floats(dtype, &[values.len()], values)
}

fn report(device: &Device, dtype: DType, errors: Vec<(&str, (f64, f64))>) {
    let line =
        |(call, (error, x)): &(&str, _)| format!("ulp {} {dtype} {call}: {error:.2} at {x:e}\n", device.id());
    print!("{}", errors.iter().map(line).collect::<String>());
    let beyond: String =
        errors.iter().filter(|(call, (error, _))| *error > bound(call, dtype)).map(line).collect();
    assert!(beyond.is_empty(), "beyond the bound:\n{beyond}");
}

fn measure(device: &Device, dtype: DType) {
    let x = arguments(dtype);
    let errors = in_parallel(FUNCTIONS, |&(call, truth)| {
        Some((call, worst_error(device, call, &x, x.floats().into_iter().map(|x| (truth(x), 0.0)))))
    });
    report(device, dtype, errors);
}

fn f16_is_within_one_ulp(device: &Device) {
    measure(device, DType::F16);
}

fn bf16_is_within_one_ulp(device: &Device) {
    measure(device, DType::BF16);
}

fn f32_is_within_four_ulp(device: &Device) {
    measure(device, DType::F32);
}

on_each_device!(f16_is_within_one_ulp, bf16_is_within_one_ulp, f32_is_within_four_ulp);

mod needs_python {
    use std::sync::LazyLock;

    use super::*;

    /// Each call, with its arguments, true values and their corrections.
    static POINTS: LazyLock<Vec<(String, Vec<[f64; 3]>)>> = LazyLock::new(|| {
        let parse = |line| {
            let json: serde_json::Value = serde_json::from_str(line).unwrap();
            let points: Vec<[String; 3]> = serde_json::from_value(json["points"].clone()).unwrap();
            let points = points.into_iter().map(|point| point.map(|text| text.parse().unwrap())).collect();
            (json["call"].as_str().unwrap().into(), points)
        };
        ask_oracle("ulps").lines().map(parse).collect()
    });

    fn f64_is_within_four_ulp(device: &Device) {
        assert!(POINTS.iter().map(|(call, _)| call).eq(FUNCTIONS.iter().map(|(call, _)| call)));
        let errors = in_parallel(&POINTS, |(call, points)| {
            let x = Host::from_floats(DType::F64, &[points.len()], points.iter().map(|point| point[0]));
            Some(worst_error(device, call, &x, points.iter().map(|point| (point[1], point[2]))))
        });
        report(device, DType::F64, FUNCTIONS.iter().map(|(call, _)| *call).zip(errors).collect());
    }

    on_each_device!(
        #[ignore = "needs Python with mpmath"]
        f64_is_within_four_ulp
    );
}
