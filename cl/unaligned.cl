// Moves whole vectors that start at any element, on a GPU. Rows of an odd length have such vectors.
// T is the type of an element, and `n` of them fill a whole number of words.

#define WORDS_IN(T, n) ((int)((n) * sizeof(T) / 4))
#define VECTOR_AS_WORDS(T, n) union { JOIN(T, n) all; T lane[n]; uint word[WORDS_IN(T, n)]; }

// The word that starts `bytes` bytes into `low`, and goes on in `high`.
static inline uint straddling(uint low, uint high, uint bytes)
{
    return (uint)(upsample(high, low) >> (8 * bytes));
}

// Loads elements of under four bytes as aligned words, which takes fewer turns of the cache. The
// first word lies in the same buffer as the vector, since a buffer is aligned. The last word might
// reach past the buffer, so its elements are loaded singly.
#define LOAD_WORDS(T, n, y, at) { \
    const uint skew = (size_t)(at) % 4; \
    global const uint *words = (global const uint *)((at) - skew); \
    uint loaded[WORDS_IN(T, n) + 1]; \
    EACH(i, WORDS_IN(T, n)) loaded[i] = words[i]; \
    loaded[WORDS_IN(T, n)] = 0; \
    EACH(i, (int)(4 / sizeof(T)) - 1) if (i * sizeof(T) < skew) { \
        const uint element = ((global const T *)(words + WORDS_IN(T, n)))[i]; \
        loaded[WORDS_IN(T, n)] |= (element & ~(~0u << 8 * sizeof(T))) << 8 * i * sizeof(T); } \
    VECTOR_AS_WORDS(T, n) vector; \
    EACH(i, WORDS_IN(T, n)) vector.word[i] = straddling(loaded[i], loaded[i + 1], skew); \
    y = vector.all; }

// A store of part of a sector costs the second-level cache as much as one of the whole sector, so
// storing a vector lane by lane is several times slower than memory. Instead each work-item stores
// the aligned vector that starts within its own, and takes the rest of it from its neighbour in the
// warp. Elements that no such vector covers are stored singly. This needs nvidia.cl.
#define STORE_WITH_NEIGHBOUR(T, n, Words, x, at) { \
    global uchar *const start = at; \
    const uint address = (size_t)start, head = -address % sizeof(Words); \
    const uint active = active_lanes(), own_bit = 1u << own_lane(); \
    const VECTOR_AS_WORDS(T, n) own = {x}; \
    uint both[2 * WORDS_IN(T, n)]; \
    EACH(i, WORDS_IN(T, n)) { \
        both[i] = own.word[i]; \
        both[WORDS_IN(T, n) + i] = from_next_lane(own.word[i], active); } \
    const bool adjoins = from_next_lane(address, active) == address + (uint)sizeof(Words); \
    const uint joined = lanes_where(adjoins, active) & active >> 1; \
    _Pragma("unroll") for (int shift = WORDS_IN(T, n) / 2; shift; shift /= 2) \
        EACH(i, WORDS_IN(T, n) + shift) both[i] = head / 4 & shift ? both[i + shift] : both[i]; \
    union { Words all; uint word[WORDS_IN(T, n)]; } aligned; \
    EACH(i, WORDS_IN(T, n)) \
        aligned.word[i] = sizeof(T) < 4 ? straddling(both[i], both[i + 1], head % 4) : both[i]; \
    const bool stores_tail = !head || joined & own_bit, head_is_stored = joined << 1 & own_bit; \
    if (stores_tail) \
        ALIGNED(Words, start + head) = aligned.all; \
    const uint first = head_is_stored ? head : 0, end = stores_tail ? head : sizeof(Words); \
    EACH(i, n) if ((uint)(i * sizeof(T)) - first < end - first) \
        ONE(T, start + i * sizeof(T)) = own.lane[i]; }
