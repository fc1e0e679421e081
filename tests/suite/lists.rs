//! Programs over lists of tensors: their results, and how few launches they take.

use std::fmt::Write;

use hotfuse::{Arg, Config, DType, Device, DynFunction, ErrorKind, Spec, Target, Tensor};

use crate::host::{Host, try_run};

/// A line for each tensor, with its number in place of `#`.
fn each(count: usize, line: &str) -> String {
    (0..count).fold(String::new(), |mut text, number| {
        writeln!(text, "{}", line.replace('#', &number.to_string())).unwrap();
        text
    })
}

fn joined(count: usize, term: &str, between: &str) -> String {
    each(count, term).lines().collect::<Vec<_>>().join(between)
}

const MOMENTS: &str = "m# = lerp(m#, _g, 0.1); v# = lerp(v#, _g * _g, 0.001)";
const ADAM: &str = "(m# / (1 - 0.9 ** t)) / (sqrt(v# / (1 - 0.999 ** t)) + 1e-8)";

fn adamw(count: usize, norm: &str) -> String {
    let update = format!("_g = g# * _clip; {MOMENTS}; p# = p# * (1 - lr * 0.01) - lr * {ADAM}");
    format!("norm = {norm}\n_clip = clamp(1 / (norm + 1e-6), max=1)\n{}", each(count, &update))
}

/// With the norm as a chain of additions, and as `clip_grad_norm_` has it.
fn adamws(count: usize) -> [String; 2] {
    [
        adamw(count, &format!("sqrt(0 + {})", joined(count, "sum(g# * g#)", " + "))),
        adamw(count, &format!("vector_norm(stack([{}]))", joined(count, "vector_norm(g#)", ", "))),
    ]
}

/// A program's inputs are a tensor for each name that ends in a number, and else a float.
fn shape_of<'a>(name: &str, shapes: &'a [Vec<usize>]) -> Option<&'a [usize]> {
    let number = name.trim_start_matches(char::is_alphabetic).parse::<usize>().ok()?;
    Some(if name.starts_with("step") { &[] } else { &shapes[number] })
}

/// Runs a program with each output over the input of its name, if there is one. Gives all outputs, and the launches.
fn run(device: &Device, program: &str, dtype: DType, shapes: &[Vec<usize>]) -> (Vec<Vec<f64>>, usize) {
    let (function, mut rng) = (DynFunction::parse(program).unwrap(), fastrand::Rng::with_seed(1));
    let names = function.input_names();
    let tensor =
        |name: &String| Some(Host::random(dtype, shape_of(name, shapes)?, 0.5..1.5, &mut rng).to(device));
    let tensors: Vec<_> = names.iter().map(tensor).collect();
    let inputs: Vec<_> = tensors.iter().map(|it| it.as_ref().map_or(Arg::from(2.0), Arg::from)).collect();
    let prepared = function.prepare(device, &inputs.iter().map(Arg::spec).collect::<Vec<_>>()).unwrap();
    let output = |(name, spec): (&String, &Spec)| match names.iter().position(|input| input == name) {
        Some(input) => tensors[input].clone().unwrap(),
        None => Tensor::zeros(device, spec.dtype(), spec.shape()).unwrap(),
    };
    let outputs: Vec<_> = function.output_names().iter().zip(prepared.outputs()).map(output).collect();
    prepared.run(&inputs, &outputs.iter().map(Arg::from).collect::<Vec<_>>()).unwrap();
    (outputs.iter().map(|output| Host::of(output).floats()).collect(), prepared.launches())
}

/// Compares with the reference, and gives the launches.
fn check(device: &Device, program: &str, dtype: DType, shapes: &[Vec<usize>]) -> usize {
    let (got, launches) = run(device, program, dtype, shapes);
    let (expected, _) = run(&Device::reference().unwrap(), program, dtype, shapes);
    let tolerance = if dtype == DType::F32 { 1e-5 } else { 1.0 / 64.0 };
    for (number, (got, expected)) in got.iter().zip(&expected).enumerate() {
        for (got, expected) in got.iter().zip(expected) {
            let is_near = (got - expected).abs() <= tolerance * (1.0 + expected.abs());
            assert!(is_near, "output {number} has {got}, not {expected}, in\n{program:.400}");
        }
    }
    assert_eq!(got, run(device, program, dtype, shapes).0, "another run has other bits");
    launches
}

/// Matrices and vectors, no two of a size, and one tensor that is long enough to be split among blocks.
fn shapes(count: usize) -> Vec<Vec<usize>> {
    let shape = |number: usize| if number.is_multiple_of(2) { vec![9 + number, 3] } else { vec![1 + number] };
    (1..count).map(shape).chain([vec![331, 211]]).collect()
}

fn clipped_adamw_on_two_hundred_tensors_is_four_launches(device: &Device) {
    for program in adamws(200) {
        assert!(check(device, &program, DType::F32, &shapes(200)) <= 4);
    }
}

