//! A program with inputs and PyTorch's answers, in the format of `cases.jsonl`, and how to judge a device by it.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;

use hotfuse::{Arg, Config, DType, Device, DynFunction, Scalar, Tensor};
use serde_json::Value;

use crate::host::{Host, ulp};

/// How a case's tensors are passed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Dense,
    /// In random layouts.
    Scattered,
    /// Some of them as one example of a batch.
    Mapped,
}

pub struct Case {
    pub name: String,
    program: String,
    inputs: Vec<(String, Input)>,
    /// Absent if the program must be refused.
    outputs: Option<Vec<(String, Expected)>>,
}

enum Input {
    Tensor(Host),
    Scalar(Scalar),
}

struct Expected {
    /// PyTorch's own result, which is always accepted.
    pytorch: Host,
    /// For each element, the true value and how far from it a result may lie.
    bounds: Option<Vec<(f64, f64)>>,
    either_zero: bool,
}

fn float(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn scalar(value: &Value) -> Scalar {
    let whole = value.as_bool().map(Scalar::Bool).or(value.as_i64().map(Scalar::Int));
    whole.unwrap_or_else(|| Scalar::Float(float(value)))
}

pub fn tensor(json: &Value) -> Host {
    let shape: Vec<usize> = list(&json["shape"]).map(|extent| extent.as_u64().unwrap() as usize).collect();
    Host::from_scalars(
        DType::from_name(json["dtype"].as_str().unwrap()).unwrap(),
        &shape,
        list(&json["values"]).map(scalar),
    )
}

impl Case {
    pub fn parse(line: &str) -> Self {
        let json: Value = serde_json::from_str(line).unwrap();
        let input = |json: &Value| {
            json.get("scalar").map_or_else(|| Input::Tensor(tensor(json)), |x| Input::Scalar(scalar(x)))
        };
        let outputs = json["outputs"].as_object();
        Self {
            name: json["name"].as_str().unwrap().into(),
            program: json["program"].as_str().unwrap().into(),
            inputs: json["inputs"]
                .as_object()
                .unwrap()
                .iter()
                .map(|(name, x)| (name.clone(), input(x)))
                .collect(),
            outputs: outputs
                .map(|all| all.iter().map(|(name, y)| (name.clone(), Expected::parse(y, &json))).collect()),
        }
    }

    fn check(&self, device: &Device, way: Way, mut rng: fastrand::Rng) -> Result<(), String> {
        let results = DynFunction::parse(&self.program).and_then(|function| {
            let input = |name| &self.inputs.iter().find(|(other, _)| other == name).unwrap().1;
            let tensors: Vec<Option<Tensor>> = (function.input_names().iter())
                .map(|name| match input(name) {
                    Input::Tensor(host) if way == Way::Scattered => Some(host.scattered(device, &mut rng)),
                    Input::Tensor(host) => Some(host.to(device)),
                    Input::Scalar(_) => None,
                })
                .collect();
            let args: Vec<Arg> = (function.input_names().iter().zip(&tensors))
                .map(|(name, tensor)| match input(name) {
                    Input::Scalar(scalar) => (*scalar).into(),
                    Input::Tensor(_) => tensor.as_ref().unwrap().into(),
                })
                .collect();
            let mut mapped: Vec<_> = (0..args.len()).filter(|&number| tensors[number].is_some()).collect();
            if way != Way::Mapped || mapped.is_empty() {
                return Ok((function.on(device).call(&args)?, function));
            }
            rng.shuffle(&mut mapped);
            mapped.truncate(rng.usize(1..=mapped.len()));
            Ok((crate::vmap::as_second_example(&function, mapped).on(device).call(&args)?, function))
        });
        let results = results.and_then(|results| device.synchronize().map(|()| results));
        match (results, &self.outputs) {
            (Err(_), None) => Ok(()),
            (Ok(_), None) => Err("it ran, but PyTorch refuses it".into()),
            (Err(error), Some(_)) => Err(error.to_string()),
            (Ok((results, function)), Some(outputs)) => outputs.iter().try_for_each(|(name, expected)| {
                let number = function.output_names().iter().position(|other| other == name).unwrap();
                expected.check(&Host::of(&results[number])).map_err(|problem| format!("{name}{problem}"))
            }),
        }
    }

    fn describe(&self) -> String {
        let inputs = self.inputs.iter().map(|(name, input)| match input {
            Input::Tensor(host) => format!("{name}={}{:?}", host.dtype, host.shape),
            Input::Scalar(scalar) => format!("{name}={scalar}"),
        });
        format!("{}: `{}` {}", self.name, self.program, inputs.collect::<Vec<_>>().join(" "))
    }
}

impl Expected {
    fn parse(json: &Value, case: &Value) -> Self {
        let pytorch = tensor(json);
        // The oracle works out its own bounds. Those of `cases.jsonl` lie around PyTorch's values.
        if let Some(either_zero) = json["either_zero"].as_bool() {
            let bounds = json
                .get("truth")
                .map(|truth| list(truth).map(float).zip(list(&json["slack"]).map(float)).collect());
            return Self { pytorch, bounds, either_zero };
        }
        let inexact = pytorch.dtype.is_float() && case["exact"] != true;
        let ulps = if pytorch.dtype.bytes() == 2 { 1.0 } else { 4.0 };
        let mut extra = case["atol"].as_f64().unwrap_or(0.0);
        // The terms that a norm's gradient sums are as large as its input.
        if case["program"]
            .as_str()
            .is_some_and(|program| program.contains("_norm(") && program.contains("grad("))
        {
            extra += 4.0 * ulp(tensor(&case["inputs"]["x"]).floats()[0], pytorch.dtype);
        }
        let slack = |value| ulps * ulp(value, pytorch.dtype) + extra;
        let bounds =
            inexact.then(|| pytorch.floats().into_iter().map(|value| (value, slack(value))).collect());
        Self { pytorch, bounds, either_zero: inexact }
    }

    fn check(&self, got: &Host) -> Result<(), String> {
        let wanted = &self.pytorch;
        if (got.dtype, &got.shape) != (wanted.dtype, &wanted.shape) {
            return Err(format!(" is {}{:?}, not {}{:?}", got.dtype, got.shape, wanted.dtype, wanted.shape));
        }
        for (i, (value, pytorch)) in got.scalars().zip(wanted.scalars()).enumerate() {
            let bound = self.bounds.as_ref().map(|bounds| bounds[i]);
            let is_right = match (value, pytorch) {
                (Scalar::Float(value), Scalar::Float(pytorch)) => self.accepts(value, pytorch, bound),
                _ => value == pytorch,
            };
            if !is_right {
                let bound =
                    bound.map_or(String::new(), |(truth, slack)| format!(", truly {truth:?} ± {slack:.2e}"));
                return Err(format!("[{i}] is {value}; in PyTorch {pytorch}{bound}"));
            }
        }
        Ok(())
    }

    fn accepts(&self, value: f64, pytorch: f64, bound: Option<(f64, f64)>) -> bool {
        let same = |other: f64| value == other || (value.is_nan() && other.is_nan());
        if value == 0.0 && pytorch == 0.0 && !self.either_zero {
            let signed_like = |other: f64| value.is_sign_negative() == other.is_sign_negative();
            return signed_like(pytorch) || bound.is_some_and(|(truth, _)| signed_like(truth));
        }
        let rounded = |truth| Host::from_floats(self.pytorch.dtype, &[], [truth]).floats()[0];
        same(pytorch)
            || bound.is_some_and(|(truth, slack)| (value - truth).abs() <= slack || same(rounded(truth)))
    }
}

/// Checks every case, on all cores, and reports each one that fails.
pub fn check_all(device: &Device, cases: &[Case], way: Way) {
    assert!(!cases.is_empty());
    // A GPU hands a fault in data to whichever thread waits next, so the cases that may have one take turns on another device.
    let refusing = Mutex::new(Device::open(device.id(), &Config::default()).unwrap());
    let failures = crate::host::in_parallel(cases, |case| {
        // Seeded by the name, so that a case has the same layouts in a run of any size.
        let seed = case.name.bytes().fold(0_u64, |seed, byte| seed.wrapping_mul(131) ^ u64::from(byte));
        let check = || match case.outputs {
            Some(_) => case.check(device, way, fastrand::Rng::with_seed(seed)),
            None => case.check(&refusing.lock().unwrap(), way, fastrand::Rng::with_seed(seed)),
        };
        let outcome =
            panic::catch_unwind(AssertUnwindSafe(check)).unwrap_or_else(|_| Err("it panicked".into()));
        outcome.err().map(|problem| format!("{}\n    {problem}", case.describe()))
    });
    assert!(
        failures.is_empty(),
        "{} of {} cases failed:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}
