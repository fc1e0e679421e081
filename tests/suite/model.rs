//! What a GPU's cost model chooses, as far as that can be told with no GPU. Speed itself is for the benchmarks.

use hotfuse::{DType, DynFunction, Spec};
use hotfuse_compiler::lower::Extents;
use hotfuse_compiler::model::{Costs, Demand, Model};
use hotfuse_compiler::partition::{Departure, Departures, Limits, partition};
use hotfuse_compiler::plan::{Plan, by_rules, launches};
use hotfuse_compiler::schedule;
use hotfuse_ir::launch::Slot;
use hotfuse_ir::loops::{Fetch, Inst, Load, Space, Start, Stmt};
use hotfuse_ir::problem::Problem;
use hotfuse_ir::schedule::{Dim, Schedule};
use hotfuse_ir::target::{Gpu, Target};

const H100: Gpu = Gpu::typical(90);

fn problem(program: &str, inputs: &[&str]) -> Problem {
    let spec = |text: &&str| {
        let (dtype, shape): (DType, _) = crate::description::parse(text);
        Spec::tensor(dtype, shape).unwrap()
    };
    let specs: Vec<_> = inputs.iter().map(spec).collect();
    hotfuse::internal::problem(&DynFunction::parse(program).unwrap(), &specs).unwrap()
}

fn plan(program: &str, inputs: &[&str]) -> Plan {
    by_rules(&problem(program, inputs), &Target::Gpu(H100))
}

/// The demand of a program's only kernel, with these lanes and this run for each axis.
fn demand(program: &str, inputs: &[&str], factors: &[(u32, u32)]) -> Demand {
    let kernel = plan(program, inputs).kernels.remove(0).kernel;
    let dim = |(axis, &(lanes, run))| Dim {
        axes: vec![axis],
        grid: Dim::WHOLE_GRID,
        cluster: 1,
        unroll: 1,
        lanes,
        run,
    };
    let dims = factors.iter().enumerate().map(dim).collect();
    let schedule = Schedule { dims, tiles: vec![1; factors.len()], ..Schedule::default() };
    assert!(schedule.suits(&kernel, &Target::Gpu(H100)));
    Model::new(&kernel).demand(&schedule)
}

#[test]
fn a_copy_in_vectors_touches_each_sector_once() {
    let (copy, bytes) = (demand("y = -x", &["f32[4096,1024]"], &[(256, 4)]), f64::from(16 << 20));
    assert_eq!((copy.blocks, copy.accesses, copy.lines, copy.waits), (4096.0, 2.0, 8.0, 1.0));
    assert_eq!([copy.bytes_read, copy.bytes_written, copy.l2_read, copy.l2_written], [bytes; 4]);
    assert_eq!(copy.unwritten, 0.0);
}

#[test]
fn a_transpose_with_no_tile_takes_a_sector_for_each_element() {
    let transpose = |factors| demand("y = x.transpose(0, 1).contiguous()", &["f32[2048,2048]"], factors);
    let (naive, tiled) = (transpose(&[(1, 1), (256, 1)]), transpose(&[(32, 4), (8, 4)]));
    assert_eq!((naive.l2_read / naive.bytes_read, tiled.l2_read / tiled.bytes_read), (8.0, 1.0));
    assert!(Costs::FITTED.time(&naive, &H100) > 1.5 * Costs::FITTED.time(&tiled, &H100));
}

#[test]
fn a_copy_of_the_body_that_only_some_threads_run_counts_in_part() {
    let kernel = plan("y = x.transpose(1, 2).contiguous()", &["f32[512,48,64]"]).kernels.remove(0).kernel;
    let dim = |axis, unroll, lanes| Dim {
        axes: vec![axis],
        grid: Dim::WHOLE_GRID,
        cluster: 1,
        unroll,
        lanes,
        run: 1,
    };
    let dims = vec![dim(0, 1, 1), dim(1, 8, 8), dim(2, 2, 32)];
    let demand = Model::new(&kernel).demand(&Schedule { dims, tiles: vec![1; 3], ..Schedule::default() });
    assert_eq!((demand.accesses, demand.l2_written), (2.0 * 8.0 * 1.5, demand.bytes_written));
}

