//! Writes by index that are too large to compare each index with each place, against plain loops.

use hotfuse::DType::{BF16, F32, F64, I32, I64};
use hotfuse::{DType, Device, DynFunction};

use crate::host::{Host, run, run_in_place};

/// Indices below `len`. Place 1 has half of them, and the others fewer and fewer, so runs have every length.
fn skewed(shape: &[usize], len: usize) -> Host {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    let index = |_| if rng.bool() { 1.0 } else { (len as f64).powf(rng.f64()).floor() - 1.0 };
    Host::from_floats(I64, shape, (0..shape.iter().product()).map(index))
}

/// Whole numbers, whose sums are exact in any order.
fn small(dtype: DType, shape: &[usize]) -> Host {
    let mut rng = fastrand::Rng::with_seed(shape[0] as u64);
    Host::from_floats(dtype, shape, (0..shape.iter().product()).map(|_: usize| rng.i8(-9..10).into()))
}

type Fold = fn(f64, &[f64]) -> f64;

/// Each element of `x` folded with the values whose index names its row. `at` has an index for each value, or each row.
fn folded(x: &Host, at: &Host, values: &Host, fold: Fold) -> Host {
    let (width, at) = (x.shape[1], at.floats());
    let mut arrivals = vec![Vec::new(); x.shape[0] * width];
    for (number, value) in values.floats().into_iter().enumerate() {
        let row = at[if at.len() == values.shape[0] { number / width } else { number }];
        arrivals[row as usize * width + number % width].push(value);
    }
    let elements = x.floats().into_iter().zip(arrivals);
    Host::from_floats(
        x.dtype,
        &x.shape,
        elements.map(|(own, all)| if all.is_empty() { own } else { fold(own, &all) }),
    )
}

const SUM: Fold = |own, all| own + all.iter().sum::<f64>();
const LAST: Fold = |_, all| all[all.len() - 1];

/// Runs a program of `x`, `i` and `v`, into new memory and over `x`.
fn check(device: &Device, call: &str, inputs: [&Host; 3], fold: Fold) {
    let (program, expected) = (format!("y = {call}"), folded(inputs[0], inputs[1], inputs[2], fold).floats());
    let label = format!("{call} of {:?} by {:?}", inputs[0].shape, inputs[1].shape);
    assert!(run(device, &program, &inputs)[0].floats() == expected, "{label}");
    assert!(run_in_place(device, &program, &inputs).floats() == expected, "{label}, in place");
}

fn rows_are_combined_however_many_collide(device: &Device) {
    // A GPU sorts for the products, by pairs, in chunks and by digits, into one to four levels of pieces. In two, few rows
    // are written. A CPU sorts only for the last.
    for (dtype, len, count, width) in [
        (F32, 9000, 20, 24),
        (BF16, 700, 300, 40),
        (F32, 300, 5003, 9),
        (I32, 70, 40_000, 2),
        (BF16, 3000, 90, 16),
        (F32, 80_000, 2100, 1),
        (F32, 20_001, 33_001, 1),
        (I32, 900, 60_000, 1),
        (F32, 100, 1500, 130),
    ] {
        let inputs = [&small(dtype, &[len, width]), &skewed(&[count], len), &small(dtype, &[count, width])];
        check(device, "index_add(abs(x) * sign(x), 0, i, v)", inputs, SUM);
        check(device, "index_copy(x, 0, i, v)", inputs, LAST);
        let signs: Fold = |own, all| all.iter().fold(own, |all, &it| if it < 0.0 { -all } else { all });
        if len < 10_000 && width < 100 {
            check(device, "index_reduce(x, 0, i, cast(where(v < 0, -1, 1), v.dtype), 'prod')", inputs, signs);
        }
        if len >= 3000 {
            check(device, "index_add(x, 0, i, v)", inputs, SUM);
        }
    }
}

