//! `Expr::vmap`, against a loop over the examples. `pytorch.rs` also runs each operation's cases through it.

use hotfuse::DType::{BF16, F32, F64, I64};
use hotfuse::{Arg, Device, DynFunction, Expr, Scalar, Spec, Target, Tensor, fuse, internal};

use crate::host::Host;

type Map = fn(&[Expr], &dyn Fn(&[Expr]) -> Vec<Expr>) -> Vec<Expr>;

const FUSED: Map = |inputs, body| Expr::vmap(inputs, body);

const LOOPED: Map = |inputs, body| {
    let example = |number| body(&inputs.iter().map(|x| x.select(0, number)).collect::<Vec<_>>());
    let all: Vec<_> = (0..inputs[0].size(0) as i64).map(example).collect();
    (0..all[0].len())
        .map(|output| Expr::stack(all.iter().map(|it| it[output]).collect::<Vec<_>>(), 0))
        .collect()
};

/// The function's outputs with some inputs mapped.
fn mapped(
    map: Map,
    function: &DynFunction,
    inputs: &[Expr],
    numbers: &[usize],
    wholes: &[Expr],
) -> Vec<Expr> {
    map(wholes, &|examples| {
        let mut inputs = inputs.to_vec();
        numbers.iter().zip(examples).for_each(|(&number, &example)| inputs[number] = example);
        // After a mistake, the trace returns that and not this panic.
        internal::inline(function, &inputs).unwrap()
    })
}

/// The same function, computed as the second of two examples. The first has the inputs of these numbers reversed.
pub fn as_second_example(function: &DynFunction, numbers: Vec<usize>) -> DynFunction {
    let function = function.clone();
    internal::fallible_function(move |inputs| {
        internal::inline(&function, inputs)?;
        let pair = |x: Expr| Expr::stack([x.flip((0..x.ndim() as i64).collect::<Vec<_>>()), x], 0);
        let wholes: Vec<_> = numbers.iter().map(|&number| pair(inputs[number])).collect();
        Ok(mapped(FUSED, &function, inputs, &numbers, &wholes).iter().map(|y| y.select(0, 1)).collect())
    })
}

/// The values are small whole numbers, so any order of a sum is exact.
fn assert_as_looped(
    device: &Device,
    inputs: &[&Host],
    program: impl Fn(Map, &[Expr]) -> Vec<Expr> + Clone + Send + Sync + 'static,
) {
    let [ours, expected] = [(FUSED, device), (LOOPED, &Device::reference().unwrap())].map(|(map, device)| {
        let tensors: Vec<_> = inputs.iter().map(|input| input.to(device)).collect();
        let program = program.clone();
        let function = DynFunction::new(move |inputs| program(map, inputs));
        let outputs = function.call(&tensors.iter().map(Arg::from).collect::<Vec<_>>()).unwrap();
        outputs.iter().map(Host::of).map(|y| (y.floats(), y.shape, y.dtype)).collect::<Vec<_>>()
    });
    assert!(ours == expected);
}

fn whole_numbers(dtype: hotfuse::DType, shape: &[usize], below: u32) -> Host {
    let mut rng = fastrand::Rng::with_seed(shape.iter().sum::<usize>() as u64);
    Host::from_floats(dtype, shape, (0..shape.iter().product()).map(|_: usize| rng.u32(..below).into()))
}

fn any_inputs_of_writes_and_fills_can_be_mapped(device: &Device) {
    // These are large enough to be sorted and put.
    let shapes = [(F32, vec![3000, 4], 9), (I64, vec![300], 70), (F32, vec![300, 4], 9), (F32, vec![], 9)];
    let program = "a = index_add(x, 0, i, v); b = index_copy(x, 0, i, v); c = pad(v, [1, 2], value=fill)";
    for numbers in [vec![0], vec![1], vec![2, 3], vec![3], vec![0, 1, 2]] {
        let input = |(number, (dtype, shape, below)): (usize, &(_, Vec<usize>, _))| {
            whole_numbers(*dtype, &[&[3][..numbers.contains(&number).into()], shape].concat(), *below)
        };
        let inputs: Vec<_> = shapes.iter().enumerate().map(input).collect();
        let function = DynFunction::parse(program).unwrap();
        assert_as_looped(device, &inputs.iter().collect::<Vec<_>>(), move |map, inputs| {
            let wholes: Vec<_> = numbers.iter().map(|&number| inputs[number]).collect();
            mapped(map, &function, inputs, &numbers, &wholes)
        });
    }
}

