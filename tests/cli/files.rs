//! Tensor files: as people save them, damaged, and as outputs.

use crate::support::Folder;

const NAMES: [&str; 3] = ["y.npy", "y.npz", "y.safetensors"];

fn npy(shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn safetensors(shape: &str, end: u64, data: &[u8]) -> Vec<u8> {
    let header = format!(r#"{{"x": {{"dtype": "F32", "shape": [{shape}], "data_offsets": [0, {end}]}}}}"#);
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
#[ignore = "needs Python with NumPy and safetensors"]
fn files_pass_both_ways_with_numpy_and_safetensors_needs_python() {
    Folder::new().python(include_str!("numpy_files.py"), &[]);
}

#[test]
fn a_shape_as_python_2_wrote_it_is_read() {
    let folder = Folder::new();
    folder.write("x.npy", npy("1L, 1L", &2.5_f32.to_le_bytes()));
    assert_eq!(folder.hotfuse(&["run", "y = x", "x=x.npy"]).ok(), "y: f32[1, 1]\n[[2.5]]\n");
}

#[test]
fn the_output_may_be_an_input_file() {
    let folder = Folder::new();
    for name in NAMES {
        folder.hotfuse(&["run", "y = arange(3)", "--out", name]).ok();
        folder.hotfuse(&["run", "y = y * 2", &format!("y={name}"), "--out", name]).ok();
        assert_eq!(folder.hotfuse(&["run", "z = y", &format!("y={name}")]).ok(), "z: i64[3]\n[0, 2, 4]\n");
    }
}

#[test]
fn a_named_input_wins_over_a_file_and_two_files_are_ambiguous() {
    let folder = Folder::new();
    folder.hotfuse(&["run", "a = 1; b = 2", "--out", "one.npz"]).ok();
    folder.hotfuse(&["run", "b = 3; c = 4", "--out", "two.safetensors"]).ok();
    let run = |more: &[&str]| {
        folder.hotfuse(&[&["run", "y = a * 100 + b * 10 + c", "one.npz", "two.safetensors"], more].concat())
    };
    run(&[]).fails(&["`b` is in both `one.npz` and `two.safetensors`"]);
    assert_eq!(run(&["b=one.npz", "c=7", "unused=f32[2]"]).ok(), "y: i64[]\n127\n");
}

#[test]
fn a_truncated_file_is_refused() {
    let folder = Folder::new();
    for name in NAMES {
        folder.hotfuse(&["run", "y = ones([100])", "--out", name]).ok();
        let whole = folder.read(name);
        for length in [3, 9, 40, whole.len() / 2, whole.len() - 1] {
            folder.write(name, &whole[..length]);
            folder.hotfuse(&["run", "z = y", &format!("y={name}")]).fails(&[name, "cut short"]);
        }
    }
}

#[test]
fn a_flipped_bit_in_an_npz_is_refused() {
    let folder = Folder::new();
    folder.hotfuse(&["run", "y = ones([1000])", "--out", "y.npz"]).ok();
    let mut bytes = folder.read("y.npz");
    bytes[2000] ^= 1;
    folder.write("y.npz", bytes);
    folder.hotfuse(&["run", "z = y", "y.npz"]).fails(&["y.npz", "checksum"]);
}

#[test]
fn a_header_that_lies_is_refused_before_any_allocation() {
    let folder = Folder::new();
    for (contents, part) in [
        (npy("100000000000,", &[0; 4]), "400000000000 bytes, and 4 are there"),
        (npy("4294967296, 4294967296", &[]), "limit"),
        (npy("0, 4294967296, 4294967296", &[]), "limit"),
        (npy("-1,", &[]), "negative"),
        (npy(&"(".repeat(5000), &[]), "damaged"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "limit is 10000"),
        (
            safetensors("100000000000", 400_000_000_000, &[0; 4]),
            "400000000000 bytes of data, and 4 are there",
        ),
        (safetensors("4294967296, 4294967296", 0, &[]), "overflow"),
        (safetensors("2", 4, &[0; 4]), "damaged"),
        (b"\xff\xff\xff\xff\xff\xff\xff\xff{}".to_vec(), "cut short"),
        (b"1.0, 2.0, 3.0\n".to_vec(), "not a .npy, .npz or .safetensors file"),
        (Vec::new(), "empty"),
    ] {
        folder.write("x.bin", contents);
        folder.hotfuse(&["run", "y = x", "x=x.bin"]).fails(&["x.bin", part]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_too_large_for_memory_is_an_error_to_run_and_none_to_explain() {
    let folder = Folder::new();
    let header = npy("1000000000,", &[]);
    folder.write("x.npy", &header);
    let file = std::fs::File::options().write(true).open(folder.path("x.npy")).unwrap();
    file.set_len(header.len() as u64 + 4_000_000_000).unwrap();
    let capped = |verb| {
        folder.shell(&format!("ulimit -v 2000000; HOTFUSE_THREADS=2 \"$CLI\" {verb} 'y = -x' x=x.npy"))
    };
    capped("run").fails(&["x.npy", "memory"]);
    capped("explain").ok();
}

#[test]
fn a_failed_run_leaves_the_output_file_as_it_was() {
    let folder = Folder::new();
    for (program, name, part) in [
        ("y = ones([2]) + ones([3])", "y.safetensors", "f32[3]"),
        ("a = 1; b = 2", "y.npy", "holds one tensor"),
        ("a = 1; b = ones([2], dtype=bf16)", "y.npz", "NumPy has no bf16"),
        ("y = 1", "y.txt", "must end in"),
    ] {
        folder.write(name, "precious");
        folder.hotfuse(&["run", program, "--out", name]).fails(&[part]);
        assert_eq!(folder.read(name), b"precious");
        std::fs::remove_file(folder.path(name)).unwrap();
    }
    folder.hotfuse(&["run", "y = 1", "--out", "nowhere/y.npy"]).fails(&["no folder `nowhere`"]);
    let left = std::fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(left.filter(|name| name != "cache").count(), 0);
}

#[cfg(target_os = "linux")]
fn has_unnamed_files(folder: &Folder) -> bool {
    use std::os::unix::fs::OpenOptionsExt;
    std::fs::File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder.path("")).is_ok()
}

#[cfg(all(unix, not(target_os = "linux")))]
fn has_unnamed_files(_: &Folder) -> bool {
    false
}

#[test]
#[cfg(unix)]
fn a_write_that_is_cut_off_leaves_the_output_file_as_it_was() {
    let folder = Folder::new();
    for name in NAMES {
        folder.write(name, "precious");
        let run = format!("ulimit -f 8; ulimit -c 0; \"$CLI\" run 'y = ones([100000])' --out {name}");
        let failed = folder.shell(&format!("trap '' XFSZ; {run}"));
        failed.fails(&[name, "too large"]);
        assert!(failed.err.starts_with("error: ") && failed.err.lines().count() == 1, "{}", failed.err);
        // Here the limit kills the process in the middle of its write.
        assert_eq!(folder.shell(&format!("{run}; kill -l $?")).ok(), "XFSZ\n");
        assert_eq!(folder.read(name), b"precious");
    }
    // Where a file system has no unnamed files, it is the next run that clears up.
    if !has_unnamed_files(&folder) {
        folder.hotfuse(&["run", "y = 1", "--out", NAMES[0]]).ok();
    }
    let left = std::fs::read_dir(folder.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(left.filter(|name| name != "cache").count(), NAMES.len());
}

#[test]
#[cfg(unix)]
fn an_output_file_keeps_its_links_and_permissions() {
    let folder = Folder::new();
    let script = "umask 022; echo old > real.npy; chmod 640 real.npy; ln -s real.npy link.npy
        \"$CLI\" run 'y = 1' --out link.npy >/dev/null && \"$CLI\" run 'y = 1' --out new.npy >/dev/null
        test -L link.npy && cmp real.npy new.npy && ls -l new.npy real.npy | cut -c1-10";
    assert_eq!(folder.shell(script).ok(), "-rw-r--r--\n-rw-r-----\n");
}
