//! The dtypes that are only moved and cast. The Python tests hold the same casts to PyTorch's.

use hotfuse::DType::{self, F8E4M3, F8E5M2, F32, U16, U64};
use hotfuse::fp8::f8e4m3;
use hotfuse::{Device, DynFunction, ErrorKind, Tensor, fuse};
use hotfuse_ir as ir;

use crate::host::{Host, run};

fn own(dtype: DType) -> ir::DType {
    ir::DType::OF_TENSORS.into_iter().find(|other| other.name() == dtype.name()).unwrap()
}

fn vector(dtype: DType, values: &[ir::Scalar]) -> Host {
    let bytes = values.iter().flat_map(|value| value.bits().to_le_bytes().into_iter().take(dtype.bytes()));
    Host { dtype, shape: vec![values.len()], bytes: bytes.collect() }
}

fn elements(x: &Host) -> Vec<ir::Scalar> {
    let bits = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    x.bytes.chunks(x.dtype.bytes()).map(|bytes| ir::Scalar::from_bits(own(x.dtype), bits(bytes))).collect()
}

/// Every byte, or every pattern of the upper 13 bits, with its two neighbours. That has all ties of a float of one byte.
fn samples(dtype: ir::DType) -> Vec<ir::Scalar> {
    let (width, steps) = (8 * dtype.bytes(), if dtype == ir::DType::F64 { 16 } else { 13 });
    let upper = (0..1_u64 << steps.min(width)).map(|bits| bits << width.saturating_sub(steps));
    // The ties of an f32 or f64 among the greatest integers, and the small integers.
    let ties = [1 << 63 | 1 << 39, 1 << 63 | 1 << 10].into_iter().chain((0..500).step_by(3));
    let all = upper.chain(ties).flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]);
    all.map(|bits| ir::Scalar::from_bits(dtype, bits)).collect()
}

fn every_cast_from_and_to_them_is_exact(device: &Device) {
    for &from in DType::ALL {
        let targets: Vec<_> =
            DType::ALL.iter().filter(|&&to| own(from).is_carried() || own(to).is_carried()).collect();
        let program: Vec<_> = targets.iter().map(|to| format!("to_{to} = cast(x, {to})")).collect();
        let values = samples(own(from));
        for (&to, result) in
            targets.into_iter().zip(run(device, &program.join(";"), &[&vector(from, &values)]))
        {
            assert_eq!((result.dtype, &result.shape[..]), (to, &[values.len()][..]));
            for (value, found) in values.iter().zip(elements(&result)) {
                let expected = if from == to { *value } else { value.cast(own(to)) };
                let both_nan = found.to_f64().is_nan() && expected.to_f64().is_nan();
                assert!(found == expected || both_nan, "{value:?} gave {found:?}, not {expected:?}");
            }
        }
    }
}

fn a_clamp_before_the_cast_saturates(device: &Device) {
    let values = samples(ir::DType::F32);
    for (to, greatest) in [(F8E4M3, 448.0), (F8E5M2, 57_344.0)] {
        let bounds = [[-greatest, greatest], [-greatest, greatest / 2.0], [-1.0, greatest], [-1e9, 1e9]];
        for [low, high] in bounds {
            let program = format!("y = cast(clamp(x, {low:?}, {high:?}), {to})");
            // Only whole words are converted at once.
            let x = vector(F32, &values[..values.len() / 16 * 16]);
            for (value, found) in values.iter().zip(elements(&run(device, &program, &[&x])[0])) {
                let expected = ir::Scalar::float(own(to), value.to_f64().clamp(low, high));
                let both_nan = found.to_f64().is_nan() && expected.to_f64().is_nan();
                assert!(found == expected || both_nan, "{program}: {value:?} gave {found:?}");
            }
        }
    }
}

fn they_move_as_their_bits_do(device: &Device) {
    let program = "_t = reshape(x, [16, 16]); _m = arange(16) % 3 == 0
        a = cat([_t.T, flip(_t, [0])[::3]]); b = where(_m, _t, roll(_t, 5)); c = _t[arange(16) * 7 % 16]
        d = pad(tril(_t), [1, 2]); e = stack([zeros_like(x), x]); f = bitcast(x, i32)";
    for (dtype, plain) in [(F8E4M3, DType::U8), (U16, DType::I16), (U64, DType::I64)] {
        let bytes: Vec<u8> = (0..256 * dtype.bytes()).map(|at| (at * 77) as u8).collect();
        let [ours, theirs] = [dtype, plain]
            .map(|dtype| run(device, program, &[&Host { dtype, shape: vec![256], bytes: bytes.clone() }]));
        assert!(ours[..5].iter().all(|y| y.dtype == dtype));
        assert!(ours.iter().map(|y| &y.bytes).eq(theirs.iter().map(|y| &y.bytes)), "{dtype}");
    }
}

