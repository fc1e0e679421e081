//! What follows a dot in the text language and in Python: attributes, and PyTorch's methods.

use super::{Operation, Value};
use crate::error::bail;
use crate::{DType, Result};

impl Value {
    /// `self.name`: the `shape`, `ndim`, `dtype` or `T` of a tensor, or the `values` or `indices` of a pair.
    pub fn attribute(self, name: &str) -> Result<Value> {
        match (&self, name) {
            (Self::Expr(x), "shape") => {
                Ok(Self::list(x.on_tape()?.shape().iter().map(|extent| extent.exact() as i64)))
            }
            (Self::Expr(x), "ndim") => Ok(x.on_tape()?.rank().into()),
            (Self::Expr(x), "dtype") => Ok(DType::from_ir(x.on_tape()?.dtype()).into()),
            (Self::Expr(x), "T") => {
                let order = Self::list((0..x.on_tape()?.rank()).rev());
                Operation::find("permute")?.call(vec![self, order], Vec::new())
            }
            (Self::List(pair), "values" | "indices") if pair.len() == 2 => {
                Ok(pair[usize::from(name == "indices")].clone())
            }
            (Self::Expr(_), _) => {
                bail!(Name, "a tensor has `shape`, `ndim`, `dtype` and `T`, but no `{name}`")
            }
            _ => bail!(Name, "{} has no attribute `{name}`", self.describe()),
        }
    }

    /// `self.shape[indices]`. It reads only the extents that it gives, so that the outer size can stay a symbol.
    pub(crate) fn extent(self, indices: Vec<Value>) -> Result<Value> {
        let Self::Expr(x) = self else { return self.attribute("shape")?.index(indices) };
        let shape = x.on_tape()?.shape();
        let read = |axis: Value| match axis {
            Self::Int(axis) => Self::Int(shape[axis as usize].exact() as i64),
            other => other,
        };
        Ok(match Self::list(0..shape.len()).index(indices)? {
            Self::List(axes) => Self::list(axes.into_iter().map(read)),
            axis => read(axis),
        })
    }

    /// Whether this is a number, known now or at run time, and not a tensor.
    pub fn is_number(&self) -> Result<bool> {
        Ok(self.clone().into_expr()?.on_tape()?.is_number())
    }

    /// `self.name(...)`: the operation of that name, or a habit of PyTorch's such as `view` or `float`.
    pub fn call_method(
        self,
        name: &str,
        mut positional: Vec<Value>,
        keywords: Vec<(&str, Value)>,
    ) -> Result<Value> {
        let cast_to = match name {
            "float" => Some(DType::F32),
            "double" => Some(DType::F64),
            "half" => Some(DType::F16),
            "bfloat16" => Some(DType::BF16),
            "short" => Some(DType::I16),
            "int" => Some(DType::I32),
            "long" => Some(DType::I64),
            "bool" => Some(DType::Bool),
            _ => None,
        };
        let name = match (name, &mut positional[..]) {
            ("size", []) if keywords.is_empty() => return self.attribute("shape"),
            ("size", [_]) if keywords.is_empty() => return self.extent(positional),
            ("size", []) if matches!(keywords[..], [("dim", _)]) => {
                return self.extent(vec![keywords[0].1.clone()]);
            }
            ("dim", []) if keywords.is_empty() => return self.attribute("ndim"),
            ("numel", []) if keywords.is_empty() => {
                return Ok(Self::Int(self.into_expr()?.on_tape()?.count().exact() as i64));
            }
            ("contiguous" | "clone", []) if keywords.is_empty() => {
                return Ok(self.into_expr()?.on_tape()?.alias().into());
            }
            ("to" | "type_as", [other @ Self::Expr(_)]) => {
                *other = other.clone().attribute("dtype")?;
                "cast"
            }
            ("expand_as" | "view_as" | "reshape_as", [other @ Self::Expr(_)]) => {
                *other = other.clone().attribute("shape")?;
                if name == "expand_as" { "expand" } else { "reshape" }
            }
            ("to" | "type" | "astype", _) => "cast",
            ("view", [Self::DType(_)]) => "bitcast",
            ("view", []) if matches!(keywords[..], [("dtype", _)]) => "bitcast",
            ("view", _) => "reshape",
            _ if cast_to.is_some() => "cast",
            _ => name,
        };
        positional.extend(cast_to.map(Self::DType));
        if matches!(name, "reshape" | "permute" | "expand" | "flip" | "repeat") && positional.len() > 1 {
            positional = vec![Self::List(positional)];
        }
        // `x.where(condition, y)` is `where(condition, x, y)`.
        positional.insert(usize::from(name == "where" && !positional.is_empty()), self);
        Operation::find(name)?.call(positional, keywords)
    }
}
