//! Offers a tensor to every parameter of every operation. Wherever one is taken, the gradient by it must match
//! finite differences.

use std::collections::BTreeMap;

use hotfuse::internal::Operation;
use hotfuse::{Arg, DType, Device, DynFunction, Tensor};

use crate::host::{Host, in_parallel};

/// What a required parameter gets, unless a call below says otherwise. `x` and `z` have the shape [2, 3, 4].
const USUAL: &str = "input=x; other=z; end=z; target=z; tensor=x; tensors=[x, z]; dim=1; kernel_size=2; \
    output_size=2; normalized_shape=[4]; size=[2, 3, 4]; fill_value=2.0; value=2.0; low=0; high=9";

/// Operations, the arguments under which all their parameters matter, and how their results make one tensor.
const CALLS: &[(&str, &str, &str)] = &[
    ("pow", "input=abs(x); exponent=z", "$"),
    ("sqrt rsqrt log log2 log10 log1p", "input=abs(x)", "$"),
    ("asin acos atanh erfinv", "input=x / 3", "$"),
    ("acosh", "input=abs(x) + 1", "$"),
    ("topk", "k=2", "$[0]"),
    ("sort", "", "$[0]"),
    ("interpolate", "size=7; mode='linear'", "$"),
    ("clamp", "min=z - 1; max=z + 1", "$"),
    ("lerp", "weight=0.3", "$"),
    ("bitwise_and bitwise_or bitwise_xor", "input=x > 0; other=z > 0", "$"),
    ("bitwise_not", "input=x > 0", "$"),
    ("bitwise_left_shift bitwise_right_shift", "input=argmax(x, 1); other=1", "$"),
    ("bitcast", "dtype=i64", "$ >> 62"),
    ("xlogy", "other=abs(z)", "$"),
    ("kl_div", "target=abs(z)", "$"),
    ("where", "condition=x > z", "$"),
    ("masked_fill", "mask=z > 0", "$"),
    (
        "nan_to_num",
        "input=where(x > 0, where(x > 1, inf, nan), where(x < -1, -inf, x)); posinf=1; neginf=2",
        "$",
    ),
    ("prelu", "weight=z[0, :, 0]", "$"),
    ("threshold", "threshold=0.5", "$"),
    ("glu", "dim=-1", "$"),
    ("max min", "", "$"),
    ("max min cummax cummin", "dim=1", "$[0]"),
    ("linear_recurrence", "factor=z", "$"),
    ("var_mean", "", "stack($)"),
    ("group_norm", "num_groups=1", "$"),
    ("batch_norm", "training=True", "$"),
    ("batch_norm", "running_mean=z[0, :, 0]; running_var=abs(z[1, :, 0])", "$"),
    ("normalize", "input=x / 4", "$"),
    ("nll_loss cross_entropy", "target=reshape(arange(8) % 3, [2, 4])", "$"),
    ("cross_entropy", "label_smoothing=0.25", "$"),
    ("avg_pool3d max_pool3d adaptive_avg_pool3d", "input=x[None]", "$"),
    ("embedding", "input=arange(2); weight=x[0]", "$"),
    ("gather", "index=argmax(z, 1, True)", "$"),
    ("take_along_dim", "indices=argmax(z, 1, True)", "$"),
    ("take index_select", "index=arange(2)", "$"),
    ("scatter scatter_add", "index=argmax(z, 1, True); src=z", "$"),
    ("scatter_reduce", "index=argmax(z, 1, True); src=z; reduce='mean'", "$"),
    ("index_add index_copy", "index=2 - arange(3); source=z", "$"),
    ("index_copy", "index=arange(2); source=z[:, :2]", "$"),
    ("index_reduce", "index=arange(3) // 2; source=z; reduce='prod'", "$"),
    ("index_fill", "index=arange(2)", "$"),
    ("index_put", "indices=[None, arange(2)]; values=z[0, 0]", "$"),
    ("one_hot", "tensor=arange(2); num_classes=3", "$"),
    ("rand randn randint rand_like randn_like randint_like dropout", "key=1", "$"),
    ("bernoulli", "input=sigmoid(x); key=1", "$"),
    ("binary_cross_entropy", "input=sigmoid(x); target=sigmoid(z)", "$"),
    ("stochastic_round", "dtype=f64; key=1", "$"),
    ("roll", "shifts=1", "$"),
    ("repeat", "repeats=[1, 2, 1]", "$"),
    ("repeat_interleave", "repeats=2", "$"),
    ("unflatten", "dim=2; sizes=[2, -1]", "$"),
    ("embedding_bag", "input=argmax(z, 1); weight=x[0]; mode='sum'", "$"),
    ("arange", "start=0; end=3", "$"),
    ("reshape", "shape=[-1]", "$"),
    ("permute", "dims=[2, 0, 1]", "$"),
    ("transpose", "dim0=0; dim1=1", "$"),
    ("flip", "dims=[1]", "$"),
    ("narrow", "start=1; length=2", "$"),
    ("chunk", "chunks=2", "cat($)"),
    ("split", "split_size_or_sections=1", "cat($)"),
    ("pad", "pad=[2, 1, -1, 3]", "$"),
    ("cast", "dtype=f64", "$"),
    ("grad", "outputs=x * x; sources=x; seed=z", "$"),
];

