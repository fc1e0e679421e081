//! Builds one Cranelift function: instructions, pointers and structured control flow.

use std::cell::{Cell, RefCell};

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8X16, I64};
use cranelift_codegen::ir::{
    AbiParam, Block, BlockArg, Endianness, Function, InstBuilder, MemFlagsData, Signature, SourceLoc, Type,
    UserFuncName, Value,
};
use hotfuse_ir::DType;
use rustc_hash::FxHashMap;

use super::isa::Features;
use super::special::{Load, Special, Store, Unary};

/// Addresses are valid, but need not be aligned.
pub const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();

/// An address, with a constant part that costs no instruction.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub base: Value,
    pub offset: i64,
}

impl Pointer {
    pub fn new(base: Value) -> Self {
        Self { base, offset: 0 }
    }

    /// The bytes to another pointer, if that is a constant and both fit an addressing mode.
    pub fn distance_to(self, other: Self) -> Option<i32> {
        let small = |offset: i64| offset.unsigned_abs() < 1 << 29;
        (self.base == other.base && small(self.offset) && small(other.offset))
            .then(|| (other.offset - self.offset) as i32)
    }

    pub fn plus(self, bytes: i64) -> Self {
        Self { base: self.base, offset: self.offset.wrapping_add(bytes) }
    }
}

/// A function under construction, with the parameters of [`super::support::Entry`].
///
/// Its methods take `&self`, so that vectors can refer to it and be combined with operators.
pub struct Builder {
    function: RefCell<Function>,
    block: Cell<Block>,
    specials: RefCell<Vec<Special>>,
    /// The products of indices and sizes that the present block has.
    scaled: RefCell<FxHashMap<(Value, usize), Value>>,
    /// For each register that was unpacked from pairs of bf16 values: those pairs, and its place in them.
    pub unpacked: RefCell<FxHashMap<Value, (Value, usize)>>,
    /// For each register of a half type that was gathered, its elements as they lay in memory.
    pub gathered: RefCell<FxHashMap<(Value, DType), Value>>,
    pub features: Features,
    /// Whether each 128-bit register stands for 256 bits, which only widening makes true.
    pub wide: bool,
    pub arguments: Pointer,
    /// The workspace, which starts with the emitter's scratch memory.
    pub scratch: Pointer,
    pub blocks: [Value; 2],
    pub support: Pointer,
}

impl Builder {
    pub fn new(features: Features, wide: bool) -> Self {
        let mut signature = Signature::new(features.convention);
        signature.params = vec![AbiParam::new(I64); 5];
        let mut function = Function::with_name_signature(UserFuncName::default(), signature);
        let entry = function.dfg.make_block();
        function.layout.append_block(entry);
        let [arguments, scratch, start, end, support] =
            [(); 5].map(|()| function.dfg.append_block_param(entry, I64));
        Self {
            function: RefCell::new(function),
            block: Cell::new(entry),
            specials: RefCell::default(),
            scaled: RefCell::default(),
            gathered: RefCell::default(),
            unpacked: RefCell::default(),
            features,
            wide,
            arguments: Pointer::new(arguments),
            scratch: Pointer::new(scratch),
            blocks: [start, end],
            support: Pointer::new(support),
        }
    }

    /// The function, and what each source location in it stands for.
    pub fn finish(self) -> (Function, Vec<Special>) {
        self.with(|at| at.ins().return_(&[]));
        (self.function.into_inner(), self.specials.into_inner())
    }

    /// The bytes of a vector register.
    pub fn width(&self) -> usize {
        if self.wide { 32 } else { 16 }
    }

    /// Appends instructions to the present block.
    pub fn with<T>(&self, build: impl FnOnce(&mut FuncCursor) -> T) -> T {
        build(&mut FuncCursor::new(&mut self.function.borrow_mut()).at_bottom(self.block.get()))
    }

