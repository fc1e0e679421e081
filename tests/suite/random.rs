//! Random draws: the generator's words, the distributions made from them, and what tells two draws apart.

use hotfuse::DType::{BF16, F16, F32, F64, I64};
use hotfuse::{Config, Device, DynFunction, ErrorKind, Tensor};
use hotfuse_ir::scalar::philox;

use crate::host::{Host, run, try_run};

const COUNT: usize = 1 << 14;

/// How many standard errors a statistic may be off. The keys are fixed, so no test passes by luck only sometimes.
const SIGMAS: f64 = 4.5;

fn floats(device: &Device, program: &str) -> Vec<Vec<f64>> {
    run(device, &program.replace('$', &COUNT.to_string()), &[]).iter().map(Host::floats).collect()
}

fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (total, count) =
        values.into_iter().fold((0.0, 0.0), |(total, count), value| (total + value, count + 1.0));
    total / count
}

/// Pearson's test that values from 0 up to 1 fill so many bins evenly.
#[track_caller]
fn assert_even(values: impl IntoIterator<Item = f64>, bins: usize) {
    let mut counts = vec![0.0; bins];
    values.into_iter().for_each(|value| counts[(value * bins as f64) as usize] += 1.0);
    let (expected, freedom) = (mean(counts.iter().copied()), bins as f64 - 1.0);
    let statistic: f64 = counts.iter().map(|count| (count - expected).powi(2) / expected).sum();
    assert!(
        (statistic - freedom).abs() < SIGMAS * (2.0 * freedom).sqrt(),
        "{statistic} with {freedom} degrees of freedom"
    );
}

/// Two uniform variables fill a grid evenly.
#[track_caller]
fn assert_independent(first: &[f64], second: &[f64]) {
    assert_even(first.iter().zip(second).map(|(a, b)| ((a * 16.0).floor() + b) / 16.0), 256);
}

#[track_caller]
fn assert_chance(outcomes: impl Iterator<Item = bool>, chance: f64) {
    let found = mean(outcomes.map(f64::from));
    assert!(
        (found - chance).abs() <= SIGMAS * (chance * (1.0 - chance) / COUNT as f64).sqrt(),
        "{found} for {chance}"
    );
}

fn each_position_has_its_word_of_philox_in_any_kernel(device: &Device) {
    let word = |at: usize| philox::block([(at / 4) as u32, 0, 0, 0], [0xffff_fff9, 0xffff_fffd])[at % 4];
    let key = Host::from_floats(I64, &[], [-(2_f64.powi(33) + 7.0)]);
    for (rows, width) in [(3, 1), (37, 33), (8, 256)] {
        let uniform = |at: usize| f64::from(word(at) >> 8) / f64::from(1 << 24);
        let expected: Vec<f64> = (0..rows * width).map(uniform).collect();
        let draw = format!("_u = rand([{rows}, {width}], key=k)");
        let [plain, transposed, peaks] = ["_u", "_u.T", "amax(_u, 1)"]
            .map(|result| run(device, &format!("{draw}; y = {result}"), &[&key])[0].floats());
        assert_eq!(plain, expected);
        assert!((0..rows * width).all(|at| transposed[at % width * rows + at / width] == expected[at]));
        assert!(expected.chunks(width).map(|row| row.iter().copied().fold(0.0, f64::max)).eq(peaks));
    }
    // The counter has more than 32 bits.
    if device.id() != hotfuse::DeviceId::Reference {
        let far = floats(device, "y = rand([1 << 36], key=5)[-4:]").remove(0);
        assert_eq!(
            far,
            philox::block([!0, 3, 0, 0], [5, 0]).map(|word| f64::from(word >> 8) / f64::from(1 << 24))
        );
    }
}

