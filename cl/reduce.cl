// The skeleton of a kernel that reduces. A position counts rows, and an index runs along a row.
//
// A vector lies along a row, or ACROSS rows that lie side by side. A TEAM of work-items shares a
// row. Each pass takes the row in turns of TURN elements. IN_RUNS, each warp of the team, or across
// rows each member, has a run of turns of its own, so that the team meets only at the end of a pass.
// If one turn is enough, the row is HELD in registers, and read once.
//
// A float sum is a balanced tree over the row, padded with zeros. So a vector, a warp's vectors, a
// warp's parts and a turn must each be a subtree: an aligned run of a power of two elements. Only a
// team that holds its row, and so has one turn, may have another number of warps.

#define TURN (ACROSS ? PARTS : (IN_RUNS ? WARP : TEAM) * PARTS * WIDTH)
#define TEAMS (LOCAL / TEAM)
#define WARPS (TEAM / WARP)  // TREE_WARPS is this number, rounded up to a power of two.

#define OP_add(a, b) ((a) + (b))
#define OP_max(a, b) max(a, b)

// A turn's sum waits for its sibling, at its level of the tree: as in a binary counter, each trailing
// one in the turn's number is a carry. The last turn takes all that is left. A GPU keeps the levels
// in registers only if the loop is unrolled.
#if LEVELS < 32 && !defined(CPU_DEVICE)
#define EACH_LEVEL EACH(level, LEVELS)
#else
#define EACH_LEVEL for (int level = 0; level < LEVELS; level++)
#endif
#define PUSH(levels, x) EACH_LEVEL { \
    if (turn >> level & 1) { \
        x = levels[level] + x; \
    } else if (turn + 1 < turns) { \
        levels[level] = x; \
        break; \
    } else if (!(turn >> level)) { \
        break; \
    } }

// `x / d`, with one real division for all the lanes. The correctly rounded reciprocal and one
// correction give the correctly rounded quotient (Markstein), unless something under- or overflows.
static inline V(float) divide_all(V(float) x, float d)
{
    const LANES(float, WIDTH) in = {x};
    // Doubling a number's bits drops its sign. Subtracting one wraps zeros to the top, so that only
    // other small numbers take the slow path. Zeros are common, and they also pad a row.
    const uint zero_passes = d > 0;  // A negative divisor would give a zero the wrong sign below.
    uint least = UINT_MAX;
    float most = 0;
    EACH(i, WIDTH) {
        least = min(least, 2 * as_uint(in.lane[i]) - zero_passes);
        most = fmax(most, fabs(in.lane[i]));
    }
    const bool moderate = fabs(d) >= 0x1p-40f && fabs(d) <= 0x1p40f;
    if (moderate && least >= 2 * as_uint(0x1p-60f) && most <= 0x1p60f) {
        const V(float) inverse = 1.0f / d, guess = x * inverse;
        return fma(-fma(guess, (V(float))d, -x), inverse, guess);
    }
    return x / d;
}

// NVIDIA's compiler would otherwise run a short branch's instructions for every vector.
#if WARP > 1
#define KEEP_BRANCH asm volatile("");
#else
#define KEEP_BRANCH
#endif

// Sets the lanes of `x` from `count` on to zero.
#define PAD(T, x, count) if ((count) < WIDTH) { \
    KEEP_BRANCH \
    LANES(T, WIDTH) lanes = {x}; \
    EACH_LANE(i, WIDTH) lanes.lane[i] = i < (count) ? lanes.lane[i] : 0; \
    x = lanes.all; }

// The total of `n` neighbouring work-items of a warp, in each of them. `Bits` is as wide as `T`.
#if WARP > 1
#define WARP_TOTAL(T, Bits, op, x, n) \
    _Pragma("unroll") for (int bit = 1; bit < (n); bit *= 2) { \
        const T other = as_##T(exchange_##Bits(as_##Bits(x), bit)); \
        x = op(x, other); }
#else
#define WARP_TOTAL(T, Bits, op, x, n)
#endif

// The total of a team's warps. Totals use two buffers in turn, so that a total need not wait for
// the readers of the previous one.
#if WARPS == 1
#define TEAM_TOTAL(T, Bits, op, x)
#elif ACROSS  // T is then a vector, and the second barrier frees the one buffer.
#define SLOT(i) slots[(i) * TEAMS + item % TEAMS]
// The total of the slots from `i` on that are `step` apart.
#define TREE_2(op, i, step) op(SLOT(i), SLOT(i + step))
#define TREE_4(op, i, step) op(TREE_2(op, i, step), TREE_2(op, i + 2 * step, step))
#define TREE_8(op, i, step) op(TREE_4(op, i, step), TREE_4(op, i + 4 * step, step))
#define TREE_16(op, i, step) op(TREE_8(op, i, step), TREE_8(op, i + 8 * step, step))
// A larger team first leaves the total of every 16 members in the slot of the first of them.
#define TREE_32(op, i, step) TREE_2(op, i, 16)
#define TREE_64(op, i, step) TREE_4(op, i, 16)
#define TREE_128(op, i, step) TREE_8(op, i, 16)
#define TREE_256(op, i, step) TREE_16(op, i, 16)
#define TEAM_TOTAL(T, Bits, op, x) { \
    local T *slots = (local T *)shared; \
    slots[item] = x; \
    barrier(CLK_LOCAL_MEM_FENCE); \
    if (TEAM > 16) { \
        if (member % 16 == 0) slots[item] = TREE_16(op, member, 1); \
        barrier(CLK_LOCAL_MEM_FENCE); \
    } \
    x = JOIN(TREE_, TEAM)(op, 0, 1); \
    barrier(CLK_LOCAL_MEM_FENCE); }
