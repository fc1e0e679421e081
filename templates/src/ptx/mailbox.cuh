// Words that blocks leave for later ones. Each is read and written whole, in L2, and is 0 until it has been posted.
DEVICE void post(i64* at, i64 word, bool when) {
    if (when) asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(at), "l"(word));
}

// Reads a word again, unless it has come. Those of several calls are in flight together.
DEVICE void poll(i64& word, const i64* at) {
    asm volatile("{ .reg .pred p; setp.eq.b64 p, %0, 0; @p ld.relaxed.gpu.global.b64 %0, [%1]; }" : "+l"(word) : "l"(at));
}

// Threads that poll without a pause crowd out the posts that they wait for.
DEVICE void back_off() { asm volatile("nanosleep.u32 200;"); }