fn uniform_values_are_even_and_independent(device: &Device) {
    let program = "a = rand([$], key=1); b = rand([$], key=2); c = rand([$], dtype=f64, key=3)
        d = rand([$], dtype=bf16, key=4); e = rand([$], dtype=f16, key=5)";
    let draws = floats(device, program);
    for values in &draws {
        assert_even(values.iter().copied(), 128);
        [1, 2, 4].into_iter().for_each(|lag| assert_independent(values, &values[lag..]));
    }
    assert_independent(&draws[0], &draws[1]);
    assert_even(draws[2].iter().map(|value| (value * 2_f64.powi(46)).fract()), 128);
}

fn normal_values_have_the_distribution_and_are_independent(device: &Device) {
    let program = "_a = randn([$], key=1); _b = randn([$], dtype=f64, key=2)
        a = (erf(cast(_a, f64) * 0.5 ** 0.5) + 1) / 2; b = (erf(_b * 0.5 ** 0.5) + 1) / 2";
    for quantiles in floats(device, program) {
        assert_even(quantiles.iter().copied(), 256);
        assert_independent(&quantiles, &quantiles[1..]);
        assert_chance(quantiles.iter().map(|quantile| (quantile - 0.5).abs() > 0.499), 0.002);
    }
}

fn integers_cover_their_range_evenly(device: &Device) {
    for (low, high) in
        [(-3_i64, 34_i64), (0, 3 << 30), (-1 << 62, (1 << 62) - 1), (-1 << 62, 1 << 62), (i64::MIN, i64::MAX)]
    {
        let program = format!("_n = randint({low}, {high}, [$], key=9); n = _n; parity = _n & 31");
        let [values, parities] = &floats(device, &program)[..] else { unreachable!() };
        let span = high as f64 - low as f64;
        assert_even(values.iter().map(|value| (value - low as f64 + 0.5) / span), 37);
        if span > 37.0 && low == 0 {
            assert_even(parities.iter().map(|parity| parity / 32.0), 32);
        }
    }
    let short = floats(
        device,
        "a = randint(9, [99], key=1); b = randint(0, 9, [99], key=1); c = randint_like(a, 9, key=1)",
    );
    assert!(short[0] == short[1] && short[0] == short[2]);
}

fn dropout_scales_what_it_keeps_and_its_gradient_has_the_same_mask(device: &Device) {
    let x = Host::from_floats(F32, &[COUNT], (0..COUNT).map(|at| 1.0 + (at % 7) as f64));
    for p in [0.0, 0.01, 0.75, 1.0] {
        let chance = Host::from_floats(F64, &[], [p]);
        let y = run(device, "y = dropout(x, p, key=4)", &[&x, &chance])[0].floats();
        let dx = run(device, &format!("dx = grad(dropout(x, {p}, key=4), x, x)"), &[&x])[0].floats();
        assert_eq!(dx, y);
        assert_chance(y.iter().map(|&y| y == 0.0), p);
        let scaled = x.floats().into_iter().map(|x| f64::from(x as f32 * (1.0 / (1.0 - p)) as f32));
        assert!(y.iter().zip(scaled).all(|(&y, scaled)| y == 0.0 || y == scaled));
    }
    let [y, dx] = &run(device, "y = dropout(x, 0.5); dx = grad(y, x, x)", &[&x])[..] else { unreachable!() };
    assert_eq!(y, dx);
    assert_eq!(run(device, "y = dropout(x, 0.5, False)", &[&x]), [x]);
}

fn a_half_type_drops_neighbours_independently(device: &Device) {
    for p in [0.01, 0.3, 1.0] {
        let y = floats(device, &format!("y = dropout(ones([$], dtype=bf16), {p}, key=5)")).remove(0);
        for lag in [1, 2, 8] {
            assert_chance(y.chunks_exact(2 * lag).map(|run| run[0] == 0.0 && run[lag] == 0.0), p * p);
        }
        for first in [0, 1] {
            assert_chance(y[first..].iter().step_by(2).map(|&y| y == 0.0), p);
        }
    }
}

