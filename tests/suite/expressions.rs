//! Building programs: Rust's methods and options, the errors, the limits, and the docs' table.

use std::fmt::Write;
use std::sync::Mutex;

use hotfuse::argument::{Approximate, LossReduction};
use hotfuse::internal::Operation;
use hotfuse::{DType, Device, DynFunction, Error, ErrorKind, Expr, Spec, fuse, options};

use crate::host::{Host, run, try_run};

fn device() -> Device {
    Device::reference().unwrap()
}

fn sample() -> Host {
    Host::random(DType::F32, &[2, 3, 4], -2.0..2.0, &mut fastrand::Rng::with_seed(1))
}

fn call(body: impl Fn(Expr) -> Expr + Send + Sync + 'static) -> Result<Host, Error> {
    fuse(move |[x]| body(x)).call([&sample().to(&device())]).map(|[y]| Host::of(&y))
}

#[test]
fn methods_mean_what_the_text_means() {
    type Body = fn(Expr) -> Expr;
    let pairs: &[(&str, Body)] = &[
        ("2 * x - 1 / (x % 3) + -x", |x| 2 * x - 1.0 / (x % 3) + -x),
        ("where((x > 0) & ~(x > 1), x, 0.5)", |x| (x.gt(0) & !x.gt(1)).where_cond(x, 0.5)),
        ("hardshrink(x, 0.75) + hardshrink(x)", |x| x.hardshrink(0.75) + x.hardshrink(())),
        ("gelu(x, approximate='tanh')", |x| x.gelu(Approximate::Tanh)),
        ("clamp(x, 0, 1) + clamp(x, max=0.5)", |x| x.clamp((0, 1)) + x.clamp(options::Clamp::new().max(0.5))),
        ("sum(x, [0, 2], True) + mean(x)", |x| x.sum(([0, 2], true)) + x.mean(())),
        ("sum(x, -1, dtype=f64)", |x| x.sum(options::Sum::new().dim(0).dim(-1).dtype(DType::F64))),
        ("max(x, 1)[1]", |x| x.max(1, false)[1]),
        ("max_pool1d(x, 2, 1, return_indices=True)[1]", |x| x.max_pool1d_with_indices(2, 1)[1]),
        ("layer_norm(x, [4], eps=0.5)", |x| x.layer_norm(x.size(-1), options::LayerNorm::new().eps(0.5))),
        ("mse_loss(x, -x, reduction='sum')", |x| x.mse_loss(-x, LossReduction::Sum)),
        ("cat(split(x, [1, 3], 2), -1)[:, 1, ::2]", |x| {
            Expr::cat(x.split([1, 3], 2), -1).select(1, 1).slice(1, 0, 9, 2)
        }),
        ("ones(x.shape) * arange(4) + 2 ** x", |x| {
            Expr::ones(x.shape(), ()) * Expr::arange(4, ()) + Expr::scalar(2).pow(x)
        }),
        ("grad(sum(x * x), x)", |x| (x * x).sum(()).grad([x], 1.0)[0]),
        ("grad([x, x * x], x, [x, x])", |x| Expr::gradients(&[x, x * x], &[x], &[x, x])[0]),
    ];
    for &(text, body) in pairs {
        assert_eq!(call(body).unwrap(), run(&device(), &format!("y = {text}"), &[&sample()])[0], "{text}");
    }
}

#[test]
fn the_first_mistake_comes_back_with_its_line() {
    let line = line!() + 2;
    let error = call(|x| {
        let wrong = x + x.transpose(1, 2);
        wrong.softmax(7, ())
    })
    .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Shape);
    assert_eq!(error.location().map(|at| (at.file(), at.line())), Some((file!(), line)));
    assert!(error.to_string().contains("f32[2, 3, 4] and f32[2, 4, 3]"), "{error}");
}

#[test]
fn a_mistake_wins_over_the_panic_that_it_causes() {
    let error = call(|x| x.chunk(3, 9)[2]).unwrap_err();
    assert!(error.to_string().contains("dim 9 is out of range"), "{error}");
}

#[test]
fn an_expression_is_refused_outside_its_trace() {
    static KEPT: Mutex<Option<Expr>> = Mutex::new(None);
    call(|x| *KEPT.lock().unwrap().insert(x)).unwrap();
    let stale = KEPT.lock().unwrap().unwrap().relu() + 1.0;
    for stale in [stale, KEPT.lock().unwrap().unwrap()] {
        assert!(call(move |x| x + stale).unwrap_err().to_string().contains("outside the trace"));
    }
}

