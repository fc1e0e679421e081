DEVICE f32 exp2_approx(f32 x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 recip_approx(f32 x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 rsqrt_approx(f32 x) { asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }

#if __CUDA_ARCH__ >= 800
DEVICE f32 greater(f32 a, f32 b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f32 lesser(f32 a, f32 b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
