/* Binds the plan to a call's sizes: checks them, computes every other size from them, and chooses
   each node's variant. It decides as a Tunesmith session does, so both give the same bits. */

struct binding {
    int64_t values[SLOTS + 1];
    /* For each node, a position in `variants`. */
    int chosen[NODE_COUNT + 1];
};

/* Computes a range of slots. Every value stays within `limit`, so no sum can overflow. */
static int evaluate(struct range slots, const int64_t *dims, int64_t *values) {
    const int64_t limit = PTRDIFF_MAX < SIZE_LIMIT ? PTRDIFF_MAX : SIZE_LIMIT;
    for (int slot = slots.first; slot < slots.end; slot++) {
        struct operation operation = operations[slot];
        int64_t a = operation.a, b = operation.b, value = 0;
        if (operation.kind != NUMBER && operation.kind != DIM) a = values[a], b = values[b];
        switch (operation.kind) {
        case NUMBER:
        case COPY: value = a; break;
        case DIM: value = dims[a]; break;
        case SUM: value = a + b; break;
        case PRODUCT:
            if (__builtin_mul_overflow(a, b, &value)) return UPPER_TOO_LARGE;
            break;
        case QUOTIENT:
            if (b <= 0) return UPPER_CONDITION_FAILED;
            value = a / b - (a % b < 0);
            break;
        case SMALLER: value = a < b ? a : b; break;
        case LARGER: value = a > b ? a : b; break;
        }
        if (value < -limit || value > limit) return UPPER_TOO_LARGE;
        values[slot] = value;
    }
    return UPPER_OK;
}

static int guard_holds(struct guard guard, const int64_t *values) {
    int64_t value = values[guard.slot];
    return guard.relation == ZERO ? value == 0 : guard.relation == NON_ZERO ? value != 0 : value >= 0;
}

/* The product of the ratios between a call's extents and the variant's, times its handicap. */
static double sample_distance(const struct variant *variant, const int64_t *values) {
    double product = 1;
    for (int at = variant->extents.first; at < variant->extents.end; at++) {
        int64_t actual = values[extents[at].slot], sampled = extents[at].sampled;
        int64_t larger = actual > sampled ? actual : sampled, smaller = actual + sampled - larger;
        product *= (double)larger / (double)(smaller > 1 ? smaller : 1);
    }
    return product * variant->handicap;
}

/* The first of the nearest. */
static int nearest_variant(struct range among, const int64_t *values) {
    int best = among.first;
    for (int at = best + 1; at < among.end; at++) {
        if (sample_distance(&variants[at], values) < sample_distance(&variants[best], values)) best = at;
    }
    return best;
}

static int bind_plan(struct binding *binding, const int64_t *dims) {
    int64_t *values = binding->values;
    if (UPPER_DIMS > 0 && !dims) return UPPER_NULL_POINTER;
    for (int at = 0; at < UPPER_DIMS; at++) {
        if (dims[at] < limits[at].least || dims[at] > limits[at].most) return UPPER_SIZE_OUT_OF_RANGE;
    }
    /* The plan's own sizes mean nothing unless the guards hold, so they come after them. */
    int status = evaluate((struct range){0, GUARD_SLOTS}, dims, values);
    for (int at = 0; !status && at < GUARDS; at++) {
        if (!guard_holds(guards[at], values)) status = UPPER_CONDITION_FAILED;
    }
    if (!status) status = evaluate((struct range){GUARD_SLOTS, SLOTS}, dims, values);
    for (int at = 0; !status && at < NODE_COUNT; at++) {
        binding->chosen[at] = nearest_variant(nodes[at].variants, values);
        struct range required = programs[variants[binding->chosen[at]].program].requirements;
        for (int slot = required.first; slot < required.end; slot++) {
            if (values[slot] < 0) status = UPPER_TOO_LARGE;
        }
    }
    return status;
}
