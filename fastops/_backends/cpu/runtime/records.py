"""The records that Python hands to the compiled runtime: arrays of int64, by field index."""

import platform

CACHE_LINE = 128 if platform.machine() == "arm64" else 64  # only macOS names Arm that way
HUGE_PAGE = 2 << 20  # Linux's, where ordinary pages have 4 KiB
TAIL_ROWS = 16  # how many rows have their tails staged at once
STACK_BYTES = 64 << 10  # the most scratch memory on a thread's stack, which may be small
LONG_RUN = 2048  # A run of this many elements is worth its own stream of prefetches.

# A launch: the position of its call record within a call's `Sizes`, and the length of those in
# bytes. Then the addresses of `np.ndarray`, and of the error that the launch raises if it is given
# sizes of another length, or an object that is not an array.
LAUNCH_CALL, LAUNCH_SIZES_BYTES, LAUNCH_ARRAY_TYPE, LAUNCH_ERROR = range(4)
# A call, within its sizes. After its header come the arrays to check for overlap, the place of each
# job within the sizes, and the slots that the jobs read or write.
CALL_POOL, CALL_WORKER, CALL_JOBS, CALL_ARRAYS, CALL_SLOTS, CALL_NANOSECONDS, CALL_HEADER = range(7)
# The fields of a `Footprint`.
ARRAY_SLOT, ARRAY_LOW, ARRAY_HIGH, ARRAY_KIND, ARRAY_WRITTEN, ARRAY_FIELDS = range(6)

# A job: one loop nest, cut into tiles. Its ports follow the header, then each outer axis as its
# length and a stride per port.
(
    JOB_DRIVER,  # reached by address, since the pool runs other kinds of job too
    JOB_KERNEL,
    JOB_LANES,
    JOB_GROUP,
    JOB_PORTS,
    JOB_INPUTS,
    JOB_AXES,
    JOB_ROWS,
    JOB_COLUMNS,
    JOB_TILE_ROWS,
    JOB_TILE_COLUMNS,
    JOB_TILES,
    JOB_TILES_ACROSS,
    JOB_SHIFTED,  # tiles start on the first output's cache lines, wherever its rows do
    JOB_BATCH,  # tiles that a thread claims at a time
    JOB_FLAT,  # the kernel sees a tile as one long row
    JOB_SHORT_TAILS,  # the kernel itself overlaps the last vector of each row
    JOB_ONE_ROW,  # all of the job is one tile of one row, and nothing is staged
    JOB_STREAM,  # write past the caches, where the outputs' alignment allows
    JOB_ALIGNMENT,  # the alignment, in bytes, that streaming needs
    JOB_WAYS,  # how many distant places to read in turn
    JOB_COPIES,  # the kernel would only copy, so its input is staged straight into the output
    JOB_SCRATCH,
    JOB_THREADS,
    JOB_NANOSECONDS,
    JOB_HEADER,
) = range(26)

(
    PORT_SLOT,
    PORT_OFFSET,
    PORT_SIZE,
    PORT_GROUP,
    PORT_MODE,
    PORT_ROW_STRIDE,
    PORT_STRIDE,
    PORT_STEP,  # the stride that the kernel sees, after any staging
    PORT_MOVER,
    PORT_BUFFER,  # where in the scratch memory a tile is staged
    PORT_PITCH,  # how far apart the rows of the staged tile are
    PORT_TAIL,  # where the last, partial vector of each row is staged
    PORT_FIELDS,
) = range(13)
DIRECT, SPLAT, STAGED, COUNTER = range(4)

# The pool. Fields that different threads write lie on different cache lines.
LINE = 16
POOL_OWNED, POOL_STARTED, POOL_UNSHARED_NANOSECONDS, POOL_NAP_LOCK = range(4)
# POOL_OPEN is the number of slots that may join the job, and 0 between jobs. Until
# POOL_DEADLINE, no share is stolen from a worker that has not begun.
POOL_EPOCH, POOL_OPEN, POOL_JOB, POOL_BASES, POOL_THREADS, POOL_DEADLINE = range(LINE, LINE + 6)
POOL_SLOTS = 2 * LINE
# One slot a thread; the caller has the first.
SLOT_NEXT, SLOT_END, SLOT_BUSY, SLOT_ASLEEP, SLOT_LOCK, SLOT_POOL, SLOT_INDEX = range(7)

# A launch's formulas: this header, the initial contents of their working memory, then the steps.
# The memory starts with the `Sizes`, and goes on with constants and other formulas.
FORMULAS_WORDS, FORMULAS_STEPS, FORMULAS_ARRAY_TYPE, FORMULAS_HEADER = range(4)
# A step sets the word at TARGET from those at A and B, and fails unless it is from LOW to HIGH.
# To read a length or a stride, A is the operand's index and B the axis.
STEP_OP, STEP_TARGET, STEP_A, STEP_B, STEP_LOW, STEP_HIGH, STEP_FIELDS = range(7)
LENGTH, STRIDE, ADD, SUBTRACT, MULTIPLY, SHIFT, MASK, DIVIDE, MODULO, LEAST, MOST = range(11)

# A shortcut. After its header comes a word for each of the launch's arguments, which is the
# address of a fixed one or 0 for the next given one, and then a pattern for each item of the call.
(
    SHORTCUT_FORMULAS,
    SHORTCUT_ARGUMENTS,
    # The addresses of Python objects.
    SHORTCUT_RUN,
    SHORTCUT_MISS,
    SHORTCUT_TRUE,
    SHORTCUT_NONE,
    SHORTCUT_PROFILES,
    SHORTCUT_KERNELS,  # 0 unless they may be called in place of RUN
    SHORTCUT_ALLOCATOR,  # the address of the result's allocator record
    SHORTCUT_HEADER,
) = range(10)

# An allocator: NumPy's C function, its arguments, and the place of the shape in a call's sizes.
# The strides follow the shape there.
NEW_FUNCTION, NEW_TYPE, NEW_DTYPE, NEW_RANK, NEW_SHAPE = range(5)

# A pattern is one of
#   SAME_OBJECT, address
#   SAME_TYPE, type
#   SAME_ARRAY, type, dtype, rank, a count of axes, and the length of each of those
#   SAME_ITEMS, length, and a pattern for each item of the tuple
SAME_OBJECT, SAME_TYPE, SAME_ARRAY, SAME_ITEMS = range(4)
