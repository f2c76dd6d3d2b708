// Stands in for NVIDIA's driver, so that our host code can run with no GPU. It enforces the documented
// rules on contexts, launch limits, addresses and graph capture, and says nothing about speed.
//
// A stream's work waits until something synchronizes with it, and an asynchronous copy into shared
// memory lands only when it is awaited, so a missing wait gives a wrong answer.
//
// STAND_IN_MEMORY sets the device's bytes. STAND_IN_EXCLUSIVE puts it in exclusive-process mode, and
// names the file that the process with the context keeps locked.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {

enum Status {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, DEVICE_UNAVAILABLE = 46, INVALID_DEVICE = 101,
    INVALID_IMAGE = 200, INVALID_CONTEXT = 201, ILLEGAL_STATE = 401, NOT_FOUND = 500, NOT_READY = 600,
    CAPTURE_UNSUPPORTED = 900,
};

constexpr unsigned MOST_THREADS = 1024, PLAIN_SHARED = 48 << 10, MOST_SHARED = 99 << 10;
constexpr size_t ALIGNMENT = 256, STACK_BYTES = 256 << 10, MOST_PARAMETER_BYTES = 4096;
constexpr int UNWRITTEN = 0xff;

// These two match device.h.
struct Device {
    unsigned block, thread;
    void *shared;
    void (*barrier)();
    void (*copy)(void *to, const void *from, int bytes, bool inside);
    void (*commit)();
    void (*await)(unsigned left);
};
struct Kernel {
    void (*run)(Device *, void **arguments);
    unsigned parameters, most_threads;
    bool has_warp_products;
};

using Work = std::vector<std::function<void()>>;
using Ranges = std::map<uintptr_t, size_t>;
struct Stream { Work queued, *captured = nullptr; };
struct Event { Stream *stream = nullptr; bool has_happened = false; std::chrono::steady_clock::time_point time; };
struct Function { Kernel kernel; unsigned most_shared; };
struct Module { int file; void *library; std::deque<Function> functions; };
struct LaunchConfig { unsigned grid[3], block[3], shared; Stream *stream; void *attributes; unsigned count; };

std::mutex driver_lock;
bool is_initialized;
int primary_context;
thread_local int context_depth;
Ranges allocations, pinned;
std::deque<Stream> streams;
size_t copied_bytes;

size_t device_bytes() {
    const char *setting = getenv("STAND_IN_MEMORY");
    return setting ? strtoull(setting, nullptr, 10) : size_t{8} << 30;
}

size_t allocated_bytes() {
    size_t sum = 0;
    for (const auto &range : allocations) sum += range.second;
    return sum;
}

bool may_have_context() {
    const char *path = getenv("STAND_IN_EXCLUSIVE");
    static const int file = path ? open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600) : -1;
    return !path || flock(file, LOCK_EX | LOCK_NB) == 0;
}

bool holds(const Ranges &ranges, const void *start, size_t bytes) {
    const auto address = reinterpret_cast<uintptr_t>(start);
    auto range = ranges.upper_bound(address);
    return range != ranges.begin() && (--range, address + bytes <= range->first + range->second);
}

[[noreturn]] void fault(const char *what) {
    fprintf(stderr, "the stand-in for CUDA found %s\n", what);
    abort();
}

// A block's threads take turns, each running until its next barrier.
struct Thread {
    struct Copy { void *to; char bytes[16]; int count; };
    ucontext_t context;
    bool has_ended;
    std::deque<std::vector<Copy>> groups;
};
std::vector<Thread> threads(MOST_THREADS);
ucontext_t scheduler;
std::function<void()> thread_body;
alignas(16) char shared[MOST_SHARED];
unsigned shared_bytes;

Device device = {
    0, 0, shared,
    [] { swapcontext(&threads[device.thread].context, &scheduler); },
    [](void *to, const void *from, int bytes, bool inside) {
        const auto offset = static_cast<size_t>(static_cast<char *>(to) - shared);
        if (offset % bytes || offset + bytes > shared_bytes) fault("a stray copy into shared memory");
        if (inside && (reinterpret_cast<uintptr_t>(from) % bytes || !holds(allocations, from, bytes)))
            fault("a stray copy out of global memory");
        Thread::Copy copy{to, {}, bytes};
        if (inside) memcpy(copy.bytes, from, bytes);
        threads[device.thread].groups.back().push_back(copy);
    },
    [] { threads[device.thread].groups.emplace_back(); },
    [](unsigned left) {
        // The last group is still open.
        for (auto &groups = threads[device.thread].groups; groups.size() > left + 1; groups.pop_front())
            for (const auto &copy : groups.front()) memcpy(copy.to, copy.bytes, copy.count);
    },
};

