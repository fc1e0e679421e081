//! Faults in data and in run-time scalars, as docs/errors.md describes them.

use hotfuse::DType::{BF16, F16, F32, F64, I8, I32, I64, U8};
use hotfuse::{Arg, Config, DType, Device, DeviceId, DynFunction, ErrorKind, Scalar, Spec, Tensor, internal};
use hotfuse_compiler::plan::by_rules;
use hotfuse_ir::target::{Cpu, Gpu, Target};

use crate::host::{Host, try_run};

const NAN: f64 = f64::NAN;

/// A GPU hands a fault to whichever thread reads next, so each test has a device to itself.
fn private(device: &Device) -> Device {
    Device::open(device.id(), &Config::default()).unwrap()
}

fn is_gpu(device: &Device) -> bool {
    matches!(device.id(), DeviceId::Cuda(_))
}

fn vector(dtype: DType, values: &[f64]) -> Host {
    Host::from_floats(dtype, &[values.len()], values.iter().copied())
}

fn filled(dtype: DType, shape: &[usize], value: f64) -> Host {
    Host::from_floats(dtype, shape, std::iter::repeat_n(value, shape.iter().product()))
}

/// Ones, but for the element of this row-major number.
fn ones_but(dtype: DType, shape: &[usize], at: usize, value: f64) -> Host {
    Host::from_floats(dtype, shape, (0..shape.iter().product()).map(|i| if i == at { value } else { 1.0 }))
}

/// Runs a program into supplied outputs. Returns what they then hold, and the fault's message.
fn outcome(device: &Device, program: &str, inputs: &[&Host]) -> (Vec<Vec<f64>>, Option<String>) {
    let function = DynFunction::parse(program).unwrap();
    let inputs: Vec<Tensor> = inputs.iter().map(|input| input.to(device)).collect();
    let prepared = function.prepare(device, &inputs.iter().map(Tensor::spec).collect::<Vec<_>>()).unwrap();
    let outputs: Vec<Tensor> =
        prepared.outputs().iter().map(|spec| filled(spec.dtype(), spec.shape(), 77.0).to(device)).collect();
    let [sources, targets] =
        [&inputs, &outputs].map(|tensors| tensors.iter().map(Arg::from).collect::<Vec<_>>());
    let called = function.call_into(&sources, &targets);
    assert!(called.is_ok() || !is_gpu(device), "a call on a GPU does not wait");
    let error = called.and_then(|()| device.synchronize()).err();
    assert!(error.as_ref().is_none_or(|error| error.kind() == ErrorKind::Data), "{error:?}");
    (outputs.iter().map(|output| Host::of(output).floats()).collect(), error.map(|error| error.to_string()))
}

#[track_caller]
fn assert_repeats(got: &[f64], expected: &[f64]) {
    assert_eq!(format!("{got:?}"), format!("{:?}", expected.repeat((got.len() / expected.len()).max(1))));
}

fn a_class_out_of_range_is_an_error_that_names_it(device: &Device) {
    let device = &private(device);
    let programs = [
        "y = LOSS(x, t)",
        "y = LOSS(x, t, reduction='none')",
        "y = LOSS(x, t, x[0], ignore_index=0, reduction='sum')",
        "d = grad(LOSS(x, t), x)",
        "d = grad(LOSS(x, t, reduction='sum'), x)",
        "_x = x; _t = t; _w = x[0] * 2; d = grad(LOSS(_x, _t, _w), _w)",
    ];
    let x = filled(F32, &[67, 3], 0.5);
    for loss in ["nll_loss", "cross_entropy"] {
        for program in programs.map(|program| program.replace("LOSS", loss)) {
            for (at, class) in [(0, 3_i64), (66, -1), (31, 1 << 32)] {
                let error = try_run(device, &program, &[&x, &ones_but(I64, &[67], at, class as f64)]).err();
                let expected = format!("{loss}: class {class} is out of range for 3 classes");
                assert_eq!(
                    error.map(|it| (it.kind(), it.to_string())),
                    Some((ErrorKind::Data, expected)),
                    "{program}"
                );
            }
            assert_eq!(outcome(device, &program, &[&x, &ones_but(I64, &[67], 5, 2.0)]).1, None, "{program}");
        }
    }
}

