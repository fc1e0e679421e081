// These keep NaN, and give the same bits for either order of operands, so that lanes agree.
#if __CUDA_ARCH__ < 800
DEVICE f32 greater(f32 a, f32 b) { return a != a || b != b ? as_f32(0x7fffffff) : fmaxf(a, b); }
DEVICE f32 lesser(f32 a, f32 b) { return a != a || b != b ? as_f32(0x7fffffff) : fminf(a, b); }
#endif
DEVICE f64 greater(f64 a, f64 b) { return a != a || b != b ? as_f64(0x7ff8000000000000) : fmax(a, b); }
DEVICE f64 lesser(f64 a, f64 b) { return a != a || b != b ? as_f64(0x7ff8000000000000) : fmin(a, b); }
