//! What fuses into one kernel, as `explain` tells it for the CPU and for a GPU that need not be there.

use hotfuse::{DType, DynFunction, Explanation, PrepareOptions, Spec, Stage, Target};

fn targets() -> Vec<(&'static str, Target)> {
    vec![
        #[cfg(feature = "cpu")]
        ("cpu", Target::of(&hotfuse::Device::cpu().unwrap())),
        #[cfg(feature = "cuda")]
        ("sm_90", Target::cuda(90).unwrap()),
        #[cfg(feature = "cuda")]
        ("sm_80", Target::cuda(80).unwrap()),
    ]
}

/// `inputs` is as in `x=f32[2,3] w=f32[3]`.
fn explain(target: &Target, program: &str, inputs: &str) -> (Explanation, u64) {
    let function = DynFunction::parse(program).unwrap();
    let spec = |name: &String| {
        let text = inputs.split(' ').find_map(|input| input.strip_prefix(&format!("{name}="))).unwrap();
        let (dtype, shape) = crate::description::parse(text);
        Spec::tensor(dtype, shape).unwrap()
    };
    let specs: Vec<Spec> = function.input_names().iter().map(spec).collect();
    let explanation = function.explain(target, &specs).unwrap();
    let largest = specs.iter().chain(explanation.outputs()).map(Spec::bytes).max().unwrap();
    (explanation, largest as u64)
}

