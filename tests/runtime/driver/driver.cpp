// A CUDA driver that runs nothing. It keeps count of what each stream has queued and finished, and aborts where
// a real one would break a capture or fault. A caller's stream finishes its work only when the test says so.
// Functions that are not here are added as ones that succeed.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

namespace {

struct Stream {
    long queued = 0, finished = 0;
    int capturing = 0;
};
struct Module {
    std::map<Stream*, long> last_launch;
};
struct Event {
    Stream* stream = nullptr;
    long position = 0;
};

// `CUlaunchConfig`, whose attributes each start with their id.
struct Config {
    unsigned grid[3], block[3], shared_bytes;
    Stream* stream;
    int* attribute;
};

// `Faults` in `fault.cuh`.
struct Record {
    unsigned state, asserts;
    long value, bound;
    char format[232];
};

std::mutex mutex;
// What the GPU is. A cluster of 0 stands for sm_80.
long has_pools = 1, cluster;
// Each plain allocation, with the launches that were given it.
std::map<size_t, Module> blocks;
size_t next_block = 1ul << 40;
// How many of the next launches' parameters to look at, and the record of faults that was last among them.
long watched;
Record *records_of_faults, *record;
long modules, events, records;
// How often a stream was asked for its id or about a capture.
long questions;
// The launches that were let start before the end of the one before.
long early_launches;
// The start of the last launch's first parameter, as far as the test has asked for it.
std::vector<size_t> table;
thread_local void* context;
thread_local int mode;

void require(bool condition, const char* fault) {
    if (condition) return;
    std::fprintf(stderr, "%s\n", fault);
    std::abort();
}

// Another thread is always capturing, in the global mode.
void require_relaxed() { require(mode == 2, "a call outside the relaxed mode has broken a capture"); }

}  // namespace

#define LOCKED std::lock_guard<std::mutex> guard(mutex)

