//! The record of one trace: each step's graph node, what it read, and how to differentiate it.
//!
//! The graph is interned and the tape is not: after `a = x * 2; b = x * 2`, both are one node, yet the
//! gradient of `a + b` by `a` must not count `b`.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, panic, thread};

use hotfuse_ir::graph::{AsSizes, Graph, Label, NodeId, Progression};
use hotfuse_ir::{DType, Scalar};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::order::Orders;
use crate::error::{bail, ensure};
use crate::limits::MAX_STEPS;
use crate::{Error, Result};

thread_local! {
    static CURRENT: RefCell<Option<Tape>> = const { RefCell::new(None) };
}

/// A value on the current tape. Definitions and gradient rules are written with these: unlike an
/// [`Expr`](crate::Expr), a `Var` promotes nothing and checks nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Var(u32);

pub(super) type Vars = SmallVec<[Var; 3]>;

/// Maps the gradient of a step's result to that of each input. Only those of the inputs in the set are read.
pub(super) type Rule = Rc<dyn Fn(Var, &FxHashSet<Var>) -> Result<Vars>>;

pub(super) struct Step {
    node: NodeId,
    /// The node has its carrier.
    pub dtype: DType,
    pub inputs: Vars,
    /// Absent where no gradient flows, and then there are no inputs either.
    pub rule: Option<Rule>,
    pub origin: Option<Origin>,
    is_number: bool,
}

/// One of the user's operations, or its gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Origin {
    name: &'static str,
    first_step: usize,
    is_gradient: bool,
}

impl Origin {
    pub fn gradient(self) -> Self {
        Self { is_gradient: true, ..self }
    }

    pub fn label(self) -> Label {
        Label { name: self.name, is_gradient: self.is_gradient }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.trim_start_matches('_');
        if self.is_gradient { write!(f, "grad({name})") } else { f.write_str(name) }
    }
}

/// Where a slice of consecutive positions lies.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub whole: Var,
    pub axis: usize,
    pub start: u64,
}

/// Where the keys of a trace come from. Draw `n` takes the source plus `n`.
#[derive(Clone, Copy, Default)]
pub(super) struct Keys {
    pub source: KeySource,
    pub drawn: i64,
    /// Whether the trace reads [`KeySource::Call`].
    pub reads_call: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) enum KeySource {
    #[default]
    None,
    /// The run-time scalar of this number, which follows the user's and which each call draws from its device.
    Call(usize),
    Lent(Var),
}

/// The kind of device that a program is traced for. The quickest way to write by index, or to select, differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Machine {
    /// Any device can run such a program, and the reference does.
    Gpu,
    /// It writes in turn, and sorts lines of any length.
    Cpu,
}

impl Machine {
    /// That of the current trace.
    pub fn current() -> Self {
        with(|tape| tape.machine)
    }
}

pub(super) struct Tape {
    id: u64,
    steps: Vec<Step>,
    /// The tensors that were passed in lists. Each costs about as much as a step.
    listed: usize,
    pub graph: Graph,
    pub machine: Machine,
    /// By node.
    pub origins: Vec<Option<Origin>>,
    pub running: Option<Origin>,
    pub mistake: Option<Error>,
    mistakes: u32,
    default_float: DType,
    /// The values that pass between the user's operations, forward or as gradients.
    pub results: Vec<NodeId>,
    /// The steps that are slices of consecutive positions.
    pub pieces: FxHashMap<Var, Piece>,
    pub orders: Orders,
    pub keys: Keys,
}

impl Tape {
    /// A tape for inputs of this outer size.
    pub fn new(size: u64, machine: Machine) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            steps: Vec::new(),
            listed: 0,
            graph: Graph::with_outer(size),
            machine,
            origins: Vec::new(),
            running: None,
            mistake: None,
            results: Vec::new(),
            mistakes: 0,
            default_float: DType::F32,
            pieces: FxHashMap::default(),
            orders: Orders::default(),
            keys: Keys::default(),
        }
    }

    pub fn step(&self, var: Var) -> &Step {
        &self.steps[var.0 as usize]
    }

    pub fn node(&self, var: Var) -> NodeId {
        self.step(var).node
    }

    pub fn push(&mut self, node: NodeId, dtype: DType, inputs: &[Var], rule: Option<Rule>) -> Var {
        debug_assert_eq!(dtype.carrier(), self.graph[node].dtype);
        self.origins.resize(self.graph.ids().len(), self.running);
        self.steps.push(Step {
            node,
            dtype,
            inputs: inputs.into(),
            rule,
            origin: self.running,
            is_number: false,
        });
        Var(self.steps.len() as u32 - 1)
    }
}

/// Makes `tape` this thread's current one, and returns the one that was.
pub(super) fn replace(tape: Option<Tape>) -> Option<Tape> {
    CURRENT.replace(tape)
}

