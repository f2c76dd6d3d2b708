/* The types of the tables that describe the plan. */

#pragma GCC visibility push(hidden)

INCLUDE(PREFIX_weights, CONSTANTS, "PREFIX.weights");

/* Runs the work items from `begin` to before `end`. Non-zero means an index out of range. */
typedef KERNEL int32_t kernel_function(void *const *buffers, char *scratch, int64_t begin, int64_t end);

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

/* A kernel, and the slots of its numbers of work items and of the rounds that they come in. */
struct call {
    const void *code;
    int work, rounds;
};

/* One task's kernels, the slots that must not be negative if their indices are to fit, and the slot
   of the scratch memory that each thread needs. */
struct program {
    struct range calls, requirements;
    int scratch;
};

/* A buffer. `at` is the number of an input or an output, the slot of a byte offset into the arena,
   a byte offset into the weights, the first of some slots that are read as sizes, or the number of
   a cursor. */
struct place {
    enum { UNUSED, INPUT, OUTPUT, ARENA, WEIGHTS, VALUES, CURSOR } region;
    size_t at;
};

/* An open extent, and the value that a variant's schedule was chosen for. */
struct extent {
    int slot;
    int64_t sampled;
};

/* A program with its arguments. It is right for all sizes, and fastest near its extents.
   `arena` is the slot of the bytes that the arena needs if it runs. */
struct variant {
    int program;
    struct range places, extents;
    int handicap, arena;
};

/* A node of the graph. It runs the one of its variants that is nearest to the call. */
struct node {
    struct range variants;
};

/* An address that moves with each trip of a loop: over the slices of its first place, or between its
   two places. `bytes` is the slot of a slice's size. */
struct cursor {
    int number, bytes;
    enum { FORWARDS, BACKWARDS, ALTERNATING } motion;
    struct place places[2];
};

/* `trips` holds the most trips, the byte at `condition` ends the loop if it is zero before a trip,
   and `counter` gets the number of each trip. Each may be UNUSED. */
struct loop {
    struct place trips, condition, counter;
    struct range cursors, body;
};

/* A step of the plan. A loop's body and a branch's arms are ranges of other steps. A branch takes its
   first arm if the byte at `condition` is zero. */
struct step {
    enum { NODES, TRANSFER, LOOP, BRANCH } kind;
    union {
        struct range nodes;
        struct {
            struct place from, to;
            int bytes;
        } transfer;
        struct loop loop;
        struct {
            struct place condition;
            struct range arms[2];
        } branch;
    };
};
