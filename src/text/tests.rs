//! The language, run on the reference device.

use crate::{Arg, Device, DynFunction, Error, ErrorKind, Result, Tensor};

/// Each output's values, with every input an f64 `[[1, -2, 3], [-4, 5, -6]]`.
fn run(program: &str) -> Result<Vec<Vec<f64>>> {
    let device = Device::reference()?;
    let x = Tensor::from_slice(&device, &[1.0_f64, -2.0, 3.0, -4.0, 5.0, -6.0], [2, 3])?;
    let function = DynFunction::parse(program)?.on(&device);
    let args: Vec<Arg> = function.input_names().iter().map(|_| (&x).into()).collect();
    let to_f64 = DynFunction::parse("y = cast(x, f64)")?;
    function.call(&args)?.iter().map(|output| to_f64.call(&[output.into()])?[0].to_vec()).collect()
}

#[track_caller]
fn gives(program: &str, expected: &[&[f64]]) {
    assert_eq!(run(program).unwrap(), expected, "{program}");
}

#[track_caller]
fn refusal(program: &str, part: &str) -> Error {
    let error = run(program).expect_err(program);
    assert!(error.to_string().contains(part), "{error}\nlacks: {part}");
    error
}

#[test]
fn inputs_are_ordered_by_first_read_and_outputs_by_first_assignment() {
    let function = DynFunction::parse("z = b + a; _t = z * c; y = _t; z = y + b; a = a + 1").unwrap();
    assert_eq!(function.input_names(), ["b", "a", "c"]);
    assert_eq!(function.output_names(), ["z", "y", "a"]);
}

#[test]
fn an_output_has_the_last_value_of_its_name() {
    gives("y = sum(x); z = y; y = y * 2; x = sum(x) + y", &[&[-6.0], &[-3.0], &[-9.0]]);
    gives("a, b = 1, 2; a, b = b, a", &[&[2.0], &[1.0]]);
}

#[test]
fn operators_bind_as_in_python() {
    for (expression, value) in [
        ("2 + 3 * 4", 14.0),
        ("10 - 4 - 3", 3.0),
        ("-2 ** 2", -4.0),
        ("2 ** -1", 0.5),
        ("2 ** 3 ** 2", 512.0),
        ("-7 // 2 * 2", -8.0),
        ("-7 % 4", 1.0),
        ("7 / 2 / 2", 1.75),
        ("1 | 2 ^ 3 & 5", 3.0),
        ("4 & 3 + 1", 4.0),
        ("3 == 1 | 2", 1.0),
        ("~5 + +-+1", -7.0),
        ("(2 + 3) * 4", 20.0),
    ] {
        gives(&format!("y = {expression}"), &[&[value]]);
    }
}

#[test]
fn numbers_are_read_as_in_python() {
    gives("y = 1_000 + 0x1F + 0b11 + 0o7 + 00", &[&[1041.0]]);
    gives("y = .5 + 5. + 1e2 + 25E-2 + 1_0.0e+1", &[&[205.75]]);
    gives("y = -9223372036854775808 + 9223372036854775807", &[&[-1.0]]);
    gives("a = -inf; b = float('-inf'); c = nan != nan", &[&[-f64::INFINITY], &[-f64::INFINITY], &[1.0]]);
    for malformed in ["2x", "1.0f", "1e", "1__0", "1_", "1_.5", "1.2.3", "0x", "0b2", "1j", "1é_1"] {
        refusal(&format!("y = {malformed}"), "this is not a number");
    }
    refusal("y = 010", "write `10`");
    refusal("y = 9223372036854775808", "does not fit in 64 bits");
    refusal("y = -9223372036854775808 ** 1", "does not fit in 64 bits");
}

#[test]
fn shapes_are_lists_of_integers() {
    gives("_r, _c = x.shape; y = _r * 10 + _c + x.ndim * 100 + x.shape[-1] // len(x.shape)", &[&[224.0]]);
    gives("y = reshape(x, x.shape[1:] + [1] * 2 + (-1,))[2, 0, 0]", &[&[5.0, -6.0]]);
    gives("y = ones((), dtype=x.dtype) / math.sqrt(x.shape[0] + 2)", &[&[0.5]]);
    gives("_p = split(x, 1, dim=1); a = _p[2]; b = _p[-3]", &[&[3.0, -6.0], &[1.0, -4.0]]);
    refusal("_s = x.shape; y = _s[2]", "out of range");
}

#[test]
fn subscripts_take_every_form_of_slice() {
    gives("y = x[1]", &[&[-4.0, 5.0, -6.0]]);
    gives("y = x[:, ::2]", &[&[1.0, 3.0, -4.0, -6.0]]);
    gives("y = x[None, -1:, ..., :-1,]", &[&[-4.0, 5.0]]);
    gives("y = x[0][1::]", &[&[-2.0, 3.0]]);
    gives("y = x[::, 1:3:2]", &[&[-2.0, 5.0]]);
    refusal("y = x[:1.5]", "a slice takes constant integers");
    refusal("y = x[]", "expected an index");
}

