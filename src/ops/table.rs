//! Finds an operation by name, and binds a call's arguments to its parameters as Python does.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::Value;
use super::argument::Kind;
use super::library::GROUPS;
use crate::error::{bail, ensure};
use crate::trace::{Var, tape};
use crate::{Result, limits};

/// One entry of the operation table.
#[derive(Debug)]
pub struct Operation {
    pub(super) name: &'static str,
    pub(super) doc: &'static str,
    pub(super) parameters: &'static [Parameter],
    pub(super) define: fn(&mut Arguments) -> Result<Value>,
}

/// One parameter of an [`Operation`].
#[derive(Debug)]
pub struct Parameter {
    /// Its keyword.
    pub name: &'static str,
    /// Makes its default, if it is optional.
    pub default: Option<fn() -> Value>,
    /// Whether it cannot be given by position.
    pub keyword_only: bool,
}

/// Other names that PyTorch or NumPy have for our operations.
const SYNONYMS: &[(&str, &str)] = &[("clip", "clamp"), ("concat", "cat"), ("concatenate", "cat")];

/// Other keywords that PyTorch takes for ours.
const KEYWORD_SYNONYMS: &[(&str, &str)] = &[("axis", "dim"), ("keepdims", "keepdim"), ("x", "input")];

/// Functions that users will ask for and that we lack, by the reason.
const ABSENT: &[(&str, &str)] = &[
    (
        "matrix products and convolutions belong to the host's libraries",
        "matmul mm bmm mv dot addmm baddbmm einsum tensordot linear bilinear conv1d conv2d conv3d \
         conv_transpose1d conv_transpose2d conv_transpose3d scaled_dot_product_attention",
    ),
    ("sorting is not here yet", "sort argsort topk kthvalue median quantile mode unique searchsorted"),
    ("scans are not here yet", "cumsum cumprod cummax cummin logcumsumexp"),
    (
        "gathers and scatters are not here yet",
        "gather scatter scatter_add scatter_reduce index_select index_add index_put take take_along_dim \
         embedding masked_select nonzero",
    ),
    (
        "random numbers are not here yet; pass them in as an input",
        "rand randn randint rand_like randn_like randint_like randperm bernoulli multinomial normal dropout \
         dropout1d dropout2d dropout3d rrelu gumbel_softmax",
    ),
    ("fp8 is not here yet", "fp8 f8 float8_e4m3fn float8_e5m2"),
];

/// The candidate that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = name.chars().count().div_ceil(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map_or_else(String::new, |other| format!("; did you mean `{other}`?"))
}

impl Operation {
    /// The documented operations.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        Self::groups().flat_map(|(_, operations)| operations)
    }

    /// The documented operations under their headings.
    pub fn groups() -> impl Iterator<Item = (&'static str, impl Iterator<Item = &'static Self>)> {
        GROUPS.iter().map(|(heading, group)| (*heading, group.iter().filter(|op| !op.name.starts_with('_'))))
    }

    /// The operation of this name. The error says why it is absent, or suggests the nearest name.
    pub fn find(name: &str) -> Result<&'static Self> {
        static BY_NAME: LazyLock<FxHashMap<&str, &Operation>> = LazyLock::new(|| {
            let mut table: FxHashMap<_, _> =
                GROUPS.iter().flat_map(|(_, group)| *group).map(|op| (op.name, op)).collect();
            for (synonym, name) in SYNONYMS {
                table.insert(synonym, table[name]);
            }
            table
        });
        if let Some(operation) = BY_NAME.get(name) {
            return Ok(operation);
        }
        if let Some((reason, _)) =
            ABSENT.iter().find(|(_, names)| names.split(' ').any(|other| other == name))
        {
            bail!(Unsupported, "`{name}` is not supported: {reason}");
        }
        if name.strip_suffix('_').is_some_and(|plain| BY_NAME.contains_key(plain)) {
            bail!(Unsupported, "`{name}` works in place, but here the caller chooses where outputs go");
        }
        bail!(Name, "unknown function `{name}`{}", suggestion(name, Self::all().map(Self::name)))
    }

    /// Its name in the text language and in Python.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// A sentence or two on what it computes.
    pub fn summary(&self) -> &'static str {
        self.doc.trim()
    }

    /// Its parameters, in order.
    pub fn parameters(&self) -> &'static [Parameter] {
        self.parameters
    }

    /// As in `add(input, other, *, alpha=1)`.
    pub fn signature(&self) -> String {
        let mut parts: Vec<String> = (self.parameters.iter())
            .map(|p| p.default.map_or_else(|| p.name.into(), |default| format!("{}={}", p.name, default())))
            .collect();
        if let Some(first) = self.parameters.iter().position(|parameter| parameter.keyword_only) {
            parts.insert(first, "*".into());
        }
        format!("{}({})", self.name, parts.join(", "))
    }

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
        // PyTorch's overloads: `zeros(2, 3)` is `zeros([2, 3])`, and `var(x, False)` sets `unbiased`.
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
                None if keyword == "out" => refuse(keyword, &value)?,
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
            limits::check_shape(&var.shape())?;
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
