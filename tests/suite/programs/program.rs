//! One random program, which is evaluated on the reference a statement at a time as it is written.

use std::collections::BTreeSet;

use fastrand::Rng;
use hotfuse::{Arg, DType, Device, DynFunction, Result, Spec, Tensor, internal};
use hotfuse_ir::Scalar;
use hotfuse_ir::graph::{Graph, Op};

use super::forms::{ELEMENTWISE, Kind, REDUCTIONS, VIEWS, WINDOWS};

const FLOATS: [DType; 8] = {
    use DType::*;
    [F32, F32, F32, F64, F64, F64, F16, BF16]
};
const EXTENTS: [usize; 24] =
    [1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 31, 32, 48, 64, 100, 129, 256, 768, 1031, 4096];
/// Larger values would overflow f16 in a gradient, and would blunt the tolerances.
const LARGEST: f64 = 2000.0;

/// A named tensor of the program.
struct Value {
    name: String,
    /// As the reference has it.
    tensor: Tensor,
    numbers: Vec<f64>,
    /// For an input, the memory that it is a view of, with its strides and offset.
    storage: Option<(Vec<u8>, Vec<isize>, usize)>,
    /// The values that it is computed from, directly or not.
    ancestors: BTreeSet<usize>,
    exact: bool,
    /// The size of the terms whose rounding errors it may carry.
    scale: f64,
    tolerance: f64,
    is_output: bool,
}

pub struct Program {
    random: Rng,
    reference: Device,
    values: Vec<Value>,
    statements: Vec<String>,
    budget: usize,
    supplies_outputs: bool,
    /// The forms that went into it.
    pub forms: Vec<&'static str>,
}

