// C++ leaves a shift undefined past the width, and here all bits then go out. Narrow integers come as i32.
DEVICE i32 shift_left(i32 a, i32 b) { return (u32)b < 32 ? (i32)((u32)a << b) : 0; }
DEVICE i64 shift_left(i64 a, i64 b) { return (u64)b < 64 ? (i64)((u64)a << b) : 0; }
DEVICE i32 shift_right(i32 a, i32 b) { return a >> ((u32)b < 32 ? b : 31); }
DEVICE i64 shift_right(i64 a, i64 b) { return a >> ((u64)b < 64 ? b : 63); }

DEVICE i32 mul_high(i32 a, i32 b) { return (i32)wide_product(a, b).word[1]; }
DEVICE i32 mul_low(i32 a, i32 b) { return (i32)wide_product(a, b).word[0]; }
