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
typedef int32_t kernel_function(void *const *buffers, char *scratch, int64_t begin, int64_t end);

/* The rows of another table, from `first` to before `end`. */
struct range {
    int first, end;
};

/* Computes one size. Its position in the table is that size's slot. `a` and `b` are earlier slots,
   except that `a` is the value of a NUMBER and the position of a DIM. A QUOTIENT is rounded down. */
struct operation {
    enum { NUMBER, DIM, COPY, SUM, PRODUCT, QUOTIENT, SMALLER, LARGER } kind;
    int64_t a, b;
};

/* The sizes that a dimension may have. */
struct limit {
    int64_t least, most;
};

/* A condition on a call's sizes. */
struct guard {
    enum { ZERO, NON_ZERO, NON_NEGATIVE } relation;
    int slot;
};

/* The slots of an input's or an output's extents, and of its size. */
struct port {
    struct range shape;
    int bytes;
};

/* A kernel, and the slot of its number of work items. */
struct call {
    const void *code;
    int work;
};

/* One task's kernels, the slots that must not be negative if their indices are to fit, and the slot
   of the scratch memory that each thread needs. */
struct program {
    struct range calls, requirements;
    int scratch;
};

/* A buffer. `at` is the number of an input or an output, the slot of a byte offset into the arena,
   a byte offset into the weights, or the first of the slots that a kernel reads its sizes from. */
struct place {
    enum { UNUSED, INPUT, OUTPUT, ARENA, WEIGHTS, VALUES } region;
    size_t at;
};

/* An open extent, and the value that a variant's schedule was chosen for. */
struct extent {
    int slot;
    int64_t sampled;
};

/* A program with its arguments. It is right for all sizes, and fastest near its extents. */
struct variant {
    int program;
    struct range places, extents;
    int handicap;
};

/* A step of the plan. RUN_PROGRAM runs the one of its variants that is nearest to the call. */
struct step {
    enum { RUN_PROGRAM } kind;
    struct range variants;
};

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
