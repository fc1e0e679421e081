DEVICE f32 inverse_binade(f32 x) { return as_f32(~bits_of(x) & 0x7f800000); }
DEVICE f64 inverse_binade(f64 x) { return as_f64(~bits_of(x) & 0x7ff0000000000000); }

// The steps of the compiler's division, without its slow path for extreme exponents.
DEVICE f32 refined_inverse(f32 b) { const f32 guess = recip_approx(b); return fmaf(guess, fmaf(-b, guess, 1.0f), guess); }
DEVICE f32 ratio(f32 a, f32 b) {
    const f32 inverse = refined_inverse(b), rough = a * inverse;
    return fmaf(fmaf(-b, rough, a), inverse, rough);
}
DEVICE f64 ratio(f64 a, f64 b) { return a / b; }

__device__ __noinline__ f32 divide_slowly(f32 a, f32 b) { return a / b; }

// `a / b`, correctly rounded, unless an exponent is so extreme that `moderate` is cleared. The compiler
// would take its slow path for a dividend of zero too, which is common after a mask.
DEVICE f32 divide(f32 a, f32 b, bool& moderate) {
    const f32 LEAST = 0x1p-60f, MOST = 0x1p60f;
    moderate &= (fabsf(b) >= LEAST) & (fabsf(b) <= MOST) & (fabsf(a) <= MOST) & ((fabsf(a) >= LEAST) | (a == 0));
    return copysignf(ratio(a, b), a * refined_inverse(b));
}
