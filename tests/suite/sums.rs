//! What a sum does not depend on: the operations after it, and the addresses of its tensors.

use hotfuse::DType::{BF16, F16, F32};
use hotfuse::{DType, Device, DynFunction, Tensor};

use crate::host::{Host, run};

const EPS: f64 = f32::EPSILON as f64;

fn random(dtype: DType, shape: &[usize], range: std::ops::Range<f64>) -> Host {
    Host::random(dtype, shape, range, &mut fastrand::Rng::with_seed(5))
}

/// Each of the results `_r`, less `wanted`, must be within `bound` however narrow the kernel's store is.
#[track_caller]
fn assert_near(device: &Device, program: &str, inputs: &[&Host], wanted: f64, bound: f64) {
    let error = format!("(cast(_r, f64) - {wanted:?})");
    for ending in [format!("cast({error}, f16)"), format!("abs({error}) > {bound:?}")] {
        let program = format!("{program}; y = {ending}");
        let worst =
            run(device, &program, inputs)[0].floats().into_iter().map(f64::abs).max_by(f64::total_cmp);
        assert!(worst.unwrap() <= bound.min(0.5), "{program} gives {worst:?}");
    }
}

fn a_narrow_result_leaves_a_sum_as_exact_as_its_dtype(device: &Device) {
    let tenths = |shape: &[usize]| random(F32, shape, 0.1..0.1);
    let total = |count: u32| f64::from(0.1_f32) * f64::from(count);
    for (sum, shape, count) in [
        ("sum(x)", &[30_000][..], 30_000),
        ("sum(x, 0)", &[2000, 16], 2000),
        ("mean(x, 1) * 16384", &[3, 16_384], 16_384),
        ("avg_pool1d(x, 1024, 512) * 1024", &[2, 4096], 1024),
    ] {
        let bound = 4.0 * EPS * total(count);
        assert_near(device, &format!("_r = {sum}"), &[&tenths(shape)], total(count), bound);
    }
    let gradient = "_r = grad(x + b, b, x)";
    let inputs = [&tenths(&[2000, 16]), &tenths(&[16])];
    assert_near(device, gradient, &inputs, total(2000), 4.0 * EPS * total(2000));
}

fn sums_beside_a_row_of_half_values_are_as_exact_as_their_dtype(device: &Device) {
    // On a GPU a thread has so many of them that their totals go to shared memory.
    let program = "_t = cast(x, f32) * 0.1; a = sum(_t, 0); b = sum(_t * 3, 0); y = x - mean(x, 1, True)";
    let outputs = run(device, program, &[&random(BF16, &[40_000, 264], 1.0..1.0)]);
    for (output, term) in outputs.iter().zip([0.1_f32, 0.1 * 3.0]) {
        let exact = f64::from(term) * 40_000.0;
        assert!(output.floats().iter().all(|sum| (sum - exact).abs() <= 4.0 * EPS * exact), "{term}");
    }
}

fn column_sums_beside_a_wide_row_are_as_exact_as_their_dtype(device: &Device) {
    // On a CPU a task has an array of them, and some hundred rows that are no multiple of its plain steps.
    let program = "_t = expand(x, [9001, 520]) * 0.1; a = sum(_t, 0); y = sum(_t - mean(_t, 1, True), 1)";
    let x = random(F32, &[520], 0.5..1.5);
    for (sum, x) in run(device, program, &[&x])[0].floats().into_iter().zip(x.floats()) {
        let exact = f64::from(x as f32 * 0.1) * 9001.0;
        assert!((sum - exact).abs() <= 4.0 * EPS * exact, "{sum} is not {exact}");
    }
}

fn a_cast_to_a_half_type_is_an_operation_of_its_own(device: &Device) {
    // The last term cancels the others, so a half type shows what their sum has lost.
    let terms = std::iter::repeat_n(0.1, 32_767).chain([-f64::from(0.1_f32) * 32_767.0]);
    let x = Host::from_floats(F32, &[32_768], terms);
    let exact: f64 = x.floats().iter().sum();
    for program in ["y = cast(sum(x), f16)", "_h = cast(x[0], f16); y = grad(x + cast(_h, f32), _h, x)"] {
        let got = run(device, program, &[&x])[0].floats()[0];
        assert!((got - exact).abs() <= 4.0 * EPS * 6553.4, "{program} gives {got}, not {exact}");
    }
}

fn a_narrow_result_leaves_a_variance_as_exact_as_its_dtype(device: &Device) {
    let x = random(F32, &[100_000], 1e6 - 2.0..1e6 + 2.0);
    let offsets: Vec<f64> = x.floats().iter().map(|x| x - 1e6).collect();
    let mean = offsets.iter().sum::<f64>() / 1e5;
    let variance = offsets.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / (1e5 - 1.0);
    for program in ["_r = var(x)", "_r = square(std(x))", "_r = var_mean(x)[0]"] {
        assert_near(device, program, &[&x], variance, 8.0 * EPS * variance);
    }
}

