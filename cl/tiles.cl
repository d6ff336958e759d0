// The order of work for a transposed input, whose elements are next to each other down a column.
//
// A tile is TILE_ROWS rows of TILE_VECTORS vectors. A warp then takes a few vectors from each of
// several rows, so that both its reads and its writes fill whole sectors of the cache, and a
// work-group uses up the lines that it touches. That needs no local memory and no barrier.
// Where the output's rows are not aligned, tiles.py swaps the loop's row and column axes.
// Tiles run along a band of TILE_ROWS rows. Each row is padded to a whole number of tiles.

static inline uint position_in_tiles(LAYOUT_SPACE const Layout *layout, uint vector)
{
    const Axis row = layout->axes[RANK - 1];
    const uint tile = vector / (TILE_ROWS * TILE_VECTORS);
    const uint down = vector / TILE_VECTORS % TILE_ROWS;
    // Where the vector would be if each band were a single row.
    const uint along = (tile * TILE_VECTORS + vector % TILE_VECTORS) * WIDTH;
    return along + (quotient(along, row) * (TILE_ROWS - 1) + down) * row.length;
}