fn each_element_has_its_own_index(device: &Device) {
    let inputs = [&small(I32, &[400, 7]), &skewed(&[2500, 7], 400), &small(I32, &[2500, 7])];
    check(device, "scatter(x, 0, i, v)", inputs, LAST);
    let least: Fold = |_, all| all.iter().copied().fold(f64::INFINITY, f64::min);
    check(device, "scatter_reduce(x, 0, i, v, 'amin', include_self=False)", inputs, least);
    let mean: Fold = |own, all| (SUM(own, all) / (all.len() + 1) as f64).floor();
    check(device, "scatter_reduce(x, 0, i, v, 'mean')", inputs, mean);
}

fn many_lines_are_each_combined_in_turn(device: &Device) {
    for (dtype, len, count) in [(F32, 90, 70), (BF16, 40, 33), (I64, 50, 300)] {
        let inputs =
            [&small(dtype, &[len, 1500]), &skewed(&[count, 1500], len), &small(dtype, &[count, 1500])];
        check(device, "scatter_add(x, 0, i, v)", inputs, SUM);
        let greatest: Fold = |own, all| all.iter().copied().fold(own, f64::max);
        check(device, "scatter_reduce(x.T, 1, i.T, v.T, 'amax').T", inputs, greatest);
    }
}

/// A CPU's vector then reaches past each line, into indices that must not count.
fn lines_of_any_length_end_where_they_should(device: &Device) {
    const ROWS: usize = 300;
    const LEN: usize = 50;
    for count in [1, 2, 3, 4, 6, 8, 9, 15, 20, 35, 43, 133] {
        let (x, values) = (small(F32, &[ROWS, LEN]), small(F32, &[ROWS, count]));
        let (own, terms, at) = (x.floats(), values.floats(), skewed(&[ROWS, count], LEN).floats());
        let places =
            Vec::from_iter(at.iter().enumerate().map(|(number, &at)| number / count * LEN + at as usize));
        let (mut sums, mut lasts) = (own.clone(), own.clone());
        for (&place, &term) in places.iter().zip(&terms) {
            (sums[place], lasts[place]) = (sums[place] + term, term);
        }
        let expected = [sums, lasts, places.iter().map(|&place| own[place]).collect()];
        let padded = at.chunks(count).flat_map(|line| [line, &[-1e9, 1e9]].concat());
        let padded = Host::from_floats(I64, &[ROWS, count + 2], padded);
        let program = "_x = x; _i = i[:, :-2]; y = scatter_add(x, 1, _i, v); z = scatter(x, 1, _i, v); w = gather(x, 1, _i)";
        let results = run(device, program, &[&x, &padded, &values]);
        assert!(results.iter().map(Host::floats).eq(expected), "{count} indices");
    }
}

/// Each launch is large enough for a CPU to interleave it with the one before.
fn writes_follow_what_they_write_into_and_precede_what_reads_it(device: &Device) {
    let inputs @ [x, at, values] =
        [&small(F32, &[128, 4000]), &skewed(&[41, 4000], 128), &small(F32, &[41, 4000])];
    let turned = inputs.map(|it| run(device, "y = x.T.contiguous()", &[it]).remove(0));
    let program = "y = (scatter_add(scatter_add(x * 3, 1, i, v), 1, i, v * 2) * 2).T.contiguous()";
    let result = run(device, program, &turned.each_ref()).remove(0);
    assert!(
        result.floats().into_iter().eq(folded(x, at, values, SUM).floats().into_iter().map(|sum| 6.0 * sum))
    );
}

#[cfg(feature = "cpu")]
#[test]
fn a_cpu_adds_a_line_with_few_indices_for_each_position_as_a_plain_loop_does() {
    // Added one by one, the halves of an f32's last digit are all lost.
    let total = |lines: usize, len: usize, count: usize| {
        let terms =
            (0..lines * count).map(|at| if at % count == 0 { 1.0 } else { f64::from(f32::EPSILON) / 2.0 });
        let [x, at] = [(F32, len), (I64, count)]
            .map(|(dtype, n)| Host::from_floats(dtype, &[lines, n], vec![0.0; lines * n]));
        let values = Host::from_floats(F32, &[lines, count], terms);
        run(&Device::cpu().unwrap(), "y = scatter_add(x, 1, i, v)", &[&x, &at, &values])[0].floats()[0]
    };
    assert_eq!([total(2, 100, 3199), total(1, 1000, 7999), total(2, 10, 1024)], [1.0; 3]);
    let exact = |count: usize| 1.0 + (count - 1) as f64 * f64::from(f32::EPSILON) / 2.0;
    assert_eq!(
        [total(2, 100, 3201), total(1, 1000, 8001), total(2, 10, 1025)],
        [3201, 8001, 1025].map(exact)
    );
}