fn only_the_ignored_class_may_be_out_of_range(device: &Device) {
    let device = &private(device);
    let fault = |program: &str, shape: &[usize], target: Host| {
        outcome(device, program, &[&filled(F32, shape, 1.0), &target]).1
    };
    assert_eq!(fault("y = cross_entropy(x, t)", &[2, 3], vector(I64, &[0.0, -100.0])), None);
    assert_eq!(fault("y = nll_loss(x, t, ignore_index=255)", &[2, 3], vector(U8, &[0.0, 255.0])), None);
    assert_eq!(fault("y = nll_loss(x, t)", &[2, 0], vector(I64, &[-100.0; 2])), None);
    assert_eq!(fault("y = cross_entropy(x, t)", &[0, 3], vector(I64, &[])), None);
    let cases = [
        (
            "y = nll_loss(x, t, ignore_index=1)",
            &[2, 3][..],
            vector(I64, &[1.0, -100.0]),
            "-100 is out of range for 3",
        ),
        ("y = nll_loss(x, t)", &[2, 3], vector(U8, &[0.0, 156.0]), "156 is out of range for 3"),
        ("y = nll_loss(x, t)", &[2, 0], vector(I64, &[-100.0, 0.0]), "0 is out of range for 0"),
        ("y = cross_entropy(x, t)", &[2, 0], vector(I64, &[-100.0, 0.0]), "0 is out of range for 0"),
        (
            "y = cross_entropy(x, t, label_smoothing=1.0)",
            &[2, 1],
            vector(I64, &[0.0, 1.0]),
            "1 is out of range for 1",
        ),
        (
            "y = cross_entropy(x, t)",
            &[2, 4, 5, 7],
            ones_but(I64, &[2, 5, 7], 69, 4.0),
            "4 is out of range for 4",
        ),
        ("y = cross_entropy(x, t)", &[4], filled(I64, &[], 9.0), "9 is out of range for 4"),
    ];
    for (program, shape, target, expected) in cases {
        assert!(
            fault(program, shape, target).is_some_and(|message| message.contains(expected)),
            "{program} {shape:?}"
        );
    }
}

fn a_class_out_of_range_spoils_only_its_row(device: &Device) {
    let target = vector(I64, &[0.0, 1.0, -1.0, -100.0, 4_294_967_296.0]);
    let program = "n = nll_loss(x, t, reduction='none'); c = cross_entropy(x, t, reduction='none')";
    let (results, fault) = outcome(&private(device), program, &[&filled(F32, &[5, 1], -2.0), &target]);
    assert!(fault.is_some());
    assert_repeats(&results[0], &[2.0, NAN, NAN, 0.0, NAN]);
    assert_repeats(&results[1], &[0.0, NAN, NAN, 0.0, NAN]);
}

fn a_loss_takes_only_its_class_from_a_row_and_from_the_weights(device: &Device) {
    let device = &private(device);
    let program = "y = nll_loss(flip(pad(x, [1, 0], value=5), 1), t, w, reduction='none')";
    // The last three would be far outside any buffer.
    let target = vector(I64, &[0.0, 2.0, 3.0, -100.0, 4.0, 4e18, -4e18, 2_147_483_648.0].repeat(67));
    for dtype in [F16, BF16, F32, F64] {
        let x = Host::from_floats(dtype, &[8 * 67, 3], [-0.0, NAN, -3.0].repeat(8 * 67));
        let weight = vector(dtype, &[2.0, f64::INFINITY, 4.0, 0.5]);
        let (results, fault) = outcome(device, program, &[&x, &target, &weight]);
        assert!(fault.is_some());
        assert_repeats(&results[0], &[6.0, 0.0, -2.5, 0.0, NAN, NAN, NAN, NAN]);
    }
}

