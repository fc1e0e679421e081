// A CUDA driver that runs nothing. It keeps count of what each stream has queued and finished, and aborts where
// a real one would break a capture or fault. A caller's stream finishes its work only when the test says so.
// Functions that are not here are added as ones that succeed.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

namespace {

struct Stream {
    long queued = 0, finished = 0;
};
struct Module {
    std::map<Stream*, long> last_launch;
};
struct Event {
    Stream* stream = nullptr;
    long position = 0;
};

std::mutex mutex;
long modules, events, records;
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

int cuDriverGetVersion(int* version) { *version = 99000; return 0; }
int cuDeviceGetCount(int* count) { *count = 1; return 0; }
int cuDeviceGetName(char* name, int, int) { std::strcpy(name, "Stand-in"); return 0; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { *bytes = 1ul << 34; return 0; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
    *value = std::map<int, int>{{8, 49152}, {16, 108}, {39, 2048}, {75, 8}, {115, 1}}[attribute];
    return 0;
}

int cuDevicePrimaryCtxRetain(void** made, int) { *made = &mutex; return 0; }
int cuCtxGetCurrent(void** current) { *current = context; return 0; }
int cuCtxSetCurrent(void* current) { context = current; return 0; }
int cuCtxSynchronize() { require(false, "a wait for the context has broken a capture"); return 0; }
int cuThreadExchangeStreamCaptureMode(int* other) { std::swap(mode, *other); return 0; }

int cuStreamCreate(Stream** stream, unsigned) { *stream = new Stream; return 0; }
int cuStreamGetId(Stream* stream, Stream** id) { *id = stream; return 0; }
int cuStreamSynchronize(Stream* stream) { require_relaxed(); test_finish(stream); return 0; }

int cuEventCreate(Event** event, unsigned) { LOCKED; *event = new Event; events++; return 0; }
int cuEventDestroy_v2(Event* event) { LOCKED; delete event; events--; return 0; }
int cuEventRecord(Event* event, Stream* stream) { LOCKED; *event = {stream, stream->queued}; records++; return 0; }
int cuEventQuery(Event* event) {
    LOCKED;
    require_relaxed();
    return event->stream && event->stream->finished < event->position ? 600 : 0;
}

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
int cuLaunchKernel(Module* module, int, int, int, int, int, int, int, Stream* stream, void**, void**) {
    LOCKED;
    module->last_launch[stream] = ++stream->queued;
    return 0;
}

}
