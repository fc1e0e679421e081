// Stands in for NVRTC's built-ins and for the templates that hold PTX, as the oldest GPU has them.
// It includes nothing, so that it costs the compiler nothing.

#define __CUDA_ARCH__ 750
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __cluster_dims__(x, y, z)

namespace host {
struct Index { unsigned x; };

// A pointer or an argument of a kernel.
struct Word {
    unsigned long long bits;
    template <class T> operator T*() const { return (T*)bits; }
    operator unsigned long long() const { return bits; }
};

extern void (*const kernels[])(const Word*);

void load(void* to, const void* from, int bytes, bool coherent);
void store(void* to, const void* from, int bytes);
void prefetch(const void* at);
long long poll(const long long* at);
void shuffle(void* value, int bytes, int bit, unsigned members);
unsigned matching(unsigned long long value, unsigned members);
unsigned char* shared_memory(int bytes);
void* remote(const void* slot, unsigned rank);
void access_shared(const void* slot, int bytes, bool write);
void push(void* slot, const void* value, int bytes, unsigned rank, unsigned turn);
void await_inbox(unsigned turn, unsigned bytes);
void fetch(void* to, const void* from, int bytes);
void commit_fetches();
void await_fetches(unsigned later);
void sync_block();
void arrive(bool releases);
void await_cluster();
void fail_assertion(const char* format, unsigned long long value, unsigned long long bound);
float from_f16(unsigned bits);
unsigned to_f16(float x);
}

extern host::Index threadIdx, blockIdx, gridDim;

extern "C" {
#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1)
UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tanh) UNARY(erf) UNARY(lgamma)
BINARY(fmod) BINARY(copysign) BINARY(pow)
float fmaf(float, float, float);
double fma(double, double, double);
}

// On a GPU, -0 is below +0.
template <class T> T host_max(T a, T b) { return a != a ? b : a < b || (a == b && __builtin_signbit(a)) ? b : a; }
template <class T> T host_min(T a, T b) { return -host_max(-a, -b); }
#define fmaxf host_max
#define fmax host_max
#define fminf host_min
#define fmin host_min

#define __uint_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_uint(x) __builtin_bit_cast(unsigned, x)
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned places) {
    unsigned word = 0;
    for (int byte = 0; byte < 4; byte++) word |= (((unsigned long long)high << 32 | low) >> 8 * (places >> 4 * byte & 7) & 0xff) << 8 * byte;
    return word;
}
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)

template <class T> T host_truncate(double x, T least, T for_nan) {
    return x != x ? for_nan : x <= (double)least ? least : x >= -(double)least ? ~least : (T)x;
}
inline int __float2int_rz(float x) { return host_truncate(x, -1 << 31, 0); }
inline int __double2int_rz(double x) { return host_truncate(x, -1 << 31, -1 << 31); }
inline long long __float2ll_rz(float x) { return host_truncate(x, -1LL << 63, -1LL << 63); }
inline long long __double2ll_rz(double x) { return host_truncate(x, -1LL << 63, -1LL << 63); }

#include "base.cuh"

DEVICE u32 hidden_zero() { return 0; }
DEVICE u32 secret_zero() { return 0; }
DEVICE void begin_kernel() {}
DEVICE void admit_next() {}
DEVICE void await_previous() {}

template <int Bytes> DEVICE Run<Bytes> load(const void* at, bool when = true, bool coherent = false) {
    Run<Bytes> run = {};
    if (when) host::load(run.word, at, Bytes, coherent);
    return run;
}
template <int Bytes> DEVICE Run<Bytes> load_ahead(const void* at, bool when = true) { return load<Bytes>(at, when); }
template <int Bytes> DEVICE Run<Bytes> load(void* at, bool when = true) {
    return load<Bytes>((const void*)at, when, true);
}
template <int Bytes> DEVICE void store(void* at, Run<Bytes> run, bool when = true) {
    if (when) host::store(at, run.word, Bytes);
}
enum class By { Add, Max, Min };
template <int Buffer, By Op, class T, class Index, u32 SLOTS> struct Merger {
    T* buffer;
    void open() const { host::sync_block(); }
    void close() const { host::sync_block(); }
    void merge(Index position, T next) const {
        T kept;
        host::load(&kept, buffer + position, sizeof kept, true);
        kept = Op == By::Add ? (T)((u64)kept + (u64)next) : (next > kept) == (Op == By::Max) ? next : kept;
        host::store(buffer + position, &kept, sizeof kept);
    }
};
template <int Bytes> DEVICE void fetch(void* to, bool, const void* from, bool when = true) {
    host::fetch(to, when ? from : nullptr, Bytes);
}
template <int Bytes> DEVICE void deliver(void* to, Run<Bytes> run) { __builtin_memcpy(to, run.word, Bytes); }
DEVICE void prefetch(const void* at, bool when) {
    if (when) host::prefetch(at);
}
DEVICE void keep_loads_ahead() {}
DEVICE void commit_fetches() { host::commit_fetches(); }
template <int Later> DEVICE void await_fetches() { host::await_fetches(Later); }

