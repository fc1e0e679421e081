//! Puts a fused call in candle's graph.
//!
//! A node of that graph has one result and at most three arguments. A call that fits is one node. Any other has a *hub*,
//! a node that follows all the tracked inputs and precedes all the outputs. candle visits the outputs first, and each
//! passes its gradient to the hub. The hub then runs the backward pass once, and the gradients go down a tree of
//! such nodes to the inputs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread::{self, ThreadId};

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, CudaStorage, CustomOp3, DType, Layout, Result, Shape, Storage, Tensor, bail};

use crate::input::Value;
use crate::lists::{Few, Unbounded};
use crate::memory::allocate;
use crate::run::Output;
use crate::{DynFunction, Input};

/// The arguments of one of candle's nodes, at most.
const ARGUMENTS: usize = 3;

/// The input, if it leads back to a `Var`.
#[inline]
pub(crate) fn tracked<'a>(input: &Value<&'a Tensor>) -> Option<&'a Tensor> {
    input.tensor().filter(|x| x.track_op() && x.dtype().is_float())
}

/// Makes tensors of the outputs of a call that has a tracked input.
pub(crate) fn record(
    function: &DynFunction,
    inputs: &[Value<&Tensor>],
    key: Option<u64>,
    outputs: Vec<Output>,
) -> Result<Few<Tensor>> {
    let is_float = |(storage, _): &Output| storage.dtype().is_float();
    let floats = outputs.iter().filter(|output| is_float(output)).count();
    if floats == 0 {
        return Ok(outputs.into_iter().map(untracked).collect());
    }
    let (numbers, sources): (Vec<usize>, Vec<Tensor>) = inputs
        .iter()
        .enumerate()
        .filter_map(|(number, input)| Some((number, tracked(input)?.clone())))
        .unzip();
    let (function, saved): (_, Vec<_>) = (function.clone(), inputs.iter().map(Value::owned).collect());
    let backward: Rule = Arc::new(move |mut seeds| {
        seeds.sort_by_key(|&(number, _)| number);
        let seeded = seeds.iter().map(|&(number, _)| number).collect();
        let inputs: Vec<_> =
            saved.iter().map(Input::value).chain(seeds.iter().map(|(_, seed)| seed.value())).collect();
        function
            .backward((seeded, numbers.clone()))
            .apply::<Unbounded, Unbounded>(&inputs, key)
            .map(Few::into_vec)
    });

    let hub = (floats > 1 || sources.len() > ARGUMENTS)
        .then(|| Relay::over(&sources, backward.clone()))
        .transpose()?;
    let track = |(number, output): (usize, Output)| match &hub {
        _ if !is_float(&output) => Ok(untracked(output)),
        None => {
            let backward = backward.clone();
            node(output, &sources, move |seed| backward(vec![(number, seed.clone())]))
        }
        Some(hub) => {
            let receiver = hub.clone();
            let send = move |seed: &Tensor| Ok(vec![receiver.send(vec![(number, seed.clone())])?]);
            node(output, std::slice::from_ref(&hub.tensor), send)
        }
    };
    outputs.into_iter().enumerate().map(track).collect()
}

#[inline(always)]
pub(crate) fn untracked((storage, shape): Output) -> Tensor {
    Tensor::from_storage(storage, shape, BackpropOp::none(), false)
}

/// Tensors, each with the number of the output or the source that it is the gradient of.
type Gradients = Vec<(usize, Tensor)>;

/// Takes the gradients that a node was sent, and gives that of each of its sources.
type Rule = Arc<dyn Fn(Gradients) -> Result<Vec<Tensor>> + Send + Sync>;

/// A node whose value means nothing, and which is sent gradients of any shapes by the nodes that follow it.
///
/// What is sent belongs to the placeholder that candle takes for this node's gradient, and so to one call of
/// `backward`. If that call fails, nothing is left for a later one to find.
#[derive(Clone)]
struct Relay {
    tensor: Tensor,
    inbox: Arc<Inbox>,
}

/// A call of `backward` stays on one thread, and threads may go through one graph at once.
type Inbox = Mutex<Vec<(ThreadId, Weak<Gradients>)>>;