#[test]
fn a_lone_gradient_is_both_a_tensor_and_a_list_of_one() {
    for statement in [
        "d = grad(_y, [x])",
        "d, = grad(_y, [x])",
        "(d,) = grad(_y, (x,))",
        "[d] = grad(_y, [x])",
        "d = grad(_y, [x])[0]",
        "d = grad(_y, [x]) * 1",
        "d = grad(_y, x)",
        "d, = grad(_y, x)",
        "d = grad(_y, x)[0]",
        "d = _y.grad([x])",
    ] {
        gives(&format!("_y = sum(x * x) / 2; {statement}"), &[&[1.0, -2.0, 3.0, -4.0, 5.0, -6.0]]);
    }
    gives("_d = grad(sum(x * x), x); row = _d[0]", &[&[2.0, -4.0, 6.0]]);
    gives("d = sum(grad(sum(grad(sum(x ** 3), [x])), [x]))", &[&[-18.0]]);
    refusal("a, b = grad(sum(x), [x])", "takes apart a list of 2, and the right side is a list of 1");
    refusal("d = grad(sum(x * z), [x, z])", "the output `d` must be a tensor or a number");
}

#[test]
fn a_variable_hides_a_function_or_dtype_except_in_a_call() {
    gives("y = mean(mean) * 2", &[&[-1.0]]);
    gives("sum = sum(x); y = sum(x) + sum", &[&[-3.0], &[-6.0]]);
    gives("f32 = 2; inf = 3; y = f32 * inf", &[&[2.0], &[3.0], &[6.0]]);
    gives("y = F.shape[1] + F.sum()", &[&[0.0]]);
}

#[test]
fn pytorch_habits_mean_the_plain_program() {
    for (habit, plain) in [
        ("torch.relu(x)", "relu(x)"),
        ("F.relu(x) + torch.nn.functional.relu(x) + nn.functional.relu(x)", "3 * relu(x)"),
        ("x.sum(-1)", "sum(x, -1)"),
        ("x - x.amax(axis=1, keepdims=True)", "x - amax(x, dim=1, keepdim=True)"),
        ("(x / 7).to(torch.float16)", "cast(x / 7, f16)"),
        ("(x / 7).bfloat16().float()", "cast(x / 7, bf16)"),
        ("x.T.view_as(x) + x[0].expand_as(x)", "reshape(x.T, x.shape) + x[0]"),
        ("x.view(dtype=i32)", "bitcast(x, i32)"),
        ("x.scatter(1, x.argmax(1, True), value=7).arctan()", "atan(scatter(x, 1, argmax(x, 1, True), 7))"),
        ("x.view(3, 2).T", "transpose(reshape(x, [3, 2]), 0, 1)"),
        ("x.size(dim=1) * 10 + x.size(0)", "32"),
        ("x.max(1).values", "amax(x, 1)"),
        ("x.where(x > 0, -torch.inf)", "where(x > 0, x, -inf)"),
        ("x * math.pi", "x * 3.141592653589793"),
    ] {
        assert_eq!(run(&format!("y = {habit}")).unwrap(), run(&format!("y = {plain}")).unwrap(), "{habit}");
    }
}

#[test]
fn layout_does_not_change_a_program() {
    for program in [
        "_t = x * 2\r\ny = sum(_t, dim=[0, 1])\r\n",
        "_t = x * 2\ry = sum(_t, dim=[0, 1])",
        "\u{feff}_t = x * 2; y = sum(_t, dim=[0, 1]);",
        "\n\n    # “doubled” − twice\n    _t\t= x * 2  # ;y = (\n\n    y = sum(_t, dim=[0, 1])\n  ",
        "_t = x * \\\r\n  2\ny = sum(\n\t_t,  # the input\n\tdim=[0, 1,],\n)",
    ] {
        gives(program, &[&[-6.0]]);
    }
}

#[test]
fn a_typographic_character_is_named() {
    refusal("y = x − 1", "a Unicode minus sign (U+2212)");
    refusal("y = gelu(x, approximate=‘tanh’)", "a typographic single quote (U+2018)");
    refusal("y = gelu(x, approximate=\"tanh”)", "a typographic double quote (U+201D)");
    refusal("y =\u{a0}x", "a no-break space (U+00A0)");
    refusal("y = x²", "write `** 2`");
    refusal("y = x\0", "U+0000");
}

