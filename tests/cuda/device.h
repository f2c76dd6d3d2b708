// What our kernels use of CUDA C++, for a CPU's compiler. The stand-in puts it before each source.

#include <math.h>

struct alignas(8) float2 { float x, y; };
struct alignas(16) float4 { float x, y, z, w; };
struct alignas(8) int2 { int x, y; };
struct alignas(16) int4 { int x, y, z, w; };
static inline float2 make_float2(float x, float y) { return {x, y}; }
static inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
static inline int2 make_int2(int x, int y) { return {x, y}; }
static inline int4 make_int4(int x, int y, int z, int w) { return {x, y, z, w}; }

#define __global__
#define __device__ static
#define __launch_bounds__(threads, blocks)
#define __uint_as_float(x) __builtin_bit_cast(float, (unsigned)(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, (float)(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))
#define __double_as_longlong(x) __builtin_bit_cast(long long, (double)(x))
#define __fmul_rn(a, b) ((float)(a) * (float)(b))
#define __dmul_rn(a, b) ((double)(a) * (double)(b))

// The running thread, and what it may ask of the driver. It matches `Device` in driver.cpp.
static struct Device {
    struct { unsigned x; } block, thread;
    float4 *shared;
    void (*barrier)();
    void (*copy)(void *to, const void *from, int bytes, bool inside);
    void (*commit)();
    void (*await)(unsigned left);
} *device;

#define blockIdx (device->block)
#define threadIdx (device->thread)
#define shared (device->shared)
#define __syncthreads() device->barrier()
#define copy4(to, from, inside) device->copy(to, from, 4, inside)
#define copy8(to, from, inside) device->copy(to, from, 8, inside)
#define copy16(to, from, inside) device->copy(to, from, 16, inside)

#include "tensor_cores.h"

template <class... Parameters>
static void enter(void (*kernel)(Parameters...), void **arguments) {
    // Braces make the arguments be taken in order.
    struct Call {
        Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
    };
    Call{kernel, static_cast<Parameters>(*arguments++)...};
}

template <class... Parameters>
constexpr unsigned parameters(void (*)(Parameters...)) { return sizeof...(Parameters); }

// It matches `Kernel` in driver.cpp.
struct Kernel {
    void (*run)(Device *, void **arguments);
    unsigned parameters, most_threads;
    bool has_warp_products;
};

#define EXPORT(name, threads, has_warp_products)                               \
    extern "C" { Kernel kernel_##name = {                                      \
        [](Device *own, void **arguments) { device = own, enter(name, arguments); }, \
        parameters(name), threads, has_warp_products}; }