    /// Appends one instruction that widening replaces with `special`.
    pub fn carrier<T>(&self, special: Special, build: impl FnOnce(&mut FuncCursor) -> T) -> T {
        let mut specials = self.specials.borrow_mut();
        let location = SourceLoc::new(specials.len() as u32);
        specials.push(special);
        self.with(|at| {
            at.set_srcloc(location);
            build(at)
        })
    }

    pub fn type_of(&self, value: Value) -> Type {
        self.function.borrow().dfg.value_type(value)
    }

    /// The same bits as another type, which takes no machine instruction.
    pub fn bitcast(&self, to: Type, value: Value) -> Value {
        if self.type_of(value) == to {
            return value;
        }
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        self.with(|at| at.ins().bitcast(to, flags, value))
    }

    /// [`Self::bitcast`] to the type that shuffles and carriers take.
    pub fn bytes(&self, value: Value) -> Value {
        self.bitcast(I8X16, value)
    }

    pub fn int(&self, value: i64) -> Value {
        self.with(|at| at.ins().iconst(I64, value))
    }

    pub fn compare(&self, condition: IntCC, a: Value, b: Value) -> Value {
        self.with(|at| at.ins().icmp(condition, a, b))
    }

    pub fn add(&self, value: Value, constant: i64) -> Value {
        if constant == 0 { value } else { self.with(|at| at.ins().iadd_imm_s(value, constant)) }
    }

    /// `pointer + index * bytes`, in the form that folds into an addressing mode.
    pub fn element(&self, pointer: Pointer, index: Value, bytes: usize) -> Pointer {
        let scaled = *self.scaled.borrow_mut().entry((index, bytes)).or_insert_with(|| {
            self.with(|at| match bytes {
                1 => index,
                _ if bytes.is_power_of_two() => at.ins().ishl_imm_u(index, i64::from(bytes.ilog2())),
                _ => at.ins().imul_imm_u(index, bytes as i64),
            })
        });
        let base = self.with(|at| at.ins().iadd(pointer.base, scaled));
        Pointer { base, offset: pointer.offset }
    }

    /// The pointer as one value.
    pub fn address(&self, pointer: Pointer) -> Value {
        self.add(pointer.base, pointer.offset)
    }

    /// The pointer as the operands of a load or a store.
    pub fn operands(&self, pointer: Pointer) -> (Value, i32) {
        match i32::try_from(pointer.offset) {
            Ok(offset) => (pointer.base, offset),
            Err(_) => (self.address(pointer), 0),
        }
    }

    pub fn load(&self, ty: Type, from: Pointer) -> Value {
        let (base, offset) = self.operands(from);
        self.with(|at| at.ins().load(ty, ACCESS, base, offset))
    }

    pub fn store(&self, value: Value, to: Pointer) {
        let (base, offset) = self.operands(to);
        self.with(|at| at.ins().store(ACCESS, value, base, offset));
    }

    /// Calls a function of integers that returns nothing.
    pub fn call(&self, function: Value, arguments: &[Value]) {
        let mut signature = Signature::new(self.features.convention);
        signature.params = vec![AbiParam::new(I64); arguments.len()];
        self.with(|at| {
            let signature = at.func.import_signature(signature);
            at.ins().call_indirect(signature, function, arguments)
        });
    }

    pub fn new_block(&self) -> Block {
        self.function.borrow_mut().dfg.make_block()
    }

    /// Continues in `block`, and returns its parameters, which have the types of `like`.
    pub fn enter(&self, block: Block, like: &[Value], cold: bool) -> Vec<Value> {
        let mut function = self.function.borrow_mut();
        function.layout.append_block(block);
        if cold {
            function.layout.set_cold(block);
        }
        self.block.set(block);
        self.scaled.borrow_mut().clear();
        let dfg = &mut function.dfg;
        like.iter().map(|&value| dfg.append_block_param(block, dfg.value_type(value))).collect()
    }

    pub fn jump(&self, to: Block, values: &[Value]) {
        self.with(|at| at.ins().jump(to, &block_args(values)));
    }

    pub fn branch(&self, condition: Value, yes: (Block, &[Value]), no: (Block, &[Value])) {
        self.with(|at| at.ins().brif(condition, yes.0, &block_args(yes.1), no.0, &block_args(no.1)));
    }