fn each_line_of_a_batch_is_sorted_by_itself(device: &Device) {
    const LEN: usize = 300;
    for (lines, count) in [(3, 1301), (20, 500)] {
        let (at, g) = (skewed(&[lines, count], LEN), small(F32, &[lines * count, 64]));
        let rows = at.floats().into_iter().enumerate().map(|(number, at)| (number / count * LEN) as f64 + at);
        let zeros = Host::from_floats(F32, &[lines * LEN, 64], vec![0.0; lines * LEN * 64]);
        let program = format!(
            "_y = reshape(x, [{lines}, -1, 64])[arange({lines})[:, None], i]; dx = grad(_y, x, reshape(g, _y.shape))"
        );
        let expected = folded(&zeros, &Host::from_floats(I64, &[lines * count], rows), &g, SUM);
        assert!(run(device, &program, &[&zeros, &at, &g])[0] == expected, "{lines} lines");
    }
}

/// On a GPU, the reductions, the search for the last of each index and both writes share a kernel.
fn rows_are_reduced_on_their_way_into_two_tensors(device: &Device) {
    let reduced = "_s = amax(abs(v), -1, True); _r = v * _s - sum(v, -1, True)";
    for (count, width) in [(1, 256), (50, 256), (256, 256), (700, 72), (1500, 33)] {
        let (at, values) = (skewed(&[count], 4000), small(F32, &[count, width]));
        let caches = [width, 1].map(|width| small(F32, &[4000, width]));
        let apart = run(device, &format!("{reduced}; r = _r; s = _s"), &[&values]);
        let program = format!("{reduced}; y = index_copy(x, 0, i, _r); z = index_copy(w, 0, i, _s)");
        let tensors = [&values, &caches[0], &at, &caches[1]].map(|input| input.to(device));
        let function = DynFunction::parse(&program).unwrap().on(device);
        function
            .call_into(&tensors.each_ref().map(Into::into), &[(&tensors[1]).into(), (&tensors[3]).into()])
            .unwrap();
        for ((cache, rows), found) in caches.iter().zip(&apart).zip([&tensors[1], &tensors[3]]) {
            assert!(Host::of(found) == folded(cache, &at, rows, LAST), "{count} rows of {}", rows.shape[1]);
        }
    }
}

fn several_indices_name_one_row(device: &Device) {
    let (x, at, values) = (small(BF16, &[600, 64]), skewed(&[50], 600), small(BF16, &[50, 64]));
    let expected = folded(&x, &at, &values, LAST).bytes;
    let paged = Host { shape: vec![40, 15, 64], ..x };
    assert!(
        run(device, "y = index_put(x, [i // 15, i % 15 - 15], v)", &[&paged, &at, &values])[0].bytes
            == expected
    );
}

fn a_write_into_merged_axes_goes_to_the_same_rows(device: &Device) {
    for (dtype, paged) in
        [(BF16, vec![40, 15, 8, 8]), (I32, vec![1, 600, 1, 64]), (F32, vec![4, 10, 15, 64, 1])]
    {
        let (x, at, values) = (small(dtype, &[600, 64]), skewed(&[50], 600), small(dtype, &[50, 64]));
        for (operation, fold) in [("index_copy", LAST), ("index_add", SUM)] {
            let program = format!("y = reshape({operation}(reshape(x, [600, 64]), 0, i, v), x.shape)");
            let tensors = [&Host { shape: paged.clone(), ..x.clone() }, &at, &values].map(|it| it.to(device));
            let function = DynFunction::parse(&program).unwrap().on(device);
            function.call_into(&tensors.each_ref().map(Into::into), &[(&tensors[0]).into()]).unwrap();
            assert!(
                Host::of(&tensors[0]).floats() == folded(&x, &at, &values, fold).floats(),
                "{operation} into {paged:?}"
            );
        }
    }
}

