// Signed overflow is undefined in C++, so these go through unsigned types.
DEVICE i32 add(i32 a, i32 b) { return (i32)((u32)a + (u32)b); }
DEVICE i32 sub(i32 a, i32 b) { return (i32)((u32)a - (u32)b); }
DEVICE i32 mul(i32 a, i32 b) { return (i32)((u32)a * (u32)b); }
DEVICE i64 add(i64 a, i64 b) { return (i64)((u64)a + (u64)b); }
DEVICE i64 sub(i64 a, i64 b) { return (i64)((u64)a - (u64)b); }
DEVICE i64 mul(i64 a, i64 b) { return (i64)((u64)a * (u64)b); }

// The same value. The assembler may drop the sign of a negation that it sees go into a minimum or a maximum.
template <class T> DEVICE T hidden(T a) { return (T)(a ^ (T)secret_zero()); }

template <class T> DEVICE T negate(T a) { return (T)sub((T)0, a); }
template <class T> DEVICE T magnitude(T a) { return a < 0 ? hidden(negate(a)) : a; }
template <class T> DEVICE T quotient(T a, T b) { return b == 0 ? 0 : (i64)b == -1 ? negate(a) : a / b; }
template <class T> DEVICE T modulo(T a, T b) { return b == 0 || (i64)b == -1 ? 0 : a % b; }

// A division by a known number, as a multiplication by its scaled reciprocal.
DEVICE u64 scale(u32 value, u32 multiplier, u32 shift) { return (u64)value * multiplier >> shift; }
