//! `run`, `cache` and `doctor`: results, arguments, errors and exit statuses.

use crate::support::{Folder, Ran};

#[test]
#[ignore = "needs Python with PyTorch"]
fn a_fused_gradient_agrees_with_pytorch_needs_python() {
    Folder::new().python(include_str!("prelu.py"), &["cpu", "reference"]);
}

#[test]
#[ignore = "needs a GPU, and Python with PyTorch"]
fn a_fused_gradient_agrees_with_pytorch_needs_gpu() {
    Folder::new().python(include_str!("prelu.py"), &["cuda"]);
}

#[test]
fn each_output_is_printed_with_its_name_dtype_and_shape() {
    let program = "y = reshape(arange(4), [2, 2]) * s; n = k + 1; m = arange(2) > 0; e = zeros([0, 2])";
    let out = Folder::new().hotfuse(&["run", program, "s=-2.5", "k=9007199254740992"]).ok();
    let expected = "y: f32[2, 2]\n[[-0.0, -2.5],\n [-5.0, -7.5]]\nn: i64[]\n9007199254740993\n\
                    m: bool[2]\n[False, True]\ne: f32[0, 2]\n[]\n";
    assert_eq!(out, expected);
}

#[test]
fn a_large_output_shows_only_its_corners() {
    let out = Folder::new().hotfuse(&["run", "y = reshape(arange(10000), [100, 100])"]).ok();
    let lines: Vec<_> = out.lines().collect();
    assert_eq!(lines[1], "[[   0,    1,    2, ...,   97,   98,   99],");
    assert_eq!(lines[7..], [" [9900, 9901, 9902, ..., 9997, 9998, 9999]]"]);
}

#[test]
fn random_inputs_are_seeded_by_name_and_have_the_stated_distribution() {
    let folder = Folder::new();
    let program = "ok = (abs(mean(x)) < 0.02) & (abs(std(x) - 1) < 0.02) & (abs(mean(x * z)) < 0.02) \
                   & (amin(p) >= 0.5) & (amax(p) <= 1.5) & (abs(mean(p) - 1) < 0.01)";
    let out = folder.hotfuse(&["run", program, "x=f32[100000]", "z=f32[100000]", "p=f32[100, 1000,]+"]).ok();
    assert_eq!(out, "ok: bool[]\nTrue\n");
    let on =
        |device| folder.hotfuse(&["run", "y = x", "x=bf16[2,3,2]:channels_last", "--device", device]).ok();
    assert_eq!(on("cpu"), on("reference"));
}

#[test]
fn random_indices_fill_their_range_and_a_seed_repeats_a_programs_draws() {
    let folder = Folder::new();
    let out =
        folder.hotfuse(&["run", "y = stack([amin(t), amax(t), amin(u)])", "t=i64[9999]<300", "u=u8[99]+<3"]);
    assert_eq!(out.ok(), "y: i64[3]\n[0, 299, 1]\n");
    for (input, cause) in [("t=f32[2]<3", "bounds integers"), ("t=i8[2]<129", "from 1 to 128")] {
        let ran = folder.hotfuse(&["run", "y = t", input]);
        assert!(ran.err.contains(cause), "{}", ran.err);
    }
    let draw = |options: &[&str]| folder.hotfuse(&[&["run", "y = rand(4)"], options].concat()).ok();
    assert_eq!(draw(&["--seed", "1"]), draw(&["--seed", "1"]));
    assert_ne!(draw(&[]), draw(&[]));
}

#[test]
fn stats_end_standard_error() {
    let ran = Folder::new().hotfuse(&["run", "y = tril(x) * 2", "x=f32[9,9]", "--stats"]);
    let stats: serde_json::Value = serde_json::from_str(ran.err.lines().last().unwrap()).unwrap();
    assert_eq!(stats["device"], "cpu");
    assert_eq!([&stats["kernels"], &stats["compiled"], &stats["disk_hits"]], [1, 1, 0]);
    assert!(["compile_ms", "run_ms"].iter().all(|key| stats[key].as_f64().unwrap() > 0.0));
}