impl Program {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let budget = [200, 200, 1000, 1000, 1000, 5000, 20_000][random.usize(..7)];
        let (reference, supplies_outputs) = (Device::reference().unwrap(), random.bool());
        let mut program = Self {
            random,
            reference,
            values: vec![],
            statements: vec![],
            budget,
            supplies_outputs,
            forms: vec![],
        };
        let mut shape: Vec<usize> = Vec::new();
        for left in (0..program.pick(&[1, 2, 2, 2, 3, 3, 3, 4, 4, 5])).rev() {
            let room = (budget / shape.iter().product::<usize>()) >> left;
            let extent = program.pick(&EXTENTS[..EXTENTS.partition_point(|&extent| extent <= room.max(1))]);
            shape.insert(program.random.usize(..=shape.len()), extent);
        }
        let dtype = program.pick(&FLOATS);
        program.input(dtype, &shape);
        let length = program.random.usize(2..=8);
        for _ in 0..10 * length {
            let (done, values) = (program.statements.len(), program.values.len());
            if done == length {
                break;
            }
            let differentiate =
                done > 0 && program.random.usize(..8) < if done + 1 == length { 4 } else { 1 };
            if (if differentiate { program.gradient() } else { program.operation() }).is_none() {
                program.values.truncate(values);
            }
        }
        program
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())]
    }

    /// A new input of multiples of a quarter, which is often a view of a larger tensor.
    fn input(&mut self, dtype: DType, shape: &[usize]) -> usize {
        let (mut order, strided): (Vec<usize>, _) =
            ((0..shape.len()).rev().collect(), self.random.usize(..4) == 0);
        if self.random.usize(..4) == 0 {
            self.random.shuffle(&mut order);
        }
        let (mut strides, mut len) = (vec![0; shape.len()], 1);
        for axis in order {
            let (step, gap) =
                if strided { self.pick(&[(1, 0), (1, 0), (1, 1), (2, 0), (0, 0)]) } else { (1, 0) };
            strides[axis] = (len * step) as isize;
            len *= (shape[axis] * step + gap).max(1);
        }
        let (offset, stored) = (
            if strided || self.random.usize(..8) == 0 { self.random.usize(..8) } else { 0 },
            ir_dtype(dtype),
        );
        let values =
            (0..offset + len).map(|_| Scalar::float(stored, f64::from(self.random.i32(-12..=12)) / 4.0));
        let bytes =
            values.flat_map(|value| value.bits().to_le_bytes().into_iter().take(stored.bytes() as usize));
        let storage = (bytes.collect(), strides, offset);
        let tensor = view(&self.reference, dtype, shape, &storage);
        self.values.push(Value {
            name: format!("x{}", self.values.len()),
            numbers: numbers(&tensor),
            tensor,
            storage: Some(storage),
            ancestors: BTreeSet::new(),
            exact: true,
            scale: 3.0,
            tolerance: 0.0,
            is_output: false,
        });
        self.values.len() - 1
    }

    /// A value to go on from, which is usually the latest result.
    fn recent(&mut self) -> usize {
        let results: Vec<usize> =
            (0..self.values.len()).filter(|&i| i == 0 || self.values[i].storage.is_none()).collect();
        if self.random.usize(..4) == 0 { self.pick(&results) } else { results[results.len() - 1] }
    }

    fn partner(&mut self, x: usize) -> usize {
        let (shape, dtype) = (self.values[x].tensor.shape().to_vec(), self.values[x].tensor.dtype());
        let earlier = self.random.usize(..self.values.len());
        let fits = self.values[earlier]
            .tensor
            .shape()
            .iter()
            .rev()
            .zip(shape.iter().rev())
            .all(|(&a, &b)| a == b || a == 1);
        match self.random.usize(..4) {
            0 | 1 if fits => earlier,
            2 => self.input(dtype, &shape),
            _ => {
                let kept = &shape[self.random.usize(..=shape.len() / 2)..];
                let part: Vec<usize> =
                    kept.iter().map(|&extent| if self.random.bool() { extent } else { 1 }).collect();
                self.input(dtype, &part)
            }
        }
    }

    /// What stands for a placeholder of a form.
    fn fill(&mut self, letter: char, operands: &mut Vec<usize>) -> Option<String> {
        let x = &self.values[operands[0]];
        let (mut shape, dtype, name) = (x.tensor.shape().to_vec(), x.tensor.dtype(), x.name.clone());
        let mut axes: Vec<usize> = (0..shape.len()).collect();
        self.random.shuffle(&mut axes);
        let operand = match letter {
            'y' | 'z' => self.partner(operands[0]),
            'c' => self.input(dtype, &[*shape.get(1)?]),
            'w' => self.input(dtype, &[*shape.last()?]),
            'n' => self.input(dtype, &shape),
            'm' => {
                shape.insert(0, self.pick(&[2, 5, 17]));
                self.input(dtype, &shape)
            }
            'x' => return Some(name),
            'd' if self.random.bool() => return Some("-1".into()),
            'd' | 'e' => return axes.first().map(usize::to_string),
            'D' => return Some(format!("{:?}", axes.get(..self.random.usize(1..=axes.len().max(1)))?)),
            'P' => return Some(format!("{axes:?}")),
            'S' => {
                let (from, to) = (*axes.first()?, self.random.usize(..=shape.len()));
                let divisors: Vec<usize> =
                    (1..=shape[from]).filter(|&d| shape[from].is_multiple_of(d)).collect();
                let factor = *divisors.get(self.random.usize(..divisors.len().max(1)))?;
                shape[from] /= factor;
                match shape.get_mut(to) {
                    Some(extent) => *extent *= factor,
                    None => shape.push(factor),
                }
                return Some(format!("{shape:?}"));
            }
            'k' => return Some(self.random.usize(1..=4).to_string()),
            's' => return Some(self.random.usize(1..=3).to_string()),
            'o' => return Some(self.random.usize(0..=1).to_string()),
            'i' => return Some(self.random.i32(-2..=2).to_string()),
            'b' => return Some(self.pick(&["False", "True"]).into()),
            't' => return Some(self.pick(&FLOATS).to_string()),
            'N' => return Some(shape.len().saturating_sub(self.random.usize(1..=2)).clamp(1, 3).to_string()),
            _ => unreachable!("no form has ${letter}"),
        };
        operands.push(operand);
        Some(self.values[operand].name.clone())
    }

    fn operation(&mut self) -> Option<()> {
        let group = self.pick(&[VIEWS, VIEWS, ELEMENTWISE, ELEMENTWISE, REDUCTIONS, REDUCTIONS, WINDOWS]);
        let (kind, form) = self.pick(group);
        let mut operands = vec![self.recent()];
        let mut pieces = form.split('$');
        let mut expression = pieces.next()?.to_owned();
        for piece in pieces {
            expression += &self.fill(piece.chars().next()?, &mut operands)?;
            expression += &piece[1..];
        }
        let inexact = || operands.iter().map(|&i| &self.values[i]).filter(|value| !value.exact);
        // One step of a half type is so coarse that what follows it could not be judged.
        if inexact().any(|value| kind == Kind::Kinked || ir_dtype(value.tensor.dtype()).is_half()) {
            return None;
        }
        let terms = &self.values[operands[0]].numbers;
        let short = terms.iter().all(|term| (term * 64.0).fract() == 0.0)
            && terms.iter().map(|term| term.abs()).sum::<f64>() < 2e5;
        let exact = inexact().count() == 0 && kind != Kind::Smooth && (kind != Kind::Sum || short);
        let statement = format!("v{} = {expression}", self.values.len());
        let result = self.run(&statement, &self.reference).ok()?.remove(0).1;
        self.add(result, &operands, exact, false)?;
        self.statements.push(statement);
        self.forms.push(form);
        Some(())
    }

    fn gradient(&mut self) -> Option<()> {
        let y = self.recent();
        let mut sources: Vec<usize> = self.values[y].ancestors.iter().copied().collect();
        self.random.shuffle(&mut sources);
        sources.truncate(self.random.usize(1..=3));
        let tensor = self.values[y].tensor.clone();
        let seed = self.input(tensor.dtype(), tensor.shape());
        let names: Vec<String> = (0..sources.len()).map(|i| format!("v{}", self.values.len() + i)).collect();
        let sources: Vec<&str> = sources.iter().map(|&source| &self.values[source].name[..]).collect();
        let [y_name, seed_name] = [y, seed].map(|i| &self.values[i].name);
        let statement =
            format!("{}, = grad({y_name}, [{}], {seed_name})", names.join(", "), sources.join(", "));
        let text = self.with_temporaries(&format!("{}\n{statement}", self.statements.join("\n")), |_| true);
        for (_, result) in self.run(&text, &self.reference).ok()? {
            self.add(result, &[y, seed], false, true)?;
        }
        self.statements.push(statement);
        Some(())
    }

    fn add(&mut self, tensor: Tensor, operands: &[usize], exact: bool, is_gradient: bool) -> Option<()> {
        let numbers = numbers(&tensor);
        if numbers.len() > 2 * self.budget || !numbers.iter().all(|number| number.abs() <= LARGEST) {
            return None;
        }
        let ancestors: BTreeSet<usize> =
            operands.iter().flat_map(|&i| self.values[i].ancestors.iter().copied().chain([i])).collect();
        // A gradient runs back through every ancestor, and may sum over any of them.
        let causes: Vec<&Value> = (ancestors.iter())
            .filter(|i| is_gradient || operands.contains(i))
            .map(|&i| &self.values[i])
            .collect();
        let terms =
            causes.iter().map(|cause| cause.numbers.len()).max()? as f64 / numbers.len().max(1) as f64;
        let largest = numbers.iter().fold(1.0, |largest: f64, number| largest.max(number.abs()));
        let inherited = causes.iter().map(|cause| cause.scale).fold(0.0, f64::max);
        let scale = if exact { largest } else { largest.max(inherited * terms.max(1.0)) };
        let epsilon = |value: &Tensor| match value.dtype() {
            DType::F16 => 2e-3,
            DType::BF16 => 16e-3,
            DType::F64 => 1e-13,
            _ => 1e-5,
        };
        let coarsest = causes.iter().map(|cause| epsilon(&cause.tensor)).fold(epsilon(&tensor), f64::max);
        let carried =
            operands.iter().map(|&i| self.values[i].tolerance / self.values[i].scale).fold(0.0, f64::max);
        let tolerance = if exact { 0.0 } else { coarsest.max(carried) * scale };
        operands.iter().for_each(|&i| self.values[i].is_output &= self.random.usize(..5) == 0);
        let name = format!("v{}", self.values.len());
        self.values.push(Value {
            name,
            tensor,
            numbers,
            storage: None,
            ancestors,
            exact,
            scale,
            tolerance,
            is_output: true,
        });
        Some(())
    }

    /// The text with an underscore before the names of some results.
    fn with_temporaries(&self, text: &str, hide: impl Fn(&Value) -> bool) -> String {
        let word = |word: &str| {
            let name = word.trim_end_matches(|c: char| !c.is_alphanumeric());
            let hidden =
                self.values.iter().any(|value| value.name == name && value.storage.is_none() && hide(value));
            format!("{}{word}", if hidden { "_" } else { "" })
        };
        text.split_inclusive(|c: char| !c.is_alphanumeric()).map(word).collect()
    }

    fn named(&self, name: &str) -> &Value {
        self.values.iter().find(|value| value.name == name).unwrap()
    }

    fn inputs(&self, function: &DynFunction, device: &Device) -> Vec<Tensor> {
        let tensor = |name: &String| match self.named(name) {
            Value { storage: Some(storage), tensor, .. } => {
                view(device, tensor.dtype(), tensor.shape(), storage)
            }
            value => value.tensor.clone(),
        };
        function.input_names().iter().map(tensor).collect()
    }

    fn run(&self, text: &str, device: &Device) -> Result<Vec<(String, Tensor)>> {
        let function = DynFunction::parse(text)?;
        let outputs = function.call(&args(&self.inputs(&function, device)))?;
        Ok(function.output_names().iter().cloned().zip(outputs).collect())
    }

    /// As [`Self::run`], but each output goes over an input that it fits, or else to memory of any alignment.
    fn run_into(&self, text: &str, device: &Device) -> Result<Vec<(String, Tensor)>> {
        let (function, mut random) = (DynFunction::parse(text)?.on(device), self.random.clone());
        let inputs = self.inputs(&function, device);
        let mut free: Vec<&Tensor> = inputs.iter().filter(|input| !input.strides().contains(&0)).collect();
        random.shuffle(&mut free);
        let mut outputs = Vec::new();
        for name in function.output_names() {
            let (dtype, shape) = (self.named(name).tensor.dtype(), self.named(name).tensor.shape());
            let twin = free.iter().position(|input| (input.dtype(), input.shape()) == (dtype, shape));
            outputs.push(match twin {
                Some(twin) => free.remove(twin).clone(),
                None => {
                    let offset = random.usize(..8);
                    let bytes = vec![0x7f; (offset + shape.iter().product::<usize>()) * dtype.bytes()];
                    view(device, dtype, shape, &(bytes, self.named(name).tensor.strides().into(), offset))
                }
            });
        }
        function.call_into(&args(&inputs), &args(&outputs))?;
        Ok(function.output_names().iter().cloned().zip(outputs).collect())
    }

    /// Checks that the trace is the one that any other outer size within its bounds gives. Returns how many it tried.
    pub fn check_other_sizes(&self) -> usize {
        let text = self.with_temporaries(&self.statements.join("\n"), |value| !value.is_output);
        let function = DynFunction::parse(&text).unwrap();
        let specs: Vec<Spec> = self.inputs(&function, &self.reference).iter().map(Tensor::spec).collect();
        let graph = internal::problem(&function, &specs).unwrap().graph;
        let outer_axes = |graph: &Graph| -> Vec<_> {
            graph
                .ids()
                .filter(|&id| matches!(graph[id].op, Op::Input(_)))
                .map(|id| graph[id].outer_axis)
                .collect()
        };
        let others = graph.outer.range().rev().filter(|&size| size != graph.outer.value());
        let is_tried = |&size: &u64| {
            let resized = |(spec, axis): (&Spec, Option<usize>)| {
                let mut shape = spec.shape().to_vec();
                axis.into_iter().for_each(|axis| shape[axis] = size as usize);
                Spec::tensor(spec.dtype(), shape).unwrap().with_strides(spec.strides()).unwrap()
            };
            let specs: Vec<Spec> = specs.iter().zip(outer_axes(&graph)).map(resized).collect();
            let other =
                internal::problem(&function, &specs).unwrap_or_else(|error| panic!("{error}\n{text}")).graph;
            // Where another extent equals this size, the call is of another family.
            let is_kin = outer_axes(&other) == outer_axes(&graph);
            assert!(!is_kin || graph.resizes_to(&other), "another graph at {size}:\n{text}\n{specs:?}");
            is_kin
        };
        others.step_by(1 + graph.outer.value() as usize / 16).filter(is_tried).count()
    }

    /// Runs the whole program on a device. The error has its text and its inputs.
    pub fn check(&self, device: &Device) -> std::result::Result<(), String> {
        let text = self.with_temporaries(&self.statements.join("\n"), |value| !value.is_output);
        let fail = |fault: String| {
            let inputs = self.values.iter().filter_map(|Value { name, tensor, storage, .. }| {
                let (_, strides, offset) = storage.as_ref()?;
                Some(format!(
                    "\n# {name}: {}{:?}, strides {strides:?}, offset {offset}",
                    tensor.dtype(),
                    tensor.shape()
                ))
            });
            let outputs =
                if self.supplies_outputs { "\n# The outputs go over the inputs that they fit." } else { "" };
            format!("{fault}\n{text}{}{outputs}", inputs.collect::<String>())
        };
        let run = if self.supplies_outputs { Self::run_into } else { Self::run };
        for (name, result) in run(self, &text, device).map_err(|error| fail(error.to_string()))? {
            let Value { tensor, numbers: expected, tolerance, .. } = self.named(&name);
            if (result.dtype(), result.shape()) != (tensor.dtype(), tensor.shape()) {
                return Err(fail(format!("{name} is {}{:?}", result.dtype(), result.shape())));
            }
            for (i, (got, wanted)) in numbers(&result).into_iter().zip(expected).enumerate() {
                if got.is_nan() || (got - wanted).abs() > *tolerance {
                    return Err(fail(format!(
                        "element {i} of {name} is {got}, not {wanted} within {tolerance:e}"
                    )));
                }
            }
        }
        Ok(())
    }
}

fn args(tensors: &[Tensor]) -> Vec<Arg<'_>> {
    tensors.iter().map(Arg::from).collect()
}

fn ir_dtype(dtype: DType) -> hotfuse_ir::DType {
    hotfuse_ir::DType::ALL.into_iter().find(|other| other.name() == dtype.to_string()).unwrap()
}

fn view(
    device: &Device,
    dtype: DType,
    shape: &[usize],
    (bytes, strides, offset): &(Vec<u8>, Vec<isize>, usize),
) -> Tensor {
    let flat =
        Tensor::from_bytes(device, dtype, bytes, [bytes.len() / ir_dtype(dtype).bytes() as usize]).unwrap();
    flat.as_strided(shape, strides, *offset as _).unwrap()
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    let dtype = ir_dtype(tensor.dtype());
    let number = |bytes: &[u8]| {
        Scalar::from_bits(dtype, bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
            .to_f64()
    };
    tensor.to_bytes().unwrap().chunks(dtype.bytes() as usize).map(number).collect()
}