impl Relay {
    /// More sources than a node can have are shared among a tree of further relays.
    fn over(sources: &[Tensor], rule: Rule) -> Result<Self> {
        let share = sources.len().div_ceil(ARGUMENTS);
        let branch = |group: &[Tensor]| {
            let pass_on = |sent: Gradients| Ok(sent.into_iter().map(|(_, gradient)| gradient).collect());
            (group.len() > 1).then(|| Self::over(group, Arc::new(pass_on))).transpose()
        };
        let branches = sources.chunks(share).map(branch).collect::<Result<Vec<_>>>()?;
        let argument = |(group, branch): (&[Tensor], &Option<Self>)| {
            branch.as_ref().map_or(&group[0], |branch| &branch.tensor).clone()
        };
        let arguments: Vec<Tensor> = sources.chunks(share).zip(&branches).map(argument).collect();

        let inbox = Arc::<Inbox>::default();
        let received = inbox.clone();
        let tensor = node(placeholder(&sources[0])?, &arguments, move |_| {
            let gradients = rule(receive(&received)?)?;
            let deliver = |(group, branch): (&[Tensor], &Option<Self>)| match branch {
                Some(branch) => branch.send(group.iter().cloned().enumerate().collect()),
                None => Ok(group[0].clone()),
            };
            gradients.chunks(share).zip(&branches).map(deliver).collect()
        })?;
        Ok(Self { tensor, inbox })
    }

    /// Gives what the sender must return to candle as this node's gradient.
    fn send(&self, gradients: Gradients) -> Result<Tensor> {
        let gradients = Arc::new(gradients);
        let mut inbox = lock(&self.inbox);
        inbox.retain(|(_, sent)| sent.strong_count() > 0);
        inbox.push((thread::current().id(), Arc::downgrade(&gradients)));
        node(placeholder(&self.tensor)?, std::slice::from_ref(&self.tensor), move |_| {
            bail!("the placeholder for {} gradients has none of its own", gradients.len())
        })
    }
}

fn receive(inbox: &Inbox) -> Result<Gradients> {
    let (mut inbox, thread) = (lock(inbox), thread::current().id());
    let sent =
        inbox.extract_if(.., |&mut (sender, _)| sender == thread).filter_map(|(_, sent)| sent.upgrade());
    let gradients: Gradients = sent.flat_map(|sent| sent.to_vec()).collect();
    if gradients.is_empty() {
        bail!("candle dropped the gradients of a fused call before it reached the call")
    }
    Ok(gradients)
}

/// One element, which candle only ever adds to another such.
fn placeholder(like: &Tensor) -> Result<Output> {
    let shape = Shape::from(());
    let storage = match like.device() {
        candle_core::Device::Cpu => Storage::Cpu(CpuStorage::F32(vec![0.0])),
        // SAFETY: the element never reaches the host. Leaving it unset saves a launch.
        device => unsafe { allocate(device, &shape, DType::F32) }?,
    };
    Ok((storage, shape))
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A tensor with a value that is computed already. `rule` takes its gradient, and gives that of each argument.
fn node(
    value: Output,
    arguments: &[Tensor],
    rule: impl Fn(&Tensor) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Result<Tensor> {
    // The first argument also fills the places that are left, where it gets no gradient.
    let argument = |place: usize| arguments.get(place).unwrap_or(&arguments[0]);
    arguments[0].apply_op3(argument(1), argument(2), Node { value: Mutex::new(Some(value)), rule })
}

struct Node<R> {
    value: Mutex<Option<Output>>,
    rule: R,
}

/// One device's forward pass, which only gives up the node's value.
macro_rules! hand_over {
    ($method:ident, $Device:ident($Storage:ty)) => {
        fn $method(
            &self,
            _: &$Storage,
            _: &Layout,
            _: &$Storage,
            _: &Layout,
            _: &$Storage,
            _: &Layout,
        ) -> Result<($Storage, Shape)> {
            match lock(&self.value).take() {
                Some((Storage::$Device(storage), shape)) => Ok((storage, shape)),
                _ => bail!("a fused call's result is not on the device of its inputs"),
            }
        }
    };
}

impl<R: Fn(&Tensor) -> Result<Vec<Tensor>>> CustomOp3 for Node<R> {
    fn name(&self) -> &'static str {
        "a fused call"
    }

    hand_over!(cpu_fwd, Cpu(CpuStorage));
    hand_over!(cuda_fwd, Cuda(CudaStorage));

    fn bwd(
        &self,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        _: &Tensor,
        gradient: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let mut gradients = (self.rule)(gradient)?.into_iter();
        Ok((gradients.next(), gradients.next(), gradients.next()))
    }
}
