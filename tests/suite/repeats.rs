//! Writes whose indices come from a selection, or whose values follow from their indices, against the same writes of inputs,
//! of which nothing is known.

use hotfuse::DType::{BF16, F32, I64};
use hotfuse::Device;

use crate::host::{Host, run, run_in_place};

/// Runs a write to `x` with `_k` computed from `x` and `t`, into new memory and over `x`, and with `_k` given.
fn check(device: &Device, known: &str, write: &str, x: &Host, t: &Host) {
    let given = run(device, &format!("_x = x; _t = t; k = {known}"), &[x, t]).remove(0);
    let expected = run(device, &format!("_x = x; _t = t; _k = k; y = {write}"), &[x, t, &given]);
    let program = format!("_x = x; _t = t; _k = {known}; y = {write}");
    assert!(run(device, &program, &[x, t]) == expected, "`{program}`");
    assert!(run_in_place(device, &program, &[x, t]) == expected[0], "`{program}`, in place");
}

fn the_positions_of_a_selection_are_written_like_any_others(device: &Device) {
    let (x, t) = (Host::whole_numbers(F32, &[40, 600], -9..9), Host::whole_numbers(F32, &[40, 600], -99..99));
    for (number, known) in [
        "argsort(t)",
        "topk(t, 200)[1]",
        "flip(argsort(t), [1])[:, ::3]",
        "argsort(t)[:30]",
        // The lines of these repeat positions.
        "argsort(t) // 2",
        "repeat(topk(t, 100)[1], [1, 2])",
        "argsort(t, 0)",
    ]
    .into_iter()
    .enumerate()
    {
        check(device, known, "scatter(x, 1, _k, x * 2)", &x, &t);
        let other = ["scatter_add(x, 1, _k, t)", "grad(gather(x, 1, _k) ** 2, x, ones_like(_k, dtype=f32))"];
        check(device, known, other[number % 2], &x, &t);
    }
    let (x, t) =
        (Host::whole_numbers(BF16, &[4, 300, 16], -9..9), Host::whole_numbers(F32, &[4, 300], -99..99));
    for write in [
        "scatter_add(x, 1, _k.expand(4, 250, 16), x)",
        "scatter_reduce(x, 1, _k.expand(4, 250, 16), x * 2, 'amax')",
        "grad(x[arange(4)[:, None], _k[..., 0]], x, x[:, :250])",
    ] {
        check(device, "topk(t, 250)[1][..., None]", write, &x, &t);
    }
}

fn values_that_follow_from_their_indices_are_written_once(device: &Device) {
    let (x, t) = (Host::whole_numbers(F32, &[8, 9000], -9..9), Host::whole_numbers(I64, &[8, 200], 0..50));
    check(device, "where(gather(x, 1, t) < 0, gather(x, 1, t) * 2, t)", "scatter(x, 1, t, _k)", &x, &t);
    let (x, t) =
        (Host::whole_numbers(F32, &[3000, 8], -9..9), Host::whole_numbers(I64, &[20, 30], -3000..3000));
    check(device, "x[t] * 2 + arange(8)", "index_put(x, [t], _k)", &x, &t);
}

on_each_device!(
    the_positions_of_a_selection_are_written_like_any_others,
    values_that_follow_from_their_indices_are_written_once
);

/// A GPU's threads race for a place unless launches of their own find the last write, which no other device would show.
#[test]
#[cfg(feature = "cuda")]
fn only_writes_that_cannot_differ_are_left_to_race() {
    use hotfuse::{DynFunction, Spec, Target};

    let races = |write: &str| {
        let function = DynFunction::parse(&format!("_x = x; _t = t; _u = u; y = {write}")).unwrap();
        let specs = [(F32, [64, 90_000]), (I64, [64, 2000]), (I64, [64, 2000])]
            .map(|(dtype, shape)| Spec::tensor(dtype, shape).unwrap());
        let explanation = function.explain(&Target::cuda(90).unwrap(), &specs).unwrap();
        !explanation.listing(hotfuse::Stage::Kernels).contains("by max")
    };
    for write in [
        "scatter(x, 1, t, gather(x, 1, t) * x[:, :1] + t)",
        "scatter(x, 1, t, x[0][t])",
        "index_put(x, [None, t[0]], x[:, t[0]] * 2)",
        "index_put(x, [t, u], x[t, u] + 1)",
        "scatter(x, 1, argsort(t), x)",
        "scatter(x, 1, topk(x, 2000)[1].int().long(), x)",
    ] {
        assert!(races(write), "{write}");
    }
    for write in [
        "scatter(x, 1, t, gather(x, 1, u))",
        "scatter(x, 1, t, gather(x, 1, t) + arange(2000))",
        "scatter(x, 1, t, flip(gather(x, 1, t), [1]))",
        "scatter(x, 1, t, dropout(gather(x, 1, t), 0.5))",
        "scatter(x, 1, t // 2, gather(x, 1, t))",
        "scatter(x, 1, t, x[t % 64, arange(2000)])",
        "scatter(x, 1, t, gather(softmax(x, 0), 1, t))",
        // Two indices may name one place from different ends.
        "index_put(x, [None, t[0]], t[0].float())",
        "index_put(x, [None, t[0]], x[:, 1:][:, t[0]])",
        "scatter(x, 1, argsort(t, 0), x)",
        "scatter(x, 1, argsort(t).to(u8).long(), x)",
        "scatter(x, 1, argsort(t.view(128, 1000)).view(64, 2000), x)",
    ] {
        assert!(!races(write), "{write}");
    }
}