fn an_index_that_names_no_row_is_an_error_and_spoils_only_its_own(device: &Device) {
    let device = &private(device);
    // The last three would be far outside any buffer, and the very last is 1 in its low 32 bits.
    for bad in [-1.0, 3.0, 4e18, -4e18, 4_294_967_297.0] {
        for (dtype, width, missing) in [(F32, 1, NAN), (BF16, 40, NAN), (F64, 33, NAN), (I8, 64, 0.0)] {
            let table = Host::from_floats(dtype, &[3, width], (0..3 * width).map(|i| (i / width + 5) as f64));
            let indices = vector(I64, &[2.0, bad, 0.0].repeat(11));
            let (results, fault) = outcome(device, "y = embedding(t, w)", &[&indices, &table]);
            assert_eq!(fault, Some(format!("embedding: index {bad} is out of range for 3 rows")));
            assert_repeats(&results[0], &[7.0, missing, 5.0].map(|value| vec![value; width]).concat());
        }
    }
    // A table of one row, or of one value, needs no index to be read.
    for table in ["w[:1]", "ones_like(w)"] {
        let (program, inputs) =
            (format!("y = embedding(t, {table})"), [&vector(I32, &[0.0, 3.0]), &filled(F32, &[3, 2], 1.0)]);
        assert!(outcome(device, &program, &inputs).1.is_some(), "{program}");
    }
}

fn every_lookup_reports_a_bad_index_and_spoils_only_its_own_element(device: &Device) {
    let device = &private(device);
    let lookups = [
        ("gather(x, 0, t)", -1.0),
        ("index_select(x, 0, t)", -1.0),
        ("take(x, t)", -4.0),
        ("take_along_dim(x, t, 0)", -4.0),
        ("x[t]", -4.0),
        ("x[None][t * 0, t]", -4.0),
    ];
    for (lookup, below) in lookups {
        for bad in [below, 3.0, 4e18, -4e18, 4_294_967_297.0] {
            let inputs = [&vector(F32, &[5.0, 6.0, 7.0]), &vector(I64, &[2.0, bad, 0.0].repeat(11))];
            let (results, fault) = outcome(device, &format!("y = {lookup}"), &inputs);
            assert!(
                fault.is_some_and(
                    |it| it.ends_with(&format!(": index {bad} is out of range for a length of 3"))
                )
            );
            assert_repeats(&results[0], &[7.0, NAN, 5.0]);
            let (results, fault) = outcome(device, &format!("dx = grad({lookup}, x, 1)"), &inputs);
            assert!(fault.is_some() && results[0] == [11.0, 0.0, 11.0], "{lookup} at {bad}");
        }
    }
    let (results, fault) = outcome(device, "y = one_hot(t, 2)", &[&vector(I64, &[1.0, 2.0])]);
    assert_eq!(fault.as_deref(), Some("one_hot: class 2 is out of range for 2 classes"));
    assert_eq!(results[0], [0.0, 1.0, 0.0, 0.0]);

    let repeated = |counts: &[f64]| {
        outcome(device, "y = repeat_interleave(arange(5), n, output_size=6)", &[&vector(I64, counts)])
    };
    assert_eq!(repeated(&[0.0, 3.0, 0.0, 1.0, 2.0]), (vec![vec![1.0, 1.0, 1.0, 3.0, 4.0, 4.0]], None));
    for (counts, message) in [
        ([2.0, -1.0, 0.0, 4.0, 0.0], "a count of -1 is not from 0 to 6"),
        ([1.0; 5], "the counts add up to 5, and `output_size` is 6"),
        ([9.0, 0.0, 0.0, 0.0, 6.0], "a count of 9 is not from 0 to 6"),
    ] {
        assert_eq!(repeated(&counts).1, Some(format!("repeat_interleave: {message}")));
    }
    let alone =
        outcome(device, "y = repeat_interleave(ones([1]), n, output_size=6)", &[&vector(I64, &[2.0])]);
    assert!(alone.1.is_some_and(|fault| fault.contains("add up to 2")));
}

