//! `explain`, in each of its forms, with no GPU.

use crate::support::Folder;

const TARGETS: [&[&str]; 2] = [&["--device", "cpu"], &["--device", "cuda", "--arch", "sm_90"]];

#[test]
fn json_has_an_entry_a_launch_even_for_tensors_that_no_machine_could_hold() {
    for target in TARGETS {
        let arguments = ["explain", "y = relu(x * s) + 1", "x=f32[1000000,100000]", "s=2.0", "--json"];
        let plan = Folder::new().hotfuse(&[&arguments, target].concat()).json();
        let [kernel] = &plan["kernels"].as_array().unwrap()[..] else { panic!("{plan}") };
        assert_eq!([&kernel["bytes_read"], &kernel["bytes_written"]], [400_000_000_000_u64; 2]);
        assert_ne!(kernel["schedule"].as_str().unwrap(), "");
        assert_eq!(plan["scratch_bytes"], 0);
    }
}

#[test]
fn each_form_shows_the_plan_and_the_source_has_none_of_the_users_names() {
    let folder = Folder::new();
    for (target, marker) in TARGETS.into_iter().zip(["function", "__global__"]) {
        let program = ["explain", "zebra = tril(hardshrink(okapi))", "okapi=f16[64,64]"];
        let explain = |form: &[&str]| folder.hotfuse(&[&program, target, form].concat()).ok();
        let (text, source) = (explain(&[]), explain(&["--source"]));
        assert!(text.contains("hardshrink") && text.contains("tril"), "{text}");
        assert!(
            source.contains(marker) && !source.contains("zebra") && !source.contains("okapi"),
            "{source}"
        );
        assert!(explain(&["--dot"]).starts_with("digraph"));
    }
}

#[test]
fn each_stage_is_listed_for_a_plan_with_windows_loops_and_a_finisher() {
    let folder = Folder::new();
    let program = ["explain", "y = sum(avg_pool2d(x, 3, stride=2, padding=1))", "x=f32[64,64,200,200]"];
    let stages = [
        ("graph", &["unfold(n0, ", "along 2 at o * 2 / 1 + t * 1 + -1 for t < 3"][..]),
        ("kernels", &["(taps)", "reduce add("]),
        ("schedules", &["grid"]),
        ("decomposed", &["  scratch+0[", "= scratch+0["]),
        ("collectives", &["= scratch+0", "\nfor r"]),
        ("loops", &["= scratch+0", "\nfor r", "var r", "= combine add("]),
    ];
    for (target, (stage, parts)) in TARGETS.into_iter().flat_map(|target| stages.map(|stage| (target, stage)))
    {
        let listing = folder.hotfuse(&[&program, target, &["--stage", stage]].concat()).ok();
        assert!(parts.iter().all(|part| listing.contains(part)), "{parts:?} in {listing}");
    }
    let refusal = folder.hotfuse(&["explain", "y = 1", "--stage", "tiles"]).err;
    assert!(
        refusal.contains("expected graph, kernels, schedules, decomposed, loops or collectives"),
        "{refusal}"
    );
}

#[test]
fn an_architecture_that_cannot_be_planned_for_is_refused() {
    let folder = Folder::new();
    folder.hotfuse(&["explain", "y = 1", "--arch", "sm_90", "--device", "cpu"]).fails(&["--arch", "cpu"]);
    folder.hotfuse(&["explain", "y = 1", "--arch", "sm_20"]).fails(&["sm_20"]);
    folder.hotfuse(&["explain", "y = 1", "--device", "cuda:999"]).fails(&["--arch", "cuda:999"]);
}

#[test]
fn a_kernel_is_named_by_the_operations_that_do_most_of_its_work() {
    let cases = [
        ("y = tanh(transpose(x, 0, 1)) * 2", "hotfuse_tanh_mul("),
        ("y = transpose(x, 0, 1)", "hotfuse_transpose("),
        ("d = grad(sigmoid(x), x, x)", "hotfuse_sigmoid_sigmoid_grad("),
        ("y = softmax(-abs(sin(cos(exp(x)))) + 1, -1)", "hotfuse_exp_cos_sin_abs_softmax("),
    ];
    for (program, name) in cases {
        let arguments = ["explain", program, "x=f32[64,64]", "--arch", "sm_90", "--source"];
        let source = Folder::new().hotfuse(&arguments).ok();
        assert!(source.contains(name), "{:?}", source.lines().find(|line| line.starts_with("hotfuse_")));
    }
}
