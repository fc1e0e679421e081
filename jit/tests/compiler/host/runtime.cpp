// Runs kernels on the host, with a fiber for each thread of a cluster, and checks what they do.
//
// Standard input has an arena and the launches to run on it, and standard output gets the arena back.
// A fault goes to standard error. A thread runs until it must wait, in an order that is shuffled.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "device.h"

host::Index threadIdx, blockIdx, gridDim;

namespace {
constexpr u32 MAX_LANES = 1024, MAX_CLUSTER = 16, SHARED_BYTES = 227 << 10, STACK_BYTES = 256 << 10;
constexpr u32 NOBODY = 0, SEVERAL = ~0u;

struct Barrier { u32 arrived, passed; };

// A copy to shared memory, which happens as late as it may.
struct Fetch { void* to; const void* from; u32 bytes, group; };

struct Thread {
    void* jump[5];
    bool has_stack, done;
    u32 number;
    // It sleeps until this barrier has been passed `until` times.
    const Barrier* barrier;
    u32 until;
    u32 shuffles, block_syncs, arrivals, waits, inbox_turns;
    u64 offered[2];
    // The fetches that have not arrived, from the oldest.
    Fetch* fetches;
    u32 fetching, groups;
};

// An access to a byte of shared memory, with the barriers that came before it.
struct Access { u32 thread, block, block_syncs, arrivals; };
// `pushed` counts the inbox's turns up to the one that brought the byte, if a push did.
struct History { Access write, own_read, remote_read; u32 pushed; };

// A phase of a signal ends once its bytes have been announced, and have all arrived.
struct Signal {
    Barrier phases;
    bool announced;
    i64 missing;

    void count(i64 bytes) {
        missing += bytes;
        if (announced && missing == 0) announced = false, ++phases.passed;
    }
};

struct Block {
    alignas(16) u8 shared[SHARED_BYTES];
    History history[SHARED_BYTES];
    Barrier barrier, warps[MAX_LANES / 32];
    Signal signals[2];
    // The cluster barriers that its threads must pass before others have done with its memory.
    u32 needed_waits;
};

struct Buffer { u8 *start, *end; bool written; };

Thread threads[MAX_LANES * MAX_CLUSTER], *current;
Block blocks[MAX_CLUSTER];
Barrier cluster_barrier;
void* scheduler[5];
u32 launch, kernel, lanes, cluster, has_slabs, first_block, shared_bytes, buffer_count, relaxed_arrivals;
Buffer buffers[4096];
host::Word words[4096];

u32 cluster_rank() { return current->number / lanes; }

[[noreturn]] void fail(const char* fault) {
    fprintf(stderr, "%s, in launch %u, block %u, thread %u", fault, launch, blockIdx.x, threadIdx.x);
    exit(1);
}

// `swapcontext` makes a system call, which would take most of the time.
[[gnu::noinline]] void resume(void** jump) { __builtin_longjmp(jump, 1); }
[[gnu::noinline]] void transfer(void** from, void** to) { if (!__builtin_setjmp(from)) resume(to); }

void arrive_at(Barrier& barrier, u32 members) {
    if (++barrier.arrived == members) barrier = {0, barrier.passed + 1};
}

void wait_for(const Barrier& barrier, u32 times) {
    current->barrier = &barrier;
    current->until = times;
    transfer(current->jump, scheduler);
}

void fiber() {
    for (;;) {
        host::kernels[kernel](words);
        current->done = true;
        transfer(current->jump, scheduler);
    }
}

[[gnu::noinline]] void start_fiber() {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, fiber, 0);
    current->has_stack = true;
    if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

void run_cluster() {
    static u32 order[MAX_LANES * MAX_CLUSTER];
    const u32 count = lanes * cluster;
    for (Block* block = blocks; block < blocks + cluster; ++block) {
        memset(block->history, 0, shared_bytes * sizeof(History));
        memset(block->warps, 0, sizeof block->warps);
        block->barrier = {}, block->signals[0] = block->signals[1] = {}, block->needed_waits = 0;
    }
    cluster_barrier = {}, relaxed_arrivals = 0;
    for (u32 number = 0; number < count; ++number) {
        Thread& thread = threads[number];
        thread.number = number, thread.done = false, thread.barrier = nullptr;
        thread.shuffles = thread.block_syncs = thread.arrivals = thread.waits = thread.inbox_turns = thread.fetching = 0;
        const u32 place = rand() % (number + 1);
        order[number] = order[place], order[place] = number;
    }
    // One warp runs only when no other can, so that the others get as far ahead as barriers let them.
    const u32 laggard = rand() % count / 32;
    bool others_are_stuck = false;
    for (u32 left = count; left;) {
        bool stuck = true;
        for (u32 i = 0; i < count; ++i) {
            current = &threads[order[i]];
            if (current->done || (current->barrier && current->barrier->passed < current->until)) continue;
            if ((current->number / 32 == laggard) != others_are_stuck) continue;
            threadIdx.x = current->number % lanes, blockIdx.x = first_block + current->number / lanes;
            current->has_stack ? transfer(scheduler, current->jump) : start_fiber();
            stuck = false, left -= current->done;
        }
        if (stuck && others_are_stuck) fail("deadlock: not all threads reach a barrier or a shuffle");
        others_are_stuck = stuck;
    }
    for (u32 number = 0; number < count; ++number)
        if (threads[number].waits < blocks[number / lanes].needed_waits)
            fail("a block may exit while another accesses its shared memory");
    for (Block* block = blocks; block < blocks + cluster; ++block)
        if (block->signals[0].missing || block->signals[1].missing) fail("a block may exit before a push arrives");
}

const Buffer& buffer_at(const void* address, int bytes, bool writable) {
    if ((size_t)address % bytes) fail("misaligned access");
    for (const Buffer* buffer = buffers; buffer < buffers + buffer_count; ++buffer)
        if (buffer->start <= address && (u8*)address + bytes <= buffer->end && buffer->written >= writable)
            return *buffer;
    fail("access out of bounds");
}

// Whether a barrier lies between an earlier access and the present one.
bool is_ordered(const Access& earlier) {
    if (earlier.thread == NOBODY || earlier.thread == current->number + 1) return true;
    if (earlier.block == current->number / lanes && earlier.block_syncs < current->block_syncs) return true;
    return current->waits > earlier.arrivals && current->waits > relaxed_arrivals;
}

u64 next() {
    u64 word;
    if (fread(&word, sizeof word, 1, stdin) != 1) fail("the input ends early");
    return word;
}
}