#[test]
fn a_function_can_be_called_while_another_is_traced() {
    let outer = call(|x| x * call(|x| x.amax(())).unwrap().floats()[0] + x);
    assert_eq!(outer.unwrap(), call(|x| x * x.amax(()) + x).unwrap());
}

#[test]
fn refusals_name_their_cause() {
    use ErrorKind::*;
    for (text, kind, phrase) in [
        ("softmax(x)", Argument, "`dim` is missing"),
        ("sum(x, dims=1)", Argument, "did you mean `dim`"),
        ("sum(x, 1, dim=1)", Argument, "given twice"),
        ("add(x, x, 2)", Argument, "too many"),
        ("gelu(x, approximate='fast')", Argument, "'none' or 'tanh'"),
        ("relu(x, inplace=True)", Unsupported, "the caller chooses"),
        ("exp(x, out=x)", Unsupported, "the caller chooses"),
        ("mse_loss(x, x, False)", Unsupported, "`size_average`"),
        ("cross_entropy(x[:, :0], argmax(x, 1))", Shape, "no classes"),
        ("nll_loss(x[:, :0, :, None, None], argmax(x[..., None, None], 1))", Shape, "no classes"),
        ("embedding(x, x[0])", DType, "i32 or i64"),
        ("embedding(arange(2), x)", Shape, "2 axes"),
        ("embedding(arange(2), x[0, :0])", Shape, "no rows"),
        ("embedding(arange(2), x[0], 3)", Argument, "`padding_idx` 3 is out of range for 3 rows"),
        ("embedding(arange(2), x[0], -4)", Argument, "`padding_idx` -4"),
        ("embedding(arange(2), x[0], max_norm=1.0)", Unsupported, "`max_norm` is refused: it would change"),
        ("scatter(x, 0, argmax(x, 0), 1)", Shape, "as many axes"),
        ("scatter_add(x, 0, argmax(x, 0, True), x[:, :1])", Shape, "no larger than f32[2, 1, 4]"),
        ("index_add(x, 1, arange(2), x)", Shape, "along axis 1 the length of i64[2]"),
        ("index_copy(x, 0, arange(2), cast(x, f64))", DType, "must have one dtype"),
        ("index_put(x, [arange(2)], x[..., :2])", Shape, "cannot be broadcast"),
        ("index_put(x, [x > 0], x)", Unsupported, "each element of a mask"),
        ("embedding_bag(arange(2), x[0], arange(1))", Unsupported, "`offsets` is refused"),
        ("gather(x, 0, argmax(x, 0))", Shape, "as many axes"),
        ("one_hot(argmax(x))", Unsupported, "give `num_classes`"),
        ("x[x]", DType, "i32 or i64"),
        ("x[arange(2), arange(3)]", Shape, "do not broadcast"),
        ("x[[0, 1]]", Unsupported, "a list"),
        ("x << 1", DType, "integers"),
        ("x * (1 << 63)", Limit, "i64"),
        ("x * (1 >> -1)", Argument, "cannot be shifted"),
        ("bitcast(x[..., :3], f64)", Shape, "multiple of 2"),
        ("dropout(x, 1.5)", Argument, "from 0 to 1, not 1.5"),
        ("dropout(argmax(x))", DType, "floating-point"),
        ("rand_like(x, key=0.5)", DType, "`key` must be an integer"),
        ("rand_like(x, generator=1)", Unsupported, "pass a `key`"),
        ("randint_like(x, 3, 3)", Argument, "below `high`"),
        ("randint_like(x, 257, dtype=u8)", Argument, "u8 does not hold"),
        ("topk(x, 5)[0]", Shape, "from 0 to 4"),
        ("argsort(repeat(x, [1, 1, 1025]))", Limit, "lines of up to 4096 are sorted"),
        ("interpolate(x)", Argument, "either `size`"),
        ("interpolate(x, 3, mode='bilinear')", Shape, "3 axes"),
        ("pad(x, [4, 0], 'reflect')", Shape, "too short"),
        ("sofmax(x, 1)", Name, "`softmax`"),
        ("matmul(x, x)", Unsupported, "host's libraries"),
        ("bincount(x, 0)", Unsupported, "depends on data"),
        ("x[x > 0]", Unsupported, "use `where`"),
        ("x[::-1]", Argument, "`flip`"),
        ("maximum(x, 0)", Argument, "`clamp`"),
        ("gelu(x > 0)", DType, "not bool"),
        ("grad(x, x)", Shape, "needs a seed"),
        ("grad(x, x, x[0])", Shape, "f32[3, 4]"),
        ("grad(sum(x), argmax(x))", DType, "i64[]"),
        ("x * (1 / 0)", Argument, "divide by zero"),
        ("x * 2 ** 64", Limit, "i64"),
        ("reshape(x, [1, 1, 1, 1, 1, 1, 2, 3, 4])", Limit, "limit of 8"),
        ("x[None, None, None, None, None, None]", Limit, "limit of 8"),
        ("expand(x, [2 ** 40, 2, 3, 4])", Limit, "2^40"),
        ("x + zeros([0, 2 ** 62, 2 ** 62])", Limit, "2^40"),
        ("pad(x, [2 ** 62, 2 ** 62])", Limit, "2^40"),
        ("x + arange(1e30)", Limit, "2^40"),
        ("max_pool1d(x, 2 ** 23, padding=2 ** 22)", Limit, "taps"),
        ("split(expand(x, [2 ** 20, 2, 3, 4]), 1)[0]", Limit, "pieces"),
    ] {
        let error = try_run(&device(), &format!("y = {text}"), &[&sample()]).expect_err(text);
        assert!(error.kind() == kind && error.to_string().contains(phrase), "{text}: {error:?}");
    }
}

