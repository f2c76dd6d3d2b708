// Wraps the OpenCL loader, and gives its kernels the low limits that a phone's driver has. A driver
// refuses what exceeds them, and so does this.

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

enum { INVALID_ARG_INDEX = -49, INVALID_WORK_GROUP_SIZE = -54 };
enum { DEVICE_MAX_PARAMETER_SIZE = 0x1017, KERNEL_WORK_GROUP_SIZE = 0x11B0 };
enum { MOST_THREADS = 4, PARAMETER_BYTES = 1024 };

#define REAL(name) ((__typeof__(name) *)dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

int clGetDeviceInfo(void *device, unsigned what, size_t size, size_t *value, size_t *written) {
    int status = REAL(clGetDeviceInfo)(device, what, size, value, written);
    if (what == DEVICE_MAX_PARAMETER_SIZE && value) *value = PARAMETER_BYTES;
    return status;
}

int clGetKernelWorkGroupInfo(void *kernel, void *device, unsigned what, size_t size, size_t *value, size_t *written) {
    int status = REAL(clGetKernelWorkGroupInfo)(kernel, device, what, size, value, written);
    if (what == KERNEL_WORK_GROUP_SIZE && value) *value = MOST_THREADS;
    return status;
}

int clSetKernelArg(void *kernel, unsigned index, size_t size, const void *value) {
    if (index >= PARAMETER_BYTES / sizeof(uint64_t)) return INVALID_ARG_INDEX;
    return REAL(clSetKernelArg)(kernel, index, size, value);
}

int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned rank, const size_t *offset, const size_t *all,
                           const size_t *block, unsigned waits, const void *list, void *event) {
    if (*block > MOST_THREADS) return INVALID_WORK_GROUP_SIZE;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, all, block, waits, list, event);
}