pub(super) fn with<T>(action: impl FnOnce(&mut Tape) -> T) -> T {
    CURRENT.with_borrow_mut(|tape| action(tape.as_mut().expect("a `Var` exists only inside its trace")))
}

/// What tells this thread's current trace from every other, if there is one.
pub(crate) fn current_id() -> Option<u64> {
    CURRENT.with_borrow(|tape| tape.as_ref().map(|tape| tape.id))
}

/// The dtype of a float result that no float tensor decides, as PyTorch's default dtype is.
pub(crate) fn default_float() -> DType {
    with(|tape| tape.default_float)
}

/// Makes a float `dtype` the default for the rest of the current trace, in place of f32.
pub fn set_default_float(dtype: crate::DType) -> Result<()> {
    check_room()?;
    ensure!(
        dtype.is_float() && dtype.bytes() > 1,
        DType,
        "the default dtype must be a float of 16 bits or more, not {dtype}"
    );
    with(|tape| tape.default_float = dtype.to_ir());
    Ok(())
}

/// Keeps `error` for the trace to return, unless an earlier one is kept.
///
/// A closure has no way to learn of it, and may have a billion operations to go. So after many more mistakes,
/// as every operation past the limit on steps is, this unwinds to the trace. That runs no panic hook.
pub(crate) fn keep_mistake(error: Error) {
    const MOST_MISTAKES: u32 = 1 << 14;

    let mistakes = CURRENT.with_borrow_mut(|tape| {
        tape.as_mut().map_or(0, |tape| {
            tape.mistake.get_or_insert(error);
            tape.mistakes = tape.mistakes.saturating_add(1);
            tape.mistakes
        })
    });
    if mistakes > MOST_MISTAKES && cfg!(panic = "unwind") && !thread::panicking() {
        panic::resume_unwind(Box::new(()));
    }
}

/// Attributes the steps that follow to the user's operation `name`, and returns the first of them.
pub(crate) fn begin_operation(name: &'static str) -> Result<Var> {
    check_room()?;
    Ok(with(|tape| {
        tape.running = Some(Origin { name, first_step: tape.steps.len(), is_gradient: false });
        Var(tape.steps.len() as u32)
    }))
}

/// Refuses to go on outside a trace, or with one that has grown too long.
pub(crate) fn check_room() -> Result<()> {
    let Some(steps) = CURRENT.with_borrow(|tape| tape.as_ref().map(|tape| tape.steps.len() + tape.listed))
    else {
        bail!(Argument, "expressions can be built only inside a function that is being traced");
    };
    ensure!(steps <= MAX_STEPS, Limit, "the program is past the limit of {MAX_STEPS} primitive steps");
    Ok(())
}

/// Counts a list of tensors against the limit, before an operation spends anything on each.
pub(crate) fn count_listed(tensors: usize) -> Result<()> {
    with(|tape| tape.listed += tensors);
    check_room()
}

impl Var {
    /// The first step of any tape.
    pub(super) const FIRST: Self = Self(0);

    /// A step that no gradient flows through.
    pub(super) fn leaf(build: impl FnOnce(&mut Graph) -> NodeId) -> Self {
        with(|tape| {
            let node = build(&mut tape.graph);
            tape.push(node, tape.graph[node].dtype, &[], None)
        })
    }

    /// A step built from the nodes of `inputs`. `rule` gets the result and its gradient. If the last input is of a
    /// carried dtype, the step only moves its elements.
    pub(super) fn record<G: IntoIterator<Item = Var>>(
        inputs: &[Var],
        build: impl FnOnce(&mut Graph, &[NodeId]) -> NodeId,
        rule: impl Fn(Var, Var) -> G + 'static,
    ) -> Self {
        with(|tape| {
            let operands: SmallVec<[NodeId; 3]> = inputs.iter().map(|&input| tape.node(input)).collect();
            let node = build(&mut tape.graph, &operands);
            let carried = inputs.last().map(|&last| tape.step(last).dtype).filter(|dtype| dtype.is_carried());
            let dtype = carried.unwrap_or(tape.graph[node].dtype);
            if !dtype.is_float() {
                return tape.push(node, dtype, &[], None);
            }
            let result = Var(tape.steps.len() as u32);
            tape.push(
                node,
                dtype,
                inputs,
                Some(Rc::new(move |g, _| Ok(rule(result, g).into_iter().collect()))),
            )
        })
    }

    pub(super) fn input(number: usize, dtype: DType, shape: &impl AsSizes) -> Self {
        let input = Self::leaf(|graph| graph.input(number, dtype.carrier(), shape)).carrying(dtype);
        with(|tape| tape.orders.note_input(shape.sizes(), number));
        input
    }