fn other_steps_over_a_list_take_no_more_launches_for_more_tensors(device: &Device) {
    let steps: [fn(usize) -> String; 6] = [
        |count| each(count, "p# = p# - lr * g#; g# = zeros_like(g#)"),
        // LAMB scales each tensor by norms of its own.
        |count| {
            let scaled = "p# = p# - lr * vector_norm(p#) / vector_norm(_u) * _u";
            each(count, &format!("_g = g#; {MOMENTS}; _u = {ADAM}; {scaled}"))
        },
        |count| each(count, "step# = step# + 1; p# = p# - g# / (1 - 0.5 ** step#)"),
        |count| format!("step0 = step0 + 1\n{}", each(count, "p# = p# - g# * step0")),
        |count| format!("top = amax(stack([{}]))\n", joined(count, "std(p#) + mean(p#)", ", ")),
        |count| {
            let total = |term| joined(count, term, " + ");
            let centred = each(count, &format!("p# = p# - _sum / {count}00"));
            let (first, second) = (total("sum(p#)"), total("sum(abs(p#))"));
            format!("_sum = {first}\n{centred}_size = {second}\n{}", each(count, "p# = p# / _size"))
        },
    ];
    for step in steps {
        let [few, many] = [6, 24].map(|count| check(device, &step(count), DType::F32, &shapes(count)));
        assert!(many <= few && many <= 7, "{few} and then {many} launches for\n{}", step(2));
    }
}

fn members_may_be_empty_or_one_number_or_of_a_half_type(device: &Device) {
    let shapes = [shapes(7), vec![vec![0, 3], vec![], vec![1, 1]]].concat();
    for (program, dtype) in adamws(shapes.len()).iter().zip([DType::F32, DType::BF16]) {
        check(device, program, dtype, &shapes);
    }
}

fn members_may_have_rows_and_columns(device: &Device) {
    let shapes: Vec<_> = (2..14).map(|rows| vec![rows * rows, 24 + 8 * (rows % 2)]).collect();
    let factored = "_s = g# * g#; p# = p# - g# * rsqrt(mean(_s, 0, True) * mean(_s, 1, True) / mean(_s))";
    check(device, &each(shapes.len(), factored), DType::F32, &shapes);
    let launches = check(device, &each(shapes.len(), "y# = softmax(p#, -1)"), DType::F32, &shapes);
    assert_eq!(launches, 2);
}

fn members_may_overwrite_each_others_inputs(device: &Device) {
    let function = DynFunction::parse(&each(40, "y# = x# + 1")).unwrap();
    let rows = Tensor::from_slice(device, &Vec::from_iter((0..410).map(|it| it as f32)), [410]).unwrap();
    let at =
        |starts: &dyn Fn(usize) -> usize| (0..40).map(|it| rows.narrow(0, starts(it), 10).unwrap()).collect();
    let call = |outputs: Vec<Tensor>| {
        let inputs: Vec<Tensor> = at(&|it| 10 * it);
        let [inputs, outputs] = [&inputs, &outputs].map(|all| all.iter().map(Arg::from).collect::<Vec<_>>());
        function.call_into(&inputs, &outputs)
    };
    let mut expected = rows.to_vec::<f32>().unwrap();
    let moves: [fn(usize) -> usize; 3] = [|it| 10 * (it ^ 1), |it| 10 * (it + 1), |it| 10 * it + 3];
    for start in moves {
        call(at(&start)).unwrap();
        let before = expected.clone();
        (0..400).for_each(|it| expected[start(it / 10) + it % 10] = before[it] + 1.0);
        assert_eq!(rows.to_vec::<f32>().unwrap(), expected);
    }
    let refusal = call(at(&|it| if it == 31 { 75 } else { 10 * it })).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Argument);
    assert!(refusal.to_string().contains("outputs 7 and 31 overlap"), "{refusal}");
    assert_eq!(rows.to_vec::<f32>().unwrap(), expected);
}

