/* Takes the plan's steps, as a Tunesmith session does. Only the caller's thread runs this code, and
   only while no kernel is running. */

static void *address_of(PREFIX_t *session, struct place place) {
    switch (place.region) {
    case INPUT: return (void *)session->inputs[place.at];
    case OUTPUT: return session->outputs[place.at];
    case ARENA: return session->arena + session->binding.values[place.at];
    case WEIGHTS: return weights + place.at;
    case VALUES: return session->binding.values + place.at;
    case CURSOR: return session->cursors[place.at];
    default: return session->arena;
    }
}

static void run_variant(PREFIX_t *session, const struct variant *variant) {
    struct range own = variant->places, kernels = programs[variant->program].calls;
    for (int at = own.first; at < own.end; at++) {
        session->arguments[at - own.first] = address_of(session, places[at]);
    }
    for (int at = kernels.first; at < kernels.end && !session->failed; at++) {
        session->code = calls[at].code;
        int64_t rounds = session->binding.values[calls[at].rounds];
        for (int64_t turn = 0; turn < rounds; turn++) {
            session->work = session->binding.values[calls[at].work] / rounds;
            session->first = turn * session->work;
            if (session->threads > 1 && session->work > 1) {
                deal(session);
            } else {
                run_items(session, 0, 0, session->work);
            }
        }
    }
}

static int is_set(PREFIX_t *session, struct place condition) {
    return *(const char *)address_of(session, condition) != 0;
}

static void move_cursor(PREFIX_t *session, const struct cursor *cursor, int64_t trip, int64_t trips) {
    int64_t slice = 0;
    if (cursor->motion == FORWARDS) slice = trip;
    if (cursor->motion == BACKWARDS && trip < trips) slice = trips - trip - 1;
    char *start = address_of(session, cursor->places[cursor->motion == ALTERNATING ? trip % 2 : 0]);
    session->cursors[cursor->number] = start + slice * session->binding.values[cursor->bytes];
}

static void run_steps(PREFIX_t *session, struct range range);

static void run_loop(PREFIX_t *session, const struct loop *loop) {
    int64_t trips = INT64_MAX;
    if (loop->trips.region != UNUSED) memcpy(&trips, address_of(session, loop->trips), sizeof trips);
    for (int64_t trip = 0; !session->failed; trip++) {
        /* The cursors move even if no trip follows, since the steps after the loop read them. */
        for (int at = loop->cursors.first; at < loop->cursors.end; at++) {
            move_cursor(session, &cursors[at], trip, trips);
        }
        if (trip >= trips || (loop->condition.region != UNUSED && !is_set(session, loop->condition))) return;
        if (loop->counter.region != UNUSED) memcpy(address_of(session, loop->counter), &trip, sizeof trip);
        run_steps(session, loop->body);
    }
}

static void run_steps(PREFIX_t *session, struct range range) {
    for (int at = range.first; at < range.end && !session->failed; at++) {
        const struct step *step = &steps[at];
        switch (step->kind) {
        case NODES:
            for (int node = step->nodes.first; node < step->nodes.end; node++) {
                run_variant(session, &variants[session->binding.chosen[node]]);
            }
            break;
        case TRANSFER: {
            size_t bytes = session->binding.values[step->transfer.bytes];
            void *from = address_of(session, step->transfer.from), *to = address_of(session, step->transfer.to);
            if (bytes > 0) memmove(to, from, bytes);
            break;
        }
        case LOOP: run_loop(session, &step->loop); break;
        case BRANCH: run_steps(session, step->branch.arms[is_set(session, step->branch.condition)]); break;
        }
    }
}
