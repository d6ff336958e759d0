// Vector types and conversions for any width. WIDTH is defined before this file.

// Results are the same on every device only if a * b + c rounds twice.
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
#define V(T) JOIN(T, WIDTH)
#define AS(T, x) JOIN(as_, V(T))(x)
#define EACH(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++)
#define LANES(T, n) union { JOIN(T, n) all; T lane[n]; }

#ifdef CPU_DEVICE
// PoCL's own conversions work on small pieces of a vector at a time.
#define TO(T, x) __builtin_convertvector(x, V(T))
#else
#define TO(T, x) JOIN(convert_, V(T))(x)
#endif

// On Arm, LLVM merges a comparison and a select of the same floats into `fmaxnm` or `fminnm`, which
// return NaN for a signalling NaN. A factor that it cannot see keeps the two apart.
#ifdef __aarch64__
constant float unseen_one = 1.0f;
#define COMPARED(x) ((x) * *(constant volatile float *)&unseen_one)
#else
#define COMPARED(x) (x)
#endif

// Few devices have cl_khr_fp16, but all have `vstore_half` and `vload_half`.
static inline V(ushort) to_half(V(float) x)
{
    V(ushort) codes;
    JOIN(JOIN(vstore_half, WIDTH), _rte)(x, 0, (private half *)&codes);
    return codes;
}

static inline V(float) from_half(V(ushort) codes)
{
    return JOIN(vload_half, WIDTH)(0, (private const half *)&codes);
}

// JOIN_FIELDS packs each two lanes of `bits` bits into one lane, and SPLIT_FIELDS undoes that.
#define JOIN_FIELDS(x, bits) ((x).even | (x).odd << (uchar)(bits))
#define SPLIT_FIELDS(y, x, bits) \
    ((y).even = (x) & (uchar)((1 << (bits)) - 1), (y).odd = (x) >> (uchar)(bits))

#define LOOK_UP(T, y, table, index) { \
    LANES(int, WIDTH) where = {index}; \
    LANES(T, WIDTH) found; \
    EACH(i, WIDTH) found.lane[i] = ONE(T, (table) + where.lane[i] * sizeof(T)); \
    y = found.all; }
#define CONSTANT_ENTRY(T, y, table, index) { \
    LANES(int, WIDTH) where = {index}; \
    LANES(T, WIDTH) found; \
    EACH(i, WIDTH) found.lane[i] = table[where.lane[i]]; \
    y = found.all; }
