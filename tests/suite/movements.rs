//! Rows that are moved after they have been reduced or scanned, against the same two steps in programs of their own.

use hotfuse::DType::{F32, I64};
use hotfuse::Device;

use crate::host::{Host, run};

/// Each makes `_n` from `x` of [6, 20, 24], and is exact on small integers.
const ROWS: [&str; 7] = [
    "x * sum(x, -1, True) + arange(24)",
    "(x - amax(x, -1, True)) * arange(20)[:, None] + arange(6)[:, None, None]",
    "cumsum(x, -1) - argmax(x, -1, True)",
    "sort(x)[0]",
    "(x.view(120, 3, 8) * sum(x.view(120, 3, 8), -1, True)).view(6, 20, 24)",
    "(x.transpose(0, 1) - amin(x.transpose(0, 1), -1, True)).transpose(0, 1)",
    "x + sum(x, -1, True) * sum(x, [1, 2], True)",
];

/// Each moves `_n`, by `t` of [6] if it takes indices.
const MOVEMENTS: [&str; 17] = [
    "_n[:, -1]",
    "_n[1:, 2::3]",
    "flip(_n, [0, 1])",
    "roll(_n, [2, -3], [0, 1])",
    "pad(_n, [0, 0, 3, 1, 1, 0], value=7)",
    "pad(_n, [0, 0, 2, 3], 'reflect')",
    "pad(_n, [0, 0, 2, 0], 'circular')",
    "cat([ones([6, 2, 24]), _n, ones([6, 3, 24]) * t[:, None, None]], 1)",
    "cat([_n[:, 5:][:, ::2], flip(_n[:, :4], [1])], 1)",
    "_n[:, t]",
    "_n[arange(6), t]",
    "_n.reshape(-1, 24)[t[:, None] * 5 + arange(4)]",
    "gather(_n, 1, (t[:, None, None] % 20).expand(6, 2, 24))",
    "_n.permute(2, 0, 1)[:, :, t]",
    "pad(_n, [1, 4], value=7)",
    "cat([_n, ones([6, 20, 8])], -1)",
    "cat([ones([6, 20, 3]), _n], -1)",
];

fn rows_have_the_same_values_wherever_they_go(device: &Device) {
    let mut rng = fastrand::Rng::with_seed(1);
    let x = Host::from_floats(F32, &[6, 20, 24], (0..2880).map(|_| rng.i8(1..9).into()));
    let t = Host::from_floats(I64, &[6], [3.0, -1.0, 0.0, 19.0, 3.0, -20.0]);
    for (number, rows) in ROWS.iter().enumerate() {
        let given = run(device, &format!("y = {rows}"), &[&x]).remove(0);
        // The first gets every movement, and each of the others a third.
        for movement in MOVEMENTS.iter().skip(number % 3).step_by(if number == 0 { 1 } else { 3 }) {
            let after =
                |rows: &str, x| run(device, &format!("_n = {rows}; _t = t; y = {movement}"), &[x, &t]);
            assert!(after(rows, &x) == after("x", &given), "`{movement}` of `{rows}`");
        }
    }
}

on_each_device!(rows_have_the_same_values_wherever_they_go);
