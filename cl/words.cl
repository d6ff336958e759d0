// Moves a GPU's vectors as 32-bit words, also where they start at any element, as those in rows of
// an odd length do. T is the type of an element, and `n` of them fill a whole number of words.

#define WORDS_IN(T, n) ((int)((n) * sizeof(T) / 4))
#define VECTOR_AS_WORDS(T, n) union { JOIN(T, n) all; T lane[n]; uint word[WORDS_IN(T, n)]; }

// In nvidia.cl, KEEP_WHOLE stops the compiler from splitting a word into its narrow lanes early.
// On other devices it does nothing.
#ifndef KEEP_WHOLE
#define KEEP_WHOLE(word)
#endif

// The word that starts `bytes` bytes into `low`, and goes on in `high`.
static inline uint straddling(uint low, uint high, uint bytes)
{
    return (uint)(upsample(high, low) >> (8 * bytes));
}

// An input of 16-bit elements is declared as words, loaded, and only then unpacked. A
// work-item stalls at the first use of what it has loaded, so no load may share a branch with a use.
#define DECLARE_WORDS(T, x) \
    uint x##_words[WORDS_IN(T, WIDTH) + 1] = {0}, x##_tail = 0; \
    uint x##_skew = 0, x##_whole = WORDS_IN(T, WIDTH);

#define LOAD_ALIGNED_WORDS(T, x, Chunk, at) EACH(i, (int)(sizeof(V(T)) / sizeof(Chunk))) { \
    const union { Chunk all; uint word[sizeof(Chunk) / 4]; } chunk = {((global Chunk *)(at))[i]}; \
    EACH(k, (int)sizeof(Chunk) / 4) x##_words[i * sizeof(Chunk) / 4 + k] = chunk.word[k]; }

// Loads the first `count` elements. The first word lies inside the buffer, since buffers are
// aligned. A last word that the elements only half fill might reach past the buffer, so its one
// element is loaded alone.
#define LOAD_WORDS(T, x, at, count) { \
    x##_skew = (size_t)(at) % 4; \
    global const uint *words = (global const uint *)((at) - x##_skew); \
    const uint end = (count) ? x##_skew + (count) * (uint)sizeof(T) : 0; \
    x##_whole = (count) == WIDTH ? WORDS_IN(T, WIDTH) : end / 4; \
    EACH(i, WORDS_IN(T, WIDTH)) if (i < x##_whole) x##_words[i] = words[i]; \
    if (end % 4) x##_tail = *(global ushort *)(words + x##_whole); }

#define KEEP_AS_WORDS(T, x, vector) { \
    const VECTOR_AS_WORDS(T, WIDTH) kept = {vector}; \
    EACH(i, WORDS_IN(T, WIDTH)) x##_words[i] = kept.word[i]; }

#define UNPACK_WORDS(T, x) V(T) x; { \
    const int last = WORDS_IN(T, WIDTH); \
    EACH(i, last + 1) x##_words[i] = i == x##_whole ? x##_tail : x##_words[i]; \
    VECTOR_AS_WORDS(T, WIDTH) vector; \
    EACH(i, last) KEEP_WHOLE(x##_words[i]); \
    EACH(i, last) vector.word[i] = straddling(x##_words[i], x##_words[i + 1], x##_skew); \
    x = vector.all; }

// The bfloat16 codes as the upper halves of words, which takes one instruction for each.
static inline V(uint) upper_halves(V(ushort) codes)
{
    const VECTOR_AS_WORDS(ushort, WIDTH) in = {codes};
    LANES(uint, WIDTH) out;
    EACH(i, WIDTH) out.lane[i] = i % 2 ? in.word[i / 2] & 0xFFFF0000 : in.word[i / 2] << 16;
    return out.all;
}

// One step of a shift by `head` bytes. Registers cannot be indexed, so each bit takes a step.
#define DROP_WORDS(T, n, count) if (count < WORDS_IN(T, n)) EACH(i, WORDS_IN(T, n) + count) { \
    const uint kept = both[i], moved = both[(i + count) % (2 * WORDS_IN(T, n))]; \
    both[i] = head / 4 & count ? moved : kept; }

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
    DROP_WORDS(T, n, 4) DROP_WORDS(T, n, 2) DROP_WORDS(T, n, 1) \
    union { Words all; uint word[WORDS_IN(T, n)]; } aligned; \
    EACH(i, WORDS_IN(T, n)) \
        aligned.word[i] = sizeof(T) < 4 ? straddling(both[i], both[i + 1], head % 4) : both[i]; \
    const bool stores_tail = !head || joined & own_bit, head_is_stored = joined << 1 & own_bit; \
    if (stores_tail) \
        ALIGNED(Words, start + head) = aligned.all; \
    const uint first = head_is_stored ? head : 0, end = stores_tail ? head : sizeof(Words); \
    EACH(i, n) if ((uint)(i * sizeof(T)) - first < end - first) \
        ONE(T, start + i * sizeof(T)) = own.lane[i]; }
