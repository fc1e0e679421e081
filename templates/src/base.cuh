#define DEVICE __device__ __forceinline__

typedef unsigned char u8;
typedef signed char i8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef int i32;
typedef unsigned long long u64;
typedef long long i64;
typedef float f32;
typedef double f64;

// Consecutive elements, packed as they are in memory.
template <int Bytes> struct Run { u32 word[(Bytes + 3) / 4]; };

DEVICE f32 as_f32(u32 bits) { return __uint_as_float(bits); }
DEVICE f64 as_f64(u64 bits) { return __longlong_as_double((i64)bits); }
DEVICE u32 bits_of(f32 x) { return __float_as_uint(x); }
DEVICE u64 bits_of(f64 x) { return (u64)__double_as_longlong(x); }
DEVICE u32 bits_of(i32 x) { return x; }
DEVICE u64 bits_of(i64 x) { return x; }
DEVICE u64 join(u32 low, u32 high) { return (u64)high << 32 | low; }
