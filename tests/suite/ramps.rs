//! Indices that a program makes by `arange`, against the same indices as an input, of which nothing is known.

use hotfuse::DType::{BF16, F32, I32, I64};
use hotfuse::Device;

use crate::host::{Host, run};

/// Runs a program of `x`, `t` and `r`, with `r` computed and with `r` given. The last two inputs are used or not.
fn check(device: &Device, ramp: &str, program: &str, x: &Host, t: &Host) {
    let given = run(device, &format!("_t = t; r = {ramp}"), &[t]).remove(0);
    let expected = run(device, &format!("_x = x; _t = t; _r = r; {program}"), &[x, t, &given]);
    let found = run(device, &format!("_x = x; _t = t; _r = {ramp}; {program}"), &[x, t]);
    assert!(found == expected, "`{program}` with `{ramp}`");
}

/// A read, its gradient, and both kinds of write, for an index of `x` that is spelt for brackets and as a list.
fn every_use(brackets: &str, list: &str) -> String {
    format!(
        "y = x[{brackets}]; _v = reshape(cast(arange(y.numel()) % 7 - 3, x.dtype), y.shape)
        dx = grad(y, x, _v); p = index_put(x, [{list}], _v); a = index_put(x, [{list}], _v, True)"
    )
}

fn a_ramp_beside_other_indices_names_the_same_elements(device: &Device) {
    let (x, t) = (Host::whole_numbers(F32, &[6, 5, 7], -9..9), Host::whole_numbers(I64, &[6], -5..5));
    for (ramp, brackets, list) in [
        ("arange(6)", "_r, t", "_r, t"),
        ("arange(6, dtype=i32)", "_r, :, t", "_r, None, t"),
        ("arange(1, 7)", ":, t, _r", "None, t, _r"),
        ("arange(6)[:, None]", "_r, t", "_r, t"),
        ("arange(6)[:, None]", "_r, t[:, None], t[:3]", "_r, t[:, None], t[:3]"),
        ("arange(6)[:, None]", "_r, :, t[:, None] // 4 + arange(3)", "_r, None, t[:, None] // 4 + arange(3)"),
        ("expand(arange(6)[:, None], [6, 3])", "_r, t[:, None]", "_r, t[:, None]"),
        ("repeat(arange(5)[None], [2, 1])", ":, _r, t[:5]", "None, _r, t[:5]"),
        ("arange(7)[:, None]", "t, :, _r", "t, None, _r"),
        ("arange(3) * 2 + 1", "_r, t[:3]", "_r, t[:3]"),
        ("arange(5)", "_r, _r", "_r, _r"),
        ("arange(5)", "arange(6)[:, None], _r", "arange(6)[:, None], _r"),
        ("arange(7)[1::2]", ":, :, _r", "None, None, _r"),
        ("expand(arange(5), [2, 5])", ":, _r", "None, _r"),
        // None of these is a slice.
        ("arange(5, -1, -1)", "_r, t", "_r, t"),
        ("arange(6) - 2", "_r, t", "_r, t"),
        ("reshape(arange(6), [2, 3])", "_r", "_r"),
        ("arange(6) * 0", "_r, t", "_r, t"),
    ] {
        check(device, ramp, &every_use(brackets, list), &x, &t);
    }
}

fn indices_in_even_steps_from_data_are_written_like_any_others(device: &Device) {
    let (x, t) = (Host::whole_numbers(BF16, &[3000, 6], -9..9), Host::whole_numbers(I64, &[1], 10..20));
    for ramp in ["t + arange(40) * 3", "t * 9 - arange(40)", "cast(t, i32) - arange(40, dtype=i32)"] {
        check(device, ramp, &every_use("_r", "_r"), &x, &t);
    }
    // The first and the last of these count from different ends to one row.
    check(device, "t * 0 + arange(-1500, 1501, 100)", &every_use("_r", "_r"), &x, &t);
    // These wrap, so that every second one is the same.
    let wrapping = "cast(cast(arange(40) * 2147483648 + t, i32), i64) % 3000";
    check(device, wrapping, &every_use("_r", "_r"), &x, &t);
}

fn the_gradient_of_a_shifted_gather_puts_each_value_in_its_place(device: &Device) {
    let (x, t) = (Host::whole_numbers(F32, &[8, 100, 199], -9..9), Host::whole_numbers(I32, &[1], 0..1));
    let program = "y = gather(x, -1, expand(_r, [8, 100, 100])); dx = grad(y, x, y)";
    check(device, "arange(100) - arange(100)[:, None] + 99", program, &x, &t);
}

on_each_device!(
    a_ramp_beside_other_indices_names_the_same_elements,
    indices_in_even_steps_from_data_are_written_like_any_others,
    the_gradient_of_a_shifted_gather_puts_each_value_in_its_place
);
