//! A problem with its memory, and what the reference says that it should leave there.

use std::fmt;

use hotfuse_ir::graph::NodeId;
use hotfuse_ir::problem::{Output, Overlap, Problem};
use hotfuse_ir::reference::{Array, evaluate};
use hotfuse_ir::target::Target;
use hotfuse_ir::{DType, Scalar};

use super::checks::Faults;
use super::graph::{INPUT_BOUND, Maker, Value};
use super::recipe::Recipe;
use super::{layout, sizes};
use crate::memory::{FAR, Memory, Region};

const MAX_OUTPUTS: usize = 5;

pub struct Case {
    problem: Problem,
    pub memory: Memory,
    /// The numbers that made it.
    pub recipe: Recipe,
    form: Form,
    outputs: Vec<Value>,
    expected: Vec<Array>,
    pub faults: Faults,
}

/// What makes different cases of one recipe.
#[derive(Clone, Copy, Default)]
struct Form {
    ending: Option<fn(&mut Maker)>,
    has_checks: bool,
    has_outer_size: bool,
    is_shifted: bool,
}

impl Case {
    pub fn new(recipe: &Recipe) -> Self {
        Self::of(recipe, Form::default())
    }

    /// With one of the [endings](super::endings).
    pub fn with_ending(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { ending: Some(Maker::end), ..Form::default() })
    }

    /// With a softmax, or one of its kin, at the end.
    pub fn with_softmax(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { ending: Some(Maker::end_in_softmax), ..Form::default() })
    }

    /// With [scans](super::scans) at the end.
    pub fn with_scan(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { ending: Some(Maker::end_in_scan), ..Form::default() })
    }

    /// With [puts and segments](super::puts) at the end.
    pub fn with_put(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { ending: Some(Maker::end_in_put), ..Form::default() })
    }

    /// The same, with puts whose order matters.
    pub fn with_put_in_turn(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { ending: Some(Maker::end_in_put_in_turn), ..Form::default() })
    }

    /// With puts that follow from reductions.
    pub fn with_joined_puts(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { ending: Some(Maker::end_in_joined_puts), ..Form::default() })
    }

    /// With a transpose beside its like at the end.
    pub fn with_transpose(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { ending: Some(Maker::end_in_transpose), ..Form::default() })
    }

    /// With narrow groups of columns.
    #[cfg(feature = "cpu")]
    pub fn with_groups(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { ending: Some(Maker::end_in_groups), ..Form::default() })
    }

    /// With reductions over rows and over their pieces.
    pub fn with_pieces(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { ending: Some(Maker::end_in_pieces), ..Form::default() })
    }

    /// With [checks](super::checks) among its steps.
    pub fn with_checks(recipe: &Recipe) -> Self {
        Self::of(recipe, Form { has_checks: true, ..Form::default() })
    }

    /// With an [outer size](super::sizes), and for some recipes an ending.
    pub fn with_outer_size(recipe: &Recipe) -> Self {
        let ending = recipe.steps().len().is_multiple_of(3).then_some(Maker::end as fn(&mut Maker));
        Self::of(recipe, Form { has_outer_size: true, ending, ..Form::default() })
    }

    /// The same values, with every tensor at another alignment.
    pub fn shifted(&self) -> Self {
        let mut shifted = Self::of(&self.recipe, Form { is_shifted: true, ..self.form });
        shifted.memory.far = self.memory.far;
        shifted
    }

    fn of(recipe: &Recipe, form: Form) -> Self {
        let mut steps = recipe.steps();
        let (mut maker, last) =
            (Maker { has_outer_size: form.has_outer_size, ..Maker::default() }, steps.len() - 1);
        for (number, draw) in steps.iter_mut().enumerate() {
            std::mem::swap(&mut maker.draw, draw);
            match number {
                0 => maker.begin(),
                _ if number < last => maker.step(),
                _ => {
                    if let Some(end) = form.ending {
                        end(&mut maker);
                    }
                    let case = Self::finish(maker, draw, form);
                    return Self { recipe: Recipe::taken(steps), ..case };
                }
            }
            if form.has_checks {
                maker.check_latest();
            }
            std::mem::swap(&mut maker.draw, draw);
        }
        unreachable!("a recipe has a first and a last step")
    }

    /// Chooses the outputs, and lays everything out.
    fn finish(maker: Maker, taken: &mut super::recipe::Draw, form: Form) -> Self {
        let Maker { mut graph, mut draw, mut inputs, params, values, kept, updates, declared, traps, .. } =
            maker;
        // Each step stands for one operation, so a sum that it rounds to a half type may be less exact.
        let steps = values.iter().map(|(value, _)| value).chain(&kept);
        graph.declare_results(steps.map(|value| value.node).chain(declared));
        let mut random = fastrand::Rng::with_seed(draw.below(1000));
        let with_specials = draw.one_in(6);
        let chosen =
            values.iter().rev().filter(|&&(_, used)| !used || draw.one_in(8)).map(|&(value, _)| value);
        let results: Vec<Value> = kept.into_iter().chain(chosen).take(MAX_OUTPUTS).collect();

        let mut outputs: Vec<Output> = Vec::new();
        // The input whose memory each output shares.
        let mut hosts: Vec<Option<usize>> = Vec::new();
        for result in &results {
            let node = &graph[result.node];
            let mut free = (0..inputs.len()).filter(|&input| !hosts.contains(&Some(input)));
            let updated = updates.iter().find(|update| update.0 == result.node).map(|update| update.1);
            let (host, overlap) = match if updated.is_some() { 8 } else { draw.below(12) } {
                0..=7 => (None, Overlap::None),
                8..=10 => {
                    let twin = free.find(|&input| {
                        let (other, layout) = (&graph[inputs[input].0], &inputs[input].1);
                        (other.dtype, &other.shape) == (node.dtype, &node.shape)
                            && updated.is_none_or(|updated| updated == input)
                            && !layout::repeats(&node.shape, layout)
                    });
                    (twin, twin.map_or(Overlap::None, Overlap::Input))
                }
                _ => (free.next(), Overlap::Other),
            };
            let layout = match overlap {
                Overlap::Input(input) => inputs[input].1.clone(),
                _ => layout::random(&mut draw, node.dtype, &node.shape, false),
            };
            hosts.push(host);
            outputs.push(Output { node: result.node, layout, overlap });
        }
        *taken = draw;
        if form.is_shifted {
            let mut random = random.clone();
            inputs
                .iter_mut()
                .for_each(|(node, layout)| layout::shift(layout, graph[*node].dtype, &mut random));
            for output in &mut outputs {
                match output.overlap {
                    Overlap::Input(input) => output.layout = inputs[input].1.clone(),
                    _ => layout::shift(&mut output.layout, graph[output.node].dtype, &mut random),
                }
            }
        }

        let mut memory =
            Memory { params, outputs: vec![Region::default(); outputs.len()], ..Memory::default() };
        let mut arrays = Vec::new();
        for (input, (node, layout)) in inputs.iter().enumerate() {
            let (start, node) = (memory.free(), &graph[*node]);
            let region = memory.place(node.dtype, &node.shape, layout);
            fill(&mut memory, &region, node.dtype, with_specials, &mut random);
            let addresses = region.addresses(node.dtype, &node.shape, layout);
            let elements = addresses.into_iter().map(|address| memory.read(address, node.dtype));
            arrays.push(Array::from_scalars(node.dtype, &node.shape, elements).unwrap());
            memory.inputs.push(region);
            if let Some(guest) = hosts.iter().position(|&host| host == Some(input)) {
                let node = &graph[outputs[guest].node];
                let region = Region::after(start, node.dtype, &node.shape, &outputs[guest].layout);
                memory.cover(&region);
                memory.outputs[guest] = region;
            }
        }
        for (number, output) in outputs.iter().enumerate().filter(|&(number, _)| hosts[number].is_none()) {
            memory.outputs[number] =
                memory.place(graph[output.node].dtype, &graph[output.node].shape, &output.layout);
        }
        let roots: Vec<NodeId> = outputs.iter().map(|output| output.node).collect();
        let expected = evaluate(&graph, &arrays, &memory.params, &roots).unwrap();
        let faults = Faults::new(traps, &graph, &arrays, &memory.params, &roots);
        let size = form.has_outer_size.then(|| graph[inputs[0].0].shape[0]);
        let problem =
            Problem { graph, inputs: inputs.into_iter().map(|(_, layout)| layout).collect(), outputs };
        let problem = size.map(|size| sizes::with_outer(&problem, size)).unwrap_or(problem);
        Self { problem, memory, recipe: Recipe::taken(Vec::new()), form, outputs: results, expected, faults }
    }

    /// The problem as a target sees it.
    pub fn problem(&self, target: &Target) -> Problem {
        let mut problem = self.problem.clone();
        // A CPU loads from any address, so a call does not tell the planner how its inputs are aligned.
        if matches!(target, Target::Cpu(_)) {
            problem.inputs.iter_mut().for_each(|layout| layout.misalignment = 0);
        }
        let layouts =
            problem.inputs.iter_mut().chain(problem.outputs.iter_mut().map(|output| &mut output.layout));
        for layout in layouts {
            layout.misalignment %= target.alignment();
            if let Some(stride) =
                layout.strides.iter_mut().max_by_key(|stride| stride.abs()).filter(|_| self.memory.far)
            {
                *stride += stride.signum() * FAR;
            }
        }
        problem
    }

    /// The values that depend on the order of sums, leaving out NaN, whose bits are unspecified.
    pub fn inexact_outputs(&self, after: &Memory) -> Vec<Scalar> {
        let inexact = (0..self.outputs.len()).filter(|&number| self.outputs[number].slack > 0.0);
        let values = inexact.flat_map(|number| {
            let dtype = self.expected[number].dtype();
            self.addresses(number).into_iter().map(move |address| after.read(address, dtype))
        });
        values.filter(|value| !value.to_f64().is_nan()).collect()
    }

    fn addresses(&self, output: usize) -> Vec<usize> {
        let (expected, layout) = (&self.expected[output], &self.problem.outputs[output].layout);
        self.memory.outputs[output].addresses(expected.dtype(), expected.shape(), layout)
    }

    /// Checks that the outputs and the fault are right, and that nothing else but scratch memory has changed.
    pub fn check(&self, after: &Memory) -> Result<(), String> {
        self.faults.check(after.fault.as_ref())?;
        let mut unchanged = self.memory.clone();
        for (number, (value, expected)) in self.outputs.iter().zip(&self.expected).enumerate() {
            let (dtype, addresses) = (expected.dtype(), self.addresses(number));
            for (i, (address, wanted)) in addresses.into_iter().zip(expected.scalars()).enumerate() {
                let got = after.read(address, dtype);
                if got != wanted && !is_close(got, wanted, value) {
                    return Err(format!(
                        "wrong value: element {i} of output {number} is {got:?}, not {wanted:?}"
                    ));
                }
                // A put in place leaves the other bools as they were, whatever bytes stand for true.
                if dtype != DType::Bool || after.bytes[address] != self.memory.bytes[address] {
                    unchanged.write(address, got);
                }
            }
        }
        match after.bytes.starts_with(&unchanged.bytes) {
            true => Ok(()),
            false => {
                Err("stray write: memory outside the outputs has changed, or a bool is not 0 or 1".into())
            }
        }
    }
}

fn is_close(got: Scalar, wanted: Scalar, value: &Value) -> bool {
    let (a, b) = (got.to_f64(), wanted.to_f64());
    let near = (value.loose_zero || value.slack > 0.0) && (a == b || (a - b).abs() <= value.slack);
    got.dtype().is_float() && (near || (a.is_nan() && b.is_nan()))
}

/// Fills a region, gaps included, with small integers, and perhaps a few values that are not finite.
fn fill(memory: &mut Memory, region: &Region, dtype: DType, with_specials: bool, random: &mut fastrand::Rng) {
    let size = dtype.bytes() as usize;
    let rarity = (region.bytes.len() / size / 3).max(8);
    for address in region.bytes.clone().step_by(size) {
        let value = match dtype {
            // Any byte but zero is true.
            DType::Bool => Scalar::int(DType::U8, [0, 0, 0, 1, 1, 2, 128][random.usize(..7)]),
            _ if dtype.is_float() && with_specials && random.usize(..rarity) == 0 => {
                Scalar::float(dtype, [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0][random.usize(..4)])
            }
            _ => Scalar::int(dtype, random.i64(-INPUT_BOUND..=INPUT_BOUND)),
        };
        memory.write(address, value);
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.problem.fmt(f)
    }
}
