/* Written by `tunesmith export`. Compile it in the folder that has PREFIX.weights. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <math.h>

#include "PREFIX.h"

#pragma GCC visibility push(hidden)

#define INCLUDE(name, section, file)                                                            \
    __asm__(".pushsection " section "\n.balign 64\n.globl " #name "\n.hidden " #name "\n" #name \
            ":\n.incbin \"" file "\"\n.popsection");                                            \
    extern const char name[]

INCLUDE(PREFIX_weights, ".rodata", "PREFIX.weights");

/* Runs the work items from `begin` to before `end`. Non-zero means an index out of range. */
typedef int32_t kernel_t(void *const *buffers, char *scratch, int64_t begin, int64_t end);

/* A buffer: the number of an input or an output, or a byte offset into the arena or the weights. */
typedef struct {
    enum { INPUT, OUTPUT, ARENA, WEIGHTS } region;
    size_t at;
} place_t;

/* A kernel, its work items, and the range of `places` that holds its arguments. */
typedef struct {
    const void *code;
    int64_t work;
    int first, count;
} call_t;

#if defined(__x86_64__)
#include <cpuid.h>

/* Whether the CPU has FMA and these features of leaf 7, and the system saves these registers. */
__attribute__((unused)) static int x86_has(unsigned features, unsigned registers) {
    unsigned a, b, c, d, basics = bit_FMA | bit_OSXSAVE | bit_AVX;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basics) != basics) return 0;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & registers) != registers) return 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & features) == features;
}
#endif
