// What the skeletons of scans and moving windows share. `fastops/_ir/sweeps.py` defines their order.
//
// A position counts rows, and an `Index` runs along a row. A work-item takes STEPS elements that
// follow each other. Where rows lie side by side (ACROSS), neighbouring teams take neighbouring
// rows. Where a long row lies in order, a TEAM moves it through local memory, so that neighbouring
// work-items still touch neighbouring addresses.

#define STEPS 16
#define TURN (TEAM * STEPS)
// A gap after each work-item's elements spreads them over the banks of local memory.
#define SLOT(element) ((uint)(element) + (uint)(element) / STEPS)

// A GPU keeps an array in registers only if every loop over it is unrolled.
#if UNROLLED
#define EACH_STEP EACH
#define SEVERAL_AT_ONCE _Pragma("unroll 8")  // so that their loads overlap
#else
#define EACH_STEP(i, n) _Pragma("nounroll") for (int i = 0; i < (n); i++)
#define SEVERAL_AT_ONCE
#endif

#define ARRAYS LAYOUT_SPACE const Layout *layout, $parameters
#define PASSED layout, $arguments
#if LAYOUT_BY_VALUE
#define KERNEL_PARAMETERS const Layout layout_value, $parameters
#define FIND_LAYOUT const Layout *layout = &layout_value;
#else
#define KERNEL_PARAMETERS global const Layout *layout, $parameters
#define FIND_LAYOUT
#endif

#if TEAM > 1
#define GROUP_SIZE __attribute__((reqd_work_group_size(TEAM, 1, 1)))
#else
#define GROUP_SIZE
#endif

// The structs `State`, `Terms` and `Results`, and a function for each part of the sweep.
$functions

// The row that a team works on, and which of that row's `spans`. A spare work-item gets none.
typedef struct {
    uint row;
    uint span;
    int exists;
} Share;

static inline Share share_of(LAYOUT_SPACE const Layout *layout, uint spans)
{
    const uint team = TEAM > 1 ? get_group_id(0) : get_global_id(0), rows = layout->positions;
    const uint row = ACROSS ? team % rows : team / spans, span = ACROSS ? team / rows : team % spans;
    const Share share = {row, span, row < rows && span < spans};
    return share;
}

// An index past either end reads the nearest element, so that no load waits for a branch.
static inline Terms terms_near(ARRAYS, uint row, Index index)
{
    return terms_at(PASSED, row, clamp(index, (Index)0, (Index)layout->length - 1));
}

$kernel
