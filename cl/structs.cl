// Macros that reach the fields of structs, which may lie at any byte address.

#define UNALIGNED(T, at) (((global struct __attribute__((packed)) { T value; } *)(at))->value)

// Builds the vector `y` lane by lane from `element`, which may use the lane's number, `i`.
#define FROM_LANES(T, y, element) { \
    LANES(T, WIDTH) lanes; \
    EACH_LANE(i, WIDTH) lanes.lane[i] = element; \
    y = lanes.all; }

// The address of each struct of a vector. Lanes past the end read the first struct of all.
#define FIND_STRUCTS(addresses, start, port, part, group) \
    EACH_LANE(i, (WIDTH + (group) - 1) / (group)) \
        addresses[i] = (start) + (i * (group) < count[part] \
            ? offset_of(layout, port, position[part] + i * (group), group) : 0);

// Sets `y` to the `x` of the work-item whose number is this one's XOR `bits`.
#define EXCHANGE(T, y, x, bits) { \
    LANES(uint, WIDTH) lanes = {AS(uint, x)}; \
    EACH(i, WIDTH) lanes.lane[i] = exchange_uint(lanes.lane[i], bits); \
    y = AS(T, lanes.all); }
