# The vector type, and the lane shuffles that every loop shares.

cdef extern from "simd.h" nogil:
    # Declared as double so that Cython never narrows a literal. The header has the true type.
    ctypedef double real
    ctypedef struct vector:
        void* opaque  # never used: it stops Cython from writing a conversion to Python
    ctypedef struct wide:
        pass
    enum:
        LANES
        REAL_BYTES
        REGISTERS
        SEGMENT_LANES
        HAS_FMA
        HAS_MASKED_LOADS
        HAS_MASKED_STORES
        HAS_ESTIMATES
        HAS_LOOKUPS
    vector load "vector_load"(const real* source)
    void store "vector_store"(real* target, vector a)
    vector load_masked "vector_load_masked"(const real* source, index count)
    void store_masked "vector_store_masked"(real* target, vector a, index count)
    vector splat "vector_splat"(real value)
    vector add "vector_add"(vector a, vector b)
    vector subtract "vector_subtract"(vector a, vector b)
    vector multiply "vector_multiply"(vector a, vector b)
    vector divide "vector_divide"(vector a, vector b)
    vector multiply_add "vector_multiply_add"(vector a, vector b, vector c)
    vector less_product "vector_less_product"(vector c, vector a, vector b)  # c - a * b
    vector product_less "vector_product_less"(vector a, vector b, vector c)  # a * b - c
    vector root "vector_root"(vector a)
    vector maximum "vector_maximum"(vector a, vector b)
    vector minimum "vector_minimum"(vector a, vector b)
    vector absolute "vector_absolute"(vector a)
    vector if_less "vector_if_less"(vector a, vector b, vector yes, vector no)
    vector shift_up "vector_shift_up"(vector a)
    vector shift_down "vector_shift_down"(vector a)
    vector bitwise_or "vector_or"(vector a, vector b)
    vector zip_low "vector_zip_low"(vector a, vector b)
    vector zip_high "vector_zip_high"(vector a, vector b)
    vector even_segments "vector_even_segments"(vector a, vector b)
    vector odd_segments "vector_odd_segments"(vector a, vector b)
    vector reciprocal_estimate "vector_reciprocal_estimate"(vector a)
    # The low bits of each lane pick from two vectors.
    vector look_up "vector_look_up"(const vector* table, vector places)
    # The exponent is rounded down. It may be infinite or NaN.
    vector times_power_of_two "vector_times_power_of_two"(vector a, vector exponent)
    # These two cap the size of `a` and turn NaN into the bound. The first keeps the sign.
    vector limit "vector_limit"(vector a, vector bound)
    vector limited_size "vector_limited_size"(vector a, vector bound)
    # `a` less the nearest multiple of 0.5: exact, and zero for infinity.
    vector from_nearest_half "vector_from_nearest_half"(vector a)
    vector with_sign "vector_with_sign"(vector size, vector sign)
    vector vector_swap_32(vector a)
    vector vector_swap_16(vector a)
    vector vector_swap_8(vector a)
    vector vector_swap_4(vector a)
    vector narrow "vector_narrow"(wide low, wide high)
    wide wide_load(const double* source)
    wide wide_load_floats(const float* source)
    wide wide_subtract(wide a, wide b)
    wide wide_multiply(wide a, wide b)

cdef enum:
    # The most lanes of any build. Arrays that outlive a call are padded to it.
    MAX_LANES = 16
    SEGMENTS = LANES // SEGMENT_LANES
    # Patterns (or networks) that go through the layers together: four cache lines a unit.
    BLOCK = 256 // REAL_BYTES
    PANEL_CELLS = LANES * BLOCK  # a vector's worth of a block's rows

cdef real[MAX_LANES] LANE_NUMBERS = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]


