// In registers, an f16 or a bf16 is held as the f32 of the same value.
#if __CUDA_ARCH__ < 800
DEVICE u32 nearest_bf16(f32 x) { return x != x ? 0x7fff : (bits_of(x) + 0x7fff + (bits_of(x) >> 16 & 1)) >> 16; }
DEVICE u32 pack_bf16(f32 low, f32 high) { return nearest_bf16(low) | nearest_bf16(high) << 16; }
#endif

// `key` is zero. Where the compiler does not know that, it cannot reuse an earlier unpacking.
DEVICE f32 low_bf16(u32 pair, u32 key = 0) { return as_f32(pair * (0x10000 + key)); }
DEVICE f32 high_bf16(u32 pair, u32 key = 0) { return as_f32(pair & (0xffff0000 + key)); }

// Both are values of a bf16 already, and keep their bits.
DEVICE u32 join_bf16(f32 low, f32 high = 0.0f) { return __byte_perm(bits_of(low), bits_of(high), 0x7632); }

DEVICE f32 round_bf16(f32 x) { return as_f32(pack_bf16(0.0f, x)); }
DEVICE f32 round_f16(f32 x) { return low_f16(pack_f16(x, 0.0f)); }
