DEVICE f32 exp2_approx(f32 x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 recip_approx(f32 x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 rsqrt_approx(f32 x) { asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

// Both halves from one instruction. From plain C++ the compiler makes another product for the lower one.
DEVICE Run<8> wide_product(u32 a, u32 b) {
    Run<8> halves;
    asm("{ .reg .b64 whole; mul.wide.u32 whole, %2, %3; mov.b64 {%0, %1}, whole; }"
        : "=r"(halves.word[0]), "=r"(halves.word[1]) : "r"(a), "r"(b));
    return halves;
}

#if __CUDA_ARCH__ >= 800
DEVICE f32 greater(f32 a, f32 b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f32 lesser(f32 a, f32 b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