fn every_write_reports_a_bad_index_and_leaves_its_value_out(device: &Device) {
    let device = &private(device);
    let writes = [
        ("scatter(x, 0, t, ones(t.shape))", 1.0),
        ("index_copy(x, 0, t, ones(t.shape))", 1.0),
        ("index_put(x, [t], 1)", 1.0),
        ("scatter_add(x, 0, t, ones(t.shape))", 705.0),
        ("index_add(x, 0, t, ones(t.shape), alpha=-1)", -695.0),
    ];
    for (len, (write, written)) in [3, 5000, 70_000].into_iter().flat_map(|len| writes.map(|it| (len, it))) {
        for bad in [-70_001.0, len as f64, 4_294_967_297.0] {
            let inputs = [&filled(F32, &[len], 5.0), &vector(I64, &[2.0, bad, 0.0].repeat(700))];
            let (results, fault) = outcome(device, &format!("y = {write}"), &inputs);
            let message = format!(": index {bad} is out of range for a length of {len}");
            assert!(fault.is_some_and(|it| it.ends_with(&message)), "{write} at {bad} of {len}");
            assert!(
                results[0] == [vec![written, 5.0, written], vec![5.0; len - 3]].concat(),
                "{write} at {bad} of {len}"
            );
        }
    }
}

fn a_bad_index_does_not_displace_the_row_that_its_low_bits_name(device: &Device) {
    let (device, rows) = (&private(device), Host::from_floats(F32, &[3, 8], (0..24).map(f64::from)));
    let inputs = [&filled(F32, &[4096, 8], -1.0), &vector(I64, &[1.0, 4095.0, 4_294_967_297.0]), &rows];
    let (results, fault) = outcome(device, "y = index_copy(x, 0, t, v - amin(v))", &inputs);
    assert_eq!(fault.unwrap(), "index_copy: index 4294967297 is out of range for a length of 4096");
    assert_eq!([0, 8, 16, 4095 * 8].map(|at| results[0][at]), [-1.0, 0.0, -1.0, 8.0]);
}

fn an_index_that_counts_past_its_axis_is_found(device: &Device) {
    let (device, inputs) = (&private(device), [&filled(F32, &[6, 5], 2.0), &filled(I64, &[7], 1.0)]);
    for program in ["y = x[arange(7), t]", "y = index_put(x, [arange(7), t], 1.0)"] {
        let fault = outcome(device, program, &inputs).1.unwrap();
        assert!(fault.ends_with(": index 6 is out of range for a length of 6"), "{fault}");
    }
}

fn a_bad_index_at_the_end_of_a_line_is_found(device: &Device) {
    let device = &private(device);
    for (count, row) in [(3, 0), (6, 199), (20, 7), (133, 199)] {
        let (x, values) = (filled(F32, &[200, 50], 2.0), filled(F32, &[200, count], 1.0));
        let at = ones_but(I64, &[200, count], (row + 1) * count - 1, 50.0);
        let (results, fault) = outcome(device, "y = scatter_add(x, 1, i, v)[:, 1]", &[&x, &at, &values]);
        assert_eq!(fault.unwrap(), "scatter_add: index 50 is out of range for a length of 50");
        let totals = (0..200).map(|own| (2 + count - usize::from(own == row)) as f64);
        assert_eq!(results[0], Vec::from_iter(totals));
        let (results, fault) = outcome(device, "y = gather(x, 1, i)", &[&x, &at]);
        assert_eq!(fault.unwrap(), "gather: index 50 is out of range for a length of 50");
        assert!(results[0].iter().zip(at.floats()).all(|(got, at)| if at == 1.0 {
            *got == 2.0
        } else {
            got.is_nan()
        }));
    }
}