void run_block(unsigned count) {
    static char *const stacks = static_cast<char *>(mmap(
        nullptr, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    memset(shared, UNWRITTEN, shared_bytes);
    for (unsigned at = 0; at < count; at++) {
        Thread &thread = threads[at];
        thread.has_ended = false, thread.groups.assign(1, {});
        getcontext(&thread.context);
        thread.context.uc_stack = {stacks + at * STACK_BYTES, 0, STACK_BYTES};
        thread.context.uc_link = &scheduler;
        makecontext(&thread.context, [] { thread_body(), threads[device.thread].has_ended = true; }, 0);
    }
    for (unsigned ended = 0; ended < count;) {
        for (device.thread = 0; device.thread < count; device.thread++) {
            swapcontext(&scheduler, &threads[device.thread].context);
            ended += threads[device.thread].has_ended;
        }
        if (0 < ended && ended < count) fault("a barrier that only some threads reach");
    }
}

void run_grid(Kernel kernel, LaunchConfig config, std::vector<void *> arguments) {
    for (void *argument : arguments)
        if (!holds(allocations, argument, 0)) fault("a kernel's argument that is in no allocation");
    thread_body = [&] { kernel.run(&device, arguments.data()); };
    shared_bytes = config.shared;
    // Blocks may run in any order, and this one is the least likely to hide a race.
    for (device.block = config.grid[0]; device.block-- > 0;) {
        if (config.shared > 0 || kernel.has_warp_products) run_block(config.block[0]);
        else for (device.thread = 0; device.thread < config.block[0]; device.thread++) thread_body();
    }
}

int enqueue(Stream *stream, std::function<void()> work) {
    (stream->captured ? *stream->captured : stream->queued).push_back(std::move(work));
    return SUCCESS;
}

int drain(Stream *stream) {
    if (stream->captured) return CAPTURE_UNSUPPORTED;
    for (auto &work : stream->queued) work();
    return stream->queued.clear(), SUCCESS;
}

int allocate(Ranges &ranges, void **start, size_t bytes) {
    if (bytes == 0) return INVALID_VALUE;
    if (posix_memalign(start, ALIGNMENT, bytes)) return OUT_OF_MEMORY;
    memset(*start, UNWRITTEN, bytes);
    return ranges[reinterpret_cast<uintptr_t>(*start)] = bytes, SUCCESS;
}

int release(Ranges &ranges, void *start) {
    return ranges.erase(reinterpret_cast<uintptr_t>(start)) ? (free(start), SUCCESS) : INVALID_VALUE;
}

int copy(Stream *stream, void *to, const void *from, size_t bytes, const void *on_device, const void *on_host) {
    if (bytes > 0 && !holds(allocations, on_device, bytes)) return INVALID_VALUE;
    // A graph outlives the call, and so must the memory that it copies.
    if (stream->captured && on_host && !holds(pinned, on_host, bytes)) return CAPTURE_UNSUPPORTED;
    return enqueue(stream, [=] { if (bytes > 0) copied_bytes += bytes, memcpy(to, from, bytes); });
}

}  // namespace

#define INITIALIZED std::lock_guard guard(driver_lock); if (!is_initialized) return NOT_INITIALIZED
#define IN_CONTEXT INITIALIZED; if (context_depth == 0) return INVALID_CONTEXT

extern "C" {

// This is not NVIDIA's. It lets a test see that a call copies nothing.
size_t stand_in_copied_bytes() { return copied_bytes; }

int cuDriverGetVersion(int *version) { return *version = 12080, SUCCESS; }
int cuInit(unsigned flags) { std::lock_guard guard(driver_lock); return flags ? INVALID_VALUE : (is_initialized = true, SUCCESS); }
int cuDeviceGetCount(int *count) { INITIALIZED; return *count = 1, SUCCESS; }
int cuDeviceGet(int *id, int ordinal) { INITIALIZED; return ordinal ? INVALID_DEVICE : (*id = 0, SUCCESS); }
int cuDeviceGetName(char *name, int length, int) { INITIALIZED; return snprintf(name, length, "Stand-in"), SUCCESS; }

int cuDeviceGetAttribute(int *value, int attribute, int) {
    INITIALIZED;
    // In order: threads in a block and in a warp, multiprocessors, L2, the compute capability's two
    // parts, and shared memory for a multiprocessor and for a block.
    static const std::map<int, int> values = {
        {1, MOST_THREADS}, {10, 32}, {16, 4}, {38, 1 << 20}, {75, 9}, {76, 0}, {81, 100 << 10}, {97, MOST_SHARED}};
    constexpr int COMPUTE_MODE = 20, EXCLUSIVE_PROCESS = 3;
    if (attribute == COMPUTE_MODE) return *value = getenv("STAND_IN_EXCLUSIVE") ? EXCLUSIVE_PROCESS : 0, SUCCESS;
    return values.count(attribute) ? (*value = values.at(attribute), SUCCESS) : INVALID_VALUE;
}

int cuDeviceTotalMem_v2(size_t *bytes, int) { INITIALIZED; return *bytes = device_bytes(), SUCCESS; }
int cuMemGetInfo_v2(size_t *free, size_t *all) { INITIALIZED; return *all = device_bytes(), *free = *all - allocated_bytes(), SUCCESS; }

int cuDevicePrimaryCtxRetain(void **context, int) {
    INITIALIZED;
    return may_have_context() ? (*context = &primary_context, SUCCESS) : DEVICE_UNAVAILABLE;
}
int cuCtxPushCurrent_v2(void *context) { INITIALIZED; return context == &primary_context ? (context_depth++, SUCCESS) : INVALID_CONTEXT; }
int cuCtxPopCurrent_v2(void **context) { IN_CONTEXT; return context_depth--, *context = &primary_context, SUCCESS; }

int cuMemAlloc_v2(void **start, size_t bytes) {
    IN_CONTEXT;
    return allocated_bytes() + bytes > device_bytes() ? OUT_OF_MEMORY : allocate(allocations, start, bytes);
}
int cuMemAllocHost_v2(void **start, size_t bytes) { IN_CONTEXT; return allocate(pinned, start, bytes); }
int cuPointerGetAttribute(int *value, int attribute, void *address) {
    IN_CONTEXT;
    constexpr int DEVICE_ORDINAL = 9;
    return attribute == DEVICE_ORDINAL && holds(allocations, address, 1) ? (*value = 0, SUCCESS) : INVALID_VALUE;
}
int cuMemFree_v2(void *start) { IN_CONTEXT; return release(allocations, start); }
int cuMemFreeHost(void *start) { IN_CONTEXT; return release(pinned, start); }

int cuMemsetD8Async(void *to, unsigned char value, size_t bytes, Stream *stream) {
    IN_CONTEXT;
    return holds(allocations, to, bytes) ? enqueue(stream, [=] { memset(to, value, bytes); }) : INVALID_VALUE;
}
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t bytes, Stream *stream) { IN_CONTEXT; return copy(stream, to, from, bytes, to, from); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t bytes, Stream *stream) { IN_CONTEXT; return copy(stream, to, from, bytes, from, to); }
int cuMemcpyDtoDAsync_v2(char *to, char *from, size_t bytes, Stream *stream) {
    IN_CONTEXT;
    const bool is_apart = to + bytes <= from || from + bytes <= to;
    return is_apart && holds(allocations, from, bytes) ? copy(stream, to, from, bytes, to, nullptr) : INVALID_VALUE;
}

int cuModuleLoadData(Module **module, const char *image) {
    IN_CONTEXT;
    uint64_t length;
    memcpy(&length, image, sizeof length);
    // The file stays open, since the loader would take another with its number for the same library.
    const int file = memfd_create("module", MFD_CLOEXEC);
    if (write(file, image + sizeof length, length) != static_cast<ssize_t>(length)) return close(file), INVALID_IMAGE;
    void *library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    return library ? (*module = new Module{file, library, {}}, SUCCESS) : (close(file), INVALID_IMAGE);
}
int cuModuleUnload(Module *module) { IN_CONTEXT; return dlclose(module->library), close(module->file), delete module, SUCCESS; }

int cuModuleGetFunction(Function **function, Module *module, const char *name) {
    IN_CONTEXT;
    const auto kernel = static_cast<Kernel *>(dlsym(module->library, ("kernel_" + std::string(name)).c_str()));
    return kernel ? (*function = &module->functions.emplace_back(Function{*kernel, PLAIN_SHARED}), SUCCESS) : NOT_FOUND;
}

int cuFuncSetAttribute(Function *function, int attribute, unsigned value) {
    IN_CONTEXT;
    constexpr int MAX_DYNAMIC_SHARED_SIZE_BYTES = 8;
    if (attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || value > MOST_SHARED) return INVALID_VALUE;
    return function->most_shared = value, SUCCESS;
}

int cuLaunchKernelEx(const LaunchConfig *config, Function *function, void ***values, void **) {
    IN_CONTEXT;
    const auto [kernel, most_shared] = *function;
    const unsigned blocks = config->grid[0], count = config->block[0];
    if (blocks == 0 || blocks > INT32_MAX || count == 0 || count > MOST_THREADS) return INVALID_VALUE;
    if (count > kernel.most_threads || config->shared > most_shared) return INVALID_VALUE;
    if (kernel.parameters * sizeof(void *) > MOST_PARAMETER_BYTES) return INVALID_VALUE;
    std::vector<void *> arguments;
    for (unsigned at = 0; at < kernel.parameters; at++) arguments.push_back(*values[at]);
    return enqueue(config->stream, std::bind(run_grid, kernel, *config, arguments));
}

int cuStreamCreate(Stream **stream, unsigned) { IN_CONTEXT; return *stream = &streams.emplace_back(), SUCCESS; }
int cuCtxSynchronize() {
    IN_CONTEXT;
    for (Stream &stream : streams)
        if (const int status = drain(&stream)) return status;
    return SUCCESS;
}
int cuStreamSynchronize(Stream *stream) { IN_CONTEXT; return drain(stream); }
int cuStreamBeginCapture_v2(Stream *stream, int) { IN_CONTEXT; return stream->captured ? ILLEGAL_STATE : (stream->captured = new Work, SUCCESS); }
int cuStreamEndCapture(Stream *stream, Work **graph) {
    IN_CONTEXT;
    return stream->captured ? (*graph = stream->captured, stream->captured = nullptr, SUCCESS) : ILLEGAL_STATE;
}

int cuGraphInstantiateWithFlags(Work **ready, Work *graph, uint64_t) { IN_CONTEXT; return *ready = new Work(*graph), SUCCESS; }
int cuGraphDestroy(Work *graph) { IN_CONTEXT; return delete graph, SUCCESS; }
int cuGraphExecDestroy(Work *ready) { IN_CONTEXT; return delete ready, SUCCESS; }
int cuGraphUpload(Work *, Stream *stream) { IN_CONTEXT; return stream->captured ? CAPTURE_UNSUPPORTED : SUCCESS; }
int cuGraphLaunch(Work *ready, Stream *stream) {
    IN_CONTEXT;
    if (stream->captured) return CAPTURE_UNSUPPORTED;
    return stream->queued.insert(stream->queued.end(), ready->begin(), ready->end()), SUCCESS;
}

int cuEventCreate(Event **event, unsigned) { IN_CONTEXT; return *event = new Event, SUCCESS; }
int cuEventSynchronize(Event *event) { IN_CONTEXT; return event->stream ? drain(event->stream) : SUCCESS; }
int cuEventRecord(Event *event, Stream *stream) {
    IN_CONTEXT;
    event->stream = stream, event->has_happened = false;
    return enqueue(stream, [=] { event->time = std::chrono::steady_clock::now(), event->has_happened = true; });
}
int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    IN_CONTEXT;
    if (!start->has_happened || !end->has_happened) return NOT_READY;
    return *milliseconds = std::chrono::duration<float, std::milli>(end->time - start->time).count(), SUCCESS;
}
}