/// The parameters that take floats but never move the result smoothly. A bare operation stands for all of its own.
const FLAT: &str = "sign floor ceil round trunc floor_divide eq ne lt le gt ge logical_and logical_or logical_not \
    isnan isinf isfinite argmax argmin any all zeros_like ones_like full_like.input hardshrink.lambd \
    threshold.threshold softplus.threshold batch_norm.momentum grad.outputs grad.sources argsort bitcast \
    rand_like.input randn_like.input randint_like.input bernoulli.input bernoulli.p";

/// Those that look at a tensor, and then refuse floats or a gradient.
const REFUSING: &str = "acosh bitwise_and bitwise_or bitwise_xor bitwise_not where.condition masked_fill.mask nll_loss.target arange.start \
    arange.end arange.step split.split_size_or_sections embedding.input embedding_bag.input gather.index take.index \
    take_along_dim.indices index_select.index scatter.index scatter_add.index scatter_reduce.index \
    index_add.index index_reduce.index index_copy.index index_fill.index index_put.indices one_hot repeat_interleave.repeats bitwise_left_shift bitwise_right_shift";

/// How the tensor `t` is passed, and its shape.
const OFFERS: [(&str, &[usize]); 8] = [
    ("t", &[]),
    ("t", &[3]),
    ("t", &[4]),
    ("t[0]", &[2, 3, 4]),
    ("t[:, 0]", &[2, 3, 4]),
    ("t", &[2, 3, 4]),
    ("t[None]", &[2, 3, 4]),
    ("[z, t]", &[2, 3, 4]),
];

/// What came of offering tensors to a parameter. The greatest over all offers counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    TakesNoTensor,
    Refusing,
    Flat,
    Sloped,
    Wrong(String),
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split(';').filter_map(|pair| pair.trim().split_once('='))
}

/// Each call of an operation, with `argument` as that parameter if there is one.
fn calls(operation: &Operation, argument: Option<(&str, &str)>) -> Vec<String> {
    let name = operation.name();
    let mut rows: Vec<_> = CALLS.iter().filter(|row| row.0.split(' ').any(|it| it == name)).collect();
    if rows.is_empty() {
        rows.push(&("", "", "$"));
    }
    let is_required =
        |name: &str| operation.parameters().iter().any(|it| it.name == name && it.default.is_none());
    let call = |&&(_, given, result): &&(&str, &str, &str)| {
        let usual = pairs(USUAL).filter(|(name, _)| is_required(name));
        let arguments: BTreeMap<_, _> = usual.chain(pairs(given)).chain(argument).collect();
        let arguments: Vec<_> = arguments.iter().map(|(name, value)| format!("{name}={value}")).collect();
        result.replace('$', &format!("{name}({})", arguments.join(", ")))
    };
    rows.iter().map(call).collect()
}