fn alignment_changes_no_bit_of_a_total(device: &Device) {
    let function = DynFunction::parse(&each(6, "y# = sum(x#)")).unwrap();
    let hosts = [9, 5000, 70_001, 333, 12, 400_000]
        .map(|len| Host::random(DType::F32, &[len], 0.5..1.5, &mut fastrand::Rng::with_seed(len as u64)));
    let totals = |shifted: &[usize]| {
        let place = |(number, host): (usize, &Host)| {
            let (shift, values) = (usize::from(shifted.contains(&number)), host.floats());
            let padded: Vec<_> =
                [0.0].repeat(shift).into_iter().chain(values.iter().map(|&it| it as f32)).collect();
            Tensor::from_slice(device, &padded, [padded.len()])
                .unwrap()
                .narrow(0, shift, values.len())
                .unwrap()
        };
        let inputs: Vec<_> = hosts.iter().enumerate().map(place).collect();
        let totals = function.call(&inputs.iter().map(Arg::from).collect::<Vec<_>>()).unwrap();
        totals.iter().map(|total| total.to_vec::<f32>().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(totals(&[]), totals(&[1, 5]));
    assert_eq!(totals(&[]), totals(&[2]));
}

fn a_fault_in_one_member_is_reported(device: &Device) {
    // A GPU hands a fault to whichever thread reads next.
    let device = &Device::open(device.id(), &Config::default()).unwrap();
    let program = each(6, "y# = take(x#, i#)");
    for (index, is_valid) in [(3.0, true), (4.0, false)] {
        let member = |number: usize| {
            let indices = (0..20 + number).map(|at| if (number, at) == (4, 23) { index } else { 0.0 });
            [
                Host::from_floats(DType::F32, &[4], [1.0, 2.0, 3.0, 4.0]),
                Host::from_floats(DType::I64, &[20 + number], indices),
            ]
        };
        let inputs: Vec<_> = (0..6).flat_map(member).collect();
        match try_run(device, &program, &inputs.iter().collect::<Vec<_>>()) {
            Ok(outputs) => assert!(is_valid && outputs[4].floats()[22..] == [1.0, 4.0]),
            Err(error) => assert!(!is_valid && error.kind() == ErrorKind::Data, "{error}"),
        }
    }
}

fn members_may_be_read_and_written_by_index(device: &Device) {
    let shapes: Vec<_> = (0..7).map(|number| vec![9 + 5 * number, 3]).collect();
    let lines = [
        "p# = scatter_add(p#, 0, _i, g#)",
        "p# = scatter(p#, 0, _i, g#)",
        "p# = index_copy(p#, 0, _i[:, 0], g#)",
        "p# = index_add(p#, 0, _i[:, 0], g#)",
        "p# = gather(p#, 0, _i) + p#[-1 - _i[:, 0]]",
        "p# = cumsum(p#, 0) + flip(g#, [0])",
    ];
    for line in lines {
        let program = each(shapes.len(), &format!("_i = p#.shape[0] - cast(g# * 6, i64); {line}"));
        check(device, &program, DType::F32, &shapes);
    }
}

fn a_sum_that_two_turns_need_has_the_same_bits_in_both(device: &Device) {
    for (sum, shape) in
        [("cumsum(x#, 0)", vec![50_000]), ("sum(x#, 1)", vec![40, 3000]), ("sum(x#, 0)", vec![3000, 40])]
    {
        let line = format!("_y = {sum}; n# = cumsum(_y == amax(_y), 0); d# = grad(amax(_y), x#, 1)");
        let (outputs, launches) = run(device, &each(12, &line), DType::F32, &vec![shape; 12]);
        for member in outputs.chunks(2) {
            assert_eq!(member[0].last(), Some(&1.0), "{sum}");
            assert!(member[1].contains(&1.0) && member[1].iter().all(|&it| it == 0.0 || it == 1.0), "{sum}");
        }
        assert!(launches < 24, "{sum} takes {launches} launches");
    }
}

on_each_device!(
    compiled: clipped_adamw_on_two_hundred_tensors_is_four_launches,
    a_sum_that_two_turns_need_has_the_same_bits_in_both,
    other_steps_over_a_list_take_no_more_launches_for_more_tensors,
    members_may_be_empty_or_one_number_or_of_a_half_type,
    members_may_have_rows_and_columns,
    members_may_be_read_and_written_by_index,
    members_may_overwrite_each_others_inputs,
    alignment_changes_no_bit_of_a_total,
    a_fault_in_one_member_is_reported,
);

#[test]
fn a_gpu_plans_clipped_adamw_as_four_launches_that_move_each_byte_once() {
    let shapes: Vec<_> = (1..=100).flat_map(|layer| [vec![64 * layer, 768], vec![64 * layer + 1]]).collect();
    let bytes = 4 * shapes.iter().map(|shape| shape.iter().product::<usize>()).sum::<usize>() as u64;
    for program in adamws(shapes.len()) {
        let function = DynFunction::parse(&program).unwrap();
        let spec = |name: &String| {
            shape_of(name, &shapes)
                .map_or(Spec::scalar(DType::F64), |it| Spec::tensor(DType::F32, it).unwrap())
        };
        let specs: Vec<_> = function.input_names().iter().map(spec).collect();
        let plan = function.explain(&Target::cuda(90).unwrap(), &specs).unwrap();
        let traffic =
            plan.launches().iter().map(|it| (it.bytes_read() + it.bytes_written() + bytes / 2) / bytes);
        assert_eq!(traffic.collect::<Vec<_>>(), [1, 0, 0, 7]);
        assert!(plan.scratch_bytes() < 1 << 20);
    }
}

#[test]
fn a_gpu_scans_a_members_floats_only_once() {
    let function = DynFunction::parse(&each(12, "_y = cumsum(x#, 0); m# = _y == amax(_y)")).unwrap();
    let specs = vec![Spec::tensor(DType::F32, [50_000]).unwrap(); 12];
    let explanation = function.explain(&Target::cuda(90).unwrap(), &specs).unwrap();
    let scans = explanation.launches().iter().filter(|it| it.operations().contains(&"cumsum".into()));
    assert_eq!(scans.count(), 1, "{explanation}");
}
