/* Written by `tunesmith export`. Link with -lPREFIX -lpthread -lm. */
#ifndef UPPER_H
#define UPPER_H

#ifdef __cplusplus
extern "C" {
#endif

PORTS
typedef struct PREFIX_session PREFIX_t;

/* `threads` counts the caller's; 0 means one for each core. NULL if memory, threads or the CPU's
   features fall short. */
PREFIX_t *PREFIX_create(int threads);

/* The arrays are row-major, aligned for their elements, and apart from each other. Calls on one
   handle take turns. Gives 0 on success, 1 for a null pointer to an array with elements, and 2 if
   an index that was read from a tensor is out of range. */
int PREFIX_run(PREFIX_t *, const void *const *inputs, void *const *outputs);

void PREFIX_destroy(PREFIX_t *);

#ifdef __cplusplus
}
#endif

#endif
