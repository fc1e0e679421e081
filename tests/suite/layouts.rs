//! Programs whose layouts suit no vector, at sizes at which a CPU takes other kernels for them than for small ones.

use hotfuse::DType::{self, BF16, F16, F32};
use hotfuse::{Arg, Device, DeviceId, DynFunction, Target, Tensor};

use crate::host::{Host, run};

/// Compares a program with the reference at two outer sizes, which stand for 0 in the shapes. On a CPU it must take at
/// least this many launches, which shows that it has been rewritten.
#[track_caller]
fn assert_right(device: &Device, program: &str, dtype: DType, shapes: &[&[usize]], launches: usize) {
    let (function, reference) = (DynFunction::parse(program).unwrap(), Device::reference().unwrap());
    let tolerance = if dtype == BF16 { 1.0 / 32.0 } else { 1e-4 };
    for size in [8, 5] {
        let mut random = fastrand::Rng::with_seed(size as u64);
        let input = |shape: &&[usize]| {
            let shape: Vec<_> = shape.iter().map(|&extent| if extent == 0 { size } else { extent }).collect();
            Host::random(dtype, &shape, -1.0..2.0, &mut random)
        };
        let inputs: Vec<_> = shapes.iter().map(input).collect();
        let [found, expected] = [device, &reference].map(|device| {
            let tensors: Vec<Tensor> = inputs.iter().map(|input| input.to(device)).collect();
            if device.id() == DeviceId::Cpu {
                let specs: Vec<_> = tensors.iter().map(Tensor::spec).collect();
                let count = function.explain(&Target::of(device), &specs).unwrap().launches().len();
                assert!(count >= launches, "`{program}` takes {count} launches");
            }
            let outputs = function.on(device).call(&tensors.iter().map(Arg::from).collect::<Vec<_>>());
            outputs.unwrap().iter().map(|output| Host::of(output).floats()).collect::<Vec<_>>()
        });
        for (number, (found, expected)) in found.iter().zip(&expected).enumerate() {
            let scale = expected.iter().map(|value| value.abs()).sum::<f64>() / expected.len() as f64;
            let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * (b.abs() + scale);
            let wrong = found.iter().zip(expected).position(|pair| !is_close(pair));
            assert_eq!(
                (wrong, found.len()),
                (None, expected.len()),
                "output {number} of `{program}` at size {size}"
            );
        }
    }
}

fn rows_are_reduced_beside_transposed_tensors(device: &Device) {
    let (rows, columns) = (&[0, 130, 210][..], &[0, 210, 130][..]);
    let read = "y = softmax(x + z * transpose(t, 1, 2), 2)";
    assert_right(device, read, BF16, &[rows, rows, columns], 2);
    let written = "a = x * z; b = transpose(a, 1, 2).contiguous(); y = layer_norm(a, [210])";
    assert_right(device, written, F32, &[rows, rows], 2);
    let twice = "_a = transpose(x * z, 1, 2); a = _a.contiguous(); b = _a.contiguous(); y = softmax(x * z + x + z, 2)";
    assert_right(device, twice, F32, &[rows, rows], 2);
    let copied =
        "a = transpose(t, 1, 2).contiguous(); y = layer_norm(transpose(t, 1, 2) + z, [210]).contiguous()";
    assert_right(device, copied, F32, &[columns, rows], 2);
}

fn a_transpose_of_half_types_keeps_every_number(device: &Device) {
    // Whole tiles, tiles that are cut short, and rows so far apart that a CPU walks them in other ways.
    let shapes = [[288, 512], [411, 333], [96, 2048], [32, 16384], [35, 16384]];
    for (dtype, [rows, columns]) in shapes.into_iter().flat_map(|shape| [(BF16, shape), (F16, shape)]) {
        let x = Host::random(dtype, &[rows, columns], -300.0..300.0, &mut fastrand::Rng::with_seed(2));
        let (y, x) = (run(device, "y = transpose(x, 0, 1).contiguous()", &[&x])[0].floats(), x.floats());
        assert!((0..x.len()).all(|at| y[at % columns * rows + at / columns] == x[at]), "{dtype} {rows}");
    }
}

