//! Checks a workload's result before it is timed, in two steps, since the reference is too slow at full size.
//!
//! The full result is compared with that of other generated code: the CPU's for a GPU, and 128-bit code for
//! a CPU. That other code is then compared with the reference interpreter, on smaller inputs.

use anyhow::{Context, Result, bail, ensure};
use hotfuse::{Config, DType, Device, DeviceId, DynFunction, Tensor, Tune, internal};
use hotfuse_ir::graph::{Collisions, Graph, Node, Op};
use hotfuse_ir::{self as ir, ScalarOp};

use super::{Inputs, choices};
use crate::inputs::Input;
use crate::{elements, threads};

pub struct Checker {
    /// The device that gives the second opinion, and what to call it.
    second: Device,
    called: &'static str,
}

impl Checker {
    pub fn new(device: &Device) -> Result<Self> {
        let mut config = Config::default();
        config.tune = Some(Tune::Off);
        let (id, called) = match device.id() {
            _ if !cfg!(feature = "cpu") => (DeviceId::Reference, "the reference"),
            DeviceId::Cpu => {
                config.cpu_vector = Some(128);
                (DeviceId::Cpu, "128-bit CPU code")
            }
            _ => (DeviceId::Cpu, "the CPU"),
        };
        Ok(Self { second: Device::open(id, &config)?, called })
    }

    pub(super) fn check(
        &self,
        program: &str,
        function: &DynFunction,
        inputs: &Inputs,
        outputs: &[Tensor],
    ) -> Result<()> {
        let (Self { second, called }, reference) = (self, &Device::reference()?);
        let (names, tolerances) = (function.output_names(), &tolerances(function, inputs)?);
        let run = |inputs: &Inputs, device: &Device| -> Result<Vec<Tensor>> {
            Ok(function.on(device).call(&Input::args(&inputs.make(device)?))?)
        };
        let expected = run(inputs, second).with_context(|| format!("cannot check against {called}"))?;
        let with_same_choices = |error| {
            let Some(expected) =
                choices::from_outputs(program, function, inputs, outputs, expected.clone(), second)
            else {
                return Err(error);
            };
            compare_all(names, tolerances, outputs, &expected)
        };
        compare_all(names, tolerances, outputs, &expected)
            .or_else(with_same_choices)
            .with_context(|| format!("the result differs from that of {called}"))?;
        let small = inputs.shrunk(|inputs| has_results(function, inputs, reference))?;
        compare_all(names, tolerances, &run(&small, second)?, &run(&small, reference)?)
            .with_context(|| format!("on smaller inputs, {called} differs from the reference"))
    }
}

/// Whether the program accepts these inputs, and has something to compare.
pub(super) fn has_results(function: &DynFunction, inputs: &Inputs, reference: &Device) -> bool {
    let prepared = inputs.specs().ok().and_then(|specs| function.prepare(reference, &specs).ok());
    prepared.is_some_and(|prepared| prepared.outputs().iter().all(|output| !output.shape().contains(&0)))
}

fn compare_all(names: &[String], tolerances: &[f64], found: &[Tensor], expected: &[Tensor]) -> Result<()> {
    for ((name, &tolerance), (found, expected)) in
        names.iter().zip(tolerances).zip(found.iter().zip(expected))
    {
        let dtype = expected.dtype();
        let is_alike = (found.dtype(), found.shape()) == (dtype, expected.shape());
        ensure!(
            is_alike,
            "`{name}` is {}{:?}, not {dtype}{:?}",
            found.dtype(),
            found.shape(),
            expected.shape()
        );
        // Outputs are dense, so two with equal strides compare as they lie, with no gather into row-major order.
        let flat = |tensor: &Tensor| match found.strides() == expected.strides() {
            true => tensor.as_strided([tensor.shape().iter().product()], [1], 0),
            false => Ok(tensor.clone()),
        };
        let (found, expected) = (flat(found)?, flat(expected)?);
        found
            .with_bytes(|found| expected.with_bytes(|expected| compare(dtype, tolerance, found, expected)))??
            .with_context(|| format!("`{name}`"))?;
    }
    Ok(())
}