/// Tracing must refuse or accept, and never panic, whatever it is given.
#[test]
fn no_arguments_make_an_operation_panic() {
    let pool: Vec<&str> = "x x x x[0] x[0,0] x[0,0,0] x[:0] x[:,:0] x[...,:0] x[None] x>0 cast(x,i8) cast(x[0,0],f16) \
        argmax(x,1) s 0 1 1 2 3 -1 -2 4 0.5 -0.0 nan inf 2**31-1 2**40 9223372036854775807 -9223372036854775807-1 \
        True False None None [] [1] [2,1] [4] [3,4] [-1,2**62] [x,x>0] f16 bool u8 'tanh' 'floor' 'none'"
        .split(' ')
        .collect();
    let specs = [Spec::tensor(DType::F32, [2, 3, 4]).unwrap(), Spec::scalar(DType::F64)];
    let (mut rng, device, mut accepted) = (fastrand::Rng::with_seed(9), device(), 0);
    for operation in Operation::all() {
        for _ in 0..40 * crate::pytorch::scale() {
            let mut arguments = String::new();
            for (number, parameter) in operation.parameters().iter().enumerate() {
                let choices = if number == 0 && rng.u8(..4) > 0 { &pool[..14] } else { &pool[..] };
                if parameter.default.is_none() || rng.u8(..3) == 0 {
                    write!(arguments, "{}={}, ", parameter.name, rng.choice(choices).unwrap()).unwrap();
                }
            }
            let call = format!("_inputs = [x, s]; y = {}({arguments})", operation.name());
            for program in [call.clone(), format!("{call}; dx = grad(y, x, 1.0)")] {
                let prepare =
                    || DynFunction::parse(&program).and_then(|function| function.prepare(&device, &specs));
                let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(prepare));
                match outcome.unwrap_or_else(|_| panic!("`{program}` panicked")) {
                    Ok(_) => accepted += 1,
                    Err(_) => break,
                }
            }
        }
    }
    assert!(accepted > 2000, "only {accepted} calls got past the checks");
}

#[test]
fn an_output_takes_the_axis_order_of_its_input() {
    let channels_last = Host::random(DType::F32, &[2, 4, 6, 3], 0.0..1.0, &mut fastrand::Rng::with_seed(2));
    let x = channels_last.to(&device()).permute([0, 3, 1, 2]).unwrap();
    let function = fuse(|[x]| [x.relu(), x.avg_pool2d(2, ()) * 2.0, x.sum(0)]);
    let strides = function.call([&x]).unwrap().map(|y| y.strides().to_vec());
    assert_eq!(strides, [&[72, 1, 18, 3][..], &[18, 1, 9, 3], &[24, 6, 1]]);
}

/// `UPDATE_DOCS=1` rewrites the table, when run from the repository's root.
#[test]
fn the_docs_list_every_operation_as_it_is_declared() {
    const MARK: &str =
        "<!-- The tables below are generated: UPDATE_DOCS=1 cargo test --test suite the_docs_list -->\n";
    let mut tables = String::new();
    for (heading, operations) in Operation::groups() {
        writeln!(tables, "\n## {heading}\n\n| Operation | Result |\n|---|---|").unwrap();
        for operation in operations {
            writeln!(tables, "| `{}` | {} |", operation.signature(), operation.summary().replace('|', "\\|"))
                .unwrap();
        }
    }
    let (introduction, listed) = include_str!("../../docs/operations.md").split_once(MARK).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write("docs/operations.md", format!("{introduction}{MARK}{tables}")).unwrap();
    }
    assert!(listed == tables, "docs/operations.md is out of date");
}