#[test]
fn the_threads_of_a_lookup_share_each_narrow_row() {
    let schedule = plan("y = embedding(i, e)", &["i64[1000000]", "f32[50000,33]"]).kernels.remove(0).schedule;
    assert!(schedule.dims.last().unwrap().lanes > 1, "{schedule}");
}

#[test]
fn lookups_within_a_short_line_take_no_more_sectors_than_it_has() {
    let within = demand("y = gather(x, 1, i)", &["f32[4096,256]", "i64[4096,512]"], &[(1, 1), (512, 1)]);
    assert!(within.l2_read <= 1.05 * within.bytes_read, "{within:?}");
    let far = demand("y = gather(x, 1, i)", &["f32[64,100000]", "i64[64,512]"], &[(1, 1), (512, 1)]);
    assert_eq!(far.l2_read, 64.0 * 512.0 * (32.0 + 8.0));
}

#[test]
fn a_small_reduction_goes_to_many_threads() {
    for (program, input) in [("y = softmax(x, -1)", "f32[16,1024]"), ("y = sum(x, 0)", "f32[256,1024]")] {
        let planned = plan(program, &[input]).kernels.remove(0);
        let demand = Model::new(&planned.kernel).demand(&planned.schedule);
        assert!(demand.positions <= 16.0 && demand.steps == 0.0, "{}", planned.schedule);
    }
}

#[test]
fn a_launch_knows_which_tensors_it_reads_whole_and_in_order() {
    let is_read_whole = |program, inputs| {
        let launch = plan(program, inputs).kernels.remove(0).launches.remove(0);
        let number = launch.buffers.iter().position(|&slot| slot == Slot::Input(0)).unwrap();
        launch.program.buffers[number].read_whole
    };
    assert!(is_read_whole("y = sum(x, 0)", &["f16[4000,4099]"]));
    assert!(is_read_whole("y = max_pool2d(x, 3, 2, 1)", &["f16[8,64,55,55]"]));
    assert!(!is_read_whole("y = sum(x[:, :33], 0)", &["f16[4000,4099]"]));
    assert!(!is_read_whole("y = x.transpose(0, 1).contiguous()", &["f16[4001,4099]"]));
    assert!(!is_read_whole("y = x[i]", &["f32[5000,33]", "i64[100000]"]));
}

#[test]
fn a_large_copy_is_expected_to_take_about_the_time_of_its_bytes() {
    let copy = demand("y = -x", &["f32[65536,1024]"], &[(256, 4)]);
    for gpu in [75, 80, 90, 100].map(Gpu::typical) {
        let nominal = (copy.bytes_read + copy.bytes_written) / f64::from(gpu.gigabytes_a_second) / 1e3;
        assert!((1.0..1.5).contains(&(Costs::FITTED.time(&copy, &gpu) / nominal)), "{gpu:?}");
    }
}

#[test]
fn a_thread_reuses_many_parameters_of_a_column_for_several_rows() {
    let inputs = ["bf16[100000,256]", "f32[256]", "f32[256]", "f32[256]", "f32[256]", "f32[256]", "f32[256]"];
    let planned = plan("y = cast(((x - a) * b + c) * d * e + f, bf16)", &inputs).kernels.remove(0);
    assert!(planned.schedule.tiles[0] > 1, "{}", planned.schedule);
}

#[test]
fn a_large_tensor_that_is_broadcast_over_a_small_batch_is_read_once() {
    let inputs = ["bf16[4,16384,1024]", "bf16[16384,1024]"];
    for program in ["y = x + b", "y = softmax(x + b, -1)"] {
        let planned = plan(program, &inputs).kernels.remove(0);
        assert_eq!(planned.schedule.tiles[0], 4, "{}", planned.schedule);
    }
}