fn integer_division_by_zero_gives_zero_and_is_an_error_on_the_host(device: &Device) {
    let program =
        "q = a // b; t = div(a, b, rounding_mode='trunc'); r = a % b; f = fmod(a, b); z = a // 0 + a % 0";
    for (dtype, least) in [(I8, -128.0), (I32, i32::MIN.into()), (I64, i64::MIN as f64)] {
        let [a, b] = [[least, 7.0, -7.0], [-1.0, 0.0, 2.0]].map(|values| vector(dtype, &values.repeat(67)));
        let (results, fault) = outcome(device, program, &[&a, &b]);
        assert_eq!(fault.is_none(), is_gpu(device));
        let expected = [[least, 0.0, -4.0], [least, 0.0, -3.0], [0.0, 0.0, 1.0], [0.0, 0.0, -1.0], [0.0; 3]];
        results.iter().zip(expected).for_each(|(y, expected)| assert_repeats(y, &expected));
    }
}

fn each_division_names_itself_wherever_the_zero_lies(device: &Device) {
    let forms = [
        ("floor_divide", "y = a // b"),
        ("remainder", "y = sum(a % b)"),
        ("fmod", "y = amax(fmod(a, b), 0)"),
        ("div", "y = div(a, b, rounding_mode='trunc')"),
        ("div", "y = div(a, b, rounding_mode='floor')"),
        ("floor_divide", "y = a // amin(b)"),
        ("floor_divide", "y = where(a * b != 0, a // b, 0)"),
    ];
    for ((name, program), dtype) in forms.into_iter().zip([U8, I8, I32, I64].into_iter().cycle()) {
        let expected = (!is_gpu(device)).then(|| format!("{name}: integer division by zero"));
        let a = filled(dtype, &[5, 37], 3.0);
        for at in [0, 100, 184] {
            assert_eq!(
                outcome(device, program, &[&a, &ones_but(dtype, &[5, 37], at, 0.0)]).1,
                expected,
                "{program}"
            );
        }
        assert_eq!(outcome(device, program, &[&a, &a]).1, None, "{program}");
    }
}

fn a_number_that_divides_is_zero_in_the_tensors_dtype(device: &Device) {
    let (function, a) = (DynFunction::parse("y = a // k").unwrap(), vector(U8, &[7.0]).to(device));
    for (k, is_zero) in [(2, false), (0, true), (256, true)] {
        let result = function.call(&[(&a).into(), k.into()]);
        assert_eq!(
            result.err().map(|error| error.kind()),
            (is_zero && !is_gpu(device)).then_some(ErrorKind::Data)
        );
    }
    assert_eq!(outcome(device, "y = a // b; z = a % 0", &[&vector(I32, &[]), &vector(I32, &[0.0])]).1, None);
}

fn positions_that_hold_no_element_are_never_faults(device: &Device) {
    let device = &private(device);
    let programs = [
        "y = pad(a // b, [3, 5, 1, 2])",
        "y = cat([a // b, a, a % b], 1)",
        "y = cat([a[:2], (a // b)[1:]], 0)",
        "y = tril(a // b) + triu(a % b, 2)",
        "y = max_pool2d(cast(a // b, f32)[None], 3, 2, 1)",
        "y = sum(pad(flip(a // b, 1), [0, 9]), 1)",
        "y = pad(cross_entropy(cast(a, f32), b[:, 0] - 3, reduction='none'), [4, 7])",
        "y = nll_loss(cast(pad(a // b, [2, 2]), f32), b[:, 0] - 2, reduction='none')",
    ];
    for shape in [[3, 5], [13, 67]] {
        let inputs = [&filled(I64, &shape, 7.0), &filled(I64, &shape, 3.0)];
        programs
            .iter()
            .for_each(|program| assert_eq!(outcome(device, program, &inputs).1, None, "{program}"));
    }
}

fn an_output_in_place_is_complete_after_a_fault_and_causes_none(device: &Device) {
    let (function, divisor) = (DynFunction::parse("q = 1 // b; s = sum(x * q, 1)").unwrap(), [2.0, 1.0, 5.0]);
    for (last, is_fault) in [(3.0, false), (0.0, !is_gpu(device))] {
        let b = Host::from_floats(I32, &[4, 1], divisor.into_iter().chain([last])).to(device);
        let [x, s] = [filled(I32, &[4, 3000], 1.0), filled(I64, &[4], 9.0)].map(|host| host.to(device));
        let called = function.call_into(&[(&b).into(), (&x).into()], &[(&b).into(), (&s).into()]);
        assert_eq!(called.is_err(), is_fault);
        assert_eq!(
            (b.to_vec::<i32>().unwrap(), s.to_vec::<i64>().unwrap()),
            (vec![0, 1, 0, 0], vec![0, 3000, 0, 0])
        );
    }
}

