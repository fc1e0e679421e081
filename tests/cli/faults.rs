//! Faults in data: an error of `run`, and none of the commands that make their data up.

use crate::support::Folder;

#[test]
fn run_names_the_fault_and_writes_no_file() {
    let folder = Folder::new();
    let program = "y = cross_entropy(x, arange(4))";
    let ran = folder.hotfuse(&["run", program, "x=f32[4,3]", "--out", "y.npy"]);
    ran.fails(&["error: cross_entropy: class 3 is out of range for 3 classes"]);
    assert!(!folder.path("y.npy").exists());
}

#[test]
fn bench_and_tune_take_random_classes_and_divisors() {
    const WORKLOADS: &str = r#"
        loss = { program = "y = nll_loss(x, t, reduction='none')", inputs = { x = "f32[40,1]", t = "i64[40]" } }
        quotient = { program = "y = a // b", inputs = { a = "i32[100]", b = "i32[100]" } }
    "#;
    let folder = Folder::new();
    folder.write("w.toml", WORKLOADS);
    folder
        .hotfuse(&["run", "y = a // b", "a=i32[100]", "b=i32[100]", "--device", "cpu"])
        .fails(&["division by zero"]);
    let report = folder.hotfuse(&["bench", "w.toml", "--json", "--device", "cpu"]).json();
    assert_eq!([&report["loss"]["kernels"], &report["quotient"]["kernels"]], [1, 1]);
    let report =
        folder.hotfuse(&["tune", "w.toml", "--only", "quotient", "--json", "--device", "cpu"]).json();
    assert!(report["quotient"]["kernels"][0][0]["us"].is_number(), "{report}");
}