/// Each program must be one launch, or one and a small one, with no temporary near the size of its data.
fn assert_fused(programs: &[(String, String)]) {
    let mut misses = Vec::new();
    for (name, target) in targets() {
        for (program, inputs) in programs {
            let (explanation, largest) = explain(&target, program, inputs);
            let moved: Vec<u64> =
                explanation.launches().iter().map(|it| it.bytes_read() + it.bytes_written()).collect();
            let is_fused = match moved[..] {
                [_] => true,
                [first, second] => first.min(second) <= largest / 4,
                _ => false,
            };
            if !is_fused || explanation.scratch_bytes() > largest / 4 {
                let scratch = explanation.scratch_bytes();
                misses.push(format!(
                    "{name}: `{program}` on {inputs} moves {moved:?}, with {scratch} bytes of scratch"
                ));
            }
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n"));
}

/// Each program on rows of several widths, with `t` as a class for each row and `w` and `b` as parameters.
fn on_rows(programs: &[&str]) -> Vec<(String, String)> {
    let inputs = |(dtype, width): (&str, usize)| {
        let rows = (1 << 27) / width;
        let (full, row) = (format!("{dtype}[{rows},{width}]"), format!("{dtype}[{width}]"));
        format!("x={full} g={full} w={row} b={row} t=i64[{rows}]")
    };
    let sizes = [("f32", 100), ("bf16", 768), ("f32", 4099), ("bf16", 16_384), ("f32", 16_384)];
    programs.iter().flat_map(|program| sizes.map(|size| (program.to_string(), inputs(size)))).collect()
}

#[test]
#[cfg(feature = "cli")]
fn every_workload_is_one_kernel() {
    let workloads: toml::Table = include_str!("../../benches/workloads.toml").parse().unwrap();
    let program = |workload: &toml::Value| {
        let inputs = workload["inputs"].as_table().unwrap().iter();
        let inputs: Vec<_> =
            inputs.map(|(name, spec)| format!("{name}={}", spec.as_str().unwrap())).collect();
        (workload["program"].as_str().unwrap().to_owned(), inputs.join(" "))
    };
    assert_eq!(workloads.len(), 43);
    assert_fused(&workloads.values().map(program).collect::<Vec<_>>());
}

#[test]
fn a_reduction_over_split_axes_feeds_its_consumer() {
    assert_fused(&[("y = x - mean(x, dim=[0, 2, 3], keepdim=True)".into(), "x=f32[16,256,56,56]".into())]);
}

#[test]
fn softmax_and_layer_norm_fuse_when_spelt_by_hand() {
    assert_fused(&on_rows(&[
        "_e = exp(x - amax(x, -1, True)); y = _e / sum(_e, -1, True)",
        "_c = x - mean(x, -1, True); y = _c * rsqrt(mean(_c * _c, -1, True) + 1e-5) * w + b",
    ]));
}

#[test]
fn a_norm_fuses_with_a_movement_of_its_rows() {
    let movements = [
        "_n[:, 1:]",
        "roll(_n, [1, 3], [0, 1])",
        "pad(_n, [0, 0, 3, 3])",
        "cat([z, _n], 1)",
        "_n.view(-1, 1024)[t]",
        "_n.transpose(0, 1)[t % 512]",
    ];
    for (name, target) in targets() {
        for movement in movements {
            let program = format!("_n = layer_norm(x, [1024], w); y = {movement}");
            let inputs = "x=bf16[8,512,1024] w=bf16[1024] z=bf16[8,77,1024] t=i64[600]";
            let (plan, _) = explain(&target, &program, inputs);
            assert_eq!(plan.scratch_bytes(), 0, "{name}: {program}");
        }
    }
}

#[test]
fn a_norm_fuses_with_what_widens_its_rows() {
    let programs = ["y = cat([rms_norm(x, [512]), z], -1)", "y = pad(softmax(x, -1), [3, 5])"];
    for (name, target) in targets() {
        for program in programs {
            let (plan, _) = explain(&target, program, "x=bf16[16384,512] z=bf16[16384,64]");
            assert_eq!(plan.scratch_bytes(), 0, "{name}: {program}");
        }
    }
}

#[test]
fn moving_rows_first_stores_nothing_that_they_are_computed_from() {
    for (name, target) in targets() {
        for program in [
            "y = layer_norm(dropout(x, 0.1), [1024])[:, t]",
            "y = roll(rms_norm(dropout(x, 0.1), [1024]), 1, 1)",
            "y = pad(softmax(gelu(x), -1), [0, 0, 3, 3], 'reflect')",
        ] {
            let (plan, largest) = explain(&target, program, "x=bf16[16,512,1024] t=i64[512]");
            let moved: u64 = plan.launches().iter().map(|it| it.bytes_read() + it.bytes_written()).sum();
            assert!(moved < largest * 9 / 2, "{name}: {plan}");
        }
    }
}

#[test]
fn rows_stay_in_place_where_other_work_shares_their_pass() {
    let program = "y = gather(log_softmax(x, -1)[1:], -1, t); z = sum(x * x, -1)";
    for (name, target) in targets() {
        let (plan, largest) = explain(&target, program, "x=f32[4096,4096] t=i64[4095,1]");
        assert!(
            plan.launches().iter().map(|it| it.bytes_read()).sum::<u64>() < largest * 3 / 2,
            "{name}: {plan}"
        );
    }
}

#[test]
fn the_gradients_of_softmax_the_norms_and_cross_entropy_fuse() {
    assert_fused(&on_rows(&[
        "dx = grad(softmax(x, -1), x, g)",
        "dx = grad(log_softmax(x, -1), x, g)",
        "dx, dw, db = grad(layer_norm(x, x.shape[1:], w, b), [x, w, b], g)",
        "dx, dw = grad(rms_norm(x, x.shape[1:], w), [x, w], g)",
        "loss = cross_entropy(x, t, reduction='sum'); dx = grad(loss, x)",
    ]));
}

#[test]
fn an_operand_for_each_of_a_few_columns_is_not_copied_for_each_row() {
    let inputs = |width: usize| format!("x=bf16[100000,{width}] w=f32[{width}] b=f32[{width}]");
    assert_fused(&[3, 16, 72, 112].map(|width| ("y = x * w + b".to_owned(), inputs(width))));
}

#[test]
fn the_partial_sums_of_a_few_rows_stay_smaller_than_they() {
    let program = "dx, dw, db = grad(layer_norm(x, x.shape[1:], w, b), [x, w, b], g)";
    for (name, target) in targets() {
        for (rows, width) in [(16, 1000), (256, 1000), (1024, 1024), (300, 4099), (64, 16_384)] {
            for dtype in ["f32", "bf16"] {
                let (full, row) = (format!("{dtype}[{rows},{width}]"), format!("{dtype}[{width}]"));
                let inputs = format!("x={full} g={full} w={row} b={row}");
                let (plan, largest) = explain(&target, program, &inputs);
                let room = (largest / 2).max(512 << 10);
                assert!(plan.launches().len() <= 2 && plan.scratch_bytes() <= room, "{name}, {full}: {plan}");
            }
        }
    }
}

/// The mean is over the rows that are not ignored, so here the small launch comes first, and weighs them.
#[test]
fn the_gradient_of_a_mean_cross_entropy_fuses_for_any_number_of_rows() {
    let programs = [
        "dx = grad(cross_entropy(x, t), x)",
        "dx = grad(cross_entropy(x, t, label_smoothing=0.1), x)",
        "dx = grad(cross_entropy(x, t, w), x)",
        "dx = grad(cross_entropy(x, t, rsqrt(w + b), ignore_index=0, label_smoothing=0.1), x)",
        "dx = grad(nll_loss(log_softmax(x, 1), t, w), x)",
    ];
    let mut cases = on_rows(&programs);
    for rows in [100, 20_000, 32_768, 32_769, 70_001, 500_000] {
        let inputs = format!("x=f32[{rows},21] t=i64[{rows}] w=f32[21] b=f32[21]");
        cases.extend(programs.map(|program| (program.into(), inputs.clone())));
    }
    let image = "x=f32[8,21,128,128] t=i64[8,128,128] w=f32[21] b=f32[21]";
    cases.extend(programs.map(|program| (program.into(), image.into())));
    assert_fused(&cases);
}

#[test]
fn a_loss_on_log_probabilities_reads_one_of_each_row() {
    for (name, target) in targets() {
        let inputs = "x=bf16[4096,50000] t=i64[4096] w=bf16[50000]";
        let (explanation, _) = explain(&target, "y = nll_loss(x * 2, t, w)", inputs);
        let read: u64 = explanation.launches().iter().map(|launch| launch.bytes_read()).sum();
        assert!(read <= 4096 * 16, "{name}: {explanation}");
    }
}

#[test]
fn an_embedding_is_one_kernel_with_its_neighbours_and_reads_its_rows_in_vectors() {
    let inputs = "t=i64[8,512] e=bf16[50000,768] p=bf16[512,768] w=bf16[768]";
    let programs = [
        "y = embedding(t, e)",
        "y = layer_norm(embedding(t, e) + p, [768], w, w)",
        "y = rms_norm(embedding(t % 50000, e * 2) + embedding(arange(512), p), [768], w)",
    ];
    for (name, target) in targets() {
        for program in programs {
            let (explanation, _) = explain(&target, program, inputs);
            let [launch] = explanation.launches() else { panic!("{name}: {explanation}") };
            assert!(launch.bytes_read() <= 10 * 512 * 768 * 2, "{name}: {explanation}");
            // A GPU moves 16 bytes, or 8 where that leaves no thread idle, and a CPU's vectors are read whole, with a stride between their lanes.
            let loops = explanation.listing(Stage::Loops);
            let loads: Vec<_> =
                loops.lines().filter(|line| line.contains("bf16") && line.contains("load")).collect();
            let wide = if name == "cpu" { &["+ lane *"][..] } else { &[" x 8", " x 4"] };
            let are_wide = wide.iter().any(|wide| loads.iter().all(|load| load.contains(wide)));
            assert!(!loads.is_empty() && are_wide, "{name}: {loops}");
            assert!(!loops.contains("gather"), "{name}: {loops}");
        }
    }
}

#[test]
fn a_scan_is_one_kernel_with_the_work_on_its_row() {
    let programs = [
        "y = cumsum(x, 0)",
        "_p = softmax(x, -1); y = where(cumsum(_p, -1) - _p < 0.9, x, -inf)",
        "_c = cumsum(exp(x), -1); y = _c / amax(_c, -1, True)",
        "y = cumsum(cumsum(x > 0, -1), -1) - 1",
        "y = pad(cumsum(x, -1), [1, 0])",
        "y = cat([ones_like(x[:, :1]), cumprod(x, -1)[:, :-1]], -1) * x",
        "y = pad(flip(cumsum(flip(x, [1]), 1), [1])[:, 1:], [0, 1]).half()",
        "y = logcumsumexp(x, -1)[:, :-1]",
        "_c = cumsum(x.half(), -1); y = _c / _c[:, -1][:, None]",
        "_c = cumsum(reshape(x, [-1, 64, 128]), 1); y = exp(_c[:, -1:] - _c); z = exp(_c)",
    ];
    for (name, target) in targets() {
        for program in programs {
            let (explanation, _) = explain(&target, program, "x=f32[2048,4096]");
            // A GPU may first clear the memory through which its blocks share a line.
            let readers = explanation.launches().iter().filter(|launch| launch.bytes_read() > 0);
            assert_eq!(readers.count(), 1, "{name}: {explanation}");
        }
    }
}

#[cfg(feature = "cuda")]
#[test]
fn sums_in_several_directions_leave_blocks_enough_to_fill_a_gpu() {
    let program = "dx, dw = grad(layer_norm(x, [1024], w), [x, w], g); dp = sum(dx, 0)";
    for shape in ["[128,197,1024]", "[32,384,1024]", "[4096,7,1024]", "[3,9000,1024]"] {
        let inputs = format!("x=f32{shape} g=f32{shape} w=f32[1024]");
        let (explanation, _) = explain(&Target::cuda(90).unwrap(), program, &inputs);
        let loops = explanation.listing(Stage::Loops);
        let blocks: u64 = loops.split(' ').next().unwrap().parse().unwrap();
        assert!(blocks >= 132, "{explanation}");
    }
}

#[cfg(feature = "cuda")]
#[test]
fn a_gpu_splits_what_one_kernel_would_read_in_parts_of_sectors() {
    let stops = |program: &str, inputs: &str| {
        let (explanation, _) = explain(&Target::cuda(90).unwrap(), program, inputs);
        explanation.cuts().iter().map(|cut| cut.reason()).collect::<Vec<_>>().join("; ")
    };
    let columns = "y = x - mean(x, 0)";
    assert_eq!(stops(columns, "x=f16[2048,4096]"), "");
    assert!(stops(columns, "x=f16[16384,4096]").contains("spread over the device"));
    let transposed = "_t = x.transpose(0, 1) + z; y = _t - mean(_t, 1, True)";
    assert_eq!(stops(transposed, "x=f16[512,4096] z=f16[4096,512]"), "");
    assert_ne!(stops(transposed, "x=f16[65536,64] z=f16[64,65536]"), "");
}

#[cfg(feature = "cpu")]
#[test]
fn a_cpu_computes_a_costly_value_once_if_it_is_broadcast_along_outer_axes() {
    for (program, inputs, launches) in [
        ("y = x * softplus(a)", "x=f32[4096,512] a=f32[512]", 2),
        ("y = x + sin(arange(512, dtype=f32)[:, None] * a)", "x=f32[8,512,64] a=f32[64]", 2),
        ("y = x * softplus(a)", "x=f32[4096,512] a=f32[4096,1]", 1),
        ("y = x * softplus(a)", "x=f32[8,512] a=f32[512]", 1),
        ("y = x * (a + 1) / a", "x=f32[4096,512] a=f32[512]", 1),
    ] {
        let (explanation, _) = explain(&Target::of(&hotfuse::Device::cpu().unwrap()), program, inputs);
        assert_eq!(explanation.launches().len(), launches, "{inputs}: {explanation}");
    }
}

#[test]
fn the_gradients_of_channel_norms_and_pools_fuse() {
    let inputs = "x=f32[32,256,56,56] g=f32[32,256,56,56] h=f32[32,256,28,28] w=f32[256] b=f32[256]";
    let programs = [
        "dx, dw, db = grad(batch_norm(x, None, None, w, b, True), [x, w, b], g)",
        "dx = grad(group_norm(x, 32, w, b), x, g)",
        "dx = grad(adaptive_avg_pool2d(x, 28), x, h)",
        "y, i = max_pool2d(cat([relu(x), g], 1), 3, 2, 1, return_indices=True)",
    ];
    assert_fused(&programs.map(|program| (program.into(), inputs.into())));
}

#[test]
fn a_gradient_that_is_not_asked_for_costs_nothing() {
    let (inputs, size) = ("x=f32[32,64,112,112] a=f32[64] g=f32[32,64,112,112]", 32 * 64 * 112 * 112 * 4);
    for (_, target) in targets() {
        for program in ["dx, = grad(prelu(x, a), [x], g)", "dx, _da = grad(prelu(x, a), [x, a], g)"] {
            let (explanation, _) = explain(&target, program, inputs);
            let [launch] = explanation.launches() else { panic!("{explanation}") };
            assert_eq!((launch.bytes_written(), explanation.scratch_bytes()), (size, 0));
            assert!(launch.operations().contains(&"grad(prelu)".into()), "{explanation}");
        }
    }
}

#[test]
fn the_gradient_of_many_pieces_moves_the_whole_only_a_few_times() {
    let steps: Vec<_> = (0..600).map(|step| format!("x[:, {step}] * {step}")).collect();
    let program = format!("dx = grad({}, [x], g)", steps.join(" + "));
    for (name, target) in targets() {
        let (explanation, whole) = explain(&target, &program, "x=f32[8,600,64] g=f32[8,64]");
        let moved: u64 = explanation.launches().iter().map(|it| it.bytes_read() + it.bytes_written()).sum();
        assert!(moved <= 4 * whole, "{name}: {moved} bytes for {whole}");
    }
}

#[test]
fn nearby_sizes_share_their_source() {
    for (_, target) in targets() {
        let source = |size| explain(&target, "y = mean(x * x)", &format!("x=f32[{size}]")).0.source();
        assert!(source(30_000_000) == source(30_100_000));
    }
}

#[test]
fn each_cut_has_a_reason() {
    let program = format!("_x = x\n{}y = _x", "_x = avg_pool2d(_x, 3, 1, 1)\n".repeat(12));
    for (_, target) in targets() {
        let (explanation, _) = explain(&target, &program, "x=f32[8,64,64]");
        assert!(explanation.launches().len() > 1);
        assert_eq!(explanation.cuts().len(), explanation.launches().len() - 1);
        assert!(explanation.cuts().iter().all(|cut| explanation.to_string().contains(cut.reason())));
    }
}

#[test]
fn a_short_reduction_is_part_of_what_uses_it() {
    let programs = [
        ("y = log(sum(x * x, -1))", "x=f32[32,3000,2]"),
        ("y = sum(exp(-sum((x[:, None] - z) ** 2, -1)), 1)", "x=f32[3000000,3] z=f32[300,3]"),
    ];
    assert_fused(&programs.map(|(program, inputs)| (program.into(), inputs.into())));
}

#[test]
fn a_scan_is_not_stored_for_a_sum_across_its_lines() {
    let program = "y = sum(cumsum(x[..., None] * w, 1), -1)";
    assert_fused(&[(program.into(), "x=f32[64,2048,8] w=f32[8,16]".into())]);
}

#[test]
fn two_sums_that_would_cross_each_other_stay_apart() {
    let program = "y = sum(abs(x[..., 1:] - x[..., :-1])) + sum(abs(x[:, 1:] - x[:, :-1]))";
    for (name, target) in targets() {
        let kernels = explain(&target, program, "x=f32[96,512,512]").0.listing(Stage::Kernels);
        assert_eq!(kernels.matches("for i0").count(), 2, "{name}: {kernels}");
    }
}

#[test]
fn an_index_that_is_masked_into_range_has_no_check() {
    for (_, target) in targets() {
        let has_check = |index: &str, len: usize| {
            let (program, inputs) =
                (format!("y = c[{index}]"), format!("c=f32[{len}] q=u8[4096] i=i32[4096]"));
            explain(&target, &program, &inputs).0.listing(Stage::Kernels).contains("check(")
        };
        let masked = [("(q >> 4).long()", 16), ("q.long()", 256), ("i & 7", 8), ("clamp(i, 0, 99)", 100)];
        assert!(masked.iter().all(|&(index, len)| !has_check(index, len) && has_check(index, len - 1)));
        assert!(has_check("cast(q, i8).long()", 256) && has_check("i >> 28", 16));
    }
}

#[test]
fn what_is_added_to_by_index_is_computed_straight_into_the_result() {
    let inputs = "x=f32[512,5000] i=i64[512,100] a=f32[512,100]";
    assert_fused(&[("y = scatter_add(softmax(x, -1), 1, i, a)".into(), inputs.into())]);
}

#[test]
fn an_index_that_counts_the_rows_fuses_as_a_gather_does() {
    assert_fused(&on_rows(&[
        "dx = grad(log_softmax(x, -1)[arange(x.shape[0]), t], x, g[:, 0])",
        "y = index_put(softmax(x, -1), [arange(x.shape[0]), t], g[:, 0], True)",
        "dx = grad(embedding(arange(x.shape[0]), x), x, g)",
    ]));
}

#[test]
fn a_norm_and_the_scales_of_its_blocks_are_one_kernel_on_a_gpu() {
    let program = "_y = reshape(rms_norm(x.float(), [7168]), [-1, 56, 128]); s = amax(abs(_y), -1, True); q = cast(_y / s, f8e4m3)";
    for (name, target) in targets().into_iter().filter(|(name, _)| *name != "cpu") {
        assert_eq!(explain(&target, program, "x=bf16[2048,7168]").0.launches().len(), 1, "{name}");
    }
}

#[test]
fn passes_that_look_up_the_same_rows_count_them_once() {
    let program = "y = dropout(layer_norm(embedding(t, e) + embedding(p, q) + embedding(k, r), [768]), 0.1)";
    let inputs = "t=i64[65536] p=i64[65536] k=i64[65536] e=f32[3000,768] q=f32[512,768] r=f32[2,768]";
    for (name, target) in targets() {
        assert_eq!(explain(&target, program, inputs).0.launches().len(), 1, "{name}");
    }
}

#[test]
fn a_scan_is_not_done_again_for_each_position_that_it_is_broadcast_to() {
    for (name, target) in targets() {
        let (explanation, _) = explain(&target, "y = x * cumsum(w, -1)", "x=f32[256,4000] w=f32[4000]");
        assert!(
            explanation.cuts().iter().any(|cut| cut.reason().contains("it is broadcast")),
            "{name}: {explanation}"
        );
    }
}

#[test]
fn a_write_in_place_through_a_view_moves_only_its_rows() {
    let program = "y = reshape(index_copy(reshape(c, [-1, 8, 128]), 0, i, k), c.shape)";
    let specs =
        [(DType::BF16, vec![2048, 16, 8, 128]), (DType::I64, vec![256]), (DType::BF16, vec![256, 8, 128])];
    let (specs, options) = (
        specs.map(|(dtype, shape)| Spec::tensor(dtype, shape).unwrap()),
        PrepareOptions::new().in_place(0, 0),
    );
    for (name, target) in targets() {
        let explanation =
            DynFunction::parse(program).unwrap().explain_with(&target, &specs, &options).unwrap();
        let moved: u64 = explanation.launches().iter().map(|it| it.bytes_read() + it.bytes_written()).sum();
        assert!(moved <= 3 * specs[2].bytes() as u64, "{name}: {explanation}");
    }
}

#[test]
fn writes_that_cannot_collide_need_no_search_for_the_last() {
    let program = "y = index_put(c, [arange(32)[:, None], p + arange(64)], k)";
    for (name, target) in targets() {
        let (explanation, _) = explain(&target, program, "c=f16[32,1024,128] p=i64[32,1] k=f16[32,64,128]");
        assert_eq!(
            (explanation.launches().len(), explanation.scratch_bytes()),
            (2, 0),
            "{name}: {explanation}"
        );
    }
}

#[test]
fn the_gradient_of_a_few_elements_of_a_large_tensor_writes_that_once() {
    for (name, target) in targets() {
        let (explanation, whole) =
            explain(&target, "dx = grad(take(x, i), x, g)", "x=f32[4096,4096] i=i64[20000] g=f32[20000]");
        let written: u64 = explanation.launches().iter().map(|it| it.bytes_written()).sum();
        assert!(written < whole + whole / 8, "{name}: {explanation}");
    }
}

#[cfg(feature = "cuda")]
#[test]
fn a_gpu_writes_into_caches_in_the_kernel_that_computes_the_rows() {
    let spec = |shape: &[usize]| Spec::tensor(DType::BF16, shape).unwrap();
    let (cache, rows, slots) =
        (spec(&[8192, 512]), spec(&[96, 512]), Spec::tensor(DType::I64, [96]).unwrap());
    let specs = [cache.clone(), slots, rows.clone(), cache, rows];
    for keys in ["k", "rms_norm(k, [512])", "k / amax(abs(k), -1, True)"] {
        let program = format!("y = index_copy(c, 0, i, {keys}); z = index_copy(d, 0, i, v)");
        let (function, options) =
            (DynFunction::parse(&program).unwrap(), PrepareOptions::new().in_place(0, 0).in_place(1, 3));
        let explanation = function.explain_with(&Target::cuda(90).unwrap(), &specs, &options).unwrap();
        assert_eq!((explanation.launches().len(), explanation.scratch_bytes()), (1, 0), "{explanation}");
    }
}

#[test]
fn a_write_in_place_stays_behind_what_reads_its_tensor() {
    let rows = |count| Spec::tensor(DType::F32, [count, 512]).unwrap();
    let indices = |count| Spec::tensor(DType::I64, [count]).unwrap();
    let specs = [rows(96), rows(8192), indices(700), indices(96), rows(8192)];
    let program = "_k = rms_norm(k, [512]); r = c[j]; y = index_copy(c, 0, i, _k); s = d[j[:50]]; z = index_copy(d, 0, i, k)";
    let (function, options) =
        (DynFunction::parse(program).unwrap(), PrepareOptions::new().in_place(1, 1).in_place(3, 4));
    for (name, target) in targets() {
        let explanation = function.explain_with(&target, &specs, &options).unwrap();
        assert!(explanation.scratch_bytes() < specs[1].bytes() as u64 / 8, "{name}: {explanation}");
    }
}

#[cfg(feature = "cuda")]
#[test]
fn a_sort_of_indices_shares_no_kernel_with_a_sum_that_has_its_size_by_chance() {
    let program = "dx, dw = grad(sum(x[i] * w[..., None], 1), [x, w], g)";
    let inputs = "x=f32[8192,1024] i=i64[4096,2] w=f32[4096,2] g=f32[4096,1024]";
    let (explanation, whole) = explain(&Target::cuda(90).unwrap(), program, inputs);
    let schedules = Vec::from_iter(explanation.launches().iter().map(|it| it.schedule()));
    let alone = explain(&Target::cuda(90).unwrap(), "dw = grad(sum(x[i] * w[..., None], 1), w, g)", inputs).0;
    assert!(schedules.contains(&alone.launches()[0].schedule()), "{explanation}");
    assert!(explanation.scratch_bytes() < whole / 4, "{explanation}");
}
