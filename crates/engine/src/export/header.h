/* Written by `tunesmith export`. Link with -lPREFIX -lpthread -lm. */
#ifndef UPPER_H
#define UPPER_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

PORTS
/* What the functions return. After any of these, a session can still be used. */
enum {
    UPPER_OK = 0,
    UPPER_NULL_POINTER = 1,       /* to the session, the sizes, or an array that is not empty */
    UPPER_INDEX_OUT_OF_RANGE = 2, /* an index that was read from a tensor */
    UPPER_SIZE_OUT_OF_RANGE = 3,
    UPPER_CONDITION_FAILED = 4,   /* the sizes are in range, but fail a condition above */
    UPPER_TOO_LARGE = 5,          /* a tensor would be too large for the kernels to index */
    UPPER_OUT_OF_MEMORY = 6
};

typedef struct PREFIX_session PREFIX_t;

typedef struct {
    int rank;
    int64_t extents[UPPER_MAX_RANK];
    size_t bytes;
} PREFIX_shape_t;

/* Creates a session. `threads` includes the caller's thread, and 0 means one for each core. Returns
   NULL if memory or threads run out, or if the CPU lacks the instructions that the code needs. */
PREFIX_t *PREFIX_create(int threads);

/* Checks the UPPER_DIMS sizes in `dims`, and gives the shapes that the UPPER_INPUTS inputs and the
   UPPER_OUTPUTS outputs then have. Either list may be NULL. Any thread may call it at any time. */
int PREFIX_shapes(const int64_t *dims, PREFIX_shape_t *inputs, PREFIX_shape_t *outputs);

/* Runs the model once, at the sizes in `dims`. The arrays must be row-major and aligned for their
   elements, and must not overlap. Concurrent calls on one session run one after another. The
   session keeps the working memory of its largest call. */
int PREFIX_run_sized(PREFIX_t *, const int64_t *dims, const void *const *inputs, void *const *outputs);

#if UPPER_DIMS == 0
/* The same, without sizes. It returns 0, 1 or 2. */
int PREFIX_run(PREFIX_t *, const void *const *inputs, void *const *outputs);
#endif

/* What a returned number means, in words. */
const char *PREFIX_status_text(int status);

void PREFIX_destroy(PREFIX_t *);

#ifdef __cplusplus
}
#endif

#endif