fn bernoulli_follows_each_probability(device: &Device) {
    let program = "_p = ones([$]); a = bernoulli(_p * 0.3, key=1); b = bernoulli(_p, 0.9, key=2)
        c = bernoulli(_p, key=3); d = bernoulli(_p * 0, key=3)";
    for (outcomes, chance) in floats(device, program).iter().zip([0.3, 0.9, 1.0, 0.0]) {
        assert_chance(outcomes.iter().map(|&outcome| outcome == 1.0), chance);
    }
    let private = Device::open(device.id(), &Config::default()).unwrap();
    let error =
        try_run(&private, "y = bernoulli(p)", &[&Host::from_floats(F32, &[2], [0.5, 1.5])]).unwrap_err();
    assert!(error.kind() == ErrorKind::Data && error.to_string().contains("not 1.5"), "{error}");
}

fn stochastic_rounding_picks_a_neighbour_without_bias(device: &Device) {
    let cases = [
        (F32, "bf16", -1.0, -2_f64.powi(-7)),
        (F32, "f16", 2.0 - 2_f64.powi(-10), 2_f64.powi(-10)),
        (F32, "f16", 0.0, 2_f64.powi(-24)),
        (F64, "f32", 1024.0, 2_f64.powi(-13)),
        (F64, "bf16", 3.0, 2_f64.powi(-6)),
        (F16, "i8", -3.0, -1.0),
        (BF16, "i32", 0.0, 1.0),
    ];
    for (from, to, near, step) in cases {
        let x = Host::from_floats(from, &[COUNT], [near + 0.125 * step; COUNT]);
        let y = run(device, &format!("y = stochastic_round(x, {to}, key=6)"), &[&x])[0].floats();
        assert!(y.iter().all(|&y| y == near || y == near + step), "{from} to {to}");
        assert_chance(y.iter().map(|&y| y != near), 0.125);
    }
    let fixed = [-0.0, 1.5, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let program = "a = stochastic_round(x, bf16); b = stochastic_round(x, f16)";
    for y in run(device, program, &[&Host::from_floats(F32, &[5], fixed)]) {
        assert_eq!(format!("{:?}", y.floats()), format!("{fixed:?}"));
    }
}

fn draws_and_calls_differ_until_the_seed_is_the_same(device: &Device) {
    let device = &Device::open(device.id(), &Config::default()).unwrap();
    let function =
        DynFunction::parse(&format!("a = rand([{COUNT}]) * s; b = rand([{COUNT}])")).unwrap().on(device);
    let call =
        || function.call(&[1.into()]).unwrap().iter().map(|y| Host::of(y).floats()).collect::<Vec<_>>();
    device.manual_seed(11);
    let [first, second] = [call(), call()];
    for other in [&first[1], &second[0], &second[1]] {
        assert_independent(&first[0], other);
    }
    assert_eq!(first[0], floats(device, "y = rand([$], key=11)")[0]);

    // A call that draws nothing leaves the generator alone, and a prepared call draws as any other.
    device.manual_seed(11);
    floats(device, "y = ones([3])");
    assert_eq!(call(), first);
    let outputs = [(); 2].map(|()| Tensor::zeros(device, F32, [COUNT]).unwrap());
    let prepared = function.prepare(device, &[hotfuse::Spec::scalar(I64)]).unwrap();
    prepared.run(&[1.into()], &outputs.each_ref().map(Into::into)).unwrap();
    assert_eq!(outputs.map(|y| Host::of(&y).floats())[..], second);
    assert!(device.counters().plans <= 3, "a new key needs no new plan");
}

on_each_device!(
    each_position_has_its_word_of_philox_in_any_kernel,
    uniform_values_are_even_and_independent,
    normal_values_have_the_distribution_and_are_independent,
    integers_cover_their_range_evenly,
    dropout_scales_what_it_keeps_and_its_gradient_has_the_same_mask,
    a_half_type_drops_neighbours_independently,
    bernoulli_follows_each_probability,
    stochastic_rounding_picks_a_neighbour_without_bias,
    draws_and_calls_differ_until_the_seed_is_the_same,
);
