//! The operation table, called with Python's values.

use hotfuse::internal::{self, BinaryOperator, Operation, UnaryOperator, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PySlice, PyString, PyTuple};

use crate::error::{bail, guarded};
use crate::layout::dtype_named;

/// An expression or a dtype, which Python has no value of its own for.
#[pyclass(frozen, module = "hotfuse._native")]
pub struct Handle(pub Value);

#[pymethods]
impl Handle {
    #[staticmethod]
    fn dtype(name: &str) -> PyResult<Self> {
        Ok(Self(Value::DType(dtype_named(name)?)))
    }

    #[getter]
    fn is_number(&self) -> PyResult<bool> {
        guarded(|| self.0.is_number())
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }
}

pub fn from_python(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    Ok(if let Ok(handle) = object.cast::<Handle>() {
        handle.get().0.clone()
    } else if object.is_none() {
        Value::None
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Value::Bool(flag.is_true())
    } else if object.is_instance_of::<PyInt>() {
        let Ok(integer) = object.extract() else { bail!("the integer {object} does not fit in i64") };
        Value::Int(integer)
    } else if let Ok(float) = object.cast::<PyFloat>() {
        Value::Float(float.value())
    } else if object.is_instance_of::<PyString>() {
        Value::Str(object.extract()?)
    } else if let Ok(items) = object.cast::<PyTuple>() {
        Value::List(list(items)?)
    } else if object.is_instance_of::<PySlice>() {
        let bound = |name| object.getattr(name)?.extract::<Option<i64>>();
        Value::Slice { start: bound("start")?, stop: bound("stop")?, step: bound("step")? }
    } else if object.is(object.py().Ellipsis()) {
        Value::Ellipsis
    } else {
        bail!("an operation cannot take a `{}`", object.get_type().name()?)
    })
}

fn list(items: &Bound<'_, PyTuple>) -> PyResult<Vec<Value>> {
    items.iter().map(|item| from_python(&item)).collect()
}

/// A dtype becomes its name, since no operation gives a string.
fn to_python(py: Python<'_>, value: Value) -> PyResult<Py<PyAny>> {
    match value {
        Value::Bool(flag) => flag.into_py_any(py),
        Value::Int(integer) => integer.into_py_any(py),
        Value::Float(float) => float.into_py_any(py),
        Value::Str(text) => text.into_py_any(py),
        Value::DType(dtype) => dtype.name().into_py_any(py),
        Value::None => Ok(py.None()),
        Value::List(items) => {
            let items: PyResult<Vec<_>> = items.into_iter().map(|item| to_python(py, item)).collect();
            PyTuple::new(py, items?)?.into_py_any(py)
        }
        Value::Expr(_) | Value::Slice { .. } | Value::Ellipsis => Handle(value).into_py_any(py),
    }
}

/// Calls the operation `name`, or with a receiver that method of it.
#[pyfunction]
fn call(
    receiver: Option<&Handle>,
    name: &str,
    positional: &Bound<'_, PyTuple>,
    keywords: Vec<(String, Bound<'_, PyAny>)>,
) -> PyResult<Py<PyAny>> {
    let arguments = list(positional)?;
    let named = keywords.iter().map(|(name, value)| Ok((name.as_str(), from_python(value)?)));
    let named = named.collect::<PyResult<_>>()?;
    let result = guarded(|| match receiver {
        Some(receiver) => receiver.0.clone().call_method(name, arguments, named),
        None => Operation::find(name)?.call(arguments, named),
    });
    to_python(positional.py(), result?)
}

/// Applies the operator that Python's `operator` module calls `name`.
#[pyfunction]
fn operate(name: &str, operands: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
    use BinaryOperator::*;

    let mut values = list(operands)?.into_iter();
    let Some(first) = values.next() else { bail!("`{name}` needs an operand") };
    let result = match name {
        "neg" => guarded(|| first.unary(UnaryOperator::Neg)),
        "pos" => guarded(|| first.unary(UnaryOperator::Pos)),
        "invert" => guarded(|| first.unary(UnaryOperator::Invert)),
        "getitem" => guarded(|| first.index(values.collect())),
        _ => {
            let operator = match name {
                "add" => Add,
                "sub" => Sub,
                "mul" => Mul,
                "truediv" => Div,
                "floordiv" => FloorDiv,
                "mod" => Mod,
                "pow" => Pow,
                "eq" => Eq,
                "ne" => Ne,
                "lt" => Lt,
                "le" => Le,
                "gt" => Gt,
                "ge" => Ge,
                "and" => And,
                "or" => Or,
                "xor" => Xor,
                "lshift" => Shl,
                "rshift" => Shr,
                _ => bail!("there is no operator `{name}`"),
            };
            guarded(|| first.binary(operator, values.next().unwrap_or(Value::None)))
        }
    };
    to_python(operands.py(), result?)
}

#[pyfunction]
fn attribute(py: Python<'_>, receiver: &Handle, name: &str) -> PyResult<Py<PyAny>> {
    to_python(py, guarded(|| receiver.0.clone().attribute(name))?)
}

/// Sets the current trace's default dtype.
#[pyfunction]
fn set_default_float(name: &str) -> PyResult<()> {
    let dtype = dtype_named(name)?;
    guarded(|| internal::set_default_float(dtype))
}

/// Has the draws that follow in the current trace count their keys from this one.
#[pyfunction]
fn lend_key(key: &Handle) -> PyResult<()> {
    guarded(|| internal::lend_key(Some(key.0.clone().into_expr()?)))
}

/// Raises the table's own error if it has no operation of this name.
#[pyfunction]
fn find(name: &str) -> PyResult<()> {
    guarded(|| Operation::find(name).map(drop))
}

/// A parameter's name, whether it is keyword-only, and its default if it has one.
type Described = (&'static str, bool, Vec<Py<PyAny>>);

/// Each operation's name, summary and parameters.
#[pyfunction]
fn operations(py: Python<'_>) -> PyResult<Vec<(&'static str, &'static str, Vec<Described>)>> {
    let describe = |operation: &'static Operation| {
        let parameters = operation.parameters().iter().map(|parameter| {
            let default = parameter.default.map(|default| to_python(py, default())).transpose()?;
            Ok((parameter.name, parameter.keyword_only, Vec::from_iter(default)))
        });
        Ok((operation.name(), operation.summary(), parameters.collect::<PyResult<_>>()?))
    };
    Operation::all().map(describe).collect()
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Handle>()?;
    module.add_function(wrap_pyfunction!(call, module)?)?;
    module.add_function(wrap_pyfunction!(operate, module)?)?;
    module.add_function(wrap_pyfunction!(attribute, module)?)?;
    module.add_function(wrap_pyfunction!(set_default_float, module)?)?;
    module.add("NEEDS_KEY", internal::NEEDS_KEY)?;
    module.add_function(wrap_pyfunction!(lend_key, module)?)?;
    module.add_function(wrap_pyfunction!(find, module)?)?;
    module.add_function(wrap_pyfunction!(operations, module)?)
}