namespace host {
void load(void* to, const void* from, int bytes, bool coherent) {
    buffer_at(from, bytes, coherent);
    memcpy(to, from, bytes);
}

void store(void* to, const void* from, int bytes) {
    buffer_at(to, bytes, true);
    memcpy(to, from, bytes);
}

void prefetch(const void* at) {
    for (const Buffer* buffer = buffers; buffer < buffers + buffer_count; ++buffer)
        if (buffer->start <= at && at < buffer->end) return;
    fail("a prefetch out of bounds");
}

long long poll(const long long* at) {
    buffer_at(at, sizeof *at, true);
    if (!*at) fail("deadlock: no earlier block posts a word");
    return *at;
}

void shuffle(void* value, int bytes, int bit, u32 members) {
    const u32 width = lanes < 32 ? lanes : 32, turn = current->shuffles++;
    if (members != ~0u >> (32 - width) || (u32)bit >= width) fail("a shuffle names lanes that are not there");
    Barrier& warp = blocks[cluster_rank()].warps[threadIdx.x / 32];
    memcpy(&current->offered[turn % 2], value, bytes);
    arrive_at(warp, width);
    wait_for(warp, turn + 1);
    memcpy(value, &threads[current->number ^ bit].offered[turn % 2], bytes);
}

u32 matching(u64 value, u32 members) {
    const u32 turn = current->shuffles, first = current->number - threadIdx.x % 32;
    shuffle(&value, sizeof value, 0, members);
    u32 alike = 0;
    for (u32 lane = 0; lane < 32 && members >> lane; ++lane) alike |= u32(threads[first + lane].offered[turn % 2] == value) << lane;
    return alike;
}

u8* shared_memory(int bytes) {
    if ((u32)bytes > SHARED_BYTES) fail("too much shared memory");
    if ((u32)bytes > shared_bytes)
        for (u32 rank = 0; rank < cluster; ++rank) memset(blocks[rank].history, 0, bytes * sizeof(History));
    shared_bytes = bytes;
    return blocks[cluster_rank()].shared;
}

void* remote(const void* slot, u32 rank) {
    if (rank >= cluster) fail("the cluster has no such block");
    return blocks[rank].shared + ((u8*)slot - blocks[cluster_rank()].shared);
}

void access_shared(const void* slot, int bytes, bool write) {
    const size_t distance = (u8*)slot - (u8*)blocks, rank = distance / sizeof(Block), offset = distance % sizeof(Block);
    if (rank >= cluster || offset + bytes > shared_bytes || offset % bytes) fail("bad address in shared memory");
    Block& block = blocks[rank];
    const bool own = rank == cluster_rank();
    if (!own && current->waits == 0) fail("a block's shared memory is accessed before it has started");
    if (!own && block.needed_waits <= current->arrivals) block.needed_waits = current->arrivals + 1;
    const Access now = {current->number + 1, cluster_rank(), current->block_syncs, current->arrivals};
    for (History* byte = block.history + offset; byte < block.history + offset + bytes; ++byte) {
        if (byte->pushed && byte->pushed != current->inbox_turns) fail("race: a push is read out of its turn");
        if (!write && !byte->pushed && byte->write.thread == NOBODY) {
            // A position that overhangs a slab reads what lies beside it, which must reach no result.
            if (!has_slabs) fail("race: shared memory is read before it is written");
            block.shared[byte - block.history] = 0xff;
        }
        if (!is_ordered(byte->write)) fail("race: no barrier follows a write to shared memory");
        if (write) {
            if (!is_ordered(byte->own_read) || !is_ordered(byte->remote_read))
                fail("race: no barrier follows a read of shared memory");
            byte->write = now;
        } else {
            Access& read = own ? byte->own_read : byte->remote_read;
            const bool alone = is_ordered(read);
            read = now;
            if (!alone) read.thread = SEVERAL;
            if (!own) read.block = SEVERAL;
        }
    }
}

void fetch(void* to, const void* from, int bytes) {
    access_shared(to, bytes, true);
    memset(to, 0xff, bytes);
    if (!from) return;
    buffer_at(from, bytes, false);
    current->fetches = (Fetch*)realloc(current->fetches, (current->fetching + 1) * sizeof(Fetch));
    current->fetches[current->fetching++] = {to, from, (u32)bytes, current->groups};
}

void commit_fetches() { ++current->groups; }

void await_fetches(u32 later) {
    u32 left = 0;
    for (const Fetch* it = current->fetches; it < current->fetches + current->fetching; ++it) {
        if (it->group + later < current->groups) memcpy(it->to, it->from, it->bytes);
        else current->fetches[left++] = *it;
    }
    current->fetching = left;
}

void push(void* slot, const void* value, int bytes, u32 rank, u32 turn) {
    if (current->waits == 0) fail("a block's shared memory is accessed before it has started");
    u8* const to = (u8*)remote(slot, rank);
    Block& block = blocks[rank];
    const size_t offset = to - block.shared;
    if (offset + bytes > shared_bytes || offset % bytes) fail("bad address in shared memory");
    if (block.signals[turn % 2].phases.passed != turn / 2) fail("race: a push counts towards another turn");
    for (int byte = 0; byte < bytes; ++byte) block.history[offset + byte] = {{}, {}, {}, turn + 1};
    memcpy(to, value, bytes);
    block.signals[turn % 2].count(-bytes);
}

void await_inbox(u32 turn, u32 bytes) {
    Signal& signal = blocks[cluster_rank()].signals[turn % 2];
    if (threadIdx.x == 0) signal.announced = true, signal.count(bytes);
    wait_for(signal.phases, turn / 2 + 1);
    if (signal.phases.passed != turn / 2 + 1) fail("race: a signal is a phase ahead of a thread that waits");
    current->inbox_turns = turn + 1;
}

void sync_block() {
    Barrier& barrier = blocks[cluster_rank()].barrier;
    arrive_at(barrier, lanes);
    wait_for(barrier, current->block_syncs + 1);
    ++current->block_syncs;
}

void arrive(bool releases) {
    if (current->arrivals++ != current->waits) fail("a thread arrives at the cluster's barrier twice");
    if (!releases) relaxed_arrivals = current->arrivals;
    arrive_at(cluster_barrier, lanes * cluster);
}

void await_cluster() {
    if (current->arrivals != current->waits + 1) fail("a thread waits for its cluster without arriving");
    wait_for(cluster_barrier, current->arrivals);
    ++current->waits;
}

void fail_assertion(const char* format, u64 value, u64 bound) {
    fprintf(stderr, format, value, bound);
    fail(": an assertion failed");
}

f32 from_f16(u32 bits) { return __builtin_bit_cast(_Float16, (u16)bits); }
u32 to_f16(f32 x) { return __builtin_bit_cast(u16, (_Float16)x); }
}