extern "C" {

Stream* test_new_stream() { return new Stream; }
void test_finish(Stream* stream) { LOCKED; stream->finished = stream->queued; }
long test_modules() { return modules; }
long test_events() { return events; }
long test_records() { return records; }
long test_questions() { return questions; }
long test_early_launches() { return early_launches; }
void test_without_pools() { has_pools = 0; }
void test_fit_clusters(long blocks) { cluster = blocks; }
void test_watch(long parameters) { watched = parameters; }
void test_toggle_capture(Stream* stream) { stream->capturing ^= 1; }
void test_keep_table(long words) { table.resize(words); }
size_t test_table_word(long number) { return table.at(number); }
long test_queued(Stream* stream) { return stream->queued; }
long test_blocks() { return blocks.size(); }

// Does what the last kernel would on a fault. Returns 1 if it records that, 2 if it asserts, and else 0.
long test_fault(long value) {
    if (!record || record->state) return 0;
    if (record->asserts) return 2;
    *record = {2, 0, value, 3, "%lld is not below %lld"};
    return 1;
}

int cuDriverGetVersion(int* version) { *version = 99000; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetName(char* name, int, int) { std::strcpy(name, "Stand-in"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { *bytes = 1ul << 34; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
    *value = std::map<int, int>{
        {8, 49152}, {13, 1410000}, {16, 108}, {36, 1593000}, {37, 5120}, {38, 40 << 20}, {39, 2048}, {75, cluster ? 9 : 8},
        {81, 164 << 10}, {97, 163 << 10}, {106, 32}, {115, has_pools}, {120, cluster > 0}}[attribute];
    return 0;
}

int cuDevicePrimaryCtxRetain(void** made, int) { *made = &mutex; return 0; }
int cuCtxGetCurrent(void** current) { *current = context; return 0; }
int cuCtxSetCurrent(void* current) { context = current; return 0; }
int cuCtxSynchronize() { require(false, "a wait for the context has broken a capture"); return 0; }
int cuThreadExchangeStreamCaptureMode(int* other) { std::swap(mode, *other); return 0; }

int cuStreamCreate(Stream** stream, unsigned) { *stream = new Stream; return 0; }
int cuStreamGetId(Stream* stream, Stream** id) { LOCKED; *id = stream; questions++; return 0; }
int cuStreamIsCapturing(Stream* stream, int* status) { LOCKED; *status = stream->capturing; questions++; return 0; }
int cuStreamSynchronize(Stream* stream) { require_relaxed(); test_finish(stream); return 0; }

int cuEventCreate(Event** event, unsigned) { LOCKED; *event = new Event; events++; return 0; }
int cuEventDestroy_v2(Event* event) { LOCKED; delete event; events--; return 0; }
int cuEventRecord(Event* event, Stream* stream) { LOCKED; *event = {stream, stream->queued}; records++; return 0; }
int cuEventSynchronize(Event* event) { require_relaxed(); test_finish(event->stream); return 0; }
int cuEventQuery(Event* event) {
    LOCKED;
    require_relaxed();
    return event->stream && event->stream->finished < event->position ? 600 : 0;
}

int cuMemPoolCreate(void**, void*) { return has_pools ? 0 : 801; }
int cuMemAllocFromPoolAsync(size_t* address, size_t, void*, Stream*) { LOCKED; *address = next_block += 1ul << 34; return has_pools ? 0 : 801; }
int cuMemFreeAsync(size_t, Stream*) { return has_pools ? 0 : 801; }
int cuMemAlloc_v2(size_t* address, size_t) { LOCKED; require_relaxed(); blocks[*address = next_block += 1ul << 34]; return 0; }
int cuMemFree_v2(size_t address) {
    LOCKED;
    require_relaxed();
    for (auto [stream, position] : blocks.at(address).last_launch) require(stream->finished >= position, "memory in use was freed");
    blocks.erase(address);
    return 0;
}
int cuMemHostAlloc(Record** memory, size_t bytes, unsigned) {
    require_relaxed();
    *memory = records_of_faults = (Record*)std::memset(std::malloc(bytes), 1, bytes);
    return 0;
}
int cuMemHostGetDevicePointer_v2(void** address, void* memory, unsigned) { *address = memory; return 0; }
int cuOccupancyMaxPotentialClusterSize(int* blocks, Module*, void*) { *blocks = cluster; return 0; }

int cuModuleLoadData(Module** module, const void*) { LOCKED; require_relaxed(); *module = new Module; modules++; return 0; }
int cuModuleGetFunction(Module** function, Module* module, const char*) { *function = module; return 0; }
int cuModuleUnload(Module* module) {
    LOCKED;
    require_relaxed();
    for (auto [stream, position] : module->last_launch) require(stream->finished >= position, "a running kernel was unloaded");
    delete module;
    modules--;
    return 0;
}
int cuLaunchKernel(Module* module, int, int, int, int, int, int, int, Stream* stream, size_t** parameters, void**) {
    LOCKED;
    module->last_launch[stream] = ++stream->queued;
    table.assign(parameters[0], parameters[0] + table.size());
    record = nullptr;
    for (int number = 0; number < watched; number++) {
        const size_t word = *parameters[number];
        if (records_of_faults && word - (size_t)records_of_faults < 2 * sizeof(Record)) record = (Record*)word;
        if (!blocks.count(word)) continue;
        for (auto [other, position] : blocks[word].last_launch)
            require(other == stream || other->finished >= position, "two streams were given the same memory");
        blocks[word].last_launch[stream] = stream->queued;
    }
    return 0;
}
int cuLaunchKernelEx(const Config* config, Module* module, size_t** parameters, void** extra) {
    const int programmatic_stream_serialization = 6;
    if (LOCKED; *config->attribute == programmatic_stream_serialization) early_launches++;
    return cuLaunchKernel(module, 0, 0, 0, 0, 0, 0, 0, config->stream, parameters, extra);
}

}