#[test]
fn python_that_is_left_out_is_refused_with_the_way_to_say_it() {
    for (program, part) in [
        ("y = 0 < x < 1", "write `(a < x) & (x < b)`"),
        ("y = x > 0 & x < 1", "comparisons cannot be chained"),
        ("y = (x > 0) and (x < 1)", "write `&`"),
        ("y = x if x else 0", "where(condition, a, b)"),
        ("y = x @ x", "matrix products"),
        ("x += 1", "assign the name again"),
        ("x[0] = 1", "only names can be assigned"),
        ("import torch\ny = x", "delete this line"),
        ("relu(x)", "start the statement with `y =`"),
        ("_y = x", "the program has no output"),
        ("# nothing", "the program has no output"),
        ("None = x", "cannot be assigned"),
        ("y = sum(dim=0, x)", "cannot follow a keyword"),
        ("y = x.to(torch.complex64)", "the dtypes are"),
        ("y = math.sqrt(-1)", "cannot take the integer -1"),
        ("y = math.log(0.0)", "cannot take the float 0.0"),
        ("y = _positive(x)", "unknown function"),
        ("y = x._positive()", "unknown function"),
        ("y = relu(x\nz = x", "this `(` is never closed"),
        ("y = x[0)", "cannot close a `[`"),
        ("y = x +", "expected a value, found the end of the program"),
    ] {
        refusal(program, part);
    }
}

#[test]
fn an_error_shows_the_line_a_caret_and_the_shapes() {
    let error = refusal("a = x\r\ny = x + a.T  # oops\r\nz = y", "f64[2, 3]");
    assert_eq!(error.kind(), ErrorKind::Shape);
    let text = error.to_string();
    assert!(text.contains("f64[3, 2]") && text.ends_with("\n2 | y = x + a.T  # oops\n  |       ^"), "{text}");
}

#[test]
fn a_misspelt_function_is_found_before_any_input_is_known() {
    let error = DynFunction::parse("y = x + sofmax(x, 1)").err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Name);
    assert!(error.to_string().contains("did you mean `softmax`?"), "{error}");
}

#[test]
fn an_error_in_a_long_line_stays_short() {
    let error = refusal(&format!("y = {0}$ + {0}1", "é + ".repeat(50_000)), "`$`");
    assert!(error.to_string().len() < 1000);
}

#[test]
fn long_chains_and_the_deepest_nesting_fit_a_small_stack() {
    let test = || {
        gives(&format!("y = 0{}", " + 1".repeat(20_000)), &[&[20_000.0]]);
        gives(&format!("y = x.shape{}[0]", "[:]".repeat(20_000)), &[&[2.0]]);
        gives(&format!("y = {}1{}", "abs(".repeat(100), ")".repeat(100)), &[&[1.0]]);
        let every_level = format!("y = {}1{}", "x < x | x ^ x & x + x * x[".repeat(100), "]".repeat(100));
        assert!(DynFunction::parse(&every_level).is_ok());
    };
    std::thread::Builder::new().stack_size(256 << 10).spawn(test).unwrap().join().unwrap();
}

#[test]
fn each_limit_is_named() {
    for (program, limit) in [
        (format!("y = {}1{}", "(".repeat(101), ")".repeat(101)), "100 levels"),
        (format!("y = {}1", "-".repeat(100_000)), "100 levels"),
        (format!("y = 1{}", " ** 1".repeat(100_000)), "100 levels"),
        (format!("_a = 1; {} y = 1", "_a = [_a];".repeat(9)), "8 levels"),
        (format!("_a = [1] * 1000; {} y = 1", "_a = [_a, _a, _a, _a, _a, _a];".repeat(7)), "1048576 items"),
        ("y = len([1] * 9223372036854775807)".to_owned(), "1048576 items"),
        (format!("y = float('{}')", "1".repeat(65)), "64 bytes"),
        (format!("y = [{}]", "1,".repeat(1 << 19)), "1048576 names"),
        ("y = stack([x] * 300000)".to_owned(), "262144 primitive steps"),
        (" ".repeat(crate::DynFunction::MAX_TEXT_BYTES + 1), "16777216 bytes"),
    ] {
        assert_eq!(refusal(&program, &format!("limit of {limit}")).kind(), ErrorKind::Limit);
    }
}

#[test]
fn mangled_programs_give_a_result_or_an_error_with_a_caret() {
    const PROGRAMS: [&str; 3] = [
        "_y = softmax ( x [ : , 1 : ] * 0.5 , dim = - 1 ) \n a , b = grad ( sum ( _y ) , [ x , _y ] )",
        "v , i = x . max ( 1 ) ; y = where ( v > 0 , torch . exp ( v ) , - inf ) . to ( f16 ) ** 2",
        "y = cat ( [ x , x ] * 2 , 0 ) . reshape ( x . shape [ 0 ] , - 1 ) [ ... , None ] // 3",
    ];
    let mut words: Vec<_> = PROGRAMS.iter().flat_map(|program| program.split(' ')).collect();
    words.extend(["é", "−", "'", "'é'", "#", "\\", "\r", "1e", "9223372036854775807", "math", "len", "()"]);
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..5000 {
        let mut program: Vec<_> = random.choice(PROGRAMS).unwrap().split(' ').collect();
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..program.len());
            let word = random.bool().then(|| *random.choice(&words).unwrap());
            program.splice(at..at + random.usize(..2), word);
        }
        let program = program.join(if random.bool() { " " } else { "" });
        match run(&program) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(error.to_string().contains('^'), "{program}\n{error}"),
        }
    }
    assert!((500..4500).contains(&accepted), "{accepted}");
}