DEVICE f32 low_f16(u32 pair) { return host::from_f16(pair & 0xffff); }
DEVICE f32 high_f16(u32 pair) { return host::from_f16(pair >> 16); }
DEVICE u32 pack_f16(f32 low, f32 high) { return host::to_f16(low) | host::to_f16(high) << 16; }
DEVICE u32 fma_f16(u32 a, u32 b, u32 c) {
    return pack_f16(fmaf(low_f16(a), low_f16(b), low_f16(c)), fmaf(high_f16(a), high_f16(b), high_f16(c)));
}

DEVICE u8 to_u8(f32 x) { return x > 255 ? 255 : x > 0 ? (u8)x : 0; }
DEVICE i8 to_i8(f32 x) { return host_truncate<i8>(x, -128, 0); }

DEVICE f32 exp2_approx(f32 x) { return exp2(x); }
DEVICE f32 recip_approx(f32 x) { return 1.0 / x; }
DEVICE f32 rsqrt_approx(f32 x) { return 1.0 / sqrt(x); }
DEVICE Run<8> wide_product(u32 a, u32 b) { return {{a * b, (u32)((u64)a * b >> 32)}}; }

template <class T> DEVICE T shuffle(T value, int bit, u32 members = 0xffffffff) {
    host::shuffle(&value, sizeof value, bit, members);
    return value;
}
template <class T> DEVICE T from_first(T value, u32 lanes, u32 members = 0xffffffff) {
    return shuffle(value, lanes ? __builtin_ctz(lanes) ^ threadIdx.x % 32 : 0, members);
}
template <class T> DEVICE u32 matching(T value, u32 members) { return host::matching(value, members); }
DEVICE u32 voting(bool holds, u32 members = 0xffffffff) { return matching(holds, members) ^ (holds ? 0 : members); }
template <int Bytes> DEVICE u8* shared_memory() { return host::shared_memory(Bytes); }
template <int Bytes> DEVICE Run<Bytes> load_shared(const void* at) {
    Run<Bytes> run = {};
    host::access_shared(at, Bytes, false);
    __builtin_memcpy(run.word, at, Bytes);
    return run;
}
template <int Bytes> DEVICE void store_shared(void* at, Run<Bytes> run, bool when = true) {
    if (when) host::access_shared(at, Bytes, true), __builtin_memcpy(at, run.word, Bytes);
}
DEVICE void sync_warp(u32 members = 0xffffffff) { shuffle(0, 0, members); }
DEVICE void sync_block() { host::sync_block(); }

DEVICE void post(i64* at, i64 word, bool when) {
    if (when) host::store(at, &word, sizeof word);
}
DEVICE void poll(i64& word, const i64* at) {
    if (!word) word = host::poll(at);
}
DEVICE void back_off() {}

DEVICE bool claim(u32* word) { return *word == 0 && (*word = 1); }
DEVICE void publish() {}
DEVICE void fail_assertion(const char* format, const u64* numbers) { host::fail_assertion(format, numbers[0], numbers[1]); }

template <class T> DEVICE T* remote(T* slot, u32 rank) { return (T*)host::remote(slot, rank); }
DEVICE void open_inbox(u64*) { host::arrive(false); }
template <class T> DEVICE void push(T* slot, T value, u32 rank, u64*, u32 turn) {
    host::push(slot, &value, sizeof value, rank, turn);
}
DEVICE void await_inbox(u64*, u32 turn, u32 bytes) { host::await_inbox(turn, bytes); }
DEVICE void await_cluster() { host::await_cluster(); }
DEVICE void sync_cluster() { host::arrive(true); host::await_cluster(); }
// A cooperative launch runs here as one cluster.
DEVICE void sync_grid() { sync_cluster(); }