    fn is_cold(&self) -> bool {
        self.function.borrow().layout.is_cold(self.block.get())
    }

    /// The values of `usual` if the condition holds, else those of `rare`, whose code is out of line.
    pub fn either(
        &self,
        condition: Value,
        usual: impl FnOnce() -> Vec<Value>,
        rare: impl FnOnce() -> Vec<Value>,
    ) -> Vec<Value> {
        let (cold, [yes, no, join]) = (self.is_cold(), [(); 3].map(|()| self.new_block()));
        self.branch(condition, (yes, &[]), (no, &[]));
        self.enter(yes, &[], cold);
        let values = usual();
        self.jump(join, &values);
        self.enter(no, &[], true);
        self.jump(join, &rare());
        self.enter(join, &values, cold)
    }

    /// Runs `body` if the condition holds.
    pub fn only_if(&self, condition: Value, body: impl FnOnce()) {
        let (cold, [yes, join]) = (self.is_cold(), [(); 2].map(|()| self.new_block()));
        self.branch(condition, (yes, &[]), (join, &[]));
        self.enter(yes, &[], cold);
        body();
        self.jump(join, &[]);
        self.enter(join, &[], cold);
    }

    /// Returns from the function if the condition holds.
    pub fn return_if(&self, condition: Value) {
        let (cold, [yes, no]) = (self.is_cold(), [(); 2].map(|()| self.new_block()));
        self.branch(condition, (yes, &[]), (no, &[]));
        self.enter(yes, &[], true);
        self.with(|at| at.ins().return_(&[]));
        self.enter(no, &[], cold);
    }

    /// Runs `body` for each number in `start..end`, which is not empty.
    pub fn repeat(&self, start: Value, end: Value, body: impl FnOnce(Value)) {
        let (cold, [head, exit]) = (self.is_cold(), [(); 2].map(|()| self.new_block()));
        self.jump(head, &[start]);
        let counter = self.enter(head, &[start], cold)[0];
        body(counter);
        let next = self.add(counter, 1);
        self.branch(self.compare(IntCC::SignedLessThan, next, end), (head, &[next]), (exit, &[]));
        self.enter(exit, &[], cold);
    }

    /// Runs `step` on a state, and again on what it gives, until it also says that it is done. Returns the last state.
    pub fn repeat_until(
        &self,
        first: Vec<Value>,
        step: impl FnOnce(&[Value]) -> (Value, Vec<Value>),
    ) -> Vec<Value> {
        let (cold, [head, exit]) = (self.is_cold(), [(); 2].map(|()| self.new_block()));
        self.jump(head, &first);
        let (is_done, next) = step(&self.enter(head, &first, cold));
        self.branch(is_done, (exit, &[]), (head, &next));
        self.enter(exit, &[], cold);
        next
    }
}

fn block_args(values: &[Value]) -> Vec<BlockArg> {
    values.iter().map(|&value| value.into()).collect()
}

/// The carriers of the special instructions.
impl Builder {
    pub fn special(&self, unary: Unary, value: Value) -> Value {
        let value = self.bytes(value);
        self.carrier(Special::Unary(unary), |at| at.ins().iabs(value))
    }

    /// A join or a shift.
    pub fn special_of_two(&self, special: Special, operands: [Value; 2]) -> Value {
        let [first, second] = operands.map(|value| self.bytes(value));
        self.carrier(special, |at| at.ins().avg_round(first, second))
    }

    pub fn special_load(&self, load: Load, from: Pointer) -> Value {
        let (base, offset) = self.operands(from);
        // Cranelift never merges an extending load into the instruction that uses it.
        self.carrier(Special::Load(load), |at| at.ins().sload8x8(ACCESS, base, offset))
    }

    pub fn special_store(&self, store: Store, value: Value, to: Pointer) {
        let (value, (base, offset)) = (self.bytes(value), self.operands(to));
        self.carrier(Special::Store(store), |at| at.ins().store(ACCESS, value, base, offset));
    }
}
