DEVICE f32 low_f16(u32 pair) {
    f32 x;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low; }" : "=f"(x) : "r"(pair));
    return x;
}

DEVICE f32 high_f16(u32 pair) {
    f32 x;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high; }" : "=f"(x) : "r"(pair));
    return x;
}

DEVICE u32 pack_f16(f32 low, f32 high) {
    u32 pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
#else
    asm("{ .reg .b16 low, high; cvt.rn.f16.f32 low, %1; cvt.rn.f16.f32 high, %2; mov.b32 %0, {low, high}; }"
        : "=r"(pair) : "f"(low), "f"(high));
#endif
    return pair;
}

#if __CUDA_ARCH__ >= 800
DEVICE u32 pack_bf16(f32 low, f32 high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
    return pair;
}
#endif

// These saturate, and give 0 for NaN.
DEVICE u8 to_u8(f32 x) { u32 byte; asm("cvt.rzi.u8.f32 %0, %1;" : "=r"(byte) : "f"(x)); return byte; }
DEVICE i8 to_i8(f32 x) { i32 byte; asm("cvt.rzi.s8.f32 %0, %1;" : "=r"(byte) : "f"(x)); return byte; }

// These give the greatest number for one that overflows, and a NaN loses its sign.
#if __CUDA_ARCH__ >= 890
DEVICE u32 nearest_f8e4m3(f32 low, f32 high) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
    return pair;
}

DEVICE u32 nearest_f8e5m2(f32 low, f32 high) {
    u16 pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(low), "f"(high));
    return pair;
}
#endif
