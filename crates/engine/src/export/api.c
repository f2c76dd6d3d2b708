/* Defines the functions of the header. */

/* Binds the session to these sizes unless it is already, and gives it the memory that they need. */
static int prepare(PREFIX_t *session, const int64_t *dims) {
    int is_same = session->is_bound && (dims || UPPER_DIMS == 0);
    for (int at = 0; is_same && at < UPPER_DIMS; at++) is_same = dims[at] == session->dims[at];
    if (is_same) return UPPER_OK;
    session->is_bound = 0;
    int status = bind_plan(&session->binding, dims);
    if (status) return status;

    const int64_t *values = session->binding.values;
    int64_t arena = values[ARENA_SLOT], scratch = 0;
    for (int at = 0; at < NODE_COUNT; at++) {
        const struct variant *variant = &variants[session->binding.chosen[at]];
        int64_t own = values[programs[variant->program].scratch];
        scratch = own > scratch ? (own + PAGE - 1) / PAGE * PAGE : scratch;
        arena = values[variant->arena] > arena ? values[variant->arena] : arena;
    }
    arena = (arena + PAGE - 1) / PAGE * PAGE;
    uint64_t bytes = arena + session->threads * scratch;
    if (!session->arena || bytes > mapped_size(session->bytes)) {
        if (!may_fit(bytes)) return UPPER_OUT_OF_MEMORY;
        if (session->arena) unmap_pages(session->arena, mapped_size(session->bytes));
        session->arena = allocate(session->bytes = bytes);
        if (!session->arena) return UPPER_OUT_OF_MEMORY;
    }
    for (int thread = 0; thread < session->threads; thread++) {
        session->shares[thread].scratch = session->arena + arena + thread * scratch;
    }
    for (int at = 0; at < UPPER_DIMS; at++) session->dims[at] = dims[at];
    session->is_bound = 1;
    return UPPER_OK;
}

/* Whether every input and output that has elements has an array. */
static int has_arrays(const PREFIX_t *session) {
    if ((!session->inputs && UPPER_INPUTS > 0) || !session->outputs) return 0;
    for (int at = 0; at < UPPER_INPUTS + UPPER_OUTPUTS; at++) {
        const void *array = at < UPPER_INPUTS ? session->inputs[at] : session->outputs[at - UPPER_INPUTS];
        if (!array && session->binding.values[ports[at].bytes] > 0) return 0;
    }
    return 1;
}

static PREFIX_shape_t shape_of(struct port port, const int64_t *values) {
    PREFIX_shape_t shape = {port.shape.end - port.shape.first, {0}, values[port.bytes]};
    for (int axis = 0; axis < shape.rank; axis++) shape.extents[axis] = values[port.shape.first + axis];
    return shape;
}

static size_t session_size(int threads) { return sizeof(PREFIX_t) + threads * sizeof(share_t); }

#pragma GCC visibility pop

PREFIX_t *PREFIX_create(int threads) {
    int cores = usable_cores();
    threads = threads == 0 ? cores : threads;
    if (threads < 1 || threads > MAX_THREADS || !(CPU_IS_FIT)) return 0;
    PREFIX_t *session = (PREFIX_t *)map_pages(session_size(threads));
    if (!session || !share_weights()) {
        if (session) unmap_pages(session, session_size(threads));
        return 0;
    }
    session->threads = threads;
    session->started = 1;
    session->spins = threads <= cores;
    pthread_mutex_init(&session->turn, 0);
    pthread_mutex_init(&session->lock, 0);
    pthread_cond_init(&session->bell, 0);
    /* With fixed shapes the memory is taken now, so that no run can fail for want of it. */
    int is_ready = UPPER_DIMS > 0 || prepare(session, 0) == UPPER_OK;
    for (; is_ready && session->started < threads; session->started++) {
        share_t *share = &session->shares[session->started];
        share->session = session;
        if (pthread_create(&share->thread, 0, serve, share)) break;
    }
    if (is_ready && session->started == threads) return session;
    PREFIX_destroy(session);
    return 0;
}

int PREFIX_shapes(const int64_t *dims, PREFIX_shape_t *inputs, PREFIX_shape_t *outputs) {
    struct binding *binding = malloc(sizeof *binding);
    int status = binding ? bind_plan(binding, dims) : UPPER_OUT_OF_MEMORY;
    for (int at = 0; !status && inputs && at < UPPER_INPUTS; at++) {
        inputs[at] = shape_of(ports[at], binding->values);
    }
    for (int at = 0; !status && outputs && at < UPPER_OUTPUTS; at++) {
        outputs[at] = shape_of(ports[UPPER_INPUTS + at], binding->values);
    }
    free(binding);
    return status;
}

int PREFIX_run_sized(PREFIX_t *session, const int64_t *dims, const void *const *inputs, void *const *outputs) {
    if (!session) return UPPER_NULL_POINTER;
    pthread_mutex_lock(&session->turn);
    session->inputs = inputs;
    session->outputs = outputs;
    int status = prepare(session, dims);
    if (!status && !has_arrays(session)) status = UPPER_NULL_POINTER;
    if (!status) {
        session->failed = 0;
#ifdef CPU_COUNT
        session->callers_cpu = sched_getcpu();
#endif
        run_steps(session, main_steps);
        if (session->failed) status = UPPER_INDEX_OUT_OF_RANGE;
    }
    pthread_mutex_unlock(&session->turn);
    return status;
}

#if UPPER_DIMS == 0
int PREFIX_run(PREFIX_t *session, const void *const *inputs, void *const *outputs) {
    return PREFIX_run_sized(session, 0, inputs, outputs);
}
#endif

const char *PREFIX_status_text(int status) {
    switch (status) {
    case UPPER_OK: return "success";
    case UPPER_NULL_POINTER: return "a pointer is null";
    case UPPER_INDEX_OUT_OF_RANGE: return "an index in the inputs is out of range";
    case UPPER_SIZE_OUT_OF_RANGE: return "a size is outside the range that the header states";
    case UPPER_CONDITION_FAILED: return "the sizes fail a condition that the header states";
    case UPPER_TOO_LARGE: return "the sizes make a tensor too large for the kernels";
    case UPPER_OUT_OF_MEMORY: return "out of memory";
    default: return "no such status";
    }
}

void PREFIX_destroy(PREFIX_t *session) {
    if (!session) return;
    session->closed = 1;
    ring(session);
    for (int thread = 1; thread < session->started; thread++) pthread_join(session->shares[thread].thread, 0);
    pthread_cond_destroy(&session->bell);
    pthread_mutex_destroy(&session->lock);
    pthread_mutex_destroy(&session->turn);
    if (session->arena) unmap_pages(session->arena, mapped_size(session->bytes));
    unmap_pages(session, session_size(session->threads));
    leave_weights();
}