fn what_picks_along_a_mapped_row_can_be_mapped(device: &Device) {
    let inputs = [&whole_numbers(F32, &[2, 8], 50), &whole_numbers(I64, &[3], 8)];
    let function = DynFunction::parse("y = x[i]; v, j = sort(x)").unwrap();
    assert_as_looped(device, &inputs, move |map, inputs| mapped(map, &function, inputs, &[0], &inputs[..1]));
}

fn nested_maps_have_gradients_of_any_order_by_all_that_they_use(device: &Device) {
    let inputs = [&whole_numbers(F64, &[2, 3, 5], 4), &whole_numbers(F64, &[5], 4)];
    assert_as_looped(device, &inputs, |map, inputs| {
        // `square` follows from `w`, and `x` is both mapped and shared, so a gradient could count either twice.
        let (x, w) = (inputs[0], inputs[1]);
        let square = w * w;
        let row = |row: &[Expr]| {
            let rounded = (row[0] * square).with_gradient([row[0]], |g| [g * 3.0]);
            vec![rounded * w + row[0].cumsum(0, ()) * square * x.sum(()), w * 2.0]
        };
        let y = map(&[x], &|rows| map(rows, &row));
        let first = Expr::gradients(&y, &[x, w], &[x, x]);
        [y, Expr::gradients(&first, &[x, w], &[x, w]), first].concat()
    });
}

on_each_device!(
    any_inputs_of_writes_and_fills_can_be_mapped,
    what_picks_along_a_mapped_row_can_be_mapped,
    nested_maps_have_gradients_of_any_order_by_all_that_they_use
);

#[test]
fn a_mapped_row_is_planned_as_the_whole_tensor_is() {
    let layer = |x: Expr, w: Expr| (x * w).softmax(-1, ()) * x.mean((-1, true));
    let bodies: [Map; 2] = [FUSED, |inputs, body| body(inputs)];
    let [ours, expected] = bodies.map(|map| {
        let function = DynFunction::new(move |inputs| {
            let y = map(&inputs[..1], &|x| vec![layer(x[0], inputs[1])]);
            Expr::gradients(&y, inputs, &inputs[..1])
        });
        let specs = [Spec::tensor(BF16, [4096, 1024]).unwrap(), Spec::tensor(BF16, [1024]).unwrap()];
        function.explain(&Target::cuda(90).unwrap(), &specs).unwrap().launches().len()
    });
    assert_eq!(ours, expected);
}

#[test]
fn mistakes_are_named() {
    let x = Tensor::zeros(&Device::reference().unwrap(), F32, [2, 3]).unwrap();
    let refusal = |body: fn(Expr) -> Expr| fuse(move |[x]| body(x)).call([&x]).unwrap_err().to_string();
    assert!(refusal(|x| Expr::vmap(&[x.sum(())], <[_]>::to_vec)[0]).contains("no axis to map over"));
    assert!(refusal(|x| Expr::vmap(&[x, x.transpose(0, 1)], <[_]>::to_vec)[0]).contains("differ along"));
    assert!(refusal(|x| Expr::vmap(&[], |_| vec![x])[0]).contains("a tensor to map over"));
    assert!(refusal(Expr::as_number).contains("must have no axes"));
    let escaping = |x: Expr| {
        let mut kept = x;
        Expr::vmap(&[x], |examples| {
            kept = examples[0];
            Vec::new()
        });
        kept + 1
    };
    assert!(refusal(escaping).contains("outside its `vmap`"));
}

#[test]
fn a_host_can_check_numbers_and_then_pass_them_as_tensors() {
    let device = Device::reference().unwrap();
    let (x, p) = (Spec::tensor(BF16, []).unwrap(), Spec::scalar(F64));
    let dropout = DynFunction::parse("y = dropout(x, p)").unwrap().prepare(&device, &[x.clone(), p]).unwrap();
    assert!(!dropout.checks_data() && dropout.check_scalars(&[Scalar::Float(0.5)]).is_ok());
    for (scalars, cause) in
        [(&[Scalar::Float(1.5)][..], "not 1.5"), (&[], "got 0"), (&[Scalar::Int(1)], "is i64")]
    {
        assert!(dropout.check_scalars(scalars).unwrap_err().to_string().contains(cause));
    }
    let shrink = fuse(|[x, lambd]| x.softshrink(lambd.as_number()) * lambd.as_number());
    let prepared = shrink.prepare(&device, &[x.clone(), Spec::tensor(F32, []).unwrap()]).unwrap();
    assert!(prepared.checks_data() && prepared.outputs() == [x]);
}
