//! Encodes instructions one after another, then links branches and constants.

use iced_x86::{Encoder, Instruction, Register};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Refusal;

/// The bytes of a wide constant, and the alignment of a loop's first instruction.
const ALIGNMENT: usize = 32;

/// Instructions that do nothing, of each length up to 8 bytes.
const NOPS: [&[u8]; 8] = [
    &[0x90],
    &[0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0x00],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x0f, 0x1f, 0x80, 0x00, 0x00, 0x00, 0x00],
    &[0x0f, 0x1f, 0x84, 0x00, 0x00, 0x00, 0x00, 0x00],
];

enum Destination {
    /// The instruction that was at this address in the original code.
    Original(u64),
    /// This many bytes into the constants.
    Constant(u64),
}

/// Four bytes that will hold the distance from the end of their instruction to somewhere.
struct Link {
    field: usize,
    end: usize,
    to: Destination,
}

pub struct Assembler<'a> {
    original: &'a [u8],
    loop_heads: FxHashSet<u64>,
    encoder: Encoder,
    code: Vec<u8>,
    /// Where each of the original instructions went.
    moved: Vec<Option<u32>>,
    links: Vec<Link>,
    constants: FxHashMap<[u8; ALIGNMENT], u64>,
}

impl<'a> Assembler<'a> {
    pub fn new(original: &'a [u8], instructions: &[Instruction]) -> Self {
        // What follows the return is cold, and its branches back are no loops.
        let hot = instructions.iter().take_while(|instruction| instruction.code() != iced_x86::Code::Retnq);
        let back = hot.filter(|branch| is_branch(branch) && branch.near_branch_target() <= branch.ip());
        Self {
            original,
            loop_heads: back.map(Instruction::near_branch_target).collect(),
            encoder: Encoder::new(64),
            code: Vec::with_capacity(2 * original.len()),
            moved: vec![None; original.len()],
            links: Vec::new(),
            constants: FxHashMap::default(),
        }
    }

    /// Says that what follows replaces the original instruction at this address.
    pub fn mark(&mut self, address: u64) {
        while self.loop_heads.contains(&address) && !self.code.len().is_multiple_of(ALIGNMENT) {
            let gap = ALIGNMENT - self.code.len() % ALIGNMENT;
            self.code.extend(NOPS[gap.min(NOPS.len()) - 1]);
        }
        self.moved[address as usize] = Some(self.code.len() as u32);
    }

    /// The displacement from `rip` by which an instruction names this constant.
    pub fn constant(&mut self, bytes: [u8; ALIGNMENT]) -> u64 {
        let next = (self.constants.len() * ALIGNMENT) as u64;
        *self.constants.entry(bytes).or_insert(next)
    }

    /// [`Self::constant`], for two copies of the 16 bytes at an address in the original code.
    pub fn doubled_constant(&mut self, address: u64) -> Result<u64, Refusal> {
        let bytes = self.original.get(address as usize..).ok_or(Refusal::Address)?;
        // A scalar constant at the very end is shorter.
        Ok(self.constant(std::array::from_fn(|byte| bytes.get(byte % 16).copied().unwrap_or(0))))
    }

    pub fn push(&mut self, mut instruction: Instruction) -> Result<(), Refusal> {
        instruction.as_near_branch();
        let start = self.code.len();
        self.encoder.set_buffer(std::mem::take(&mut self.code));
        let encoded = self.encoder.encode(&instruction, start as u64);
        self.code = self.encoder.take_buffer();
        let end = start + encoded?;
        if is_branch(&instruction) {
            self.links.push(Link {
                field: end - 4,
                end,
                to: Destination::Original(instruction.near_branch_target()),
            });
        } else if instruction.memory_base() == Register::RIP {
            let field = start + self.encoder.get_constant_offsets().displacement_offset();
            self.links.push(Link {
                field,
                end,
                to: Destination::Constant(instruction.memory_displacement64()),
            });
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<u8>, Refusal> {
        let constants = self.code.len().next_multiple_of(ALIGNMENT);
        self.code.resize(constants + self.constants.len() * ALIGNMENT, 0);
        for (bytes, offset) in &self.constants {
            self.code[constants + *offset as usize..][..ALIGNMENT].copy_from_slice(bytes);
        }
        for Link { field, end, to } in self.links {
            let target = match to {
                Destination::Original(address) => {
                    self.moved.get(address as usize).copied().flatten().ok_or(Refusal::Address)? as usize
                }
                Destination::Constant(offset) => constants + offset as usize,
            };
            self.code[field..field + 4].copy_from_slice(&(target as i32 - end as i32).to_le_bytes());
        }
        Ok(self.code)
    }
}

fn is_branch(instruction: &Instruction) -> bool {
    instruction.is_jcc_short_or_near() || instruction.is_jmp_short_or_near()
}
