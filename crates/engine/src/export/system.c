/* Written by `tunesmith export`. Compile it in the folder that has PREFIX.weights. */
#define _GNU_SOURCE
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "PREFIX.h"

/* What differs between systems: the object format, the calling convention, memory and cores. */

enum { PAGE = 4 << 10, HUGE_PAGE = 2 << 20 };

#define EMBED(open, symbol, file, close) \
    __asm__(open "\n.balign 64\n.globl " symbol "\n" symbol ":\n.incbin \"" file "\"\n" close)

#ifdef _WIN32
#define CONSTANTS ".section .rdata, \"dr\""
#define INSTRUCTIONS ".text"
#define INCLUDE(name, section, file) EMBED(section, #name, file, ".text"); extern const char name[]
/* Kernels follow one convention on every system. */
#define KERNEL __attribute__((sysv_abi))

/* <windows.h> has macros for words like UNUSED and INPUT, so its few functions are declared here. */
__declspec(dllimport) void *VirtualAlloc(void *, size_t, unsigned long, unsigned long);
__declspec(dllimport) int VirtualFree(void *, size_t, unsigned long);
enum { COMMIT_AND_RESERVE = 0x3000, RELEASE = 0x8000, READ_AND_WRITE = 4 };

static char *map_pages(size_t size) { return VirtualAlloc(0, size, COMMIT_AND_RESERVE, READ_AND_WRITE); }
static void unmap_pages(void *start, size_t size) { VirtualFree(start, 0, RELEASE); }
static int may_fit(uint64_t bytes) { return bytes <= PTRDIFF_MAX; }
static int usable_cores(void) { return pthread_num_processors_np(); }
#else
#include <sys/mman.h>
#include <unistd.h>
#define KERNEL

#ifdef __APPLE__
#define CONSTANTS "__TEXT,__const"
#define INSTRUCTIONS "__TEXT,__text,regular,pure_instructions"
#define INCLUDE(name, section, file)                                                  \
    EMBED(".pushsection " section "\n.private_extern _" #name, "_" #name, file, ".popsection"); \
    extern const char name[]
#else
#include <sys/auxv.h>
#include <sys/syscall.h>
#define CONSTANTS ".rodata"
#define INSTRUCTIONS ".text"
#define INCLUDE(name, section, file)                                      \
    EMBED(".pushsection " section "\n.hidden " #name, #name, file, ".popsection"); \
    extern const char name[]
#endif

/* Maps zeros at a multiple of the size of a huge page. */
static char *map_pages(size_t size) {
    size_t page = sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    char *start = mmap(0, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return 0;
    size_t skipped = -(uintptr_t)start % HUGE_PAGE;
    if (skipped) munmap(start, skipped);
    munmap(start + skipped + size, HUGE_PAGE - skipped);
#ifdef MADV_HUGEPAGE
    madvise(start + skipped, size, MADV_HUGEPAGE);
#endif
    return start + skipped;
}

static void unmap_pages(void *start, size_t size) { munmap(start, size); }

/* The system may grant more memory than the machine has, and then kill the process that uses it. */
static int may_fit(uint64_t bytes) {
#ifdef _SC_PHYS_PAGES
    long pages = sysconf(_SC_PHYS_PAGES);
    if (pages > 0 && bytes / sysconf(_SC_PAGESIZE) > (uint64_t)pages) return 0;
#endif
    return bytes <= PTRDIFF_MAX;
}

static int usable_cores(void) {
#ifdef CPU_COUNT
    cpu_set_t set;
    if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (int)online : 1;
}
#endif

#if defined(__x86_64__)
#include <cpuid.h>

/* Whether the CPU has FMA, F16C and these features of leaf 7, and the system saves these
   registers. */
__attribute__((unused)) static int x86_has(unsigned features, unsigned registers) {
    unsigned a, b, c, d, basics = bit_FMA | bit_F16C | bit_OSXSAVE | bit_AVX;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basics) != basics) return 0;
    __asm__("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & registers) != registers) return 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & features) == features;
}

/* One bit of a subleaf of leaf 7, whose words are EAX to EDX. Older compilers lack the names. */
__attribute__((unused)) static int x86_bit(unsigned subleaf, int word, int bit) {
    unsigned words[4];
    return __get_cpuid_count(7, subleaf, words, words + 1, words + 2, words + 3) &&
           (words[word] >> bit & 1);
}

/* Whether the CPU has AMX's tiles, with bytes and bf16, and Linux grants the request for them. */
__attribute__((unused)) static int x86_has_amx(void) {
#ifdef __linux__
    return x86_bit(0, 3, 22) && x86_bit(0, 3, 24) && x86_bit(0, 3, 25) &&
           syscall(SYS_arch_prctl, 0x1023L, 18L) == 0;
#else
    return 0;
#endif
}
#elif defined(__aarch64__) && defined(__linux__)
/* Bit 20 is HWCAP_ASIMDDP. */
__attribute__((unused)) static int arm_has_dot(void) { return getauxval(AT_HWCAP) >> 20 & 1; }
#elif defined(__aarch64__) && defined(__APPLE__)
/* Every Mac with Apple's own cores has them. */
__attribute__((unused)) static int arm_has_dot(void) { return 1; }
#endif