/// The tolerance of each output: that of the coarsest dtype which it is rounded to anywhere on its way.
fn tolerances(function: &DynFunction, inputs: &Inputs) -> Result<Vec<f64>> {
    let problem = internal::problem(function, &inputs.specs()?)?;
    let graph = &problem.graph;
    let mut carried: Vec<f64> = Vec::with_capacity(graph.ids().len());
    for node in graph.ids().map(|id| &graph[id]) {
        let own = if rounds(graph, node) { tolerance(node.dtype) } else { 0.0 };
        let coarsest = node.operands.iter().map(|operand| carried[operand.index()]).fold(own, f64::max);
        carried.push(if node.dtype.is_float() { coarsest } else { 0.0 });
    }
    Ok(problem.outputs.iter().map(|output| carried[output.node.index()]).collect())
}

/// Whether a node makes new values, and does not only move, choose or widen those of its operands.
fn rounds(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::Apply(ScalarOp::Cast(to)) => graph[node.operands[0]].dtype.bytes() >= to.bytes(),
        Op::Apply(op) => op != ScalarOp::Select,
        Op::Put(ref put) => matches!(put.collisions, Collisions::Merge(ScalarOp::Add | ScalarOp::Mul)),
        Op::Reduce(..) | Op::Scan(..) | Op::Fold(_) | Op::Segment(_) => true,
        _ => false,
    }
}

/// The allowed difference, as a part of an element's size plus the tensor's spread. It covers a sum in
/// another order, and a few roundings to half precision that fall the other way.
fn tolerance(dtype: ir::DType) -> f64 {
    match dtype {
        ir::DType::F64 => 1e-10,
        ir::DType::F32 => 1e-4,
        _ => dtype.float_format().map_or(0.0, |format| 4.0 * format.epsilon),
    }
}

