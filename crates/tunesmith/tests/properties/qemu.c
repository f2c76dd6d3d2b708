/* Runs the kernels that standard input describes, with guard pages round their buffers, and writes
   the buffers to standard output. Every number is 64 bits wide. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define GUARD (1 << 20)

static int64_t number(void) {
    int64_t value;
    if (fread(&value, sizeof value, 1, stdin) != 1) exit(3);
    return value;
}

static char *guarded(int64_t bytes, int is_flush_with_end) {
    int64_t mapped = (bytes + GUARD - 1) / GUARD * GUARD;
    char *start = (char *)mmap(0, mapped + 2 * GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + GUARD;
    if (mapped && mprotect(start, mapped, PROT_READ | PROT_WRITE)) exit(3);
    return is_flush_with_end ? start + mapped - bytes : start;
}

static char *received(int64_t bytes, int is_flush_with_end) {
    char *start = guarded(bytes, is_flush_with_end);
    if (fread(start, 1, bytes, stdin) != (size_t)bytes) exit(3);
    return start;
}

int main(void) {
    int64_t side = number(), code_bytes = number();
    char *code = received(code_bytes, 0);
    __builtin___clear_cache(code, code + code_bytes);
    mprotect(code, code_bytes, PROT_READ | PROT_EXEC);

    int64_t count = number(), sizes[count], scratch_bytes = number();
    char *buffers[count], *scratch = memset(guarded(scratch_bytes, side), 0xff, scratch_bytes);
    for (int at = 0; at < count; at++) buffers[at] = received(sizes[at] = number(), side);
    for (int64_t kernels = number(); kernels > 0; kernels--) {
        int (*kernel)(char **, char *, int64_t, int64_t) = (void *)(code + number());
        int64_t work = number(), rounds = number();
        for (int64_t turn = 0; turn < rounds; turn++) {
            int64_t count = work / rounds, first = turn * count, middle = first + count / 2;
            if (kernel(buffers, scratch, middle, first + count) || kernel(buffers, scratch, first, middle)) return 2;
        }
    }
    for (int at = 0; at < count; at++) fwrite(buffers[at], 1, sizes[at], stdout);
}
