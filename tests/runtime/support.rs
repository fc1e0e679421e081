//! Devices, data, comparisons and child processes for the tests.

use std::process::{Command, Output, Stdio};
use std::{any, env};

use hotfuse::{Arg, CacheDir, Config, Device, DeviceId, DynFunction, ErrorKind, Tensor, Tune};

/// Makes tests of functions of a [`DeviceId`]: one on the CPU and one on a GPU.
macro_rules! on_each_device {
    ($($test:ident),+ $(,)?) => {
        mod cpu {
            $(#[test]
            fn $test() {
                super::$test(hotfuse::DeviceId::Cpu)
            })+
        }

        mod needs_gpu {
            $(#[test]
            #[ignore = "needs a GPU"]
            fn $test() {
                super::$test(hotfuse::DeviceId::Cuda(0))
            })+
        }
    };
}

/// Settings that depend on no stored state.
pub fn config() -> Config {
    let mut config = Config::default();
    config.cache_dir = Some(CacheDir::Off);
    config.tune = Some(Tune::Off);
    config
}

pub fn open(id: DeviceId) -> Device {
    open_with(id, |_| {})
}

pub fn open_with(id: DeviceId, edit: impl FnOnce(&mut Config)) -> Device {
    let mut config = config();
    edit(&mut config);
    Device::open(id, &config).unwrap()
}

pub fn program(text: &str) -> DynFunction {
    DynFunction::parse(text).unwrap()
}

/// Multiples of 1/8 below 4 in size, whose sums are exact in any order.
pub fn values(count: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| f32::from(rng.i8(-31..32)) / 8.0).collect()
}

pub fn random(device: &Device, shape: &[usize], seed: u64) -> Tensor {
    Tensor::from_slice(device, &values(shape.iter().product(), seed), shape).unwrap()
}

pub fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.to_vec().unwrap()
}

pub fn args<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> Vec<Arg<'a>> {
    tensors.into_iter().map(Arg::from).collect()
}

/// The reference interpreter's outputs, on row-major copies of the inputs.
pub fn expected(function: &DynFunction, inputs: &[&Tensor]) -> Vec<Tensor> {
    let reference = Device::reference().unwrap();
    let copies: Vec<Tensor> = inputs.iter().map(|input| input.to_device(&reference).unwrap()).collect();
    function.call(&args(&copies)).unwrap()
}

/// Compares f32 tensors, allowing for a few roundings at the size of the largest value.
#[track_caller]
pub fn assert_close<'a>(actual: impl IntoIterator<Item = &'a Tensor>, expected: &[Tensor]) {
    let actual: Vec<&Tensor> = actual.into_iter().collect();
    assert_eq!(actual.len(), expected.len());
    for (output, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert_eq!(actual.shape(), expected.shape());
        let (actual, expected) = (floats(actual), floats(expected));
        let slack = 2e-5 * expected.iter().fold(0.0, |most: f32, value| most.max(value.abs()));
        for (index, (a, b)) in actual.iter().zip(&expected).enumerate() {
            assert!((a - b).abs() <= slack, "element {index} of output {output} is {a}, and should be {b}");
        }
    }
}

/// Calls a function, and compares with the reference.
#[track_caller]
pub fn check(function: &DynFunction, inputs: &[&Tensor]) -> Vec<Tensor> {
    let outputs = function.call(&args(inputs.iter().copied())).unwrap();
    assert_close(&outputs, &expected(function, inputs));
    outputs
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: hotfuse::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

const CHILD: &str = "RUNTIME_TEST_CHILD";

/// Lets a test run a part of itself in other processes.
///
/// In the test's own process it returns a maker of commands. Each starts the same test again, in which
/// this runs `body` with the command's argument and its events going to standard error, and exits.
pub fn children<F: FnOnce(&str)>(body: F) -> impl Fn(&str) -> Command {
    if let Ok(argument) = env::var(CHILD) {
        let events = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_ansi(false);
        tracing::subscriber::set_global_default(events.with_writer(std::io::stderr).finish()).unwrap();
        body(&argument);
        println!("{CHILD} is done");
        std::process::exit(0);
    }
    let test = any::type_name::<F>().split_once("::").unwrap().1.trim_end_matches("::{{closure}}");
    move |argument| {
        let mut command = Command::new(env::current_exe().unwrap());
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HOTFUSE_")) {
            command.env_remove(name);
        }
        command.args([test, "--exact", "--include-ignored", "--nocapture"]).env(CHILD, argument);
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }
}

/// The standard error of a child that ran to its end.
#[track_caller]
pub fn log_of(output: std::io::Result<Output>) -> String {
    let output = output.unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    let done = String::from_utf8_lossy(&output.stdout).contains(CHILD);
    assert!(output.status.success() && done, "the child ended with {}:\n{log}", output.status);
    log
}

/// Runs `work` in a forked child, which must neither panic nor hang. It is for the body of [`children`].
#[cfg(target_os = "linux")]
pub fn in_a_fork(work: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: this process runs no other test, and its child ends in `_exit`.
    unsafe {
        let forked = libc::fork();
        if forked == 0 {
            libc::alarm(30);
            libc::_exit(std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_err().into());
        }
        libc::waitpid(forked, &mut status, 0);
    }
    if status != 0 {
        eprintln!("a forked child ended with the status {status}");
        std::process::exit(1);
    }
}