fn evaluate(function: &DynFunction, t: &Host) -> hotfuse::Result<Vec<Vec<f64>>> {
    let (device, mut rng) = (Device::reference()?, fastrand::Rng::with_seed(7));
    let [x, z] = [(); 2].map(|()| Host::random(DType::F64, &[2, 3, 4], -2.0..2.0, &mut rng));
    let named = |name: &String| [&x, &z, t]["xzt".find(name).unwrap()].to(&device);
    let inputs: Vec<Tensor> = function.input_names().iter().map(named).collect();
    let outputs = function.on(&device).call(&inputs.iter().map(Arg::from).collect::<Vec<_>>())?;
    Ok(outputs.iter().map(|output| Host::of(output).floats()).collect())
}

fn offer(call: &str, parameter: &str, shape: &[usize]) -> Outcome {
    const STEP: f64 = 1e-6;
    let program = format!(
        "_y = cast({call}, f64); s = sum(cos(_y + reshape(arange(_y.numel()), _y.shape))); slope = grad(s, t)"
    );
    let (function, mut rng) = (DynFunction::parse(&program).unwrap(), fastrand::Rng::with_seed(8));
    let [t, direction] = [0.2..0.8, 0.5..1.0].map(|range| Host::random(DType::F64, shape, range, &mut rng));
    let gradient = match evaluate(&function, &t).map_err(|error| error.to_string()) {
        // As the variance of one value is, and then there is no slope to compare.
        Ok(outputs) if outputs[0][0].is_nan() => return Outcome::Refusing,
        Ok(mut outputs) => outputs.remove(1),
        Err(error) => {
            let by_kind = [format!("`{parameter}`: expected"), format!("`{parameter}` is refused")];
            let takes_none = by_kind.iter().any(|words| error.contains(words));
            return if takes_none { Outcome::TakesNoTensor } else { Outcome::Refusing };
        }
    };
    let [above, below] = [STEP, -STEP].map(|step| {
        let moved = t.floats().into_iter().zip(direction.floats()).map(|(t, d)| t + step * d);
        evaluate(&function, &Host::from_floats(DType::F64, shape, moved)).unwrap()[0][0]
    });
    let slope: f64 = gradient.iter().zip(direction.floats()).map(|(g, d)| g * d).sum();
    let difference = (above - below) / (2.0 * STEP);
    match (slope - difference).abs() <= 1e-6 * (1.0 + slope.abs()) {
        true if slope.abs() < 1e-4 => Outcome::Flat,
        true => Outcome::Sloped,
        false => Outcome::Wrong(format!("{call} with t of {shape:?} gives {slope}, not {difference}")),
    }
}

fn faults(operation: &Operation) -> Vec<String> {
    let name = operation.name();
    for call in calls(operation, None) {
        let t = Host::from_floats(DType::F64, &[], [0.0]);
        if let Err(error) = evaluate(&DynFunction::parse(&format!("y = {call}")).unwrap(), &t) {
            return vec![format!("{name} needs a call that works in the table: {error}")];
        }
    }
    let fault = |parameter: &str| {
        let outcomes = OFFERS.iter().flat_map(|&(value, shape)| {
            let calls = calls(operation, Some((parameter, value)));
            calls.into_iter().map(move |call| offer(&call, parameter, shape))
        });
        let full = format!("{name}.{parameter}");
        let is_in = |list: &str| list.split(' ').any(|it| it == name || it == full);
        match outcomes.max()? {
            Outcome::TakesNoTensor => None,
            Outcome::Refusing if is_in(REFUSING) || parameter == "key" => None,
            Outcome::Flat if is_in(FLAT) => None,
            Outcome::Sloped if !is_in(FLAT) && !is_in(REFUSING) => None,
            outcome => Some(format!("{full}: {outcome:?}")),
        }
    };
    operation.parameters().iter().filter_map(|parameter| fault(parameter.name)).collect()
}

#[test]
fn every_argument_that_takes_a_tensor_has_its_gradient() {
    // `detach` is the one operation whose gradient is meant to differ from its slope.
    let operations: Vec<_> = Operation::all().filter(|operation| operation.name() != "detach").collect();
    let faults = in_parallel(&operations, |operation| Some(faults(operation))).concat();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