fn a_few_values_for_a_large_table_are_totalled_among_themselves(device: &Device) {
    for (dtype, len, count, width) in [(F32, 1 << 21, 2100, 1), (BF16, 1 << 19, 300, 2)] {
        let zeros = Host::from_floats(dtype, &[len, width], vec![0.0; len * width]);
        let (at, g) = (skewed(&[count], len), small(dtype, &[count, width]));
        let program = "_x = reshape(x, [1024, -1]); dx = grad(reshape(_x, x.shape)[i], _x, g)";
        assert!(
            run(device, program, &[&zeros, &at, &g])[0].bytes == folded(&zeros, &at, &g, SUM).bytes,
            "{dtype}"
        );
    }
}

fn a_lookups_gradient_sums_the_rows_that_read_it(device: &Device) {
    let (zeros, at, g) =
        (Host::from_floats(F32, &[500, 24], [0.0; 12_000]), skewed(&[3000], 500), small(F32, &[3000, 24]));
    let expected = folded(&zeros, &at, &g, SUM);
    for lookup in ["embedding(reshape(i, [30, 100]), x)", "gather(x, 0, expand(i[:, None], [3000, 24]))"] {
        let program = format!("_x = x; _y = {lookup}; dx = grad(_y, x, reshape(g, _y.shape))");
        assert!(run(device, &program, &[&zeros, &at, &g])[0] == expected, "{lookup}");
    }
}

fn a_long_sum_is_accurate_and_has_the_same_bits_each_time(device: &Device) {
    // Each value has 52 bits, so integers give the exact sums.
    let (mut rng, unit) = (fastrand::Rng::with_seed(1), f64::EPSILON);
    for (dtype, count, eps) in [(F32, 100_000, f32::EPSILON.into()), (F64, 20_001, f64::EPSILON)] {
        let (x, at) = (Host::from_floats(dtype, &[50, 1], [0.0; 50]), skewed(&[count], 50));
        let values =
            Host::from_floats(dtype, &[count, 1], (0..count).map(|_| rng.u64(..1 << 52) as f64 * unit));
        let [first, second] =
            [(); 2].map(|()| run(device, "y = index_add(x, 0, i, v)", &[&x, &at, &values]).remove(0));
        assert!(first == second);
        let exactly: Fold =
            |_, all| all.iter().map(|x| (x / f64::EPSILON) as u128).sum::<u128>() as f64 * f64::EPSILON;
        for (got, exact) in first.floats().into_iter().zip(folded(&x, &at, &values, exactly).floats()) {
            assert!((got - exact).abs() <= 4.0 * eps * exact, "{got} for {exact}");
        }
    }
}

fn what_is_not_finite_spoils_only_its_own_total(device: &Device) {
    let special = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, f64::INFINITY];
    for dtype in [F32, F64] {
        let at =
            Host::from_floats(I64, &[2000], (0..2000).map(|n| if n == 3 { 1.0 } else { f64::from(n % 40) }));
        let values = Host::from_floats(dtype, &[2000], special.into_iter().chain([1.0; 1996]));
        let totals =
            run(device, "y = index_add(zeros([40], dtype=v.dtype), 0, i, v)", &[&values, &at])[0].floats();
        assert_eq!(format!("{:?}", &totals[..5]), "[inf, NaN, NaN, 49.0, 50.0]");
    }
}