/// Packed data may be viewed as a half type, and then has NaNs of every payload.
fn half_types_keep_every_bit_unless_they_are_computed_with(device: &Device) {
    let moves = [
        "_v",
        "flip(_v, [1])",
        "_v.T.contiguous()",
        "cat([_v[:, 1::2], _v[:, ::2], _v[:, :0]], 1)",
        "pad(tril(_v, 100), [1, 3])",
        "where(arange(256) % 3 == 0, _v, roll(_v, 5))",
        "_v[arange(256) * 7 % 256]",
        "index_copy(_v, 0, arange(9) % 4, _v[120:129])",
    ];
    let bytes: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    let with = |dtype, program: String| {
        run(device, &program, &[&Host { dtype, shape: vec![256, 256], bytes: bytes.clone() }]).remove(0).bytes
    };
    for (moved, half) in moves.into_iter().flat_map(|it| [(it, DType::F16), (it, DType::BF16)]) {
        let expected = with(DType::I16, format!("_v = x; y = {moved}"));
        for (dtype, program) in [
            (half, format!("_v = x; y = {moved}")),
            (half, format!("_v = x; y = bitcast({moved}, u8); z = x * 2")),
            (DType::I16, format!("_v = bitcast(x, {half}); y = {moved}")),
            (DType::I16, format!("_v = bitcast(x, {half}); y = bitcast({moved}, i32); z = sum(_v)")),
        ] {
            assert!(with(dtype, program.clone()) == expected, "{program}, from {dtype}");
        }
    }
}

fn half_types_are_numbers_on_both_sides_of_a_bitcast(device: &Device) {
    for half in [DType::F16, DType::BF16] {
        let values = Vec::from_iter((0..1 << 16).map(|bits| ir::Scalar::from_bits(own(half), bits)));
        let program = format!(
            "a = bitcast(bitcast(x, i16) ^ 0, {half}).float(); b = bitcast(cat([x[:9], -x[9:].float().to({half})]), i16)"
        );
        let results = run(device, &program, &[&vector(half, &values)]);
        for (at, (value, (wide, bits))) in
            values.iter().zip(elements(&results[0]).into_iter().zip(elements(&results[1]))).enumerate()
        {
            let back = ir::Scalar::from_bits(own(half), bits.bits());
            match value.to_f64().is_nan() {
                true => assert!(wide.to_f64().is_nan() && back.to_f64().is_nan(), "{value:?}"),
                false => {
                    let sign = if at < 9 { 0 } else { 0x8000 };
                    assert_eq!((wide, back.bits()), (value.cast(ir::DType::F32), value.bits() ^ sign));
                }
            }
        }
    }
}

fn a_gradient_is_rounded_to_their_dtype(device: &Device) {
    let x = Host::from_floats(F32, &[3], [1.1, -300.0, 0.02]);
    let results = run(device, "y = x.to(f8e5m2).float(); dx = grad(y, x, x * 3)", &[&x]);
    assert_eq!(results[0].floats(), [1.0, -320.0, 0.019_531_25]);
    assert_eq!(results[1].floats(), [3.5, -896.0, 0.0625]);
}

fn stochastic_rounding_to_a_byte_is_unbiased(device: &Device) {
    let x = Host::from_floats(F32, &[1], [-17.5]);
    let program = "_y = stochastic_round(expand(x, [40000]), f8e4m3, key=3).float()
        low = amin(_y); high = amax(_y); middle = mean(_y)";
    let [low, high, middle] = [0, 1, 2].map({
        let results = run(device, program, &[&x]);
        move |number| results[number].floats()[0]
    });
    assert!((low, high) == (-18.0, -16.0) && (middle + 17.5).abs() < 0.02, "{low} {high} {middle}");
}

on_each_device!(
    every_cast_from_and_to_them_is_exact,
    a_clamp_before_the_cast_saturates,
    they_move_as_their_bits_do,
    half_types_keep_every_bit_unless_they_are_computed_with,
    half_types_are_numbers_on_both_sides_of_a_bitcast,
    a_gradient_is_rounded_to_their_dtype,
    stochastic_rounding_to_a_byte_is_unbiased
);

#[test]
fn one_value_can_be_two_outputs_of_different_dtypes() {
    let x = Tensor::from_slice(&Device::cpu().unwrap(), &[448.0_f32, 465.0], [2]).unwrap();
    let [q, bits] = fuse(|[x]| [x.cast(F8E4M3), x.cast(F8E4M3).bitcast(DType::U8)]).call([&x]).unwrap();
    assert_eq!(format!("{:?}", q.to_vec::<f8e4m3>().unwrap()), "[448.0, NaN]");
    assert_eq!(bits.to_vec::<u8>().unwrap(), [126, 127]);
}

#[test]
fn arithmetic_and_promotion_are_refused() {
    let x = Tensor::from_bytes(&Device::reference().unwrap(), F8E5M2, &[1, 2], [2]).unwrap();
    for (text, phrase) in [
        ("x + x", "f8e5m2 is only moved and cast: compute in f32"),
        ("sum(x)", "only moved"),
        ("sum(x.float(), dtype=u16)", "u16 is only moved and cast: compute in i32"),
        ("x.to(u32) >> 1", "compute in i64"),
        ("cat([x, x.float()])", "no common dtype"),
        ("where(x.float() > 0, x, x.to(f8e4m3))", "no common dtype"),
    ] {
        let error = DynFunction::parse(&format!("y = {text}")).unwrap().call(&[(&x).into()]).unwrap_err();
        assert!(error.kind() == ErrorKind::DType && error.to_string().contains(phrase), "{text}: {error}");
    }
}

#[test]
fn their_names_are_inputs_where_no_dtype_is_expected() {
    let program = "y = cast(x, u16); z = x.view(u64); w = zeros([2], dtype=f8e4m3); v = maximum(u32, i16)";
    assert_eq!(DynFunction::parse(program).unwrap().input_names(), ["x", "u32", "i16"]);
}
