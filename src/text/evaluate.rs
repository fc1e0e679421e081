//! Replays a parsed program through the operation table, while a trace is recording.

use super::code::{Call, Code, Literal, Step};
use super::diagnostic::{Mistake, Span};
use super::habits;
use crate::ops::{BinaryOperator, Operation, Value};
use crate::{ErrorKind, Expr};

/// The most list items that a program may build or copy in all. `a = [a, a]` doubles them at each line.
const MAX_LIST_ITEMS: usize = 1 << 20;

/// How deeply lists may nest. Copying or dropping one recurses, and `a = [a]` deepens at each line.
const MAX_LIST_DEPTH: usize = 8;

type Outcome<T = Value> = Result<T, Mistake>;

/// Refuses an unknown function before there are any inputs, so that a misspelling is reported first.
pub(super) fn check_functions(source: &str, code: &Code) -> Outcome<()> {
    for (step, span) in &code.steps {
        let name = span.text(source);
        // Such operations serve the operators and the Python package, and may change.
        if matches!(step, Step::Call(_) | Step::Method(_)) && name.starts_with('_') {
            return Err(span.mistake(format!("unknown function `{name}`")).kind(ErrorKind::Name));
        }
        if matches!(step, Step::Call(_)) && habits::builtin(name).is_none() {
            Operation::find(name).map_err(|error| span.blame(error))?;
        }
    }
    Ok(())
}

pub(super) fn run(source: &str, code: &Code, inputs: &[Expr]) -> Outcome<Vec<Expr>> {
    let variables = vec![Value::None; code.variables.len()];
    let mut machine = Machine { source, stack: Vec::new(), variables, list_items: 0 };
    for (&slot, &input) in code.inputs.iter().zip(inputs) {
        machine.variables[slot] = Value::Expr(input);
    }
    for (step, span) in &code.steps {
        machine.step(step, *span)?;
    }
    let outputs = code.outputs.iter().map(|&slot| {
        let (value, variable) = (machine.variables[slot].clone(), &code.variables[slot]);
        let (name, found) = (variable.name.text(source), value.describe());
        let span = variable.assigned.unwrap_or(variable.name);
        let help = match value {
            Value::List(_) => {
                format!("take it apart, as in `a, b = ...`, or call it `_{name}` to make it a temporary")
            }
            _ => format!("call it `_{name}` to make it a temporary"),
        };
        value.into_expr().map_err(|error| match error.kind() {
            ErrorKind::Limit => span.blame(error),
            kind => span
                .mistake(format!("the output `{name}` must be a tensor or a number, and is {found}"))
                .kind(kind)
                .help(help),
        })
    });
    outputs.collect()
}

struct Operand {
    value: Value,
    /// Whether this is the one gradient that a `grad` gave. It serves as a tensor and as a list of one.
    lone_gradient: bool,
}

impl Operand {
    fn of_gradients(gradients: Value) -> Self {
        let value = match gradients {
            Value::List(mut items) if items.len() == 1 => items.remove(0),
            other => other,
        };
        Self { lone_gradient: !matches!(value, Value::List(_)), value }
    }

    fn into_sequence(self) -> Value {
        if self.lone_gradient { Value::List(vec![self.value]) } else { self.value }
    }
}

struct Machine<'a> {
    source: &'a str,
    stack: Vec<Operand>,
    variables: Vec<Value>,
    list_items: usize,
}

impl<'a> Machine<'a> {
    fn push(&mut self, value: Value) {
        self.stack.push(Operand { value, lone_gradient: false });
    }

    fn pop(&mut self) -> Operand {
        self.stack.pop().expect("the parser emits operands before the step that takes them")
    }

    fn take(&mut self, count: usize) -> Vec<Value> {
        self.stack.drain(self.stack.len() - count..).map(|operand| operand.value).collect()
    }

