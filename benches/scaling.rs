//! How a whole `hotfuse run` on one CPU thread grows with its job: each case at a usual size and at ten times that.
//! Growth in step with the job is a ratio of about 10 or less. Times are user plus system time, the best of three.
//!
//! `cargo bench --bench scaling -- file` runs the cases with `file` in their names. `CLI` in the environment names
//! another build of the command to measure.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use zip::write::{SimpleFileOptions, ZipWriter};

/// A name, the usual size, and what gives the program and the other arguments for a size.
type Case = (&'static str, usize, fn(usize) -> Result<(String, String)>);

const SMALL: &str = "x=f32[96,160]";

const CASES: [Case; 19] = [
    ("Operations in a chain", 200, |n| Ok((chain(n) + "y = _t", SMALL.into()))),
    ("Operations under a gradient", 100, |n| Ok((chain(n) + "dx = grad(_t, [x], x)", SMALL.into()))),
    ("Row reductions", 100, |n| {
        Ok((format!("y = x\n{}", "y = y - mean(y, 1, True)\n".repeat(n)), SMALL.into()))
    }),
    ("Outputs", 50, |n| Ok((each(n, "y# = x * #.5", "\n"), SMALL.into()))),
    ("Parts of a `cat`", 50, |n| Ok((format!("y = cat([{}])", each(n, "x * #", ", ")), SMALL.into()))),
    ("Pieces of a `split` under a gradient", 50, |n| {
        let program = format!("_p = split(x, 96); dx = grad({}, [x], 1.0)", each(n, "_p[#] * #", " + "));
        Ok((program, format!("x=f32[{},160]", 96 * n)))
    }),
    ("Levels of nesting", 10, |n| Ok((format!("y = {}x{}", "tanh(".repeat(n), ")".repeat(n)), SMALL.into()))),
    ("Taps of an average pool", 100, |n| Ok((format!("y = avg_pool1d(x, {n}, 1)"), "x=f32[8,50000]".into()))),
    ("Taps of a max pool under a gradient", 100, |n| {
        Ok((format!("dx = grad(sum(max_pool1d(x, {n}, 1)), [x])"), "x=f32[4,50000]".into()))
    }),
    ("Elements, elementwise", 4_000_000, |n| Ok(("y = gelu(x) * 2".into(), input(n, "x.npy")?))),
    ("Elements, softmax", 4_000_000, |n| Ok(("y = softmax(x, -1)".into(), input(n, "x.npy")?))),
    ("Elements of an input file, .npy", 4_000_000, |n| reading(input(n, "x.npy")?)),
    ("Elements of an input file, .npy in Fortran order", 4_000_000, |n| reading(column_major(n)?)),
    ("Elements of an input file, .npz", 4_000_000, |n| reading(input(n, "x.npz")?)),
    ("Elements of an input file, compressed .npz", 1_000_000, |n| reading(compressed(n)?)),
    ("Elements of an input file, .safetensors", 4_000_000, |n| reading(input(n, "x.safetensors")?)),
    ("Elements of an output file, .npy", 4_000_000, |n| Ok(writing(n, "x.npy"))),
    ("Elements of an output file, .npz", 4_000_000, |n| Ok(writing(n, "x.npz"))),
    ("Elements of an output file, .safetensors", 4_000_000, |n| Ok(writing(n, "x.safetensors"))),
];

/// `count` copies of `text`, with `#` as the number of each.
fn each(count: usize, text: &str, between: &str) -> String {
    (0..count).map(|at| text.replace('#', &at.to_string())).collect::<Vec<_>>().join(between)
}

fn chain(operations: usize) -> String {
    format!("_t = x\n{}\n", each(operations / 2, "_t = tanh(_t) * 1.#", "\n"))
}

fn reading(input: String) -> Result<(String, String)> {
    Ok(("y = sum(x)".into(), input))
}

fn writing(elements: usize, name: &str) -> (String, String) {
    (format!("x = reshape(arange({elements}) % 1009 * 0.01, [-1, 1000])"), format!("--out {name}"))
}

/// Writes a file of this many elements, and gives the argument that reads it.
fn input(elements: usize, name: &str) -> Result<String> {
    run(&writing(elements, name))?;
    Ok(format!("x={name}"))
}

fn column_major(elements: usize) -> Result<String> {
    let argument = input(elements, "x.npy")?;
    let mut file = File::options().read(true).write(true).open("x.npy")?;
    let mut header = [0; 64];
    file.read_exact(&mut header)?;
    let flag = header.windows(5).position(|word| word == b"False").context("the header has no order")?;
    file.seek(SeekFrom::Start(flag as u64))?;
    file.write_all(b"True ")?;
    Ok(argument)
}

fn compressed(elements: usize) -> Result<String> {
    input(elements, "x.npy")?;
    let mut archive = ZipWriter::new(File::create("x.npz")?);
    archive.start_file("x.npy", SimpleFileOptions::default().compression_level(Some(1)))?;
    io::copy(&mut File::open("x.npy")?, &mut archive)?;
    archive.finish()?;
    Ok("x.npz".into())
}

#[derive(Clone, Copy)]
struct Cost {
    milliseconds: f64,
    megabytes: f64,
}

fn run((program, arguments): &(String, String)) -> Result<Cost> {
    fs::write("program.py", program)?;
    let child = Command::new(std::env::var_os("CLI").unwrap_or(env!("CARGO_BIN_EXE_hotfuse").into()))
        .args(["run", "@program.py", "--device", "cpu"])
        .args(arguments.split(' '))
        .envs([("HOTFUSE_THREADS", "1"), ("HOTFUSE_CACHE_DIR", "off")])
        .stdout(Stdio::null())
        .spawn()?;
    wait_for(child.id())
}

#[cfg(target_os = "linux")]
fn wait_for(process: u32) -> Result<Cost> {
    // SAFETY: a `rusage` is plain numbers, and `wait4` writes only to the two places that it is given.
    let (waited, status, usage) = unsafe {
        let (mut status, mut usage) = (0, std::mem::zeroed::<libc::rusage>());
        (libc::wait4(process.cast_signed(), &mut status, 0, &mut usage), status, usage)
    };
    ensure!(waited > 0 && status == 0, "the command failed");
    let milliseconds = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    Ok(Cost {
        milliseconds: milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime),
        megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6,
    })
}

#[cfg(not(target_os = "linux"))]
fn wait_for(_: u32) -> Result<Cost> {
    anyhow::bail!("this benchmark needs Linux")
}

fn best(job: &(String, String)) -> Result<Cost> {
    let costs = [run(job)?, run(job)?, run(job)?];
    Ok(costs.into_iter().fold(costs[0], |a, b| if b.milliseconds < a.milliseconds { b } else { a }))
}

fn main() -> Result<()> {
    let (flag, wanted): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word == "--bench");
    // `cargo test --all-targets` runs this too, without that flag and without optimisation.
    if flag.is_empty() {
        return Ok(());
    }
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    std::env::set_current_dir(&folder)?;
    println!("| What grows | Usual size | ms | ms at 10× | Ratio | Peak MB | Peak MB at 10× |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (name, size, job) in CASES.iter().filter(|case| wanted.iter().all(|part| case.0.contains(part))) {
        let (usual, large) = (best(&job(*size)?)?, best(&job(size * 10)?)?);
        println!(
            "| {name} | {size} | {:.0} | {:.0} | {:.1} | {:.0} | {:.0} |",
            usual.milliseconds,
            large.milliseconds,
            large.milliseconds / usual.milliseconds,
            usual.megabytes,
            large.megabytes,
        );
    }
    Ok(())
}