#[test]
fn a_mask_that_all_heads_share_is_read_again_for_each_unless_l2_surely_keeps_it() {
    let revisited = |len: u32| {
        let [x, mask] = [12, 1].map(|heads| format!("f32[4,{heads},{len},512]"));
        let kernel = plan("y = softmax(x + m, -1)", &[&x, &mask]).kernels.remove(0).kernel;
        let dims = vec![
            Dim { grid: Dim::WHOLE_GRID, ..Dim::serial(kernel.shared() - kernel.row) },
            Dim { lanes: 128, run: 4, ..Dim::serial(kernel.row) },
        ];
        let demand = Model::new(&kernel).demand(&Schedule { dims, tiles: vec![1; 4], ..Schedule::default() });
        demand.bytes_revisited / f64::from(4 * len * 512 * 4)
    };
    assert_eq!([4096, 512].map(revisited), [11.0, 0.0]);
}

#[test]
fn work_that_shares_a_table_walks_all_its_tensors_in_order() {
    for (batch, heads) in [(4, 8), (8, 8), (2, 2)] {
        let [q, k] = [32, heads].map(|heads| format!("bf16[{batch},4096,{heads},128]"));
        for planned in plan("y = q * c; z = k * c", &[&q, "bf16[4096,1,128]", &k]).kernels {
            for access in planned.kernel.accesses() {
                let strides = access.at.linear().map(|(_, stride)| stride);
                assert!(strides.is_sorted_by(|outer, inner| outer > inner), "{}", planned.kernel);
            }
        }
    }
}

#[test]
fn a_block_that_loops_over_rows_with_many_sums_has_a_pipeline() {
    let (program, rows) =
        ("dx, dw, db = grad(layer_norm(x, [2048], w, b), [x, w, b], g)", "bf16[32768,2048]");
    let planned = plan(program, &[rows, "bf16[2048]", "bf16[2048]", rows]).kernels.remove(0);
    assert!(planned.schedule.stages > 1, "{}", planned.schedule);
    assert!(planned.launches[0].program.to_string().contains("await all but"));
}

#[test]
fn lanes_divide_a_line_that_is_no_power_of_two() {
    let planned = plan("y = sum(x * g, 1)", &["bf16[256,3136,40]"; 2]).kernels.remove(0);
    assert!(planned.schedule.lanes().is_multiple_of(5), "{}", planned.schedule);
}

#[test]
fn the_halves_of_a_gates_gradient_share_their_loads() {
    let program = "dx = grad(gelu(x[:, :1024]) * x[:, 1024:], [x], g)[0]";
    let kernel = plan(program, &["bf16[8192,2048]", "bf16[8192,1024]"]).kernels.remove(0).kernel;
    assert_eq!((&kernel.axes[..], kernel.loads().count(), kernel.stores.len()), (&[8192, 1024][..], 3, 2));
}

#[test]
fn the_sum_of_a_one_hot_line_takes_no_pass() {
    let program = "_t = where(arange(5000) == t, v, 0); y = _t - exp(x) * sum(_t, 1, True)";
    let kernel = plan(program, &["i64[4096,1]", "f32[4096,1]", "f32[4096,5000]"]).kernels.remove(0).kernel;
    assert!(kernel.row.is_empty() && kernel.reductions().count() == 0, "{kernel}");
}

#[test]
fn what_has_been_transposed_once_is_not_transposed_again() {
    let program = "_t = permute(x, [0, 3, 1, 2]); b = _t.contiguous(); y = group_norm(_t, 32).contiguous()";
    let kernel = plan(program, &["bf16[4,256,256,128]"]).kernels.pop().unwrap().kernel;
    let large = kernel.accesses().filter(|access| access.bytes > 1 << 20);
    assert!(large.map(|access| access.at).all(|at| at.stride(kernel.axes.len() - 1) == Some(1)), "{kernel}");
}

#[test]
fn the_candidates_start_with_the_choice_and_differ() {
    let planned = plan("y = sum(x * x, 0)", &["f16[65536,384]"]).kernels.remove(0);
    let all = schedule::candidates(&planned.kernel, &Target::Gpu(H100), 12);
    assert!(all.len() == 12 && all[0] == planned.schedule);
    assert!(all.iter().enumerate().all(|(number, it)| !all[..number].contains(it)));
}