fn an_operation_that_changes_no_digit_of_a_bf16_still_gives_its_value(device: &Device) {
    // A CPU leaves out the rounding of each but the last, whose operands are both numbers.
    let program = "a = -x; b = maximum(abs(x), z); c = pad(x, [64, 0]) + pad(z, [0, 64]); d = -x + z";
    let mut random = fastrand::Rng::with_seed(3);
    let [x, z] = [(); 2].map(|()| Host::random(BF16, &[40, 64], -9.0..9.0, &mut random));
    assert_eq!(run(device, program, &[&x, &z]), run(&Device::reference().unwrap(), program, &[&x, &z]));
}

fn a_broadcast_operand_may_be_strided_or_looked_up(device: &Device) {
    let scores = &[0, 3, 96, 100][..];
    assert_right(device, "y = softmax(x + permute(b, [2, 0, 1]), 3)", F32, &[scores, &[96, 100, 3]], 2);
    let looked_up =
        "_b = embedding(cast(i * i * 1000, i64) % 37, e); y = softmax(x + permute(_b, [2, 0, 1]), 3)";
    assert_right(device, looked_up, F32, &[&[96, 100], &[37, 3], scores], 2);
}

fn narrow_groups_of_channels_are_normalised(device: &Device) {
    for (dtype, groups, channels) in [(F32, 6, 60), (BF16, 16, 64)] {
        let (image, each) = (&[0, 23, 21, channels][..], &[channels][..]);
        let norm = format!("group_norm(permute(x, [0, 3, 1, 2]), {groups}, w, b)");
        assert_right(
            device,
            &format!("y = permute({norm}, [0, 2, 3, 1]).contiguous()"),
            dtype,
            &[image, each, each],
            3,
        );
        let gradients = format!("dx, dw, db = grad({norm}, [x, w, b], permute(g, [0, 3, 1, 2]))");
        assert_right(device, &gradients, dtype, &[image, each, each, image], 5);
    }
    let groups = &[0, 500, 12, 5][..];
    assert_right(device, "a = amax(x, [1, 3]); v = var(x, [1, 3]); s = sum(x, [0, 1])", F32, &[groups], 2);
    assert_right(device, "y = x * s", F32, &[groups, &[0, 1, 12, 1]], 2);
}

fn narrow_rows_are_right_several_at_a_time(device: &Device) {
    let (rows, each) = (&[0, 1607, 33][..], &[33][..]);
    assert_right(
        device,
        "dx, dw, db = grad(layer_norm(x, [33], w, b), [x, w, b], g)",
        F32,
        &[rows, each, each, rows],
        1,
    );
    let looked_up = "y = embedding(cast(i * i * 1e6, i64) % 32000, e)";
    assert_right(device, looked_up, F32, &[&[0, 1607], &[32_000, 33]], 1);
}