    /// The same value, differentiated by `rule` and not through its definition.
    ///
    /// The rule gives each input's gradient in any float dtype, and in any shape that the input
    /// broadcasts to: it is summed down and rounded afterwards.
    pub fn with_gradient<const N: usize>(
        self,
        inputs: [Var; N],
        rule: impl Fn(Var) -> [Var; N] + 'static,
    ) -> Self {
        self.with_fallible_gradient(inputs, move |g| Ok(rule(g)))
    }

    /// As [`Self::with_gradient`], by a rule that may fail.
    pub fn with_fallible_gradient<const N: usize>(
        self,
        inputs: [Var; N],
        rule: impl Fn(Var) -> Result<[Var; N]> + 'static,
    ) -> Self {
        let dtype = self.dtype();
        if !dtype.is_float() {
            return self.detach();
        }
        let rule = move |g, _: &_| rule(g).map(Vars::from_iter);
        with(|tape| tape.push(tape.node(self), dtype, &inputs, Some(Rc::new(rule))))
    }

    /// The same value, whose gradient by `input` is an error with this message.
    pub fn refusing_gradient(self, input: Var, message: &'static str) -> Self {
        self.with_fallible_gradient([input], move |_| bail!(Unsupported, "{message}"))
    }

    /// The same value, with no gradient.
    pub fn detach(self) -> Self {
        with(|tape| tape.push(tape.node(self), tape.step(self).dtype, &[], None))
    }

    /// The same bits as another dtype that has the same carrier.
    pub fn carrying(self, dtype: DType) -> Self {
        if self.dtype() == dtype { self } else { with(|tape| tape.push(tape.node(self), dtype, &[], None)) }
    }

    /// The same value as a tensor, and as a source of its own for `grad`.
    pub fn alias(self) -> Self {
        self.with_gradient([self], |g| [g])
    }

    /// This 0-d bool, i64 or f64 as a number: an operand that widens no tensor of its own category.
    pub fn into_number(self) -> Self {
        let number = self.alias();
        with(|tape| tape.steps[number.0 as usize].is_number = true);
        number
    }

    /// Notes that this result, if we allocate it, takes the axis order of `source`.
    pub fn ordered_like(self, source: Var) -> Self {
        with(|tape| {
            let (node, source) = (tape.node(self), tape.node(source));
            tape.orders.note_like(&mut tape.graph, node, source);
        });
        self
    }

    /// Notes that this value leaves the operation that made it, so the sums behind it must suit its dtype.
    pub fn declare_result(self) {
        with(|tape| tape.results.push(tape.node(self)));
    }

    pub(super) fn node(self) -> NodeId {
        with(|tape| tape.node(self))
    }

    /// Whether this is a number, known now or at run time, and not a tensor.
    pub fn is_number(self) -> bool {
        with(|tape| tape.step(self).is_number)
    }

    /// The value of a number that is known while tracing.
    pub fn known(self) -> Option<Scalar> {
        with(|tape| tape.graph.as_constant(tape.node(self)).filter(|_| tape.step(self).is_number))
    }

    /// The least and the greatest value that the operations which made these integers allow.
    pub fn range(self) -> (i64, i64) {
        with(|tape| tape.graph.range(tape.node(self)))
    }

    /// The even steps that these integers take along an axis, if the operations which made them show that.
    pub fn progression(self, axis: usize) -> Option<Progression> {
        with(|tape| tape.graph.progression(tape.node(self), axis))
    }

    pub fn dtype(self) -> DType {
        with(|tape| tape.step(self).dtype)
    }

    pub fn rank(self) -> usize {
        with(|tape| tape.graph[tape.node(self)].shape.len())
    }
}

/// As in `f32[2, 3]`, for error messages.
impl fmt::Display for Var {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            Some(value) => crate::Scalar::from_ir(value).fmt(f),
            None if self.is_number() => write!(f, "a run-time {} scalar", self.dtype()),
            None => {
                write!(f, "{}{:?}", self.dtype(), with(|tape| tape.graph[tape.node(*self)].shape.clone()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;
    use crate::trace::{Input, trace};

    #[test]
    fn a_gradient_that_outgrows_the_tape_is_refused() {
        let input = Input::Tensor { dtype: crate::DType::F32, shape: vec![2], outer_axis: None };
        let outcome = trace(&[input], Machine::Gpu, |inputs| {
            let y = inputs[0].sigmoid().sigmoid();
            let node = y.on_tape()?.node();
            with(|tape| {
                while tape.steps.len() < MAX_STEPS - 5 {
                    tape.push(node, DType::F32, &[], None);
                }
            });
            Ok(y.grad([inputs[0]], y).into())
        });
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Limit && error.to_string().contains("grad: "), "{error}");
    }
}
