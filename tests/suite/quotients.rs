//! The shortcuts of division: a product for a half type wherever no bit shows that, a shift for a power of two, and f64
//! for small integers.

use hotfuse::{DType, Device, DynFunction, Spec, Target, Tensor};

on_each_device!(compiled: every_half_value_gets_the_bits_of_a_division, a_power_of_two_divides_as_in_python);

fn every_half_value_gets_the_bits_of_a_division(device: &Device) {
    let reference = Device::reference().unwrap();
    let bits = Vec::from_iter((0..=u16::MAX).flat_map(u16::to_le_bytes));
    let widened = [DType::F16, DType::BF16, DType::I16].map(|dtype| ("x.float()", dtype));
    for divisor in ["3.0", "0.8", "-30.0", "11.313708498984761", "0.1", "1e-40", "3e38"] {
        for (dividend, dtype) in [("x", DType::F16), ("x", DType::BF16)].into_iter().chain(widened) {
            let function = DynFunction::parse(&format!("y = {dividend} / {divisor}")).unwrap();
            let run = |device: &Device| {
                let x = Tensor::from_bytes(device, dtype, &bits, [1 << 16]).unwrap();
                let y = function.on(device).call(&[(&x).into()]).unwrap().remove(0);
                let wide =
                    DynFunction::parse("y = cast(x, f32)").unwrap().on(device).call(&[(&y).into()]).unwrap();
                let values = wide[0].to_vec::<f32>().unwrap();
                values.into_iter().map(|value| (!value.is_nan()).then(|| value.to_bits())).collect::<Vec<_>>()
            };
            assert!(run(device) == run(&reference), "{dividend} of {dtype} over {divisor}");
        }
    }
}

fn a_power_of_two_divides_as_in_python(device: &Device) {
    for (dtype, least, most) in [
        ("i8", -128, 127),
        ("u8", 0, 255),
        ("i32", i32::MIN.into(), i32::MAX.into()),
        ("i64", i64::MIN, i64::MAX),
    ] {
        let values = Vec::from_iter([least, least + 1, most].into_iter().chain(least.max(-70)..70));
        let x = Tensor::from_slice(device, &values, [values.len()]).unwrap();
        for divisor in [1, 2, 16, 64] {
            let program =
                format!("_x = cast(x, {dtype}); q = (_x // {divisor}).long(); r = (_x % {divisor}).long()");
            let outputs = DynFunction::parse(&program).unwrap().on(device).call(&[(&x).into()]).unwrap();
            for (found, op) in outputs.iter().zip([i64::div_euclid, i64::rem_euclid]) {
                let expected = Vec::from_iter(values.iter().map(|&x| op(x, divisor)));
                assert_eq!(found.to_vec::<i64>().unwrap(), expected, "{program}");
            }
        }
    }
}

#[cfg(feature = "cuda")]
#[test]
fn only_a_divisor_whose_reciprocal_would_show_is_left_a_division() {
    let divides = |program: &str, dtype| {
        let specs = [Spec::tensor(dtype, [4096]).unwrap()];
        let explanation =
            DynFunction::parse(program).unwrap().explain(&Target::cuda(90).unwrap(), &specs).unwrap();
        explanation.source().contains("divisor(")
    };
    assert!(!divides("y = x / 30.0", DType::BF16) && !divides("y = x.float() / 0.7", DType::BF16));
    assert!(divides("y = x / 1e-40", DType::BF16) && divides("y = x / 30.0", DType::F32));
}

#[cfg(feature = "cpu")]
#[test]
fn small_and_large_64_bit_integers_divide_alike() {
    let ends = [0, 1, 7, (1 << 30) - 1, 1 << 30, (1 << 31) - 1, 1 << 31, 1 << 53];
    let values = || ends.into_iter().flat_map(|end: i64| [end, -end]);
    // Each pair fills whole vectors, which a CPU divides in f64 if all their lanes are small.
    let pairs = values().flat_map(|x| values().filter(|&y| y != 0).flat_map(move |y| [(x, y); 32]));
    let (x, y): (Vec<i64>, Vec<i64>) = pairs.unzip();
    let device = Device::cpu().unwrap();
    let tensors = [&x, &y].map(|values| Tensor::from_slice(&device, values, [values.len()]).unwrap());
    let function = DynFunction::parse("q = div(x, y, rounding_mode='trunc'); r = fmod(x, y)").unwrap();
    let outputs = function.on(&device).call(&tensors.each_ref().map(Into::into)).unwrap();
    let expected = |op: fn(i64, i64) -> i64| Vec::from_iter(x.iter().zip(&y).map(|(&x, &y)| op(x, y)));
    assert!(outputs[0].to_vec::<i64>().unwrap() == expected(|x, y| x / y));
    assert!(outputs[1].to_vec::<i64>().unwrap() == expected(|x, y| x % y));
}

#[cfg(feature = "cuda")]
#[test]
fn a_quotient_tests_its_dividend_unless_it_is_only_rounded() {
    let tests = |results: &str| {
        let function = DynFunction::parse(&format!("_q = x / s; {results}")).unwrap();
        let specs = [(); 2].map(|()| Spec::tensor(DType::F32, [4096]).unwrap());
        function.explain(&Target::cuda(90).unwrap(), &specs).unwrap().source().contains("= divide(")
    };
    assert!(!tests("y = cast(clamp(_q, -448, 448), f8e4m3)") && !tests("y = round(_q) + 8"));
    assert!(
        tests("y = floor(_q)") && tests("y = cast(_q, bf16)") && tests("y = round(_q); z = clamp(_q, max=1)")
    );
}
