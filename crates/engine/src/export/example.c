/* Build:  cc example.c libPREFIX.a -lpthread -lm -o example
   Run:    ./example SIZE... [THREADS [RUNS [INPUT.bin... [OUTPUT.bin...]]]]

   It takes a size for each of the header's `dims`, and so none if the shapes are fixed. It reads
   each input from a file of raw elements, or else leaves it zero, prints the median time of a run,
   and writes the outputs if they are given files. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "PREFIX.h"

static void need(int holds, const char *otherwise, const char *detail) {
    if (holds) return;
    fprintf(stderr, "%s%s\n", otherwise, detail);
    exit(1);
}

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    enum { ARRAYS = UPPER_INPUTS + UPPER_OUTPUTS, FIRST_FILE = 3 };
    int64_t dims[UPPER_DIMS + 1] = {0};
#if UPPER_DIMS > 0
    const char *names[] = UPPER_DIM_NAMES;
    for (int at = 0; at < UPPER_DIMS; at++, argc--, argv++) {
        need(argc > 1, "the next argument must be the size of ", names[at]);
        dims[at] = atoll(argv[1]);
    }
#endif
    PREFIX_shape_t shapes[ARRAYS];
    int status = PREFIX_shapes(dims, shapes, shapes + UPPER_INPUTS);
    need(status == UPPER_OK, PREFIX_status_text(status), "");

    int threads = argc > 1 ? atoi(argv[1]) : 0, runs = argc > 2 ? atoi(argv[2]) : 20;
    need(runs > 0, "RUNS must be at least 1", "");
    void *arrays[ARRAYS];
    for (int at = 0; at < ARRAYS; at++) {
        size_t bytes = shapes[at].bytes;
        need((arrays[at] = calloc(bytes + 1, 1)) != NULL, "out of memory", "");
        if (at < UPPER_INPUTS && FIRST_FILE + at < argc) {
            FILE *file = fopen(argv[FIRST_FILE + at], "rb");
            int is_read = file && fread(arrays[at], 1, bytes + 1, file) == bytes;
            need(is_read, "missing, or of another size than its input: ", argv[FIRST_FILE + at]);
            fclose(file);
        }
    }

    PREFIX_t *session = PREFIX_create(threads);
    double *times = malloc(runs * sizeof *times);
    need(session && times, "memory, threads or the CPU's features fall short", "");
    for (int run = 0; run < runs; run++) {
        double start = milliseconds();
        status = PREFIX_run_sized(session, dims, (const void *const *)arrays, arrays + UPPER_INPUTS);
        need(status == UPPER_OK, PREFIX_status_text(status), "");
        times[run] = milliseconds() - start;
    }
    PREFIX_destroy(session);
    qsort(times, runs, sizeof *times, ascending);
    printf("median %.4f ms\n", times[runs / 2]);
    free(times);

    for (int at = 0; at < ARRAYS; at++) {
        size_t bytes = shapes[at].bytes;
        if (at >= UPPER_INPUTS && FIRST_FILE + at < argc) {
            FILE *file = fopen(argv[FIRST_FILE + at], "wb");
            int is_written = file && fwrite(arrays[at], 1, bytes, file) == bytes;
            need(is_written && fclose(file) == 0, "cannot write ", argv[FIRST_FILE + at]);
        }
        free(arrays[at]);
    }
    return 0;
}
