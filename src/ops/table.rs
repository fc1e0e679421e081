//! The table of operations: what each entry holds, and finding one by name.

use hotfuse_jit::sync::Once;
use rustc_hash::FxHashMap;

use super::Value;
use super::call::Arguments;
use super::library::GROUPS;
use crate::Result;
use crate::error::bail;
use crate::spelling::suggestion;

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
const SYNONYMS: &[(&str, &str)] = &[
    ("clip", "clamp"),
    ("concat", "cat"),
    ("concatenate", "cat"),
    ("arcsin", "asin"),
    ("arccos", "acos"),
    ("arctan", "atan"),
    ("arctan2", "atan2"),
    ("arcsinh", "asinh"),
    ("arccosh", "acosh"),
    ("arctanh", "atanh"),
    ("gammaln", "lgamma"),
];

/// Functions that users will ask for and that we lack, by the reason.
const ABSENT: &[(&str, &str)] = &[
    (
        "matrix products and convolutions belong to the host's libraries",
        "matmul mm bmm mv dot addmm baddbmm einsum tensordot linear bilinear conv1d conv2d conv3d \
         conv_transpose1d conv_transpose2d conv_transpose3d scaled_dot_product_attention",
    ),
    (
        "of the order statistics, only `topk`, `sort` and `argsort` are here yet",
        "kthvalue median quantile mode searchsorted",
    ),
    ("the shape of its result depends on data", "masked_select nonzero unique bincount"),
    (
        "make it from `rand`, `randn`, `randint` or `bernoulli`, or pass it in as an input",
        "randperm multinomial normal dropout1d dropout2d dropout3d rrelu gumbel_softmax",
    ),
    ("write `cast(x, f8e4m3)` or `cast(x, f8e5m2)`", "fp8 f8 float8_e4m3fn float8_e5m2"),
];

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
        static BY_NAME: Once<FxHashMap<&str, &Operation>> = Once::new();

        let by_name = BY_NAME.get_or_init(|| {
            let mut table: FxHashMap<_, _> =
                GROUPS.iter().flat_map(|(_, group)| *group).map(|op| (op.name, op)).collect();
            for (synonym, name) in SYNONYMS {
                table.insert(synonym, table[name]);
            }
            table
        });
        if let Some(operation) = by_name.get(name) {
            return Ok(operation);
        }
        if let Some((reason, _)) =
            ABSENT.iter().find(|(_, names)| names.split(' ').any(|other| other == name))
        {
            bail!(Unsupported, "`{name}` is not supported: {reason}");
        }
        if name.strip_suffix('_').is_some_and(|plain| by_name.contains_key(plain)) {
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
}
