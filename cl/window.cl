// The skeleton of a moving window, or with TOTALS of the totals of a row's blocks. See sweep.cl.
//
// A work-item has STEPS results. The order is defined on blocks of RUN elements, which may be fewer.
// `TERMS(step)` is the element `step` places from the work-item's first. `EARLIER(step)` is the
// same, but moved back over the gap that a long window skips.

#if TOTALS
#define HALO 0
#define SHIFT STEPS
#else
#define HALO MOST_REACH
#define SHIFT GAP
#endif

static inline Terms padded_at(ARRAYS, uint row, Index index)
{
    const Terms terms = terms_near(PASSED, row, index);
    return index < 0 ? padding() : terms;
}

#if TEAM > 1
#define EARLIER(step) earlier[SLOT(member * STEPS + HALO + (step))]
#else
#define EARLIER(step) padded_at(PASSED, row, own - SHIFT + (step))
#endif
#if !CARRIES
#define TERMS EARLIER
#elif TEAM > 1
#define TERMS(step) staged[SLOT(member * STEPS) + (step)]
#else
#define TERMS(step) terms_near(PASSED, row, own + (step))
#endif

GROUP_SIZE
kernel void window(KERNEL_PARAMETERS)
{
    FIND_LAYOUT
    const Index length = layout->length;
    const Share share = share_of(layout, (length + TURN - 1) / TURN);
    const uint row = share.row;
    const int member = TEAM > 1 ? get_local_id(0) : 0;
    const Index first = (Index)share.span * TURN, own = first + member * STEPS;
#if TEAM > 1
    local Terms earlier[SLOT(HALO + TURN)];
    EACH_STEP(i, STEPS + (HALO + TEAM - 1) / TEAM) {
        const int element = i * TEAM + member;
        if (i < STEPS || element < HALO + TURN)
            earlier[SLOT(element)] = padded_at(PASSED, row, first - SHIFT - HALO + element);
    }
#if CARRIES
    local Terms staged[SLOT(TURN)];
    EACH_STEP(i, STEPS)
        staged[SLOT(i * TEAM + member)] = terms_near(PASSED, row, first + (i * TEAM + member));
#endif
#if !TOTALS
    local Results finished[SLOT(TURN)];
#endif
    barrier(CLK_LOCAL_MEM_FENCE);
#else
    if (!share.exists)
        return;
#endif

#if TOTALS
    State total = empty();
    EACH_STEP(step, STEPS) total = add_terms(total, EARLIER(step));
    if (own < length)
        write_at(PASSED, row, own / STEPS, finish(PASSED, total));
#else
    const int reach = REACH;
    EACH_STEP(block, STEPS / RUN) {
        const int cut = block * RUN;
#if CARRIES
        State state = carried_at(PASSED, row, min(own, length - 1) / STEPS);
#else
        State state = empty();
#endif
        // These elements are in all of the block's windows.
        SEVERAL_AT_ONCE for (int step = cut - 1; step >= cut - reach + RUN - 1; step--)
            state = add_terms(state, EARLIER(step));
        State before[RUN];
        before[RUN - 1] = state;
        EACH_STEP(i, RUN - 1) {
            const int step = RUN - 2 - i;
            before[step] = state = add_terms(state, EARLIER(cut - reach + step));
        }

        state = empty();
        Results results[RUN];
        EACH_STEP(i, RUN) {
            state = add_terms(state, TERMS(cut + i));
            results[i] = finish(PASSED, merge(before[i], state));
        }
        // The stores come last, since the compiler may not move a load ahead of a store.
        EACH_STEP(i, RUN) {
#if TEAM > 1
            finished[SLOT(member * STEPS) + cut + i] = results[i];
#else
            if (own + cut + i < length)
                write_at(PASSED, row, own + cut + i, results[i]);
#endif
        }
    }
#if TEAM > 1
    barrier(CLK_LOCAL_MEM_FENCE);
    EACH_STEP(i, STEPS) {
        const int element = i * TEAM + member;
        if (first + element < length)
            write_at(PASSED, row, first + element, finished[SLOT(element)]);
    }
#endif
#endif
}
