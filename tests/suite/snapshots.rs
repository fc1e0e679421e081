//! A few plans and generated kernels, so that a change to the compiler shows what it changed.

use hotfuse::DType::{BF16, F32};
use hotfuse::{DType, DynFunction, Explanation, Spec, Target};

fn explain(program: &str, inputs: &[(DType, &[usize])]) -> Explanation {
    let specs: Vec<Spec> = inputs.iter().map(|&(dtype, shape)| Spec::tensor(dtype, shape).unwrap()).collect();
    DynFunction::parse(program).unwrap().explain(&Target::cuda(90).unwrap(), &specs).unwrap()
}

/// The generated part of the source, without the templates before it.
fn kernel(explanation: &Explanation) -> String {
    let source = explanation.source();
    source[source.find("extern \"C\" __global__").unwrap()..].to_owned()
}

#[test]
fn plans() {
    let images: (DType, &[usize]) = (F32, &[32, 64, 112, 112]);
    let plans = [
        explain("dx, da = grad(prelu(x, a), [x, a], g)", &[images, (F32, &[64]), images]),
        explain("y = avg_pool2d(x, 3, stride=2, padding=1)", &[images]),
        explain("y = softmax(x, dim=-1)", &[(BF16, &[1024, 131_072])]),
        explain("y = x / sum(x)", &[images]),
    ];
    insta::assert_snapshot!(plans.map(|plan| plan.to_string()).join("\n"));
}

#[test]
fn masked_kernel() {
    insta::assert_snapshot!(kernel(&explain("y = tril(x)", &[(F32, &[64, 64])])));
}

#[test]
fn row_kernel() {
    insta::assert_snapshot!(kernel(&explain("y = x - amax(x, -1, True)", &[(F32, &[4096, 32])])));
}
