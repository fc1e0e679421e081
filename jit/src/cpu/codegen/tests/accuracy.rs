//! The errors of the math functions. Run with `--nocapture` to see the worst of each.

use std::f64::consts::FRAC_PI_2;

use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::{FUNCTIONS, Mode, all_same, map, operands, same};

/// Edges and random values, then dense samples of the ranges in which the algorithms switch or end.
fn samples(op: ScalarOp, dtype: DType) -> Vec<Vec<Scalar>> {
    let (mut inputs, mut rng) = (operands(op, dtype, 8000), fastrand::Rng::with_seed(2));
    let ranges =
        [(-0.01, 0.01), (-1.1, 1.1), (0.5, 2.0), (-7.0, 7.0), (-160.0, 130.0), (-1080.0, 1030.0), (0.0, 2e6)];
    for (number, input) in inputs.iter_mut().enumerate() {
        for &(low, high) in ranges.iter().cycle().skip(2 * number).take(ranges.len()) {
            input.extend((0..3200).map(|_| Scalar::float(dtype, low + rng.f64() * (high - low))));
        }
        input.extend(
            (0..1600)
                .map(|_| Scalar::float(dtype, f64::from(rng.u32(..1 << 20) >> rng.u32(..20)) * FRAC_PI_2)),
        );
    }
    for _ in 0..3200 {
        let hard = match op {
            // Powers near the ends of the range, where the logarithm's error counts most.
            ScalarOp::Pow => {
                let (base, end) = (0.6 + rng.f64() * 1.5, if dtype == DType::F32 { 87.0 } else { 708.0 });
                vec![base, end * (rng.f64() * 2.0 - 1.0) / libm::log(base)]
            }
            ScalarOp::Sin | ScalarOp::Cos => vec![(rng.u64(..1 << 44) >> rng.u32(..24)) as f64 * FRAC_PI_2],
            _ => break,
        };
        inputs.iter_mut().zip(hard).for_each(|(input, value)| input.push(Scalar::float(dtype, value)));
    }
    // The f32 that is nearest to a multiple of a quarter turn, and its neighbours in other binades.
    if matches!(op, ScalarOp::Sin | ScalarOp::Cos) {
        inputs[0].extend((0..96).map(|power| Scalar::float(dtype, 16_367_173.0 * libm::exp2(power.into()))));
    }
    inputs
}

/// The error as a share of the unit that the operation's bound is stated in, and that bound.
fn error(op: ScalarOp, operands: &[Scalar], got: Scalar) -> (f64, f64) {
    use ScalarOp::*;
    let rounded = op.eval(operands);
    let wide: Vec<_> = operands.iter().map(|x| x.cast(DType::F64)).collect();
    let (exact, value) = (op.eval(&wide).to_f64(), got.to_f64());
    let (digits, least) = if got.dtype() == DType::F32 { (23, -126) } else { (52, -1022) };
    let (unit, bound) = match op {
        Exp2Approx => (exact.abs() * libm::exp2(-17.0), 1.0),
        RecipApprox | RsqrtApprox => (exact.abs() * libm::exp2(-21.0), 1.0),
        // The f64 reference is itself up to 1 ulp off.
        _ => (
            libm::exp2((libm::ilogb(exact).max(least) - digits).into()),
            if digits == 52 { 3.0 } else { 4.0 },
        ),
    };
    let may_flush = bound == 1.0 && exact.abs() < f32::MIN_POSITIVE.into();
    let error = match () {
        () if same(got, rounded) || may_flush && value == 0.0 => 0.0,
        () if !rounded.to_f64().is_finite() || exact == 0.0 || value.is_nan() => f64::INFINITY,
        () => (value - exact).abs() / unit,
    };
    (error, bound)
}

fn check(dtype: DType) {
    for op in FUNCTIONS.into_iter().filter(|op| op.accepts(dtype)) {
        let inputs = samples(op, dtype);
        for mode in [Mode::FourLanes, Mode::Baseline] {
            let mut worst = 0.0f64;
            for (i, got) in map(mode, op, true, &inputs).into_iter().enumerate() {
                let operands: Vec<_> = inputs.iter().map(|input| input[i]).collect();
                let (error, bound) = error(op, &operands, got);
                assert!(
                    error <= bound,
                    "{mode:?}: {op:?}{operands:?} gave {got:?}, which is {error} units off"
                );
                worst = worst.max(error);
            }
            println!("{op:?} {dtype} {mode:?}: {worst:.2}");
        }
    }
}

#[test]
fn f32_functions_are_within_their_bounds() {
    check(DType::F32);
}

#[test]
fn f64_functions_are_within_their_bounds() {
    check(DType::F64);
}

#[test]
fn functions_give_the_same_bits_as_scalars_and_at_every_width() {
    for (op, dtype) in FUNCTIONS.into_iter().flat_map(|op| [(op, DType::F32), (op, DType::F64)]) {
        if op.accepts(dtype) {
            let inputs = operands(op, dtype, 2000);
            let expected = map(Mode::FourLanes, op, true, &inputs);
            for mode in Mode::all().filter(|&mode| mode != Mode::Baseline) {
                for vector in [true, false] {
                    assert!(all_same(&map(mode, op, vector, &inputs), &expected), "{mode:?}: {op:?} {dtype}");
                }
            }
        }
    }
}

#[test]
fn the_rough_exponential_is_exact_at_whole_numbers() {
    let inputs = [(-126..130).map(|n| Scalar::int(DType::F32, n)).collect::<Vec<_>>()];
    let expected: Vec<_> = inputs[0].iter().map(|&n| ScalarOp::Exp2.eval(&[n])).collect();
    for mode in Mode::all() {
        assert_eq!(map(mode, ScalarOp::Exp2Approx, true, &inputs), expected);
    }
}

#[test]
fn a_decay_has_the_bits_of_the_exponential() {
    for dtype in [DType::F32, DType::F64] {
        let mut inputs = samples(ScalarOp::Exp, dtype);
        inputs[0].retain(|x| x.to_f64().is_nan() || x.to_f64() <= 1.0);
        for mode in Mode::all() {
            let [found, expected] = [ScalarOp::Decay, ScalarOp::Exp].map(|op| map(mode, op, true, &inputs));
            assert!(all_same(&found, &expected), "{mode:?} {dtype}");
        }
    }
}
