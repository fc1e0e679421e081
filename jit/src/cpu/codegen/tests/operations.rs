//! The exact operations.

use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::{Mode, Sketch, all_same, edges, exact_ops, is_nan, map, operands, run, same};

fn check(mode: Mode, op: ScalarOp, operands: &[Scalar], got: Scalar) {
    use ScalarOp::*;
    let expected = match *operands {
        [a, b, c] if op == Fma && mode == Mode::Baseline && cfg!(target_arch = "x86_64") => {
            Add.eval(&[Mul.eval(&[a, b]), c])
        }
        _ => op.eval(operands),
    };
    let tied_zeros = matches!(op, Max | Min) && expected.to_f64() == 0.0 && got.to_f64() == 0.0;
    assert!(same(got, expected) || tied_zeros, "{mode:?}: {op:?}{operands:?} is {expected:?}, not {got:?}");
}

fn check_all(vector: bool) {
    let powers = DType::ALL.into_iter().filter(|dtype| dtype.is_int()).map(|dtype| (ScalarOp::Pow, dtype));
    for (op, dtype) in exact_ops().flat_map(|op| DType::ALL.map(|dtype| (op, dtype))).chain(powers) {
        if !op.accepts(dtype) {
            continue;
        }
        let mut inputs = operands(op, dtype, 500);
        // A sample of the pairs is enough for scalars, whose floats share the vectors' code.
        if !vector && dtype.is_float() && inputs[0].len() > 4096 {
            inputs.iter_mut().for_each(|input| *input = input.iter().copied().step_by(7).take(512).collect());
        }
        for mode in Mode::all() {
            for (i, got) in map(mode, op, vector, &inputs).into_iter().enumerate() {
                check(mode, op, &inputs.iter().map(|input| input[i]).collect::<Vec<_>>(), got);
            }
        }
    }
}

#[test]
fn vectors_compute_every_exact_operation_in_every_dtype() {
    check_all(true);
}

#[test]
fn scalars_compute_every_exact_operation_in_every_dtype() {
    check_all(false);
}

#[test]
fn the_greater_of_two_magnitudes_keeps_nan() {
    use ScalarOp::*;
    for (mode, dtype) in Mode::all().flat_map(|mode| [DType::F32, DType::F64].map(|dtype| (mode, dtype))) {
        let (inputs, mut sketch) = (operands(Max, dtype, 100), Sketch::new(mode));
        let (buffers, index) = ([0, 1].map(|_| sketch.buffer(dtype, false)), sketch.start(mode.lanes()));
        let magnitudes = buffers.map(|buffer| {
            let x = sketch.load(buffer, index, 0, true);
            sketch.apply(Abs, &[x])
        });
        let greater = sketch.apply(Max, &magnitudes);
        sketch.output(index, greater);
        let len = inputs[0].len();
        for (i, got) in
            run(mode, &sketch.0, &inputs, len, len / mode.lanes()).remove(0).into_iter().enumerate()
        {
            check(mode, Max, &[0, 1].map(|input| Abs.eval(&[inputs[input][i]])), got);
        }
    }
}

#[test]
fn constant_operands_give_the_same_results() {
    use ScalarOp::*;
    for (mode, dtype) in Mode::all().flat_map(|mode| DType::ALL.map(|dtype| (mode, dtype))) {
        let (inputs, mut sketch) = (operands(Neg, dtype, 0), Sketch::new(mode));
        let (buffer, index) = (sketch.buffer(dtype, false), sketch.start(mode.lanes()));
        let x = sketch.load(buffer, index, 0, true);
        let condition = sketch.apply(Cast(DType::Bool), &[x]);
        let mut cases = Vec::new();
        for value in [0.0, -0.0, -3.0, f64::NAN].map(|value| Scalar::float(dtype, value)) {
            let constant = sketch.constant(value);
            let constant = sketch.splat(constant);
            for op in [Max, Min, Select, Lt].into_iter().filter(|op| op.accepts(dtype)) {
                for first in [true, false] {
                    let regs = if first { [condition, constant, x] } else { [condition, x, constant] };
                    let result = sketch.apply(op, &regs[3 - op.arity()..]);
                    sketch.output(index, result);
                    cases.push((op, value, first));
                }
            }
        }
        let len = inputs[0].len();
        for ((op, value, first), output) in
            cases.into_iter().zip(run(mode, &sketch.0, &inputs, len, len / mode.lanes()))
        {
            for (&x, got) in inputs[0].iter().zip(output) {
                let all =
                    if first { [x.cast(DType::Bool), value, x] } else { [x.cast(DType::Bool), x, value] };
                check(mode, op, &all[3 - op.arity()..], got);
            }
        }
    }
}

