// Arithmetic on two values of a half type in one word. An f32 has more than twice their digits, so these round as
// the same operation in f32 and then a cast do.
#if __CUDA_ARCH__ < 800
DEVICE u32 fma_bf16(u32 a, u32 b, u32 c) {
    return pack_bf16(fmaf(low_bf16(a), low_bf16(b), low_bf16(c)), fmaf(high_bf16(a), high_bf16(b), high_bf16(c)));
}
#endif

DEVICE u32 negate_pair(u32 a) { return a ^ 0x80008000; }

// The constants are 1, -1 and -0, twice each.
DEVICE u32 add_f16(u32 a, u32 b) { return fma_f16(a, 0x3c003c00, b); }
DEVICE u32 sub_f16(u32 a, u32 b) { return fma_f16(b, 0xbc00bc00, a); }
DEVICE u32 mul_f16(u32 a, u32 b) { return fma_f16(a, b, 0x80008000); }
DEVICE u32 add_bf16(u32 a, u32 b) { return fma_bf16(a, 0x3f803f80, b); }
DEVICE u32 sub_bf16(u32 a, u32 b) { return fma_bf16(b, 0xbf80bf80, a); }
DEVICE u32 mul_bf16(u32 a, u32 b) { return fma_bf16(a, b, 0x80008000); }