/// A GPU adds these in fixed point, so each place needs a point of its own.
fn totals_of_all_sizes_lie_side_by_side(device: &Device) {
    // From the least subnormal number to where the terms are finite, and only some of their sums.
    for (dtype, powers) in [(F32, -149..=124), (F64, -1074..=1020)] {
        let len = powers.clone().count();
        let units = Vec::from_iter(powers.map(|power| 2_f64.powi(power / 2) * 2_f64.powi(power - power / 2)));
        let at = Host::from_floats(I64, &[5 * len], (0..5 * len).map(|number| (number % len) as f64));
        for factors in [[-3.0, 7.0, -1.0, 0.0, 2.0], [-7.0, -7.0, -1.0, -1.0, -1.0]] {
            let terms = factors.iter().flat_map(|factor| units.iter().map(move |unit| factor * unit));
            let values = Host::from_floats(dtype, &[5 * len], terms);
            let exact =
                Host::from_floats(dtype, &[len], units.iter().map(|it| factors.iter().sum::<f64>() * it));
            let program = format!("y = index_add(zeros([{len}], dtype=v.dtype), 0, i, v)");
            assert!(run(device, &program, &[&values, &at])[0] == exact, "{factors:?} in {dtype}");
        }
    }
}

fn an_extreme_keeps_a_nan_of_either_sign(device: &Device) {
    for dtype in [F32, F64, BF16] {
        let (mut own, at) = (small(dtype, &[5000]).floats(), skewed(&[4000], 5000));
        let mut terms = small(dtype, &[4000]).floats();
        let special = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
        let rare =
            at.floats().into_iter().enumerate().filter(|it| it.1 > 20.0).map(|it| it.0).step_by(30).take(8);
        rare.zip(special.iter().cycle()).for_each(|(number, &value)| terms[number] = value);
        own[4..8].copy_from_slice(&special);
        let [x, values] = [own, terms].map(|all| Host::from_floats(dtype, &[all.len(), 1], all));
        let greatest: Fold = |own, all| all.iter().fold(own, |a, &b| if a > b || a.is_nan() { a } else { b });
        let least: Fold = |own, all| all.iter().fold(own, |a, &b| if a < b || a.is_nan() { a } else { b });
        for (how, fold) in [("amax", greatest), ("amin", least)] {
            let found = run(device, &format!("y = index_reduce(x, 0, i, v, '{how}')"), &[&x, &at, &values]);
            let [found, expected] =
                [&found[0], &folded(&x, &at, &values, fold)].map(|it| format!("{:?}", it.floats()));
            assert!(found == expected, "{how} of {dtype}");
        }
    }
}

/// A sum is -0 only if it starts there and all its terms are.
fn zeros_have_the_signs_of_plain_additions(device: &Device) {
    let bits = |x: &Host| x.floats().into_iter().map(f64::to_bits).collect::<Vec<_>>();
    // These are compared, merged in turn, in stretches, in two words, put, and merged atomically. Only the last is sorted for a GPU.
    for (dtype, len, count, width) in [
        (F32, 8, 3, 1),
        (BF16, 8, 30_000, 1),
        (BF16, 5000, 1000, 1),
        (F32, 40, 20_000, 1),
        (F64, 40, 9000, 1),
        (BF16, 9000, 60, 8),
        (BF16, 200, 300, 40),
        (F32, 40, 1100, 1300),
    ] {
        let x = Host::from_floats(dtype, &[len, width], vec![-0.0; len * width]);
        let at = skewed(&[count], len - 1);
        // One place in four gets positive zeros, and another gets ones of both signs.
        let term = |(number, place): (usize, f64)| match place as usize % 4 {
            0 => 0.0,
            2 => [1.0, -1.0][number % 2],
            _ => -0.0,
        };
        let terms = at.floats().into_iter().enumerate().flat_map(|it| vec![term(it); width]);
        let values = Host::from_floats(dtype, &[count, width], terms);
        let program = "y = index_add(x, 0, i, v); z = index_add(x * x, 0, i, v)
            dx = grad(index_select(x, 0, i), x, v)";
        let from = |start: f64| {
            let start = Host::from_floats(dtype, &x.shape, vec![start; len * width]);
            bits(&folded(&start, &at, &values, |own, all| all.iter().fold(own, |sum, it| sum + it)))
        };
        let results: Vec<_> = run(device, program, &[&x, &at, &values]).iter().map(bits).collect();
        for (number, start) in [-0.0, 0.0, 0.0].into_iter().enumerate() {
            assert!(results[number] == from(start), "output {number} for {count} values of {dtype}");
        }
        let unnamed = run(device, "y = index_reduce(x, 0, i, v, 'mean')[-1]", &[&x, &at, &values]).remove(0);
        assert!(bits(&unnamed) == vec![(-0.0_f64).to_bits(); width], "a mean of {count} values of {dtype}");
    }
}

