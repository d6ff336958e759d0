// The kernel skeleton. A work-item computes PARTS vectors: a work-group apart, so that a GPU's
// accesses coalesce, or side by side where together they make up a block that is reduced. Where
// work-items can exchange values, neighbours share a block instead.

#ifdef CPU_DEVICE
// A masked AVX-512 load that reads no lane does not bring in its page, and takes a microcode assist
// for as long as the page is absent. A kernel that reads its constants only in that way runs at
// half speed, so every kernel also reads this constant with a plain load.
constant int beside_the_constants = 1;
#endif

kernel void map(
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
#ifdef CPU_DEVICE
    (void)*(constant volatile int *)&beside_the_constants;
#endif
    uint position[PARTS];
    int count[PARTS];
    bool whole = true;
    EACH(part, PARTS) {
#if SIDE_BY_SIDE
        const uint vector = (uint)get_global_id(0) * PARTS + part;
#else
        const uint first = (uint)get_group_id(0) * PARTS + part;
        const uint vector = first * (uint)get_local_size(0) + (uint)get_local_id(0);
#endif
#ifdef TILE_ROWS
        position[part] = position_in_tiles(layout, vector);
#else
        position[part] = vector * WIDTH;
#endif
#ifdef STREAMED_START
        // A streamed store must be aligned to its size, so the first vector is cut short.
        const uint skipped = (size_t)(STREAMED_START) / STREAMED_SIZE % WIDTH;
        position[part] -= vector ? skipped : 0;
        count[part] = min(lanes_at(layout, position[part]), (int)(WIDTH - (vector ? 0 : skipped)));
#else
        count[part] = lanes_at(layout, position[part]);
#endif
        whole &= count[part] == WIDTH;
#if CROSSES_ROWS  // A vector that runs on into the next row is moved lane by lane.
        whole &= within_a_row(layout, position[part]);
#endif
    }

    // All loads come first, so that they are in flight together, and so that `out` may be an input.
    $declarations
    if (whole) {
        $whole_loads
    } else {
#if !EXCHANGES && !defined(TILE_ROWS)  // in tiles, a later part may lie before the first
        if (position[0] >= layout->positions)
            return;
#endif
        $partial_loads
    }

    $body

    if (whole) {
        $whole_stores
    } else {
        $partial_stores
    }
}
