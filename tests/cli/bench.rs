//! `bench` and `tune`, on small workloads. These check the reports, never a speed.

use crate::support::{Folder, Ran};

const WORKLOADS: &str = r#"
[scale]
program = "y = x * s + z"
inputs = { x = "f32[300,200]:transposed:misaligned", s = 0.5, z = "f32[300,200]" }

[rows]
program = "y = sum(x / w, dim=-1)"
inputs = { x = "f16[400,100]", w = "f16[100]+" }
bytes = 1000

[broken]
program = "y = x + z"
inputs = { x = "f32[2]", z = "f32[3]" }
"#;

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("w.toml", WORKLOADS);
    folder
}

fn check_json(device: &str) {
    let report =
        folder().hotfuse(&["bench", "w.toml", "--only", "row,sc", "--json", "--device", device]).json();
    assert_eq!(report.as_object().unwrap().keys().collect::<Vec<_>>(), ["scale", "rows"]);
    assert_eq!([&report["scale"]["bytes"], &report["rows"]["bytes"]], [3 * 300 * 200 * 4, 1000]);
    assert_eq!(report["scale"]["kernels"], 1);
    for key in ["us", "copy_us", "first_call_ms"] {
        assert!(report["rows"][key].as_f64().unwrap() > 0.0, "{report}");
    }
}

#[test]
fn json_has_the_chosen_workloads_in_the_files_order() {
    check_json("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn json_has_the_chosen_workloads_in_the_files_order_needs_gpu() {
    check_json("cuda");
}

#[test]
fn a_cap_shrinks_only_the_workloads_that_move_more() {
    let folder = Folder::new();
    let entry = |name, rows| format!("[{name}]\nprogram = 'y = -x'\ninputs = {{ x = 'f32[{rows},250]' }}\n");
    folder.write("w.toml", entry("small", 100) + &entry("large", 4000));
    let report = folder.hotfuse(&["bench", "w.toml", "--max-mb", "1", "--json"]).json();
    assert_eq!([&report["small"]["shapes"]["x"][0], &report["large"]["shapes"]["x"][0]], [100, 500]);
    assert_eq!(report["large"]["bytes"], 1_000_000);
}

#[test]
fn a_failed_workload_is_reported_and_the_rest_still_run() {
    let folder = Folder::new();
    let (good, broken) = WORKLOADS.split_at(WORKLOADS.find("[broken]").unwrap());
    folder.write("w.toml", [broken, good].concat());
    let ran = folder.hotfuse(&["bench", "w.toml"]);
    ran.fails(&["broken: ", "f32[3]", "1 of 3 workloads failed"]);
    let names: Vec<_> = ran.out.lines().skip(2).map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(names, ["broken", "scale", "rows", "share"]);
    assert!(ran.out.contains(" over 2, worst "), "{}", ran.out);
}

#[test]
fn a_result_that_was_rounded_to_a_narrower_type_on_its_way_passes_the_check() {
    let folder = Folder::new();
    let program = "program = 'y = gelu(x) * w; z = cast(exp(x * w), f64)'";
    folder.write("w.toml", format!("[a]\n{program}\ninputs = {{ x = 'bf16[30,1000]', w = 'f32[1000]' }}"));
    assert_eq!(folder.hotfuse(&["bench", "w.toml", "--json"]).json()["a"]["kernels"], 1);
}

#[test]
fn a_workload_file_reads_the_same_however_it_was_saved() {
    let folder = Folder::new();
    let text = "\u{feff}# é\r\n\t[a]\r\n\tprogram = '''\r\n\t\t_t = -x\r\n\t\ty = _t'''\r\n\r\n\
                \tinputs = { x = 'f32[ 5, 6, ]', }  # a comment\r\n";
    folder.write("W.TOML", text);
    assert_eq!(folder.hotfuse(&["bench", "W.TOML", "--json"]).json()["a"]["bytes"], 240);
}

#[test]
fn a_mistake_in_a_workload_file_is_named() {
    let folder = folder();
    folder.hotfuse(&["bench", "w.toml", "--only", "rows,scael"]).fails(&["`scael`", "did you mean `scale`?"]);
    folder.hotfuse(&["bench", "--only", "softmax_2k"]).fails(&["did you mean `softmax_1k`?"]);
    for (text, part) in [
        ("[a]\nprogram = “y = 1”", "U+201C"),
        ("[a]\nprogram = 'y = 1'\nbyts = 1", "`byts`"),
        ("[a]\ninputs = {}", "`program`"),
        ("[a]\nprogram = 'y = x'", "reads `x`"),
        ("[a]\nprogram = 'y = x'\ninputs.x = [1]", "input `x`"),
        ("# nothing", "no workload"),
    ] {
        folder.write("w.toml", text);
        folder.hotfuse(&["bench", "w.toml"]).fails(&[part]);
    }
}

#[test]
fn tune_warns_when_it_has_nowhere_to_store_its_winners() {
    let folder = folder();
    let mut tune = folder.cli(&["tune", "w.toml", "--only", "scale"]);
    let ran = Ran::new(tune.env("HOTFUSE_CACHE_DIR", "off").output().unwrap());
    assert!(ran.err.contains("will not be stored") && ran.status == 0, "{}", ran.err);
}

#[test]
fn tune_lists_candidates_and_chooses_one() {
    let report = folder().hotfuse(&["tune", "w.toml", "--only", "rows", "--json"]).json();
    let trials = report["rows"]["kernels"][0].as_array().unwrap();
    let chosen: Vec<_> = trials.iter().filter(|trial| trial["chosen"] == true).collect();
    assert!(chosen.len() == 1 && chosen[0]["us"].as_f64().unwrap() > 0.0, "{report}");
}

fn check_in_place(device: &str) {
    let folder = Folder::new();
    let workload = |name: &str, output: &str, in_place: bool| {
        format!(
            "[{name}]\nprogram = '{output} = index_copy(c, 0, i, x)'\nin_place = {in_place}\n\
             inputs = {{ c = 'f32[500,64]', i = 'i64[1]<500', x = 'f32[1,64]' }}\n"
        )
    };
    folder.write(
        "w.toml",
        workload("over", "c", true) + &workload("apart", "c", false) + &workload("lost", "y", true),
    );
    let report =
        folder.hotfuse(&["bench", "w.toml", "--only", "over,apart", "--json", "--device", device]).json();
    assert_eq!([&report["over"]["kernels"], &report["apart"]["kernels"]], [1, 2]);
    let lost = folder.hotfuse(&["bench", "w.toml", "--only", "lost", "--device", device]);
    assert!((lost.out + &lost.err).contains("no output has an input's name"));
}

#[test]
fn a_workload_in_place_does_not_copy_its_input() {
    check_in_place("cpu");
}

#[test]
#[ignore = "needs a GPU"]
fn a_workload_in_place_does_not_copy_its_input_needs_gpu() {
    check_in_place("cuda");
}
