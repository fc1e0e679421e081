//! Writes what threads do together: accesses to shared memory, shuffles and barriers. None of it is shared or hoisted.

use hotfuse_ir::DType;
use hotfuse_ir::index::Index;
use hotfuse_ir::loops::{Address, Inst, Load, Reg, Scope, Shared, Space, Stmt, Store, Type};

use super::Code;

impl Code {
    /// The size of [`Self::lasting_shared`].
    pub const LASTING_BYTES: u32 = 4 << 10;

    /// A register in `0..extent`, as an index.
    pub fn bind(&mut self, reg: Reg, extent: u64) -> Index {
        let id = self.variable();
        self.vars[id] = Some(reg);
        Index::var(id, extent)
    }

    /// Where the shared memory that no buffer has yet begins.
    pub fn free_shared(&self) -> u32 {
        self.program.shared_bytes()
    }

    /// The start of the one area that is used again and again, by whoever knows that to be safe.
    pub fn lasting_shared(&mut self) -> u32 {
        let free = self.free_shared().next_multiple_of(16);
        let start = *self.lasting.get_or_insert(free);
        self.shared(Shared { dtype: DType::I32, start, len: Self::LASTING_BYTES / 4 });
        start
    }

    /// The number of a buffer in shared memory.
    pub fn shared(&mut self, buffer: Shared) -> usize {
        let all = &mut self.program.shared;
        all.iter().position(|&other| other == buffer).unwrap_or_else(|| {
            all.push(buffer);
            all.len() - 1
        })
    }

    /// The address of one element of this block's shared memory.
    pub fn shared_address(&mut self, buffer: usize, at: &Index) -> Address {
        let index = self.index(&at.varying());
        Address { space: Space::Shared, offset: at.offset(), ..Address::of(buffer, index) }
    }

    /// The type of a thread's element at an address.
    pub fn type_at(&self, address: &Address) -> Type {
        Type { dtype: self.program.dtype_at(address), vector: false }
    }

    pub fn load_shared(&mut self, from: Address) -> Reg {
        self.read(Inst::Load(Load { from, when: None, clip: None }), self.type_at(&from))
    }

    pub fn store_shared(&mut self, to: Address, value: Reg) {
        let values = [value].into_iter().collect();
        self.push(Stmt::Store(Store { to, values, when: None, lanes: None, streams: false }));
    }

    /// The value of the lane whose number differs from this one's in `bits`.
    pub fn shuffle(&mut self, value: Reg, bits: u32) -> Reg {
        self.read(Inst::Shuffle(value, bits), self.type_of(value))
    }

    pub fn barrier(&mut self, scope: Scope) {
        self.fence(Stmt::Barrier(scope));
    }
}
