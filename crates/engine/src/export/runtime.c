/* A session's memory and its thread pool. Each call's work items are split into one share for
   each thread. A thread takes its own share in shrinking chunks, and then steals from the others,
   so a call never has to wait for a sleeping thread to wake. */

enum { SPIN_NANOSECONDS = 2000000, FINEST_CHUNK = 16, MAX_THREADS = 4096 };
enum { WORTH_HUGE_PAGES = 128 << 10 };

typedef struct {
    _Alignas(128) _Atomic int64_t left;
    _Atomic int64_t grain;
    struct PREFIX_session *session;
    pthread_t thread;
    char *scratch;
} share_t;

struct PREFIX_session {
    int threads, started, spins;
    char *arena;
    size_t bytes;
    /* The sizes of the latest run, and the plan at those sizes. */
    int is_bound;
    int64_t dims[UPPER_DIMS + 1];
    struct binding binding;
    /* The current run's arrays, its current call, and where its cursors point. */
    const void *const *inputs;
    void *const *outputs;
    const void *code;
    /* The current round's first work item, and its number of them. */
    int64_t first, work;
    void *arguments[MAX_ARGUMENTS];
    char *cursors[CURSORS + 1];
    pthread_mutex_t turn, lock;
    pthread_cond_t bell;
    _Atomic int sleepers, closed, failed, callers_cpu;
    _Alignas(128) _Atomic int64_t steps;
    _Alignas(128) _Atomic int64_t pending;
    share_t shares[];
};

/* All sessions read one copy of the weights, which lies in huge pages where the system has them. */
static pthread_mutex_t weights_lock = PTHREAD_MUTEX_INITIALIZER;
static char *weights;
static int weights_users;

static size_t mapped_size(size_t bytes) {
    size_t unit = bytes < WORTH_HUGE_PAGES ? PAGE : HUGE_PAGE;
    return (bytes / unit + 1) * unit;
}

static char *allocate(size_t bytes) {
    char *start = map_pages(mapped_size(bytes));
    return start ? memset(start, 0, bytes) : 0;
}

static int share_weights(void) {
    pthread_mutex_lock(&weights_lock);
    if (!weights && (weights = allocate(WEIGHT_BYTES))) memcpy(weights, PREFIX_weights, WEIGHT_BYTES);
    int has_them = weights != 0;
    weights_users += has_them;
    pthread_mutex_unlock(&weights_lock);
    return has_them;
}

static void leave_weights(void) {
    pthread_mutex_lock(&weights_lock);
    if (--weights_users == 0) {
        unmap_pages(weights, mapped_size(WEIGHT_BYTES));
        weights = 0;
    }
    pthread_mutex_unlock(&weights_lock);
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

/* Wakes all sleeping threads. */
static void ring(PREFIX_t *session) {
    if (session->sleepers == 0) return;
    pthread_mutex_lock(&session->lock);
    pthread_cond_broadcast(&session->bell);
    pthread_mutex_unlock(&session->lock);
}

/* Whether a wait is over. A helper passes its last step, and waits for a later one or for the
   session to close. The caller passes -1, and waits for the current step's work to finish. */
static int is_over(PREFIX_t *session, int64_t step) {
    return step < 0 ? session->pending == 0 : session->steps != step || session->closed;
}

static void wait_until_over(PREFIX_t *session, int64_t step) {
    for (int64_t start = 0, now = 0; session->spins && now - start < SPIN_NANOSECONDS;) {
        for (int spin = 0; spin < 64; spin++) {
            if (is_over(session, step)) return;
#if defined(__x86_64__)
            __builtin_ia32_pause();
#elif defined(__aarch64__)
            __asm__ volatile("isb");
#endif
        }
        now = nanoseconds();
        start = start ? start : now;
    }
    pthread_mutex_lock(&session->lock);
    session->sleepers++;
    while (!is_over(session, step)) pthread_cond_wait(&session->bell, &session->lock);
    session->sleepers--;
    pthread_mutex_unlock(&session->lock);
}

static int64_t share_start(const PREFIX_t *session, int thread) {
    int64_t work = session->work, rest = work % session->threads;
    return thread * (work / session->threads) + (thread < rest ? thread : rest);
}

static void run_items(PREFIX_t *session, int thread, int64_t begin, int64_t end) {
    kernel_function *kernel = (kernel_function *)session->code;
    char *scratch = session->shares[thread].scratch;
    if (kernel(session->arguments, scratch, session->first + begin, session->first + end)) session->failed = 1;
}

/* Runs chunks until none is left. A thread reads the current call only while it holds a chunk, and
   the call cannot change while any chunk is unfinished. */
static void take_part(PREFIX_t *session, int thread, int64_t step) {
    for (int turn = 0; turn < session->threads; turn++) {
        int owner = (thread + turn) % session->threads;
        share_t *share = &session->shares[owner];
        for (int64_t left; session->steps == step && (left = share->left) > 0;) {
            int64_t rest = left - share->grain < left / 2 ? left - share->grain : left / 2;
            rest = rest > 0 ? rest : 0;
            if (!atomic_compare_exchange_weak(&share->left, &left, rest)) continue;
            int64_t end = share_start(session, owner + 1);
            run_items(session, thread, end - left, end - rest);
            if (atomic_fetch_sub(&session->pending, left - rest) == left - rest) {
                ring(session);
                return;
            }
        }
    }
}

/* A new thread may start on its creator's CPU, and Linux is slow to move one that never sleeps. So
   a helper that finds itself on the caller's CPU moves off it, and then restores its affinity. */
static void leave_callers_cpu(PREFIX_t *session) {
#ifdef CPU_COUNT
    cpu_set_t allowed;
    int cpu = sched_getcpu();
    if (!session->spins || cpu < 0 || cpu != session->callers_cpu) return;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    cpu_set_t others = allowed;
    CPU_CLR(cpu, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0) sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

static void *serve(void *own) {
    PREFIX_t *session = ((share_t *)own)->session;
    while (!session->closed) {
        int64_t step = session->steps;
        leave_callers_cpu(session);
        take_part(session, (int)((share_t *)own - session->shares), step);
        wait_until_over(session, step);
    }
    return 0;
}

/* Splits the current call among the threads, works on it, and waits until it is done. */
static void deal(PREFIX_t *session) {
    session->pending = session->work;
    for (int owner = 0; owner < session->threads; owner++) {
        int64_t items = share_start(session, owner + 1) - share_start(session, owner);
        session->shares[owner].grain = items > 0 ? (items - 1) / FINEST_CHUNK + 1 : 1;
        session->shares[owner].left = items;
    }
    int64_t step = ++session->steps;
    ring(session);
    take_part(session, 0, step);
    wait_until_over(session, -1);
}
