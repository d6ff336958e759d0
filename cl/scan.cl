// The skeleton of a scan. With TOTALS, it writes only the total of each run of a row. See sweep.cl.
//
// A team handles its run TURN elements at a time. Each element merges the totals of the subtrees
// before it, nearest first: its own work-item's, its team's, earlier turns', and earlier runs'.

// Where the order does not matter, the totals are merged first, and the elements take them once.
#if ORDERED
#define TAKE(total) { const State taken = total; EACH_STEP(i, STEPS) x[i] = merge(taken, x[i]); }
#else
#define TAKE(total) { gathered = merge(total, gathered); }
#endif

static inline State state_at(ARRAYS, uint row, Index index)
{
    const State state = terms_near(PASSED, row, index);
    return TOTALS && index >= (Index)layout->length ? empty() : state;
}

GROUP_SIZE
kernel void scan(KERNEL_PARAMETERS)
{
    FIND_LAYOUT
    const Index length = layout->length, run = RUN ? RUN : length;
    const Share share = share_of(layout, RUN ? (length + run - 1) / run : 1);
    const uint row = share.row;
    const int member = TEAM > 1 ? get_local_id(0) : 0;
    const Index start = (Index)share.span * run, stop = min(start + run, length);
#if TEAM > 1
    local State staged[SLOT(TURN)], tree[TEAM];
#if !TOTALS
    local Results finished[SLOT(TURN)];
#endif
#else
    if (!share.exists)
        return;
#endif

    // The totals of earlier turns' subtrees, the largest first. Unless ORDERED, there is only one.
    State stack[ORDERED ? LEVELS : 1];
    int depth = !ORDERED;
    stack[0] = empty();
#if CARRIES && !ORDERED
    for (uint runs = share.span; runs; runs &= runs - 1)
        stack[0] = merge(carried_at(PASSED, row, runs - 1), stack[0]);
#endif

    uint turn = 0;
    for (Index first = start; first < stop; first += TURN, turn++) {
        State x[STEPS];
#if TEAM > 1
        EACH_STEP(i, STEPS)
            staged[SLOT(i * TEAM + member)] = state_at(PASSED, row, first + (i * TEAM + member));
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_STEP(i, STEPS) x[i] = staged[SLOT(member * STEPS) + i];
#else
        EACH_STEP(i, STEPS) x[i] = state_at(PASSED, row, first + i);
#endif
        EACH_STEP(bit, 4) EACH_STEP(i, STEPS) {
            if (i >> bit & 1)
                x[i] = merge(x[(i >> bit << bit) - 1], x[i]);
        }

        State total = x[STEPS - 1], gathered = empty();
#if TEAM > 1
        // A Fenwick tree of the work-items' totals. Its last entry is the turn's.
        tree[member] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_STEP(bit, TEAM_BITS) {
            if ((member + 1) % (2 << bit) == 0)
                tree[member] = total = merge(tree[member - (1 << bit)], total);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        total = tree[TEAM - 1];
#endif

#if !TOTALS
#if TEAM > 1
        for (uint members = member; members; members &= members - 1)
            TAKE(tree[members - 1])
#endif
        for (int level = depth - 1; level >= 0; level--)
            TAKE(stack[ORDERED ? level : 0])
#if CARRIES && ORDERED
        for (uint runs = share.span; runs; runs &= runs - 1)
            TAKE(carried_at(PASSED, row, runs - 1))
#endif
#if !ORDERED
        EACH_STEP(i, STEPS) x[i] = merge(gathered, x[i]);
#endif
#if TEAM > 1
        EACH_STEP(i, STEPS) finished[SLOT(member * STEPS) + i] = finish(PASSED, x[i]);
        barrier(CLK_LOCAL_MEM_FENCE);
        EACH_STEP(i, STEPS) {
            const int element = i * TEAM + member;
            if (first + element < stop)
                write_at(PASSED, row, first + element, finished[SLOT(element)]);
        }
#else
        EACH_STEP(i, STEPS) {
            if (first + i < stop)
                write_at(PASSED, row, first + i, finish(PASSED, x[i]));
        }
#endif
#endif

#if ORDERED
        // As in a binary counter, each trailing one in the turn's number completes a subtree.
        const int last = first + TURN >= stop;
        for (uint number = turn; depth && (last || number & 1); number >>= 1)
            total = merge(stack[--depth], total);
        stack[depth++] = total;
#else
        stack[0] = merge(stack[0], total);
#endif
    }
#if TOTALS
    if (member == 0)
        write_at(PASSED, row, share.span, finish(PASSED, stack[0]));
#endif
}
