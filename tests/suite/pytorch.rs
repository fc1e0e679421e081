//! Agreement with PyTorch: on recorded cases, and on those that the scripts in `oracle/` make.
//!
//! `HOTFUSE_TEST_SCALE=20` multiplies the number of cases. `HOTFUSE_TEST_CASES=FILE` takes the random
//! ones from a file, such as a few lines of the output of `python -m oracle random 1`.

use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use hotfuse::Device;
use hotfuse::internal::Operation;

use crate::case::{Case, Way, check_all};

macro_rules! scripts {
    ($($name:literal),+) => {
        [$(($name, include_str!(concat!("oracle/", $name)))),+]
    };
}

/// How many times the usual number of cases to run.
pub fn scale() -> usize {
    env::var("HOTFUSE_TEST_SCALE").map_or(1, |scale| scale.parse().expect("HOTFUSE_TEST_SCALE is a count"))
}

/// The lines that one of the oracle's generators prints.
pub fn ask_oracle(generator: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let package = folder.path().join("oracle");
    fs::create_dir_all(package.join("random_cases")).unwrap();
    let scripts = scripts![
        "__init__.py",
        "__main__.py",
        "answers.py",
        "terms.py",
        "random_cases/__init__.py",
        "random_cases/draw.py",
        "random_cases/elementwise.py",
        "random_cases/indices.py",
        "random_cases/lines.py",
        "random_cases/losses.py",
        "random_cases/views.py",
        "opinfo_cases.py",
        "range_cases.py",
        "ulps_cases.py"
    ];
    for (name, text) in scripts {
        fs::write(package.join(name), text).unwrap();
    }
    let output = Command::new("python")
        .args(["-m", "oracle", generator, &scale().to_string()])
        .env("PYTHONPATH", folder.path())
        .output()
        .expect("`python`, with PyTorch, is on the PATH");
    assert!(output.status.success(), "the oracle failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn parse(lines: &str) -> Vec<Case> {
    lines.lines().map(Case::parse).collect()
}

static RANDOM: LazyLock<Vec<Case>> = LazyLock::new(|| match env::var("HOTFUSE_TEST_CASES") {
    Ok(path) => parse(&fs::read_to_string(path).unwrap()),
    Err(_) => parse(&ask_oracle("random")),
});

static OPINFO: LazyLock<Vec<Case>> = LazyLock::new(|| parse(&ask_oracle("opinfo")));

static RANGE: LazyLock<Vec<Case>> = LazyLock::new(|| parse(&ask_oracle("range")));

fn recorded_cases_pass(device: &Device) {
    check_all(device, &parse(include_str!("../data/cases.jsonl")), Way::Dense);
}

fn recorded_cases_pass_in_any_layout(device: &Device) {
    check_all(device, &parse(include_str!("../data/cases.jsonl")), Way::Scattered);
}

fn recorded_cases_pass_as_one_example_of_a_batch(device: &Device) {
    check_all(device, &parse(include_str!("../data/cases.jsonl")), Way::Mapped);
}

on_each_device!(
    recorded_cases_pass,
    recorded_cases_pass_in_any_layout,
    recorded_cases_pass_as_one_example_of_a_batch
);

mod needs_python {
    use super::*;

    fn random_calls_agree_forward_and_backward(device: &Device) {
        check_all(device, &RANDOM, Way::Scattered);
    }

    fn pytorchs_own_samples_agree(device: &Device) {
        check_all(device, &OPINFO, Way::Dense);
    }

    fn the_ends_of_each_range_agree(device: &Device) {
        check_all(device, &RANGE, Way::Dense);
    }

    on_each_device!(
        #[ignore = "needs Python with PyTorch"]
        random_calls_agree_forward_and_backward,
        pytorchs_own_samples_agree,
        the_ends_of_each_range_agree
    );

    #[test]
    #[ignore = "needs Python with PyTorch"]
    fn random_calls_agree_as_one_example_of_a_batch() {
        check_all(&Device::reference().unwrap(), &RANDOM, Way::Mapped);
    }

    #[test]
    #[ignore = "needs Python with PyTorch"]
    fn the_random_calls_cover_every_operation() {
        let is_covered = |name| RANDOM.iter().any(|case| case.name.split('/').next() == Some(name));
        let missing: Vec<_> =
            Operation::all().map(Operation::name).filter(|&name| !is_covered(name)).collect();
        // Every case with a float input calls `grad`, and PyTorch draws other numbers.
        let elsewhere =
            "rand randn randint rand_like randn_like randint_like bernoulli dropout stochastic_round grad";
        assert_eq!(missing.join(" "), elsewhere);
    }
}