fn a_running_sum_is_as_exact_at_its_end_as_at_its_start(device: &Device) {
    // A CPU cuts the last three into chunks: of a size that divides them, and of one that does not.
    for (shape, dim) in
        [(&[2, 50_000][..], 1), (&[9000, 3], 0), (&[81_920], 0), (&[66_001], 0), (&[70_000, 2], 0)]
    {
        let (x, across) = (random(F32, shape, 0.1..0.1), shape[dim + 1..].iter().product::<usize>());
        let outputs = run(device, &format!("y = cumsum(x, {dim}); dx = grad(y, x, x)"), &[&x]);
        for (number, (y, dx)) in outputs[0].floats().into_iter().zip(outputs[1].floats()).enumerate() {
            let before = number / across % shape[dim];
            for (got, count) in [(y, before + 1), (dx, shape[dim] - before)] {
                let exact = f64::from(0.1_f32) * count as f64;
                assert!(
                    (got - exact).abs() <= 4.0 * EPS * exact,
                    "{shape:?} at {number}: {got}, not {exact}"
                );
            }
        }
    }
}

/// A copy that starts `offset` elements past an aligned address.
fn placed(device: &Device, x: &Host, offset: usize) -> Tensor {
    let values = std::iter::repeat_n(0.0, offset).chain(x.floats());
    let storage = Host::from_floats(x.dtype, &[offset + x.floats().len()], values).to(device);
    storage.as_strided(&x.shape, x.to(device).strides(), offset as isize).unwrap()
}

fn alignment_changes_no_bit_of_a_sum(device: &Device) {
    for (program, dtype, shape) in [
        ("y = sum(x)", F32, &[40_000][..]),
        ("y = sum(cast(x, f32) * 0.1, 1)", F16, &[7, 1031]),
        ("y = cumsum(x, 1)", F32, &[3, 1031]),
        ("y = var(x, 1)", F32, &[9, 1024]),
        ("y = softmax(x, 1)", F32, &[5, 2051]),
        ("y = sum(cast(x, f32) * 0.1, 0)", BF16, &[300, 64]),
    ] {
        let (function, x) = (DynFunction::parse(program).unwrap(), random(dtype, shape, -1.0..3.0));
        let aligned = run(device, program, &[&x]).remove(0);
        for offset in [1, 2] {
            let blank = random(aligned.dtype, &aligned.shape, 0.0..0.0);
            let (x, y) = (placed(device, &x, offset), placed(device, &blank, offset));
            function.call_into(&[(&x).into()], &[(&y).into()]).unwrap();
            assert!(Host::of(&y) == aligned, "{program} at an offset of {offset}");
        }
    }
}

on_each_device!(
    compiled: a_narrow_result_leaves_a_sum_as_exact_as_its_dtype,
    sums_beside_a_row_of_half_values_are_as_exact_as_their_dtype,
    column_sums_beside_a_wide_row_are_as_exact_as_their_dtype,
    a_cast_to_a_half_type_is_an_operation_of_its_own,
    a_narrow_result_leaves_a_variance_as_exact_as_its_dtype,
    a_running_sum_is_as_exact_at_its_end_as_at_its_start,
    alignment_changes_no_bit_of_a_sum,
);

#[test]
fn only_an_operation_that_ends_in_a_half_type_sums_for_one() {
    use hotfuse::Spec;
    use hotfuse::internal::{Operation, fallible_function};
    use hotfuse_ir::graph::{Op, Precision, Reduction};

    // Whether each of the sums and means that the outputs need is for a half type.
    let halves = |function: &DynFunction, specs: &[Spec]| -> Vec<bool> {
        let problem = hotfuse::internal::problem(function, specs).unwrap();
        let (graph, outputs) = (&problem.graph, problem.outputs.iter().map(|output| output.node));
        let live = graph.live(outputs);
        let sums = graph.ids().filter(|&id| {
            live[id.index()] && matches!(graph[id].op, Op::Reduce(it, _) if [Reduction::SUM, Reduction::MEAN].contains(&it))
        });
        sums.map(|id| graph.precision(id) == Precision::Half).collect()
    };
    let spec = |name: &str| match name {
        "x" => Spec::tensor(BF16, [4, 8]).unwrap(),
        "h" => Spec::tensor(BF16, [8]).unwrap(),
        _ => Spec::tensor(F32, [8]).unwrap(),
    };
    for (program, expected) in [
        ("y = cast(sum(x), f32) - 1", &[true][..]),
        ("y = softmax(x, 1); z = layer_norm(x, [8], w)", &[true; 2]),
        ("y = grad(x * h, h, x)", &[true]),
        ("y = cast(sum(x, dtype=f32), bf16)", &[false]),
        ("y = cast(grad(x * w, w, x), bf16)", &[false]),
        ("y = sum(x); z = sum(x, dtype=f32) > 0", &[false]),
        ("y = layer_norm(x, [8]); z = var(cast(x, f32), 1) > 0", &[false]),
        ("y = cast(grad(layer_norm(x, [8], w), w, x), bf16)", &[false; 2]),
    ] {
        let function = DynFunction::parse(program).unwrap();
        let specs: Vec<_> = function.input_names().iter().map(|name| spec(name)).collect();
        assert_eq!(halves(&function, &specs), expected, "{program}");
    }
    let rounded = fallible_function(|inputs| {
        let arguments = vec![inputs[0].into(), 0.into(), BF16.into()];
        Ok(vec![Operation::find("_rounded_sum")?.call(arguments, Vec::new())?.into_expr()?])
    });
    assert_eq!(halves(&rounded, &[spec("w")]), [true]);
}