#[test]
fn they_start_with_it_at_any_size_of_its_range() {
    let (planned, target) =
        (plan("y = sum(x * x, 0)", &["f16[1100,4099]"]).kernels.remove(0), Target::Gpu(H100));
    assert_ne!(schedule::choose(&planned.at(1100), &target), planned.schedule);
    assert_eq!(schedule::candidates_at(&planned.kernel, 1100, &target, 3)[0], planned.schedule);
}

#[test]
fn a_sum_that_is_read_twice_goes_through_memory_in_its_own_dtype() {
    let plan = plan("_s = sum(x, 1); y = _s + flip(_s, [1])", &["bf16[8192,2,2048]"]);
    assert_eq!(plan.launches().next().unwrap().bytes_written, 8192 * 2048 * 2);
}

#[test]
fn an_address_changes_no_cut_and_no_sum() {
    let mut problem = problem("y = silu(group_norm(x.permute(0, 3, 1, 2), 32))", &["f16[16,64,64,640]"]);
    let aligned = by_rules(&problem, &Target::Gpu(H100));
    problem.inputs[0].misalignment = 2;
    let shifted = by_rules(&problem, &Target::Gpu(H100));
    assert!(!aligned.cuts.is_empty() && aligned.cuts == shifted.cuts);
    assert_eq!(aligned.kernels[0].schedule, shifted.kernels[0].schedule);
}

#[test]
fn a_kernel_runs_beside_those_that_it_does_not_need_and_starts_where_l2_is_warm() {
    let starts = |program, inputs| -> Vec<Start> {
        plan(program, inputs).launches().map(|it| it.program.start).collect()
    };
    let after = Start::default();
    let (beside, finisher) = (Start { beside: true, ..after }, Start { yields: true, ..after });
    let backwards = Start { backwards: true, reads_ahead: true, ..after };
    assert_eq!(starts("y = x * 2; z = w * 2", &["f32[8192,1000]", "f32[70001]"]), [after, beside]);
    assert_eq!(starts("y = x - mean(x)", &["f32[8192,1000]"]), [after, finisher, backwards]);
    assert_eq!(starts("y = sum(x, 0)", &["f32[8192,1000]"]), [after, after]);
    let inputs = ["f32[7000001]", "f32[8192,1000]"];
    assert_eq!(starts("z = w * 2; y = sum(x, 0)", &inputs), [after, finisher, beside]);
    assert_eq!(starts("y = x - mean(x)", &["f32[512,1000]"]).last(), Some(&after));
}

#[test]
fn a_small_kernel_runs_behind_a_large_one_that_does_not_need_it() {
    let is_large = |program| -> Vec<bool> {
        plan(program, &["f32[1001]", "f32[8192,1000]"]).launches().map(|it| it.blocks > 100).collect()
    };
    assert_eq!(is_large("z = w * 2; y = x * 2"), [true, false]);
    assert_eq!(is_large("z = sum(w * 2); y = x * z"), [false, true]);
}

#[test]
fn blocks_of_several_rows_loop_only_with_a_pipeline() {
    let program = "h = transpose(x, 1, 2) + r; y = cast(layer_norm(h, [1280], w, b), bf16)";
    let inputs = ["f32[8,1280,1500]", "bf16[8,1500,1280]", "f32[1280]", "f32[1280]"];
    let kernel = plan(program, &inputs).kernels.remove(0).kernel;
    for schedule in schedule::candidates(&kernel, &Target::Gpu(H100), 200) {
        let across_rows = || schedule.dims.iter().filter(|dim| !dim.axis_set().meets(kernel.row));
        let loops = across_rows().any(|dim| (2..Dim::WHOLE_GRID).contains(&dim.grid));
        assert!(!loops || schedule.stages > 0 || across_rows().all(|dim| dim.reach() == 1), "{schedule}");
    }
}

