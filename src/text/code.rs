//! A parsed program: steps for a stack machine, in the order in which Python would evaluate them.

use super::diagnostic::Span;
use crate::DType;
use crate::ops::{BinaryOperator, UnaryOperator};

#[derive(Debug, Default)]
pub(super) struct Code {
    /// Each with the place to point at if it fails. That of a call or an attribute is its name.
    pub steps: Vec<(Step, Span)>,
    /// By slot.
    pub variables: Vec<Variable>,
    /// Slots, in the order of their first read.
    pub inputs: Vec<usize>,
    /// Slots, in the order of their first assignment.
    pub outputs: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Variable {
    /// Its first mention.
    pub name: Span,
    /// Its last assignment.
    pub assigned: Option<Span>,
}

/// Takes its operands off the stack, where the last is on top, and puts its result there.
#[derive(Debug)]
pub(super) enum Step {
    Literal(Literal),
    Load(usize),
    /// `variable[index]`, which must not cost a copy of a long list.
    LoadItem(usize, usize),
    Store(usize),
    Unary(UnaryOperator),
    Binary(BinaryOperator),
    /// A list or a tuple of this many items.
    List(usize),
    /// Replaces a list by this many items, with the first on top.
    Unpack(usize),
    /// From a start, a stop and a step.
    Slice,
    /// From a value and this many subscripts.
    Index(usize),
    Attribute,
    /// `value.shape[...]` with this many subscripts, which must not read the other extents.
    Extent(usize),
    Call(Call),
    /// A call whose receiver lies under its arguments.
    Method(Call),
    /// A call into Python's `math` module.
    Math(Call),
}

/// The arguments of a call: the positional ones, and then a value for each keyword.
#[derive(Debug)]
pub(super) struct Call {
    pub positional: usize,
    pub keywords: Box<[Span]>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Literal {
    None,
    Ellipsis,
    Bool(bool),
    Int(i64),
    Float(f64),
    DType(DType),
    /// The text of the step's span, less its quotes.
    Str,
}

impl Literal {
    /// What a bare name means while no variable hides it.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "None" => Self::None,
            "True" => Self::Bool(true),
            "False" => Self::Bool(false),
            "inf" => Self::Float(f64::INFINITY),
            "nan" => Self::Float(f64::NAN),
            _ => Self::DType(DType::from_name(name)?),
        })
    }

    /// Whether its name, such as `u32`, is an input's wherever no dtype is expected.
    pub fn yields_to_inputs(self) -> bool {
        matches!(self, Self::DType(dtype) if dtype == DType::I16 || dtype.to_ir().is_carried())
    }
}