cdef inline index groups_of(index count, index size) noexcept nogil:
    return <index>(<size_t>(count + size - 1) // <size_t>size)


cdef inline index vectors_for(index count) noexcept nogil:
    return groups_of(count, LANES)


cdef inline index padded(index count) noexcept nogil:
    return vectors_for(count) * LANES


cdef inline index odd_lines(index count) noexcept nogil:
    """Pad to an odd number of cache lines. Rows that far apart do not compete for a few sets."""
    return (groups_of(count * REAL_BYTES, 64) | 1) * 64 // REAL_BYTES


cdef inline vector zero() noexcept nogil:
    return splat(0)


cdef inline vector keep_first(vector a, index count, vector others) noexcept nogil:
    return if_less(load(LANE_NUMBERS), splat(<real>count), a, others)


cdef vector load_by_lane(const real* source, index count) noexcept nogil:
    cdef real[LANES] cells
    cdef index lane
    for lane in range(<index>LANES):
        cells[lane] = source[lane] if lane < count else 0
    return load(cells)


cdef inline void store_in_pieces(real* target, vector a, index count) noexcept nogil:
    """One move for each bit of `count`, which is less than LANES."""
    cdef real[LANES] cells
    cdef index level, size, at
    store(cells, a)
    for level in range(4):
        size = 8 >> level
        if size < LANES and count & size:
            at = count & (LANES - 2 * size)
            memcpy(target + at, cells + at, size * REAL_BYTES)


cdef inline vector load_first(const real* source, index count) noexcept nogil:
    """Load up to `count` values, and touch no memory past them."""
    if count >= LANES:
        return load(source)
    return load_masked(source, count) if HAS_MASKED_LOADS else load_by_lane(source, count)


cdef inline void store_first(real* target, vector a, index count) noexcept nogil:
    if count >= LANES:
        store(target, a)
    elif HAS_MASKED_STORES:
        store_masked(target, a, count)
    else:
        store_in_pieces(target, a, count)


cdef inline real first_lane(vector a) noexcept nogil:
    cdef real[LANES] cells
    store(cells, a)
    return cells[0]


cdef inline vector swap_lanes(vector a, index distance) noexcept nogil:
    if distance * REAL_BYTES == 32:
        return vector_swap_32(a)
    if distance * REAL_BYTES == 16:
        return vector_swap_16(a)
    if distance * REAL_BYTES == 8:
        return vector_swap_8(a)
    return vector_swap_4(a)


cdef inline vector sum_lanes(vector a, index period) noexcept nogil:
    """Give each lane the sum of all the lanes that lie a multiple of `period` from it."""
    cdef index level
    for level in range(4):
        if period <= (8 >> level) < LANES:
            a = add(a, swap_lanes(a, 8 >> level))
    return a


cdef inline vector overlap_of(const real* a, const real* b, index count) noexcept nogil:
    """Give each lane the inner product of two arrays."""
    cdef vector total = zero()
    cdef index v
    for v in range(vectors_for(count)):
        total = multiply_add(load_first(a + v * LANES, count - v * LANES),
                             load_first(b + v * LANES, count - v * LANES), total)
    return sum_lanes(total, 1)


cdef inline vector largest_lane(vector a) noexcept nogil:
    cdef index level
    for level in range(4):
        if (8 >> level) < LANES:
            a = maximum(a, swap_lanes(a, 8 >> level))
    return a


cdef inline void fold_within(vector* parts, index half) noexcept nogil:
    cdef index i
    for i in range(half):
        parts[i] = add(zip_low(parts[i], parts[i + half]), zip_high(parts[i], parts[i + half]))


cdef inline vector fold_segments(vector a, vector b) noexcept nogil:
    return add(even_segments(a, b), odd_segments(a, b))


cdef inline vector fold(vector* parts, index count) noexcept nogil:
    """Return the sum of parts[i] in lane i. `count` is a constant power of two, up to LANES."""
    cdef index group, size = min(count, <index>SEGMENT_LANES)
    cdef vector low
    for group in range(count // size):
        fold_within(parts + group * size, size // 2)
        fold_within(parts + group * size, size // 4)
    if count == size:
        return sum_lanes(parts[0], count)
    low = fold_segments(parts[0], parts[size])
    if SEGMENTS == 2:
        return low
    if count == 2 * size:
        return fold_segments(low, low)
    return fold_segments(low, fold_segments(parts[2 * size], parts[3 * size]))


cdef inline void zip_level(vector* rows) noexcept nogil:
    """One step in transposing each segment of SEGMENT_LANES rows."""
    cdef vector[SEGMENT_LANES] before
    cdef index i
    for i in range(<index>SEGMENT_LANES):
        before[i] = rows[i]
    for i in range(<index>SEGMENT_LANES // 2):
        rows[2 * i] = zip_low(before[i], before[i + SEGMENT_LANES // 2])
        rows[2 * i + 1] = zip_high(before[i], before[i + SEGMENT_LANES // 2])


cdef inline void unzip_level(vector* rows) noexcept nogil:
    """One step in transposing the segments of every SEGMENT_LANES-th row."""
    cdef vector[SEGMENTS] before
    cdef index i
    for i in range(<index>SEGMENTS):
        before[i] = rows[i * SEGMENT_LANES]
    for i in range(<index>SEGMENTS // 2):
        rows[i * SEGMENT_LANES] = even_segments(before[2 * i], before[2 * i + 1])
        rows[i * SEGMENT_LANES + LANES // 2] = odd_segments(before[2 * i], before[2 * i + 1])


cdef inline void transpose_up_to(
    const real** sources, index offset, real* target, index step, index count, index most
) noexcept nogil:
    # `most` is a constant, so the compiler drops the shuffles that feed no stored row.
    cdef vector[LANES] rows
    cdef index i
    for i in range(<index>LANES):
        rows[i] = load(sources[i] + offset)
    for i in range(<index>SEGMENTS):
        zip_level(rows + i * SEGMENT_LANES)
        if SEGMENT_LANES == 4:
            zip_level(rows + i * SEGMENT_LANES)
    for i in range(<index>SEGMENT_LANES):
        unzip_level(rows + i)
        if SEGMENTS == 4:
            unzip_level(rows + i)
    for i in range(most):
        if i < count:
            store(target + i * step, rows[i])


cdef void transpose(const real** sources, index offset, real* target, index count) noexcept nogil:
    """Turn one vector from each of LANES sources into `count` rows of a block."""
    if LANES > 4 and count <= 4:
        transpose_up_to(sources, offset, target, BLOCK, count, 4)
    elif LANES > 8 and count <= 8:
        transpose_up_to(sources, offset, target, BLOCK, count, 8)
    elif count < LANES:
        transpose_up_to(sources, offset, target, BLOCK, count, LANES)
    else:
        transpose_up_to(sources, offset, target, BLOCK, LANES, LANES)


cdef void exchange_rows(
    real* flat, index flat_stride, real* packed, index step, index rows, index columns,
    bint packs,
) noexcept nogil:
    """Copy rows to whole vectors that lie `step` apart, or back."""
    cdef index row, v, at
    for row in range(rows):
        for v in range(vectors_for(columns)):
            at = v * LANES
            if packs:
                store(packed + at, load_first(flat + at, columns - at))
            else:
                store_first(flat + at, load(packed + at), columns - at)
        flat, packed = flat + flat_stride, packed + step


cdef void turn_matrix(
    const real* source, index source_step, index rows, index columns, real* target, index step
) noexcept nogil:
    """Transpose `rows` by `columns` values. It reads whole vectors, and writes only the values."""
    cdef real[PANEL_CELLS] edge
    cdef const real* sources[LANES]
    cdef real* corner
    cdef index lane, group, v, row, count
    for group in range(vectors_for(rows)):
        row = group * LANES
        for lane in range(<index>LANES):
            sources[lane] = source + min(row + lane, rows - 1) * source_step
        for v in range(vectors_for(columns)):
            corner, count = target + v * LANES * step + row, min(<index>LANES, columns - v * LANES)
            if count == LANES and row + LANES <= rows:
                transpose_up_to(sources, v * LANES, corner, step, LANES, LANES)
                continue
            transpose(sources, v * LANES, edge, count)
            for lane in range(count):
                store_first(corner + lane * step, load(edge + lane * BLOCK), rows - row)
