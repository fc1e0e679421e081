//! How planning time grows with a program: 1,000 operations against 10,000, for several kinds of program.
//! Planning is everything from the text to the lowered kernels. Linear growth is a ratio of 10.

use std::time::{Duration, Instant};

use hotfuse::{DType, Device, DynFunction, Result, Spec, Target};

/// A kind of program: a statement that is repeated with `#` as its number, and what ends the program.
struct Kind {
    name: &'static str,
    statement: &'static str,
    operations: usize,
    ending: &'static str,
}

const fn kind(name: &'static str, statement: &'static str, operations: usize, ending: &'static str) -> Kind {
    Kind { name, statement, operations, ending }
}

const KINDS: [Kind; 8] = [
    kind("chain", "_t = tanh(_t) * 1.#", 2, "y = _t"),
    kind("diamonds", "_t = relu(_t) + abs(_t) * 0.#", 4, "y = _t"),
    kind("many inputs", "_t = _t + x#", 1, "y = _t"),
    kind("many outputs", "y# = x * 1.#", 1, ""),
    kind("row reductions", "_t = _t - mean(_t, dim=1, keepdim=True)", 2, "y = _t"),
    kind("rows and columns", "_t = softmax(softmax(_t, dim=0), dim=1)", 2, "y = _t"),
    kind("views", "_t = reshape(transpose(_t, 0, 1), [96, 160]) + x", 3, "y = _t"),
    kind("gradient", "_t = tanh(_t) * 1.#", 2, "dx = grad(_t, [x], g)"),
];

fn program(kind: &Kind, operations: usize) -> String {
    let statements = (0..operations / kind.operations).map(|at| kind.statement.replace('#', &at.to_string()));
    format!("_t = x\n{}\n{}", statements.collect::<Vec<_>>().join("\n"), kind.ending)
}

/// The best of three times, and the number of launches.
fn plan(program: &str, target: &Target) -> Result<(Duration, usize)> {
    let mut best = (Duration::MAX, 0);
    for _ in 0..3 {
        let start = Instant::now();
        let function = DynFunction::parse(program)?;
        let specs = vec![Spec::tensor(DType::F32, [96, 160])?; function.input_names().len()];
        let launches = function.explain(target, &specs)?.launches().len();
        best = best.min((start.elapsed(), launches));
    }
    Ok(best)
}

fn main() -> Result<()> {
    println!("| Program | Target | 1,000 operations, ms | 10,000, ms | Ratio | Launches |");
    println!("|---|---|--:|--:|--:|--:|");
    for (name, target) in [("sm_90", Target::cuda(90)?), ("CPU", Target::of(&Device::cpu()?))] {
        for kind in &KINDS {
            let (small, few) = plan(&program(kind, 1_000), &target)?;
            let (large, many) = plan(&program(kind, 10_000), &target)?;
            let [small, large] = [small, large].map(|time| time.as_secs_f64() * 1e3);
            println!(
                "| {} | {name} | {small:.1} | {large:.1} | {:.1} | {few}, {many} |",
                kind.name,
                large / small
            );
        }
    }
    Ok(())
}