fn an_index_that_all_values_share_counts_for_each(device: &Device) {
    let (x, at) = (small(I32, &[6000, 3]), Host::from_floats(I64, &[1], [4.0]));
    let program = "_i = expand(i, [900]); y = index_add(x, 0, _i, ones([900, 3], dtype=i32))
        z = index_copy(x, 0, _i, reshape(permute(reshape(arange(2700, dtype=i32), [30, 30, 3]), [1, 0, 2]), [900, 3]))";
    let (results, mut expected) = (run(device, program, &[&at, &x]), [x.floats(), x.floats()]);
    expected[0][12..15].iter_mut().for_each(|total| *total += 900.0);
    expected[1][12..15].copy_from_slice(&[2697.0, 2698.0, 2699.0]);
    assert!([results[0].floats(), results[1].floats()] == expected);
}

/// A CPU reads the indices of such a table a step ahead.
fn a_table_that_is_larger_than_a_cache_gives_each_bag_its_rows(device: &Device) {
    const WIDTH: usize = 130;
    let (table, at) = (small(F32, &[8200, WIDTH]), skewed(&[1027, 5], 8200));
    let results = run(device, "y = embedding(i, e); z = embedding_bag(i, e, mode='sum')", &[&at, &table]);
    let all = table.floats();
    let rows: Vec<f64> =
        at.floats().iter().flat_map(|&row| &all[row as usize * WIDTH..][..WIDTH]).copied().collect();
    let total = |at: usize| rows[at / WIDTH * 5 * WIDTH + at % WIDTH..].iter().step_by(WIDTH).take(5).sum();
    assert!(results[1].floats() == (0..1027 * WIDTH).map(total).collect::<Vec<f64>>());
    assert!(results[0].floats() == rows);
}

#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_blocks_merge_into_shared_places_whatever_the_order_of_the_indices() {
    let (device, count) = (Device::cuda(0).unwrap(), 1_300_000);
    let sorted = Host::from_floats(I64, &[count], (0..count).map(|at| (at / 777) as f64));
    let greatest: Fold = |own, all| all.iter().copied().fold(own, f64::max);
    for at in [skewed(&[count], 50_000), sorted] {
        // Negative terms carry from the lower half of a word into the upper one.
        for dtype in [I32, I64, F32, F64] {
            let inputs = [&small(dtype, &[50_000, 1]), &at, &small(dtype, &[count, 1])];
            check(&device, "index_add(x, 0, i, v)", inputs, SUM);
            check(&device, "index_reduce(x, 0, i, v, 'amax')", inputs, greatest);
            check(&device, "-index_reduce(-x, 0, i, -v, 'amin')", inputs, greatest);
        }
    }
}

// The reference runs what is traced for a GPU.
on_each_device!(
    rows_are_combined_however_many_collide,
    each_element_has_its_own_index,
    many_lines_are_each_combined_in_turn,
    lines_of_any_length_end_where_they_should,
    writes_follow_what_they_write_into_and_precede_what_reads_it,
    each_line_of_a_batch_is_sorted_by_itself,
    rows_are_reduced_on_their_way_into_two_tensors,
    several_indices_name_one_row,
    a_write_into_merged_axes_goes_to_the_same_rows,
    a_few_values_for_a_large_table_are_totalled_among_themselves,
    a_lookups_gradient_sums_the_rows_that_read_it,
    a_long_sum_is_accurate_and_has_the_same_bits_each_time,
    what_is_not_finite_spoils_only_its_own_total,
    totals_of_all_sizes_lie_side_by_side,
    an_extreme_keeps_a_nan_of_either_sign,
    zeros_have_the_signs_of_plain_additions,
    an_index_that_all_values_share_counts_for_each,
    a_table_that_is_larger_than_a_cache_gives_each_bag_its_rows
);