#[test]
fn every_amount_shifts_alike_as_a_constant_and_as_data() {
    let integers = DType::ALL.into_iter().filter(|dtype| dtype.is_int());
    for (mode, dtype) in integers.flat_map(|dtype| Mode::all().map(move |mode| (mode, dtype))) {
        let (inputs, mut sketch) = (operands(ScalarOp::Neg, dtype, 16), Sketch::new(mode));
        let (buffer, index) = (sketch.buffer(dtype, false), sketch.start(mode.lanes()));
        let x = sketch.load(buffer, index, 0, true);
        let zero = sketch.apply(ScalarOp::Xor, &[x, x]);
        let mut cases = Vec::new();
        for amount in [-1, 1, 2, 4, 7, 8, 16, 21, 31, 32, 42, 63, 64].map(|bits| Scalar::int(dtype, bits)) {
            let constant = sketch.constant(amount);
            let constant = sketch.splat(constant);
            for by in [constant, sketch.apply(ScalarOp::Or, &[zero, constant])] {
                for op in [ScalarOp::Shl, ScalarOp::Shr] {
                    let result = sketch.apply(op, &[x, by]);
                    sketch.output(index, result);
                    cases.push((op, amount));
                }
            }
        }
        let len = inputs[0].len();
        for ((op, amount), output) in
            cases.into_iter().zip(run(mode, &sketch.0, &inputs, len, len / mode.lanes()))
        {
            inputs[0].iter().zip(output).for_each(|(&x, got)| check(mode, op, &[x, amount], got));
        }
    }
}

#[test]
fn every_half_survives_a_trip_through_f32() {
    for (mode, dtype) in Mode::all().flat_map(|mode| [(mode, DType::F16), (mode, DType::BF16)]) {
        let halves: Vec<_> = (0..1 << 16).map(|bits| Scalar::from_bits(dtype, bits)).collect();
        let floats = map(mode, ScalarOp::Cast(DType::F32), true, std::slice::from_ref(&halves));
        assert!(
            halves.iter().zip(&floats).all(|(half, &float)| same(half.cast(DType::F32), float)),
            "{mode:?}"
        );
        assert!(all_same(&map(mode, ScalarOp::Cast(dtype), true, &[floats]), &halves), "{mode:?} {dtype}");
    }
}

#[test]
fn a_cast_to_a_half_rounds_when_the_value_is_used_again() {
    for (mode, half) in Mode::all().flat_map(|mode| [(mode, DType::F16), (mode, DType::BF16)]) {
        let (inputs, mut sketch) = (operands(ScalarOp::Neg, DType::F32, 4000), Sketch::new(mode));
        let (buffer, index) = (sketch.buffer(DType::F32, false), sketch.start(mode.lanes()));
        let x = sketch.load(buffer, index, 0, true);
        let rounded = sketch.apply(ScalarOp::Cast(half), &[x]);
        let back = sketch.apply(ScalarOp::Cast(DType::F32), &[rounded]);
        sketch.output(index, back);
        let expected: Vec<_> = inputs[0].iter().map(|x| x.cast(half).cast(DType::F32)).collect();
        let got = run(mode, &sketch.0, &inputs, expected.len(), expected.len() / mode.lanes());
        assert!(all_same(&got[0], &expected), "{mode:?} {half}");
    }
}

#[test]
fn nans_computed_from_bf16_round_to_nans() {
    use ScalarOp::*;
    let mut values = edges(DType::BF16);
    values.extend([0x7fff, 0xffff, 0x7f81, 0xff81].map(|bits| Scalar::from_bits(DType::BF16, bits)));
    values.resize(values.len().next_multiple_of(8), values[0]);
    for mode in Mode::all() {
        let mut sketch = Sketch::new(mode);
        let (buffer, index) = (sketch.buffer(DType::BF16, false), sketch.start(mode.lanes()));
        let x = sketch.load(buffer, index, 0, true);
        let x = sketch.apply(Cast(DType::F32), &[x]);
        let ops = [Sub, Div, Max, Min, Sqrt, Exp, Exp2, Log, Exp2Approx, RecipApprox, RsqrtApprox];
        for op in ops {
            let result = sketch.apply(op, &[x, x][..op.arity()]);
            let rounded = sketch.apply(Cast(DType::BF16), &[result]);
            sketch.output(index, rounded);
        }
        let outputs =
            run(mode, &sketch.0, std::slice::from_ref(&values), values.len(), values.len() / mode.lanes());
        for (op, output) in ops.into_iter().zip(outputs) {
            for (x, got) in values.iter().zip(output) {
                let expected = op.eval(&[x.cast(DType::F32); 2][..op.arity()]);
                assert_eq!(is_nan(got), is_nan(expected), "{mode:?}: {op:?} of {x:?}");
            }
        }
    }
}

#[test]
fn a_remainder_is_exact_where_its_quotient_is_nearly_whole() {
    let mut rng = fastrand::Rng::with_seed(3);
    for (mode, dtype) in Mode::all().flat_map(|mode| [DType::F32, DType::F64].map(|dtype| (mode, dtype))) {
        let pairs = (0..4096).map(|_| {
            // The quotients have up to a few more bits than the type, and the least divisors are subnormal.
            let (digits, least) = if dtype == DType::F32 { (27, -140) } else { (56, -1060) };
            let scale = libm::exp2(rng.choice([0, 0, 40, least]).unwrap().into());
            let divisor = Scalar::float(dtype, (1.0 + rng.f64()) * scale);
            let times = 1 + (rng.u64(..) >> (64 - rng.u32(1..digits)));
            let product = Scalar::float(dtype, divisor.to_f64() * times as f64);
            (Scalar::from_bits(dtype, product.bits() + rng.u64(..3) - 1), divisor)
        });
        let inputs: [Vec<_>; 2] = pairs.unzip().into();
        for (i, got) in map(mode, ScalarOp::Rem, true, &inputs).into_iter().enumerate() {
            check(mode, ScalarOp::Rem, &[inputs[0][i], inputs[1][i]], got);
        }
    }
}
