//! Calls an operation: binds the arguments to its parameters as Python does, and checks the result.

use super::argument::Kind;
use super::{Operation, Parameter, Value, carried};
use crate::Result;
use crate::error::{bail, ensure};
use crate::spelling::suggestion;
use crate::trace::{Var, check_shape, tape};

/// Other keywords that PyTorch takes for ours.
const KEYWORD_SYNONYMS: &[(&str, &str)] =
    &[("axis", "dim"), ("keepdims", "keepdim"), ("x", "input"), ("value", "src")];

impl Operation {
    /// Adds the operation to the current trace. Several results come as a list.
    pub fn call(&self, positional: Vec<Value>, keywords: Vec<(&str, Value)>) -> Result<Value> {
        let first_step = tape::begin_operation(self.name)?;
        self.bind(positional, keywords)
            .and_then(|mut arguments| (self.define)(&mut arguments))
            .and_then(|result| checked(result, first_step))
            .map_err(|error| error.about(self.name))
    }

    fn bind(&self, mut positional: Vec<Value>, keywords: Vec<(&str, Value)>) -> Result<Arguments> {
        let most = self.parameters.iter().filter(|parameter| !parameter.keyword_only).count();
        // PyTorch's overloads: `zeros(2, 3)` is `zeros([2, 3])`, `var(x, False)` sets `unbiased`, and `randint`
        // may leave its `low` out.
        let low = self.parameters.iter().position(|parameter| parameter.name == "low");
        let names = |name: &str| keywords.iter().any(|(keyword, _)| *keyword == name);
        if let Some(low) = low.filter(|&low| positional.len() >= low && !names("low"))
            && positional.len() + usize::from(names("high")) + usize::from(names("size")) + 1 == most
        {
            positional.insert(low, Value::Int(0));
        }
        match (self.parameters, &positional[..]) {
            ([Parameter { name: "size", .. }, ..], [_, _, ..]) if most == 1 => {
                positional = vec![Value::List(positional)]
            }
            ([_, _, Parameter { name: "unbiased", .. }, ..], [_, Value::Bool(_)]) => {
                positional.insert(1, Value::None)
            }
            _ => {}
        }
        let given = positional.len();
        ensure!(
            given <= most,
            Argument,
            "{given} positional arguments are too many for {}",
            self.signature()
        );
        let mut slots: Vec<Option<Value>> = positional.into_iter().map(Some).collect();
        slots.resize(self.parameters.len(), None);
        for (keyword, value) in keywords {
            let position = |name: &str| self.parameters.iter().position(|parameter| parameter.name == name);
            let synonym = || KEYWORD_SYNONYMS.iter().find(|(other, _)| *other == keyword);
            match position(keyword).or_else(|| position(synonym()?.1)) {
                Some(slot) => {
                    ensure!(slots[slot].replace(value).is_none(), Argument, "`{keyword}` is given twice")
                }
                None if matches!(keyword, "out" | "generator") => refuse(keyword, &value)?,
                None => {
                    let hint = suggestion(keyword, self.parameters.iter().map(|parameter| parameter.name));
                    bail!(Argument, "there is no argument `{keyword}` in {}{hint}", self.signature());
                }
            }
        }
        let mut values = Vec::with_capacity(slots.len());
        for (slot, parameter) in slots.into_iter().zip(self.parameters) {
            let Some(value) = slot.or_else(|| parameter.default.map(|default| default())) else {
                bail!(Argument, "`{}` is missing from {}", parameter.name, self.signature());
            };
            carried::vet(self.name, &value)?;
            values.push((parameter.name, value));
        }
        Ok(Arguments(values.into_iter()))
    }
}

/// Holds results to the limits, and makes each a step of its own, so that `grad` can tell it from
/// an argument that the operation passed through.
fn checked(result: Value, first_step: Var) -> Result<Value> {
    match result {
        Value::List(items) => {
            items.into_iter().map(|item| checked(item, first_step)).collect::<Result<_>>().map(Value::List)
        }
        Value::Expr(expr) => {
            let var = expr.on_tape()?;
            check_shape(&var.shape())?;
            var.declare_result();
            Ok(if var < first_step && !var.is_number() { var.alias().into() } else { result })
        }
        _ => Ok(result),
    }
}

fn refuse(name: &str, value: &Value) -> Result<()> {
    match (name, value) {
        (_, Value::None) | ("inplace", Value::Bool(false)) => Ok(()),
        ("out" | "inplace", _) => {
            bail!(Unsupported, "`{name}` is refused: the caller chooses where outputs go")
        }
        ("max_norm", _) => bail!(Unsupported, "`{name}` is refused: it would change `weight` in place"),
        ("offsets", _) => {
            bail!(Unsupported, "`{name}` is refused: pad the bags to one length, with `padding_idx`")
        }
        ("generator", _) => bail!(Unsupported, "`{name}` is refused: pass a `key`, or seed the device"),
        _ => bail!(Unsupported, "`{name}` is refused: use `reduction`"),
    }
}

/// A call's arguments, which a definition takes in the order of its parameters.
pub(super) struct Arguments(std::vec::IntoIter<(&'static str, Value)>);

impl Arguments {
    fn take(&mut self) -> (&'static str, Value) {
        self.0.next().expect("each parameter was bound")
    }

    pub fn next<K: Kind>(&mut self) -> Result<K::Parsed> {
        let (name, value) = self.take();
        K::parse(value).map_err(|error| error.about(format_args!("`{name}`")))
    }

    pub fn optional<K: Kind>(&mut self) -> Result<Option<K::Parsed>> {
        if let [(_, Value::None), ..] = self.0.as_slice() {
            self.take();
            return Ok(None);
        }
        self.next::<K>().map(Some)
    }

    /// Passes over a parameter that only keeps its position.
    pub fn refuse(&mut self) -> Result<()> {
        let (name, value) = self.take();
        refuse(name, &value)
    }
}