fn a_run_time_scalar_is_refused_as_a_constant_is_and_nothing_is_written(device: &Device) {
    let (int, float) = (Scalar::Int, Scalar::Float);
    let cases = [
        ("x ** K", I32, int(2), int(-1), "pow: integers have no negative powers, such as -1"),
        ("x ** (K - 3)", I64, int(3), int(2), "no negative powers, such as -1"),
        ("x + 7 // K", I32, int(2), int(0), " by zero"),
        ("clamp(x, max=K)", U8, int(255), int(300), "clamp: 300 cannot be converted to u8"),
        ("masked_fill(x, x > 0, K)", F16, float(-f64::INFINITY), float(-1e9), "cannot be converted to f16"),
        ("add(x, x, alpha=K)", I8, int(-128), int(128), "128 cannot be converted to i8"),
        ("hardtanh(x, K, 1)", F32, float(1.0), float(1.5), "hardtanh: `min_val` 1.5 is above `max_val` 1.0"),
        ("hardtanh(x, K, 1)", U8, float(-0.5), int(-1), "u8 cannot have a negative bound"),
        ("softshrink(x, K)", F32, float(0.0), float(-1.0), "`lambd` must be finite and not negative"),
        (
            "smooth_l1_loss(x, x, reduction='none', beta=K)",
            F32,
            float(0.0),
            float(-1.0),
            "`beta` cannot be -1.0",
        ),
        (
            "x + cross_entropy(x, x, label_smoothing=K)",
            F32,
            float(1.0),
            float(1.5),
            "must be from 0 to 1, not 1.5",
        ),
        (
            "batch_norm(x, None, None, training=True, eps=K)",
            F32,
            float(1e-5),
            float(0.0),
            "`eps` must be positive",
        ),
    ];
    for (expression, dtype, good, bad, expected) in cases {
        let function = DynFunction::parse(&format!("y = {expression}")).unwrap();
        let [x, y] = [1.0, 9.0].map(|value| filled(dtype, &[2, 3], value).to(device));
        let call = |scalar: Scalar| function.call_into(&[(&x).into(), scalar.into()], &[(&y).into()]);
        let error = call(bad).expect_err(expression);
        assert!(error.kind() == ErrorKind::Argument && error.to_string().contains(expected), "{error}");
        assert_eq!(Host::of(&y).floats(), [9.0; 6]);
        call(good).unwrap();

        let constant = format!("y = {}", expression.replace('K', &format!("({bad})")));
        let error = DynFunction::parse(&constant).unwrap().call(&[(&x).into()]).expect_err(&constant);
        assert!(error.to_string().contains(expected), "{error}");
    }
}

fn an_argument_that_is_a_0_d_tensor_is_checked_as_data(device: &Device) {
    let (device, program) = (&private(device), "y = softshrink(x, l)");
    let x = vector(F32, &[2.0; 3]);
    assert_eq!(outcome(device, program, &[&x, &filled(F32, &[], 0.5)]), (vec![vec![1.5; 3]], None));
    let fault = outcome(device, program, &[&x, &filled(F32, &[], -0.5)]).1;
    assert_eq!(fault.unwrap(), "softshrink: `lambd` must be finite and not negative, but is -0.5");
}