#[test]
fn a_value_lies_in_its_sources_order_unless_the_partition_departs_from_that() {
    let program = "_s = sum(transpose(x, 2, 3)[None], 2, True); y = (_s + flip(_s, [4])).contiguous()";
    let problem = problem(program, &["bf16[4,8,256,768]"]);
    let is_read_row_major = |departures| {
        let limits = Limits { departures, ..schedule::limits(&Target::Gpu(H100)) };
        let last = partition(&problem, &limits).kernels.pop().unwrap();
        last.accesses().all(|access| access.at.stride(last.axes.len() - 1).map(i64::abs) == Some(1))
    };
    assert!(!is_read_row_major(Departures::NONE));
    assert!(is_read_row_major(Departures::NONE.with(Departure::StoreRowMajor)));
}

/// The networks' weights fit their features only if both are in the same order, and then they correct a time by little.
#[test]
fn the_corrected_time_of_a_choice_is_near_the_models_own() {
    for (program, input) in [
        ("y = x * 2", "bf16[8192,4096]"),
        ("y = softmax(x, -1)", "f32[8192,1000]"),
        ("y = var(x, 0)", "f16[65536,384]"),
        ("y = cumsum(x, 0)", "f32[20000000]"),
        ("y = max_pool2d(x, 3, 2, 1)", "f16[64,64,112,112]"),
    ] {
        let planned = plan(program, &[input]).kernels.remove(0);
        let model = Model::new(&planned.kernel);
        for gpu in [H100, Gpu { gigabytes_a_second: 4814, ..H100 }] {
            let own = Costs::FITTED.score(&model.demand(&planned.schedule), &gpu);
            for score in model.corrected(&planned.schedule, &gpu).scores() {
                assert!((0.7..1.3).contains(&(score / own)), "{program}: {score} for {own}");
            }
        }
    }
}

#[test]
fn each_scheduler_has_its_own_registers() {
    // These are the most that the assembler of CUDA 13 takes under such bounds.
    let limits = [(256, 2), (64, 9), (64, 5), (640, 1), (320, 1), (128, 1)];
    assert_eq!(
        limits.map(|(threads, blocks)| Gpu::register_limit(threads, blocks)),
        [128, 96, 168, 96, 168, 255]
    );
    assert_eq!([96, 97, 128].map(|registers| Gpu::resident_by_registers(64, registers)), [10, 8, 8]);
}

#[test]
fn only_inputs_are_loaded_ahead_of_the_wait_for_a_finisher() {
    let plan = plan("y = x - mean(x, 0, True)", &["f32[65536,256]"]);
    let launch = plan.launches().last().unwrap();
    let (early, late) = launch.program.body.split_at(launch.program.head_start);
    let loaded = |body: &[Stmt]| -> Vec<Slot> {
        let slot = |stmt: &Stmt| match stmt {
            Stmt::Let(_, Inst::Load(load)) => Some(launch.buffers[load.from.buffer]),
            _ => None,
        };
        body.iter().filter_map(slot).collect()
    };
    assert!(
        !loaded(early).is_empty() && loaded(early).iter().all(|&slot| slot == Slot::Input(0)),
        "{}",
        launch.program
    );
    assert!(loaded(late).iter().any(|slot| matches!(slot, Slot::Scratch(_))));
}

#[test]
fn a_source_is_loaded_and_computed_once_for_all_parts_of_its_border() {
    let plan = plan("y = pad(erf(x), [1, 1], 'reflect')", &["f32[1,4096,101]"]);
    let planned = &plan.kernels[0];
    let tile: u32 = planned
        .schedule
        .dims
        .iter()
        .map(|dim| dim.unroll * dim.run)
        .chain(planned.schedule.tiles.clone())
        .product();
    let program = planned.launches[0].program.to_string();
    assert_eq!(["erf(", "= load "].map(|it| program.matches(it).count()), [tile as usize; 2], "{program}");
}

#[test]
fn a_loop_over_a_row_looks_up_its_class() {
    let plan = plan("y = cross_entropy(x, t, reduction='none')", &["bf16[4096,4000000]", "i64[4096]"]);
    let program = plan.kernels[0].launches[0].program.to_string();
    assert!(plan.kernels[0].schedule.loops_over_row(&plan.kernels[0].kernel));
    assert!(!program.contains("= eq("), "{program}");
}