#[test]
fn a_mistake_names_its_cause_and_gives_status_1() {
    let cases: &[(&[&str], &[&str])] = &[
        (&["y = a + b", "a=f32[2,3]", "b=f32[4]"], &["f32[2, 3]", "f32[4]", "1 | y = a + b", "^"]),
        (&["y = prelu(x, a)", "x=f32[2,3]", "a=f16[3]"], &["prelu", "f32", "f16"]),
        (&["y = hardshrnk(x)"], &["`hardshrnk`", "did you mean `hardshrink`?"]),
        (&["y = x * wieght", "x=1", "weight=2"], &["`wieght`", "did you mean `weight`?"]),
        (&["y = x"], &["reads `x`", "x=FILE.npy"]),
        (&["y = x", "x=gone.npy"], &["`gone.npy`", "No such file"]),
        (&["y = x", "gone.safetensors"], &["`gone.safetensors`", "No such file"]),
        (&["@gone.py"], &["`gone.py`", "No such file"]),
        (&["y = x", "x=."], &["not a regular file"]),
        (&["y = x", "x=1", "x=2"], &["`x` is given twice"]),
        (&["y = x", "x="], &["nothing after `=`"]),
        (&["y = x", "x=−1"], &["Unicode minus"]),
        (&["y = x", "x=1e−3"], &["Unicode minus"]),
        (&["y = x", "x=“x.npy”"], &["typographic double quote"]),
        (&["y = 1", "–-stats"], &["en dash"]),
        (&["y = x", "x=99999999999999999999"], &["64 bits"]),
        (&["y = x", "x=f33[2]"], &["`f33`", "bf16"]),
        (&["y = x", "x=f32[2,-3]"], &["`-3`"]),
        (&["y = x", "x=f32[2]:transposed"], &["2 axes"]),
        (&["y = x", "x=f32[1,1,1,1,1,1,1,1,1]"], &["9 axes", "8"]),
        (&["y = x", "x=f32[4294967296,4294967296]"], &["limit"]),
        (&["y = x", "x=1", "--device", "cuda:999"], &["cannot open cuda:999"]),
    ];
    let folder = Folder::new();
    for (arguments, parts) in cases {
        let ran = folder.hotfuse(&[&["run"], *arguments].concat());
        ran.fails(parts);
        assert_eq!(ran.out, "");
    }
}

#[test]
fn wrong_usage_gives_status_2() {
    let folder = Folder::new();
    let cases: [&[&str]; 6] = [
        &[],
        &["run"],
        &["run", "y = 1", "--device", "tpu"],
        &["explain", "y = 1", "--json", "--dot"],
        &["explain", "y = 1", "--arch", "hopper"],
        &["cache", "burn"],
    ];
    for arguments in cases {
        assert_eq!(folder.hotfuse(arguments).status, 2, "{arguments:?}");
    }
}

#[test]
fn a_bad_setting_is_named() {
    let folder = Folder::new();
    for (name, value) in [("HOTFUSE_LOG", "verbose"), ("HOTFUSE_THREADS", "many"), ("HOTFUSE_DEVICE", "tpu")]
    {
        Ran::new(folder.cli(&["run", "y = 1"]).env(name, value).output().unwrap()).fails(&[name, value]);
    }
}

#[test]
fn the_log_shows_each_stage_on_standard_error() {
    let folder = Folder::new();
    let ran =
        Ran::new(folder.cli(&["run", "y = -x", "x=f32[3]"]).env("HOTFUSE_LOG", "trace").output().unwrap());
    for stage in ["trace", "fuse", "compile", "launch"] {
        assert!(
            ran.err.contains(&format!("{stage}:")) || ran.err.contains(&format!("{stage}{{")),
            "{}",
            ran.err
        );
    }
    assert!(!ran.err.contains("cranelift"), "{}", ran.err);
    assert_eq!(ran.ok().lines().count(), 2);
}

#[test]
fn a_program_file_reads_the_same_however_it_was_saved() {
    let folder = Folder::new();
    let text = "# café\r\n\ty = arange(3) * 2\r\n";
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    let latin1 = text.chars().map(|c| c as u8).collect();
    for contents in
        [format!("\u{feff}{text}").into_bytes(), latin1, utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
    {
        folder.write("my program=é.py", contents);
        assert_eq!(folder.hotfuse(&["run", "@my program=é.py"]).ok(), "y: i64[3]\n[0, 2, 4]\n");
    }
    folder.write("p.py", "y = 1\nz = $");
    folder.hotfuse(&["run", "@p.py"]).fails(&["p.py", "2 | z = $"]);
    folder.hotfuse(&["run", "p.py"]).fails(&["write `@p.py`"]);
}

#[test]
fn a_closed_pipe_is_no_error_and_the_file_is_still_written() {
    let folder = Folder::new();
    for arguments in [&["run", "y = ones([3])", "--out", "y.npy", "--stats"][..], &["doctor"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let status = folder.cli(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).status();
        assert_eq!(status.unwrap().code(), Some(0));
    }
    assert!(folder.path("y.npy").is_file());
}

#[test]
#[cfg(target_os = "linux")]
fn running_out_of_memory_under_a_cap_is_an_error() {
    for arguments in ["'y = sum(x)' 'x=f32[2000000000]'", "'y = ones([2000000000])'"] {
        let script = format!("ulimit -v 2000000; HOTFUSE_THREADS=2 \"$CLI\" run {arguments}");
        Folder::new().shell(&script).fails(&["memory"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_program_too_large_for_a_cap_on_memory_is_an_error() {
    let folder = Folder::new();
    folder.write("long.py", format!("y = 0{}", " + 1".repeat(1_000_000)));
    folder.shell("ulimit -d 40000; \"$CLI\" run @long.py").fails(&["out of host memory"]);
}

#[test]
fn doctor_and_cache_say_where_the_cache_is() {
    let folder = Folder::new();
    let cache = folder.path("cache");
    for arguments in [&["doctor"][..], &["cache", "stats"], &["cache", "clear"]] {
        let out = folder.hotfuse(arguments).ok();
        assert!(out.contains(cache.to_str().unwrap()), "{out}");
    }
}