fn a_0_d_tensor_that_overflows_as_a_fill_or_a_bound_is_a_fault(device: &Device) {
    let device = &private(device);
    let (small, half) = (vector(I8, &[-1.0, 2.0]), vector(F16, &[-1.0, 2.0]));
    let cases = [
        ("y = masked_fill(x, x > 0, v)", &small, I64, 100.0, vec![-1.0, 100.0], 300.0),
        ("y = full_like(x, v)", &small, F32, -128.0, vec![-128.0; 2], -128.5),
        ("y = pad(x, [1, 0], value=v)", &half, F32, f64::INFINITY, vec![f64::INFINITY, -1.0, 2.0], 70000.5),
        ("y = threshold(x, 0, v)", &half, F32, 65504.0, vec![65504.0, 2.0], 65505.5),
        ("y = hardtanh(x, 0, v)", &small, F32, 127.5, vec![0.0, 2.0], 128.5),
        ("y = add(x, x, alpha=v)", &small, I64, 3.0, vec![-4.0, 8.0], 128.0),
    ];
    for (program, x, dtype, good, right, bad) in cases {
        assert_eq!(
            outcome(device, program, &[x, &filled(dtype, &[], good)]),
            (vec![right], None),
            "{program}"
        );
        let fault = outcome(device, program, &[x, &filled(dtype, &[], bad)]).1.expect(program);
        assert!(fault.contains(&format!(": {bad} cannot be converted to ")), "{program}: {fault}");
    }
}

on_each_device!(
    a_class_out_of_range_is_an_error_that_names_it,
    only_the_ignored_class_may_be_out_of_range,
    a_class_out_of_range_spoils_only_its_row,
    a_loss_takes_only_its_class_from_a_row_and_from_the_weights,
    an_index_that_names_no_row_is_an_error_and_spoils_only_its_own,
    every_lookup_reports_a_bad_index_and_spoils_only_its_own_element,
    every_write_reports_a_bad_index_and_leaves_its_value_out,
    a_bad_index_does_not_displace_the_row_that_its_low_bits_name,
    an_index_that_counts_past_its_axis_is_found,
    a_bad_index_at_the_end_of_a_line_is_found,
    integer_division_by_zero_gives_zero_and_is_an_error_on_the_host,
    each_division_names_itself_wherever_the_zero_lies,
    a_number_that_divides_is_zero_in_the_tensors_dtype,
    positions_that_hold_no_element_are_never_faults,
    an_output_in_place_is_complete_after_a_fault_and_causes_none,
    a_run_time_scalar_is_refused_as_a_constant_is_and_nothing_is_written,
    an_argument_that_is_a_0_d_tensor_is_checked_as_data,
    a_0_d_tensor_that_overflows_as_a_fill_or_a_bound_is_a_fault,
);

#[cfg(feature = "cpu")]
#[test]
fn a_cpu_reports_the_same_fault_on_any_number_of_threads() {
    const ROWS: usize = 200_000;
    let classes = (0..ROWS).map(|row| if row % 1000 == 999 && row > ROWS / 3 { row as f64 } else { 0.0 });
    let (x, target) = (filled(F32, &[ROWS, 4], 1.0), Host::from_floats(I64, &[ROWS], classes));
    for threads in [1, 2, 7] {
        let mut config = Config::default();
        config.threads = Some(threads);
        let device = Device::open(DeviceId::Cpu, &config).unwrap();
        let error = try_run(&device, "y = cross_entropy(x, t)", &[&x, &target]).err().unwrap();
        assert_eq!(error.to_string(), "cross_entropy: class 66999 is out of range for 4 classes");
    }
}

#[test]
fn a_kernel_has_no_check_that_it_does_not_need() {
    let (cpu, gpu) = (Target::Cpu(Cpu::typical(32)), Target::Gpu(Gpu::typical(90)));
    let has_check = |target: Target, program: &str| {
        let (function, spec) = (DynFunction::parse(program).unwrap(), Spec::tensor(I32, [1000]).unwrap());
        let problem = internal::problem(&function, &vec![spec; function.input_names().len()]).unwrap();
        let plan = by_rules(&problem, &target);
        plan.launches().any(|launch| !launch.program.checks.is_empty())
    };
    assert!(has_check(cpu, "y = a // b") && !has_check(gpu, "y = a // b"));
    assert!(!has_check(cpu, "y = a // 3 + a % -1 + cast(cast(a, f32) // cast(b, f32), i32)"));
}
