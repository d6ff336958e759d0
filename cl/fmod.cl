// C's fmod for magnitudes, by long division. PoCL's own is wrong for subnormal doubles, and can
// take minutes on a vector that has them.

static inline ulong fmod_bits(ulong a, ulong b, int fraction, ulong infinity)
{
    if (a >= infinity || b > infinity || !b)
        return infinity | 1UL << (fraction - 1);
    if (a < b)
        return a;
    // Each operand is a whole significand times a power of two, counted from the exponent of the
    // subnormals.
    const int a_power = max((int)(a >> fraction), 1) - 1;
    const int b_power = max((int)(b >> fraction), 1) - 1;
    const ulong divisor = b - ((ulong)b_power << fraction);
    ulong rest = (a - ((ulong)a_power << fraction)) % divisor;
    for (int left = a_power - b_power; left > 0; left -= 10)
        rest = (rest << min(left, 10)) % divisor;
    const int shift = min((int)clz(rest) - (63 - fraction), b_power);
    return rest ? (rest << shift) + ((ulong)(b_power - shift) << fraction) : 0;
}

#define DEFINE_FMOD(T, Bits, fraction, infinity) \
    static inline V(T) fmod_##T(V(T) a, V(T) b) \
    { \
        LANES(Bits, WIDTH) x = {AS(Bits, a)}, y = {AS(Bits, b)}; \
        for (int i = 0; i < WIDTH; i++) \
            x.lane[i] = (Bits)fmod_bits(x.lane[i], y.lane[i], fraction, infinity); \
        return AS(T, x.all); \
    }

DEFINE_FMOD(float, uint, 23, 0x7F800000UL)
#ifdef cl_khr_fp64
DEFINE_FMOD(double, ulong, 52, 0x7FF0000000000000UL)
#endif
