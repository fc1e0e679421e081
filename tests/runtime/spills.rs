//! A kernel that spills registers is planned again with a smaller schedule.

use hotfuse_ir::loops::Program;
use hotfuse_ir::target::{Gpu, Target};
use hotfuse_jit::Effort;
use hotfuse_jit::cuda::emit;
use hotfuse_jit::cuda::nvrtc::Nvrtc;
use serde_json::json;

use crate::stand_in::{StandIn, problem};
use crate::support::*;
use crate::winners::replace_schedule;

const GPU: Target = Target::Gpu(Gpu::typical(90));
const SOFTMAX: &str = "y = softmax(x, dim=-1)";
/// Too small for a search, so that its tile is the rules' large one.
const SHAPE: [usize; 2] = [100, 4096];

fn by_the_rules(shape: &[usize]) -> Program {
    StandIn::new(GPU, None, |_| 0).call(SOFTMAX, shape).unwrap().0
}

/// The spills on a GPU where every program of at least the rules' size spills.
fn tight() -> impl Fn(&Program) -> u32 + use<> {
    let room = by_the_rules(&SHAPE).registers.len() * 3 / 4;
    move |program| program.registers.len().saturating_sub(room) as u32
}

#[test]
fn a_schedule_steps_down_until_nothing_spills() {
    let gpu = StandIn::new(GPU, None, tight());
    let (program, spilled) = gpu.call(SOFTMAX, &SHAPE).unwrap();
    assert!(spilled == 0 && program != by_the_rules(&SHAPE));
    assert!(gpu.engine.counters().spills.get() >= 1);
}

#[test]
fn the_step_down_does_not_depend_on_the_shapes_that_came_before() {
    let (fresh, used) = (StandIn::new(GPU, None, tight()), StandIn::new(GPU, None, tight()));
    for width in [16, 32, 64, 128] {
        used.call(SOFTMAX, &[64, width]).unwrap();
    }
    assert!(used.call(SOFTMAX, &SHAPE).unwrap() == fresh.call(SOFTMAX, &SHAPE).unwrap());
}

#[test]
fn a_spill_with_the_extents_compiled_in_alone_keeps_the_schedule() {
    let specialized = by_the_rules(&SHAPE);
    let (lanes, arguments) = (specialized.lanes, specialized.args.len());
    let gpu = StandIn::new(GPU, None, move |program| u32::from(*program == specialized));
    let (program, spilled) = gpu.call(SOFTMAX, &SHAPE).unwrap();
    assert_eq!((spilled, program.lanes, gpu.engine.counters().spills.get()), (0, lanes, 0));
    assert!(program.args.len() > arguments);
}

#[test]
fn a_kernel_that_always_spills_runs_with_the_least_and_a_warning() {
    let child = children(|_| {
        let gpu = StandIn::new(GPU, None, |program| program.registers.len() as u32);
        let (_, spilled) = gpu.call(SOFTMAX, &SHAPE).unwrap();
        assert!((1..by_the_rules(&SHAPE).registers.len() as u32).contains(&spilled));
    });
    assert_eq!(log_of(child("").output()).matches("a kernel spills registers").count(), 1);
}

/// Each of 1,024 threads holds 64 values of a row, and has 64 registers in all.
const CROWDED_SHAPE: [usize; 2] = [2, 1 << 16];

fn crowded() -> serde_json::Value {
    let rows = json!({ "axes": [0], "grid": 1 << 30, "cluster": 1, "unroll": 1, "lanes": 1, "run": 1 });
    let row = json!({ "axes": [1], "grid": 1, "cluster": 1, "unroll": 16, "lanes": 1024, "run": 4 });
    json!({ "dims": [rows, row], "tiles": [1, 1] })
}

#[test]
#[ignore = "needs NVRTC"]
fn needs_nvrtc_a_real_spill_ends_in_a_kernel_with_none() {
    let folder = tempfile::tempdir().unwrap();
    let problem = problem(SOFTMAX, hotfuse::DType::F32, &CROWDED_SHAPE);
    StandIn::new(GPU, Some(folder.path()), |_| 0).engine.tune(&problem, Effort::Usual).unwrap();
    replace_schedule(folder.path(), 1, &crowded());

    let nvrtc = Nvrtc::find(None).unwrap();
    let spills = move |program: &Program| nvrtc.compile(&emit::source(program), 90).unwrap().spilled_bytes;
    let gpu = StandIn::new(GPU, Some(folder.path()), spills);
    let (program, spilled) = gpu.call(SOFTMAX, &CROWDED_SHAPE).unwrap();
    assert!(gpu.engine.counters().spills.get() >= 1);
    assert!(spilled == 0 && program.lanes < 1024);
}

#[test]
#[ignore = "needs a GPU"]
fn needs_gpu_a_kernel_that_stepped_down_is_right() {
    use hotfuse::{CacheDir, DType, DeviceId, Spec, Tune, internal};

    let folder = tempfile::tempdir().unwrap();
    let open = || {
        open_with(DeviceId::Cuda(0), |config| {
            (config.cache_dir, config.tune) =
                (Some(CacheDir::Folder(folder.path().into())), Some(Tune::Cached))
        })
    };
    let specs = [Spec::tensor(DType::F32, CROWDED_SHAPE).unwrap()];
    internal::tune(&program(SOFTMAX), &open(), &specs, Effort::Usual).unwrap();
    replace_schedule(folder.path(), 1, &crowded());
    let device = open();
    check(&program(SOFTMAX), &[&random(&device, &CROWDED_SHAPE, 1)]);
    assert!(device.counters().spills >= 1);
}