int main() {
    const u64 bytes = next();
    u8* const arena = (u8*)aligned_alloc(256, (bytes + 255) / 256 * 256);
    if (fread(arena, 1, bytes, stdin) != bytes) fail("the input ends early");
    for (const u64 launches = next(); launch < launches; ++launch) {
        kernel = next(), lanes = next(), cluster = next(), has_slabs = next(), shared_bytes = 0;
        const u64 is_in_order = next(), clusters = next() / cluster;
        buffer_count = next();
        for (u32 i = 0; i < buffer_count; ++i) {
            words[i] = {(u64)(arena + next())};
            buffers[i] = {arena + next(), arena + next(), next() != 0};
        }
        for (u64 args = next(), i = 0; i < args; ++i) words[buffer_count + i] = {next()};
        // A table then takes the place of the parameters. Each of its words is a number, or names one of those.
        static host::Word table[4096];
        const u64 packed = next();
        for (u64 i = 0; i < packed; ++i) table[i] = next() ? words[next()] : host::Word{next()};
        memcpy(words, table, packed * sizeof(host::Word));
        // Blocks that may go backwards do so here. They go forwards in the interpreter.
        gridDim.x = clusters * cluster;
        for (u64 turn = 0; turn < clusters; ++turn) {
            first_block = (is_in_order ? turn : clusters - 1 - turn) * cluster;
            run_cluster();
        }
    }
    return fwrite(arena, 1, bytes, stdout) != bytes;
}