    fn arguments(&mut self, call: &Call) -> (Vec<Value>, Vec<(&'a str, Value)>) {
        let values = self.take(call.keywords.len());
        let keywords = call.keywords.iter().map(|keyword| keyword.text(self.source)).zip(values).collect();
        (self.take(call.positional), keywords)
    }

    fn step(&mut self, step: &Step, span: Span) -> Outcome<()> {
        let text = span.text(self.source);
        let blame = |error| span.blame(error);
        let value = match step {
            Step::Literal(literal) => literal_value(*literal, text),
            Step::Load(slot) => self.variables[*slot].clone(),
            &Step::LoadItem(slot, index) => match &self.variables[slot] {
                Value::List(items) if index < items.len() => items[index].clone(),
                other => other.clone().index(vec![index.into()]).map_err(blame)?,
            },
            Step::Store(slot) => {
                self.variables[*slot] = self.pop().value;
                return Ok(());
            }
            Step::Unary(operator) => self.pop().value.unary(*operator).map_err(blame)?,
            Step::Binary(operator) => {
                let right = self.pop().value;
                let left = self.pop().value;
                self.binary(left, *operator, right, span)?
            }
            Step::List(count) => Value::List(self.take(*count)),
            Step::Unpack(count) => return self.unpack(*count, span),
            Step::Slice => {
                let (step, stop, start) = (self.bound(span)?, self.bound(span)?, self.bound(span)?);
                Value::Slice { start, stop, step }
            }
            Step::Index(count) => {
                let subscripts = self.take(*count);
                let indexed = self.pop();
                let picks_one = matches!(subscripts[..], [Value::Int(_)]);
                if picks_one { indexed.into_sequence() } else { indexed.value }
                    .index(subscripts)
                    .map_err(blame)?
            }
            Step::Extent(count) => {
                let subscripts = self.take(*count);
                self.pop().value.extent(subscripts).map_err(blame)?
            }
            Step::Attribute => self.pop().value.attribute(text).map_err(blame)?,
            Step::Call(call) => self.call(call, span)?,
            Step::Method(call) => {
                let (positional, keywords) = self.arguments(call);
                self.pop().value.call_method(text, positional, keywords).map_err(blame)?
            }
            Step::Math(call) => {
                let Some(function) = habits::math(text) else {
                    let mistake = span.mistake(format!("`math.{text}` is not here")).kind(ErrorKind::Name);
                    return Err(mistake.help("write it without `math.`"));
                };
                self.on_constant(call, span, |value| habits::apply_math(function, value))?
            }
        };
        if text == "grad" && matches!(step, Step::Call(_) | Step::Method(_)) {
            self.stack.push(Operand::of_gradients(value));
            return Ok(());
        }
        if let Value::List(items) = &value {
            let (size, depth) = measure(items);
            self.check_lists(size, depth, span)?;
            self.list_items += size;
        }
        self.push(value);
        Ok(())
    }

    fn check_lists(&self, more_items: usize, depth: usize, span: Span) -> Outcome<()> {
        let message = if more_items > MAX_LIST_ITEMS - self.list_items {
            format!("the program's lists are past the limit of {MAX_LIST_ITEMS} items in all")
        } else if depth > MAX_LIST_DEPTH {
            format!("lists are nested past the limit of {MAX_LIST_DEPTH} levels")
        } else {
            return Ok(());
        };
        Err(span.mistake(message).kind(ErrorKind::Limit))
    }

    fn binary(&self, left: Value, operator: BinaryOperator, right: Value, span: Span) -> Outcome {
        match (left, operator, right) {
            (Value::List(items), BinaryOperator::Mul, Value::Int(times))
            | (Value::Int(times), BinaryOperator::Mul, Value::List(items)) => {
                let (times, (size, depth)) = (usize::try_from(times).unwrap_or(0), measure(&items));
                self.check_lists(size.saturating_mul(times), depth, span)?;
                Ok(Value::List(items.iter().cycle().take(items.len() * times).cloned().collect()))
            }
            (Value::List(left), BinaryOperator::Add, Value::List(right)) => {
                Ok(Value::list(left.into_iter().chain(right)))
            }
            (left, operator, right) => left.binary(operator, right).map_err(|error| span.blame(error)),
        }
    }

    fn call(&mut self, call: &Call, span: Span) -> Outcome {
        let name = span.text(self.source);
        if let Some(builtin) = habits::builtin(name) {
            return self.on_constant(call, span, builtin);
        }
        let (positional, keywords) = self.arguments(call);
        Operation::find(name)
            .and_then(|operation| operation.call(positional, keywords))
            .map_err(|e| span.blame(e))
    }

    /// Calls one of Python's functions of one argument, which is known while tracing.
    fn on_constant(
        &mut self,
        call: &Call,
        span: Span,
        function: impl Fn(&Value) -> Option<Value>,
    ) -> Outcome {
        let name = span.text(self.source);
        let (positional, keywords) = self.arguments(call);
        let ([argument], []) = (&positional[..], &keywords[..]) else {
            return Err(span.mistake(format!("`{name}` takes one argument")).kind(ErrorKind::Argument));
        };
        function(argument).ok_or_else(|| {
            span.mistake(format!("Python's `{name}` cannot take {}", argument.describe()))
                .kind(ErrorKind::Argument)
                .help("it works on constants; for an input use an operation, such as `cast(x, f32)` or `sqrt(x)`")
        })
    }

    fn bound(&mut self, slice: Span) -> Outcome<Option<i64>> {
        match self.pop().value {
            Value::None => Ok(None),
            Value::Int(bound) => Ok(Some(bound)),
            other => Err(slice
                .mistake(format!("a slice takes constant integers, and this one has {}", other.describe()))
                .kind(ErrorKind::Argument)),
        }
    }

    fn unpack(&mut self, count: usize, span: Span) -> Outcome<()> {
        let found = match self.pop().into_sequence() {
            Value::List(items) if items.len() == count => {
                items.into_iter().rev().for_each(|item| self.push(item));
                return Ok(());
            }
            Value::List(items) => format!("a list of {}", items.len()),
            other => other.describe(),
        };
        let message = format!("the left side takes apart a list of {count}, and the right side is {found}");
        Err(span.mistake(message).kind(ErrorKind::Argument))
    }
}

fn literal_value(literal: Literal, text: &str) -> Value {
    match literal {
        Literal::None => Value::None,
        Literal::Ellipsis => Value::Ellipsis,
        Literal::Bool(value) => Value::Bool(value),
        Literal::Int(value) => Value::Int(value),
        Literal::Float(value) => Value::Float(value),
        Literal::DType(dtype) => Value::DType(dtype),
        Literal::Str => Value::Str(text[1..text.len() - 1].to_owned()),
    }
}

/// The number of items at every level, and the number of levels.
fn measure(items: &[Value]) -> (usize, usize) {
    items.iter().fold((items.len(), 1), |(size, depth), item| match item {
        Value::List(inner) => {
            let (inner_size, inner_depth) = measure(inner);
            (size + inner_size, depth.max(inner_depth + 1))
        }
        _ => (size, depth),
    })
}
