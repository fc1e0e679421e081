//! Widened code against 128-bit code, and what widening refuses.

use hotfuse_ir::loops::{Program, Reg};
use hotfuse_ir::{DType, Scalar, ScalarOp};

use super::super::builder::Builder;
use super::super::isa::{self, Isa};
use super::super::special::{Load, Special, Unary};
use super::super::vector::Vector;
use super::super::widen::{Refusal, widen};
use super::{FUNCTIONS, Mode, Sketch, all_same, exact_ops, random, run};

const LEN: usize = 64;

/// An elementwise program over every dtype, whose values all stay live so that many are spilled.
fn random_program(seed: u64, steps: usize) -> (Program, Vec<Vec<Scalar>>) {
    let (mut rng, mut sketch) = (fastrand::Rng::with_seed(seed), Sketch::new(Mode::Wide));
    let (index, mut live) = (sketch.start(8), Vec::<Reg>::new());
    for dtype in DType::ALL {
        let buffer = sketch.buffer(dtype, false);
        let scalars = [sketch.load(buffer, index, 1, false), sketch.constant(random(&mut rng, dtype))];
        live.extend(scalars.map(|scalar| sketch.splat(scalar)));
        live.push(sketch.load(buffer, index, 0, true));
    }
    // Two sources of NaN may combine in either order, and `CopySign` would show which one won.
    let ops: Vec<_> = exact_ops().chain(FUNCTIONS).filter(|&op| op != ScalarOp::CopySign).collect();
    let inputs = live.len();
    while live.len() < inputs + steps {
        let (op, dtype) = (ops[rng.usize(..ops.len())], DType::ALL[rng.usize(..DType::ALL.len())]);
        if op.accepts(dtype) {
            let operand = |number| {
                let dtype = if op == ScalarOp::Select && number == 0 { DType::Bool } else { dtype };
                let fitting: Vec<_> =
                    live.iter().filter(|&&reg| sketch.0.type_of(reg).dtype == dtype).collect();
                *fitting[rng.usize(..fitting.len())]
            };
            let operands: Vec<_> = (0..op.arity()).map(operand).collect();
            live.push(sketch.apply(op, &operands));
        }
    }
    live[inputs..].iter().for_each(|&value| sketch.output(index, value));
    (sketch.0, DType::ALL.map(|dtype| (0..LEN).map(|_| random(&mut rng, dtype)).collect()).into())
}

fn check(seed: u64, steps: usize) {
    let (program, inputs) = random_program(seed, steps);
    let [wide, narrow] =
        [Mode::Wide, Mode::EightLanes].map(|mode| run(mode, &program, &inputs, LEN, LEN / 8));
    for (number, (wide, narrow)) in wide.iter().zip(&narrow).enumerate() {
        assert!(all_same(wide, narrow), "seed {seed}, step {number}: {wide:?} against {narrow:?}");
    }
}

#[test]
fn random_programs_give_the_same_bits_widened() {
    for seed in (0..150).filter(|_| isa::host_widens()) {
        check(seed, 1 + seed as usize % 40);
    }
}

#[test]
fn frames_of_several_pages_are_widened() {
    if isa::host_widens() {
        check(0, 600);
    }
}

/// Widens a function that `build` writes, after `tamper` has had the
/// list of special instructions.
fn widen_with(
    build: impl FnOnce(&Builder),
    tamper: impl FnOnce(&mut Vec<Special>),
) -> Result<Vec<u8>, Refusal> {
    let isa = Isa::host().unwrap();
    let builder = Builder::new(isa.features, true);
    build(&builder);
    let (function, mut specials) = builder.finish();
    tamper(&mut specials);
    widen(&super::super::select_instructions(function, isa, true).unwrap(), &specials)
}

#[test]
fn what_is_not_known_to_be_safe_is_refused() {
    use cranelift_codegen::ir::{InstBuilder, StackSlotData, StackSlotKind, types};
    if !isa::host_widens() {
        return;
    }
    let special =
        |b: &Builder| b.store(b.special(Unary::FromF16, b.special_load(Load::Half, b.arguments)), b.scratch);
    assert!(widen_with(special, |_| ()).is_ok());
    assert!(matches!(widen_with(special, |specials| specials.truncate(1)), Err(Refusal::Instruction(_))));
    assert!(matches!(widen_with(special, |specials| specials.clear()), Err(Refusal::Instruction(_))));
    assert!(matches!(widen_with(special, |specials| specials.push(specials[0])), Err(Refusal::Carrier(_))));

    let sign_bits = |b: &Builder| {
        let lanes = b.load(types::I32X4, b.arguments);
        b.store(b.with(|at| at.ins().vhigh_bits(types::I32, lanes)), b.scratch);
    };
    assert!(matches!(widen_with(sign_bits, |_| ()), Err(Refusal::Instruction(_))));

    let stack_address = |b: &Builder| {
        let slot = b.with(|at| {
            at.func.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 32, 4))
        });
        b.store(b.with(|at| at.ins().stack_addr(types::I64, slot, 16)), b.scratch);
    };
    assert!(matches!(widen_with(stack_address, |_| ()), Err(Refusal::Stack(_))));
}

#[test]
fn an_upper_half_that_may_hold_no_lanes_is_never_used() {
    use cranelift_codegen::ir::{InstBuilder, Value, types};
    type Step = for<'a> fn(&'a Builder, Vector<'a>, Vector<'a>) -> Vector<'a>;
    if !isa::host_widens() {
        return;
    }
    fn vector(b: &Builder, value: Value) -> Vector<'_> {
        Vector::new(b, types::F32X4, [value])
    }
    // Each takes a whole vector and one in doubt, and gives what is then stored.
    let uses: [Step; 9] = [
        |_, _, doubtful| doubtful,
        |_, whole, doubtful| whole * doubtful,
        |_, whole, doubtful| doubtful.mul_add(whole, whole),
        |_, _, doubtful| doubtful.reversed(),
        |b, _, doubtful| vector(b, b.join(b.upper_half(doubtful.part(0)), doubtful.part(0))),
        |b, whole, doubtful| {
            b.only_if(doubtful.as_int().none(), || whole.store(b.arguments));
            whole
        },
        // A call sends it through the stack.
        |b, _, doubtful| {
            b.call(b.support.base, &[]);
            doubtful
        },
        // Only the path that is out of line has it.
        |b, whole, doubtful| {
            vector(b, b.either(b.blocks[0], || vec![whole.part(0)], || vec![doubtful.part(0)])[0])
        },
        // Only a loop's second step has it.
        |b, whole, doubtful| {
            let [head, exit] = [(); 2].map(|()| b.new_block());
            b.jump(head, whole.parts());
            b.store(b.enter(head, whole.parts(), false)[0], b.arguments);
            b.branch(b.load(types::I64, b.support), (head, doubtful.parts()), (exit, &[]));
            b.enter(exit, &[], false);
            whole
        },
    ];
    for (number, step) in uses.into_iter().enumerate() {
        let widened = |is_joined: bool| {
            let build = |b: &Builder| {
                let scalar = b.load(types::F32, b.arguments.plus(32));
                let half = b.with(|at| at.ins().scalar_to_vector(types::F32X4, scalar));
                let doubtful = vector(b, if is_joined { b.join(half, half) } else { half });
                step(b, Vector::load(b, types::F32X4, 1, b.arguments), doubtful).store(b.scratch);
            };
            widen_with(build, |_| ())
        };
        assert!(matches!(widened(false), Err(Refusal::UpperHalf(_))), "{number}: {:?}", widened(false).err());
        assert!(widened(true).is_ok(), "{number}: {:?}", widened(true).err());
    }
}
