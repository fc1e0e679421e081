//! What people write because they know Python and PyTorch: each is accepted, or refused with the way to say it.

use std::f64::consts;

use super::code::Literal;
use super::diagnostic::{Mistake, Span};
use crate::ops::{Operation, Value};
use crate::{DType, ErrorKind};

/// Whether this name can stand before a dot, as in `torch.nn.functional.relu`.
pub(super) fn is_module(name: &str) -> bool {
    matches!(name, "torch" | "nn" | "functional" | "F" | "special" | "math" | "hf" | "hotfuse")
}

const CONSTANTS: [(&str, Literal); 24] = [
    ("float16", Literal::DType(DType::F16)),
    ("half", Literal::DType(DType::F16)),
    ("bfloat16", Literal::DType(DType::BF16)),
    ("float32", Literal::DType(DType::F32)),
    ("float", Literal::DType(DType::F32)),
    ("float64", Literal::DType(DType::F64)),
    ("double", Literal::DType(DType::F64)),
    ("int8", Literal::DType(DType::I8)),
    ("uint8", Literal::DType(DType::U8)),
    ("int16", Literal::DType(DType::I16)),
    ("short", Literal::DType(DType::I16)),
    ("uint16", Literal::DType(DType::U16)),
    ("uint32", Literal::DType(DType::U32)),
    ("uint64", Literal::DType(DType::U64)),
    ("float8_e4m3fn", Literal::DType(DType::F8E4M3)),
    ("float8_e5m2", Literal::DType(DType::F8E5M2)),
    ("float8_e8m0fnu", Literal::DType(DType::F8E8M0)),
    ("int32", Literal::DType(DType::I32)),
    ("int", Literal::DType(DType::I32)),
    ("int64", Literal::DType(DType::I64)),
    ("long", Literal::DType(DType::I64)),
    ("pi", Literal::Float(consts::PI)),
    ("e", Literal::Float(consts::E)),
    ("newaxis", Literal::None),
];

/// The meaning of `torch.NAME` or `math.NAME`.
pub(super) fn module_constant(name: &str, span: Span) -> Result<Literal, Mistake> {
    let found = CONSTANTS.iter().find(|(known, _)| *known == name).map(|&(_, literal)| literal);
    found.or_else(|| Literal::named(name)).ok_or_else(|| {
        let mistake = span.mistake(format!("`{name}` is not a dtype or a constant that hotfuse has"));
        let is_dtype = ["int", "float", "complex"].iter().any(|family| name.contains(family))
            && name.contains(|c: char| c.is_ascii_digit());
        if is_dtype {
            let dtypes: Vec<_> = DType::ALL.iter().map(|dtype| dtype.name()).collect();
            mistake.kind(ErrorKind::DType).help(format!("the dtypes are {}", dtypes.join(", ")))
        } else {
            mistake.kind(ErrorKind::Name).suggest(name, CONSTANTS.map(|(known, _)| known))
        }
    })
}

/// Whether the argument at this position of a function, where a method's receiver is the first, is a dtype.
pub(super) fn takes_dtype(function: &str, position: usize) -> bool {
    let parameter = || Operation::find(function).ok()?.parameters().get(position);
    position == 1 && matches!(function, "to" | "type" | "astype" | "view")
        || parameter().is_some_and(|parameter| parameter.name == "dtype")
}

/// Refuses a keyword or an operator of Python that the language leaves out.
pub(super) fn refuse_syntax(token: &str, span: Span) -> Option<Mistake> {
    let help = match token {
        "and" | "&&" => "write `&`, with brackets around each comparison",
        "or" | "||" => "write `|`, with brackets around each comparison",
        "not" | "!" => "write `~`",
        "if" | "elif" | "else" => "write `where(condition, a, b)`",
        "import" | "from" => "delete this line: every operation is there already",
        "def" | "class" | "lambda" | "return" | "yield" | "for" | "while" | "in" | "is" | "with" | "as"
        | "try" | "del" | "assert" | "raise" | "pass" | "global" => {
            "a program is a list of assignments, such as `y = relu(x)`"
        }
        "@" => "matrix products belong to the host's libraries: pass the product in as an input",
        "+=" | "-=" | "*=" | "/=" | "//=" | "%=" | "**=" | "&=" | "|=" | "^=" | "<<=" | ">>=" => {
            "tensors never change: assign the name again, as in `x = x + 1`"
        }
        _ => return None,
    };
    Some(span.mistake(format!("`{token}` is not part of the language")).help(help))
}

/// Python's own functions. They work on what is known while tracing, and give `None` for anything else.
pub(super) fn builtin(name: &str) -> Option<fn(&Value) -> Option<Value>> {
    Some(match name {
        "len" => |value| match value {
            Value::List(items) => Some(Value::Int(items.len() as i64)),
            Value::Expr(tensor) => (tensor.ndim() > 0).then(|| Value::Int(tensor.size(0) as i64)),
            _ => None,
        },
        "float" => |value| match value {
            Value::Str(text) => text.trim().parse().ok().map(Value::Float),
            _ => number(value).map(Value::Float),
        },
        "int" => |value| match *value {
            Value::Int(value) => Some(Value::Int(value)),
            _ => number(value)
                .filter(|value| value.abs() < i64::MAX as f64)
                .map(|value| Value::Int(value as i64)),
        },
        _ => return None,
    })
}

/// The functions of Python's `math` module.
pub(super) fn math(name: &str) -> Option<fn(f64) -> f64> {
    Some(match name {
        "sqrt" => f64::sqrt,
        "exp" => f64::exp,
        "log" => f64::ln,
        "log2" => f64::log2,
        _ => return None,
    })
}

/// Python raises an error where a finite number would give NaN or an infinity.
pub(super) fn apply_math(function: fn(f64) -> f64, value: &Value) -> Option<Value> {
    let argument = number(value)?;
    let result = function(argument);
    (result.is_finite() || !argument.is_finite()).then_some(Value::Float(result))
}

fn number(value: &Value) -> Option<f64> {
    match *value {
        Value::Bool(value) => Some(f64::from(value)),
        Value::Int(value) => Some(value as f64),
        Value::Float(value) => Some(value),
        _ => None,
    }
}
