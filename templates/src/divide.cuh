DEVICE f32 inverse_binade(f32 x) { return as_f32(~bits_of(x) & 0x7f800000); }
DEVICE f64 inverse_binade(f64 x) { return as_f64(~bits_of(x) & 0x7ff0000000000000); }

// The steps of the compiler's division, without its slow path for extreme exponents.
DEVICE f32 refined_inverse(f32 b) { const f32 guess = recip_approx(b); return fmaf(guess, fmaf(-b, guess, 1.0f), guess); }
DEVICE f32 ratio(f32 a, f32 b) {
    const f32 inverse = refined_inverse(b), rough = a * inverse;
    return fmaf(fmaf(-b, rough, a), inverse, rough);
}
DEVICE f64 ratio(f64 a, f64 b) { return a / b; }

// An infinite operand makes NaN of the remainder. The minimum drops that, and leaves the rough quotient, which is right.
DEVICE f32 div_approx(f32 a, f32 b) {
    const f32 inverse = recip_approx(b), rough = a * inverse;
    return fmaf(-fminf(fmaf(b, rough, -a), 0x1p127f), inverse, rough);
}
DEVICE f64 div_approx(f64 a, f64 b) { return a / b; }

__device__ __noinline__ f32 divide_slowly(f32 a, f32 b) { return a / b; }

// What the quotients by one divisor share. The compiler would work it out again after each branch.
struct Divisor { f32 size, sign, inverse; bool moderate; };
constexpr f32 LEAST_MODERATE = 0x1p-60f, MOST_MODERATE = 0x1p60f;
DEVICE Divisor divisor(f32 b) {
    const f32 size = fabsf(b);
    return {size, copysignf(1.0f, b), refined_inverse(size), bool((size >= LEAST_MODERATE) & (size <= MOST_MODERATE))};
}

// `a / b`, correctly rounded, unless an exponent is so extreme that `moderate` is cleared or this gives NaN. A quotient
// below 2^-40 may come out as another such number of its sign.
//
// With a positive divisor these steps keep the sign of a zero, and a dividend that is too great gives NaN. Comparisons
// run at half the rate of products, so there are few of them.
DEVICE f32 divide_unless_tiny(f32 a, Divisor b, bool& moderate) {
    const f32 turned = a * b.sign, rough = turned * b.inverse;
    moderate &= b.moderate;
    return fmaf(-fmaf(b.size, rough, -turned), b.inverse, rough);
}

// One comparison tests two quotients.
DEVICE bool are_numbers(f32 a, f32 b) { return (a == a) & (b == b); }

// The same for every quotient. The compiler would take its slow path for a dividend of zero too, which is common after a mask.
DEVICE f32 divide(f32 a, Divisor b, bool& moderate) {
    const f32 quotient = divide_unless_tiny(a, b, moderate);
    moderate &= bits_of(a) * 2 - 1 >= bits_of(LEAST_MODERATE) * 2 - 1;
    return quotient;
}