#elif WARP > 1
#define TEAM_TOTAL(T, Bits, op, x) { \
    local ulong *slots = shared[side ^= 1] + (item - member) / WARP; \
    if (member % WARP == 0) slots[member / WARP] = as_##Bits(x); \
    barrier(CLK_LOCAL_MEM_FENCE); \
    x = member % TREE_WARPS < WARPS ? as_##T((Bits)slots[member % TREE_WARPS]) : 0; \
    WARP_TOTAL(T, Bits, op, x, TREE_WARPS) }
#else
#define TEAM_TOTAL(T, Bits, op, x) { \
    local ulong *slots = shared[side ^= 1] + (item - member); \
    for (uint bit = 1; bit < 2 * TEAM; bit *= 2) { \
        if (member % bit == 0) { \
            if (bit > 1) x = op(x, as_##T((Bits)slots[member + bit / 2])); \
            slots[member] = as_##Bits(x); \
        } \
        barrier(CLK_LOCAL_MEM_FENCE); \
    } \
    x = as_##T((Bits)slots[0]); }
#endif

// Where each part of this turn lies, and how many of its lanes are elements. A part with no
// elements lies at the row's start, where it can be loaded without a test that would delay other
// loads.
#if ACROSS
#define FIND_PARTS EACH(part, PARTS) { \
    index[part] = first_index + turn * TURN + part; \
    count[part] = index[part] < length ? rows : 0; \
    index[part] = count[part] || PADDED ? index[part] : 0; }
#else
#define FIND_PARTS EACH(part, PARTS) { \
    index[part] = turn * TURN + first_index + part * WARP * WIDTH; \
    count[part] = rows ? clamp(length - index[part], 0, WIDTH) : 0; \
    index[part] = count[part] || PADDED ? index[part] : 0; }
#endif

#if TEAM > 1
__attribute__((reqd_work_group_size(LOCAL, 1, 1)))
#endif
kernel void reduce(
#if LAYOUT_BY_VALUE
    const Layout layout_value,
#else
    global const Layout *layout,
#endif
    $parameters)
{
#if LAYOUT_BY_VALUE
    const Layout *layout = &layout_value;
#endif
#if ACROSS && TEAM > 1
    const uint item = get_local_id(0);
    const int member = item / TEAMS;
    const uint wanted = ((uint)get_group_id(0) * TEAMS + item % TEAMS) * WIDTH;
    const int rows = lanes_at(layout, wanted);
    const uint position = rows ? wanted : 0;  // A team without rows still takes part in barriers.
    local V(WIDEST_TOTAL) shared[LOCAL];
#elif ACROSS
    const int member = 0;
    const uint position = (uint)get_global_id(0) * WIDTH;
    const int rows = lanes_at(layout, position);
    if (!rows)
        return;
#else
    const uint item = get_local_id(0), member = item % TEAM;
    const uint team = (uint)get_group_id(0) * ((uint)get_local_size(0) / TEAM) + item / TEAM;
    // A team without a row still takes part in its group's barriers and its warp's exchanges.
    const int rows = team < layout->positions;
    const uint position = rows ? team : 0;
#if WARPS > 1
    local ulong shared[2][LOCAL / WARP];
    int side = 0;
#endif
#endif
#ifdef SHORT_ROWS
    const int length = position < layout->first_short ? layout->length : layout->short_length;
#else
    const int length = layout->length;
#endif
    // A turn is one pass of the loop below, over TURN elements of a row. All teams of a work-group
    // must reach its barriers, so a team with a short row takes as many turns as the others.
    const int all_turns = ((int)layout->length + TURN - 1) / TURN;
#if IN_RUNS && TEAM > 1 && !HELD
    // Each run is a subtree, so it has a power of two turns, unless the row ends within it.
    const int run = 1 << (32 - clz((all_turns - 1) / WARPS)), first_turn = member / WARP * run;
    const int turns = clamp((length + TURN - 1) / TURN - first_turn, 0, run);
#else
    const int turns = HELD ? 1 : all_turns, first_turn = member / WARP;
#endif
#if IN_RUNS
    const int first_index = first_turn * TURN + member % WARP * WIDTH;
#else
    const int first_index = (member / WARP * PARTS * WARP + member % WARP) * WIDTH;
#endif
    int index[PARTS], count[PARTS];

    $phases
}