fn the_gradient_of_uneven_windows_is_that_of_their_definition(device: &Device) {
    for (extent, count) in [(500, 7), (30, 7), (13, 9), (7, 30), (6, 4)] {
        let program = format!(
            "_i = arange({extent}); _o = arange({count})[:, None]
             _in = cast((_i >= _o * {extent} // {count}) & (_i * {count} < (_o + 1) * {extent}), f32)
             y = sum(g[..., None] * (_in / sum(_in, 1, True)), 2); dx = grad(adaptive_avg_pool1d(x, {count}), x, g)"
        );
        let mut random = fastrand::Rng::with_seed(1);
        let [g, x] = [count, extent].map(|len| Host::random(F32, &[3, 9, len], 0.5..1.5, &mut random));
        let outputs = run(device, &program, &[&g, &x]);
        let mut pairs = outputs[0].floats().into_iter().zip(outputs[1].floats());
        assert!(pairs.all(|(a, b)| (a - b).abs() <= 1e-6 * a), "{extent} to {count}");
    }
}

fn a_tensor_is_read_from_its_copy_in_the_better_layout(device: &Device) {
    let twice = "a = x + z; b = permute(a, [0, 3, 1, 2]).contiguous(); y = group_norm(permute(a, [0, 3, 1, 2]), 4).contiguous()";
    assert_right(device, twice, F32, &[&[0, 40, 30, 24][..]; 2], 1);
    let copied =
        "_t = permute(x, [0, 3, 1, 2]); b = _t.contiguous(); y = silu(group_norm(_t, 6)).contiguous()";
    assert_right(device, copied, BF16, &[&[0, 70, 60, 24]], 1);
}

fn the_parts_of_a_concatenation_are_computed_side_by_side(device: &Device) {
    let gate = "dx = grad(silu(x[..., :40]) * x[..., 40:], [x], g)[0]; db = sum(dx, [0, 1])";
    assert_right(device, gate, F32, &[&[0, 50, 80], &[0, 50, 40]], 1);
    let thirds = "y = cat([-x[:, 4:], x[:, :2] * z, x[:, 2:4]], 1) + x";
    assert_right(device, thirds, BF16, &[&[0, 6, 37], &[37]], 1);
}

fn the_sum_of_a_one_hot_line_is_its_value_or_zero(device: &Device) {
    // Some positions lie outside the line.
    let program = "_t = where(arange(50) == cast(floor(p * 30), i64), v, 0); y = _t - exp(x) * sum(_t, 2, True); s = sum(y, [0, 1])";
    assert_right(device, program, F32, &[&[0, 60, 1], &[0, 60, 1], &[0, 60, 50]], 1);
}

fn uneven_parts_of_a_concatenation_are_each_computed_alone(device: &Device) {
    let (wide, narrow) = (&[0, 20, 1000][..], &[0, 7, 1000][..]);
    let program = "y = cat([silu(x), tanh(z), x[:, :1]], 1) * w[:, None]; s = w * 2";
    assert_right(device, program, F32, &[wide, narrow, &[28]], 3);
    assert_right(device, "y = softmax(cat([exp(x), z], 1), 2)", BF16, &[wide, narrow], 2);
}

/// A CPU moves these four at a time, if all their rows start at a multiple of that.
fn bytes_are_moved_as_they_are_and_bools_become_0_or_1(device: &Device) {
    let (mut rng, reference) = (fastrand::Rng::with_seed(1), Device::reference().unwrap());
    let bytes = Vec::from_iter((0..300 * 500).map(|_| if rng.bool() { 0 } else { 1 << rng.u8(..8) }));
    for dtype in [DType::U8, DType::Bool] {
        let x = Host { dtype, shape: vec![300, 500], bytes: bytes.clone() };
        for program in [
            "y = x[arange(300) * 7 % 300]",
            "y = pad(x, [0, 0, 2, 1], value=1)",
            "y = cat([x[:, 4:], flip(x, [0])[:, :-4]], 0)",
            "y = cat([x[:, 2:-2], x[:, :-4]], 0)",
        ] {
            assert!(run(device, program, &[&x]) == run(&reference, program, &[&x]), "`{program}` of {dtype}");
        }
    }
}

on_each_device!(compiled:
    bytes_are_moved_as_they_are_and_bools_become_0_or_1,
    uneven_parts_of_a_concatenation_are_each_computed_alone,
    a_tensor_is_read_from_its_copy_in_the_better_layout,
    the_parts_of_a_concatenation_are_computed_side_by_side,
    the_sum_of_a_one_hot_line_is_its_value_or_zero,
    rows_are_reduced_beside_transposed_tensors,
    a_transpose_of_half_types_keeps_every_number,
    an_operation_that_changes_no_digit_of_a_bf16_still_gives_its_value,
    a_broadcast_operand_may_be_strided_or_looked_up,
    narrow_groups_of_channels_are_normalised,
    narrow_rows_are_right_several_at_a_time,
    the_gradient_of_uneven_windows_is_that_of_their_definition,
);
