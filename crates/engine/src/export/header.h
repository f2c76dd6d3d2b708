/* Written by `tunesmith export`. Link with -lPREFIX -lpthread -lm. */
#ifndef UPPER_H
#define UPPER_H

#ifdef __cplusplus
extern "C" {
#endif

PORTS
typedef struct PREFIX_session PREFIX_t;

/* Creates a session. `threads` includes the caller's thread, and 0 means one for each core. Returns
   NULL if memory or threads run out, or if the CPU lacks the instructions that the code needs. */
PREFIX_t *PREFIX_create(int threads);

/* Runs the model once. The arrays must be row-major and aligned for their elements, and must not
   overlap. Concurrent calls on one session run one after another. Returns 0 on success, 1 if the
   pointer to a non-empty array is null, and 2 if an index read from a tensor is out of range. */
int PREFIX_run(PREFIX_t *, const void *const *inputs, void *const *outputs);

void PREFIX_destroy(PREFIX_t *);

#ifdef __cplusplus
}
#endif

#endif