/// The standard deviation of a sample of the finite elements.
fn spread(dtype: DType, bytes: &[u8]) -> f64 {
    let elements = bytes.chunks_exact(dtype.bytes());
    let step = (elements.len() / 4093) | 1;
    let sample: Vec<_> = elements
        .step_by(step)
        .map(|element| elements::read(dtype, element))
        .filter(|value| value.is_finite())
        .collect();
    let count = sample.len().max(1) as f64;
    let mean = sample.iter().sum::<f64>() / count;
    (sample.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt()
}

fn compare(dtype: DType, tolerance: f64, found: &[u8], expected: &[u8]) -> Result<()> {
    /// Equal runs of this many bytes are passed over without being decoded.
    const RUN: usize = 64;
    let (size, spread) = (dtype.bytes(), spread(dtype, expected));
    let differs = |&at: &usize| {
        let (a, b) = (elements::read(dtype, &found[at..]), elements::read(dtype, &expected[at..]));
        if !dtype.is_float() {
            return found[at..at + size] != expected[at..at + size];
        }
        let is_close = match size {
            // The rounding to a float of one byte may fall the other way.
            1 => a.is_finite() && b.is_finite() && found[at].abs_diff(expected[at]) == 1,
            _ => b.is_finite() && (a - b).abs() <= tolerance * (b.abs() + spread),
        };
        !(a == b || is_close || (a.is_nan() && b.is_nan()))
    };
    let search = |start: usize, end: usize| {
        let runs = (start..end).step_by(RUN).map(|run| run..end.min(run + RUN));
        let unequal = runs.filter(|run| found[run.clone()] != expected[run.clone()]);
        let mut wrong = unequal.flat_map(|run| run.step_by(size)).filter(differs);
        wrong.next().map(|first| (first, 1 + wrong.count()))
    };
    let share = threads::share(found.len(), RUN);
    let parts =
        threads::map((0..found.len()).step_by(share), |start| search(start, found.len().min(start + share)))?;
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let Some(&(at, _)) = parts.first() else { return Ok(()) };
    bail!(
        "{} of {} elements are wrong; the first, number {}, is {} and not {}",
        parts.iter().map(|(_, count)| count).sum::<usize>(),
        found.len() / size,
        at / size,
        elements::show(dtype, &found[at..]),
        elements::show(dtype, &expected[at..]),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(dtype: DType, values: impl Iterator<Item = f64>) -> Vec<u8> {
        values
            .flat_map(|value| {
                let mut element = vec![0; dtype.bytes()];
                elements::write(dtype, value, &mut element);
                element
            })
            .collect()
    }

    #[test]
    fn one_wrong_element_fails_the_check_wherever_it_lies() {
        for &dtype in DType::ALL {
            let values = |wrong: usize| (0..1001).map(move |at| f64::from((at % 2 == 0) != (at == wrong)));
            let expected = bytes(dtype, values(usize::MAX));
            let coarsest = tolerance(ir::DType::BF16);
            compare(dtype, coarsest, &expected, &expected).unwrap();
            for wrong in [0, 499, 1000] {
                let error = compare(dtype, coarsest, &bytes(dtype, values(wrong)), &expected)
                    .unwrap_err()
                    .to_string();
                assert!(
                    error.starts_with(&format!("1 of 1001 elements are wrong; the first, number {wrong},"))
                );
            }
        }
    }

    #[test]
    fn an_output_is_held_to_the_coarsest_rounding_on_its_way_and_not_to_its_inputs() {
        let file = "[a]
            program = 'a = gelu(x) * w; b = sum(tril(x) * w); c = cast(exp(w), f64); d = exp(cast(x, f64)); e = x[0]'
            inputs = { x = 'bf16[4,4]', w = 'f32[4]' }";
        let (function, inputs) = super::super::parse(file).unwrap()[0].program().unwrap();
        assert_eq!(tolerances(&function, &inputs).unwrap(), [1.0 / 32.0, 1e-4, 1e-4, 1e-10, 0.0]);
    }

    #[test]
    fn a_position_may_follow_a_near_tie_among_the_outputs_but_nothing_else() {
        let file = "[a]
            program = 'y = x * 0.0 + 1.0 / 3; i = argmax(y, 0)'
            inputs = { x = 'f32[3]' }";
        let (workload, device) = (&super::super::parse(file).unwrap()[0], &Device::reference().unwrap());
        let ((function, inputs), third) = (workload.program().unwrap(), 1.0_f32 / 3.0);
        let passes = |middle: f32, position: i64| {
            let y = Tensor::from_slice(device, &[third, middle, third], [3]).unwrap();
            let outputs = [y, Tensor::from_slice(device, &[position], [0; 0]).unwrap()];
            Checker::new(device).unwrap().check(&workload.entry.program, &function, &inputs, &outputs).is_ok()
        };
        assert!(passes(third, 0) && passes(third.next_up(), 1));
        assert!(!passes(third, 1) && !passes(third.next_up(), 2) && !passes(0.5, 1));
    }

    #[test]
    fn rounding_passes_but_a_stray_nan_or_infinity_does_not() {
        let passes = |found: f64, expected: f64| {
            let [found, expected] =
                [found, expected].map(|value| bytes(DType::F32, [value, 1.0].into_iter()));
            compare(DType::F32, tolerance(ir::DType::F32), &found, &expected).is_ok()
        };
        assert!(passes(3.000_001, 3.0) && passes(-f64::NAN, f64::NAN) && passes(-0.0, 0.0));
        assert!(!passes(3.01, 3.0));
        for special in [f64::NAN, f64::INFINITY] {
            assert!(!passes(special, 3.0) && !passes(3.0, special));
        }
    }
}