#[cfg(feature = "cuda")]
#[test]
fn only_what_may_be_a_negation_is_hidden_from_an_integer_extremum() {
    let hides = |program| {
        let plan = plan(program, &["i32[4096,100]"; 2]);
        plan.launches().any(|it| {
            let source = hotfuse_jit::cuda::emit::source(&it.program);
            source.split_once("__global__ void").unwrap().1.contains("hidden(")
        })
    };
    for program in
        ["y = amax(-a, 1) + amax(b, 1)", "y = minimum(a * -1, b)", "y = where(~a + 1 > b, ~a + 1, b)"]
    {
        assert!(hides(program), "{program}");
    }
    for program in ["y = argmax(a + b, 1)", "y = maximum(a * 3, b) - a", "y = where(a > b, -a, b)"] {
        assert!(!hides(program), "{program}");
    }
}

#[test]
fn blocks_that_hold_rows_prefetch_for_later_ones_unless_that_is_costly() {
    let prefetches = |program, inputs| {
        plan(program, inputs).launches().any(|launch| launch.program.to_string().contains("prefetch"))
    };
    assert!(prefetches("y = softmax(x, -1)", &["f32[512,131072]"]));
    assert!(prefetches("y = cumsum(x, 0)", &["f32[20000000]"]));
    assert!(!prefetches("y = softmax(x, -1)", &["f32[8,131072]"]));
    assert!(!prefetches("y = x * 2", &["f32[512,131072]"]));
    assert!(!prefetches("y = x - mean(x, [0, 2], True)", &["f32[32,256,3136]"]));
}

#[test]
fn a_load_across_the_innermost_axis_rules_out_a_lead_though_it_is_not_the_first() {
    let may_lead = |residual, dtype_and_shape| {
        let program = format!("h = (x + {residual}).float(); y = layer_norm(h, [768], w, b)");
        let planned = plan(&program, &["f16[8,499,768]", dtype_and_shape, "f32[768]", "f32[768]"]);
        let [only] = &planned.kernels[..] else { panic!("it is one kernel") };
        schedule::candidates(&only.kernel, &Target::Gpu(H100), 8).iter().any(|it| it.lead > 0)
    };
    assert!(may_lead("gelu(r)", "f16[8,499,768]"));
    assert!(!may_lead("gelu(r[..., :-1]).transpose(1, 2)", "f16[8,768,500]"));
}

#[test]
fn a_pipeline_along_a_row_loads_what_all_lanes_read_alike_and_does_so_before_it_waits() {
    let kernel = plan("y = (x - mean(x, [1, 2], True)) * w[:, None]", &["f32[512,64,1024]", "f32[64]"])
        .kernels
        .remove(0)
        .kernel;
    let dims = vec![
        Dim { grid: Dim::WHOLE_GRID, ..Dim::serial(kernel.shared() - kernel.row) },
        Dim { lanes: 128, run: 4, ..Dim::serial(kernel.row) },
    ];
    let schedule = Schedule { dims, tiles: vec![1; 3], stages: 2, ..Schedule::default() };
    let launch = launches(&kernel, &schedule, &Target::Gpu(H100), Extents::Inner).remove(0);
    let is_fetched = |input| {
        let fetches = |stmt: &Stmt| matches!(stmt, Stmt::Fetch(Fetch::Start { from, .. }) if launch.buffers[from.from.buffer] == Slot::Input(input));
        launch.program.body.iter().any(|stmt| stmt.any(&fetches))
    };
    assert_eq!([0, 1].map(is_fetched), [true, false]);

    let mut is_load = Vec::new();
    Stmt::walk(&mut launch.program.body.clone(), &mut |stmt| match stmt {
        Stmt::Let(_, Inst::Load(Load { from, .. }))
            if from.space == Space::Global && launch.buffers[from.buffer] == Slot::Input(1) =>
        {
            is_load.push(true)
        }
        Stmt::Fetch(Fetch::Await(_)) => is_load.push(false),
        _ => {}
    });
    assert!(is_load.contains(&true) && is_load.last() == Some(&false), "{}", launch.program);
}
