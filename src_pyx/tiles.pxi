# The one matrix product behind the forward, delta and gradient loops of a block:
#
#     result[row, column] = sum over k of scalars[row, k] * vectors[k, column]
#
# Scalars are broadcast one at a time, at any strides, so the weights are read in place in either
# direction and no layer is padded. The rows of `vectors` lie BLOCK apart.

cdef enum:
    # A tile's sums, one row of its vectors and a broadcast must all fit in the registers.
    TILE_VECTORS = REGISTERS // 8
    TILE_ROWS = 6
    NARROW_TILE_ROWS = 8


cdef struct Product:
    const real* scalars
    index row_step
    index depth_step
    const real* vectors
    real* result
    index result_stride
    index rows
    index depth
    index columns  # at most BLOCK
    bint accumulates  # add to what `result` holds
    const real* biases  # one for each row to start its sums from, or NULL
    bint rectifies  # apply ReLU to the result
    Activation slope  # multiply the result by this activation's derivative...
    const real* values  # ...at these values, laid out like the result


cdef inline void scale_tile(
    Activation slope, const real* values, vector* sums, index rows, index vectors
) noexcept nogil:
    cdef index r, v
    for r in range(rows):
        for v in range(vectors):
            sums[r * vectors + v] = times_slope(
                slope, load(values + r * BLOCK + v * LANES), sums[r * vectors + v]
            )


cdef inline void finish_tile(
    const Product* product, index row, index column, vector* sums, index rows, index vectors,
    index last_lanes,
) noexcept nogil:
    cdef index r, v, stride = product.result_stride
    cdef real* result = product.result + row * stride + column
    if product.accumulates:
        for r in range(rows):
            for v in range(vectors):
                sums[r * vectors + v] = add(sums[r * vectors + v], load_first(
                    result + r * stride + v * LANES, last_lanes if v == vectors - 1 else LANES
                ))
    if product.rectifies:
        for r in range(rows * vectors):
            sums[r] = activate(RELU, sums[r])
    elif product.slope == RELU:
        scale_tile(RELU, product.values + row * BLOCK + column, sums, rows, vectors)
    elif product.slope == TANH:
        scale_tile(TANH, product.values + row * BLOCK + column, sums, rows, vectors)
    elif product.slope == SIGMOID:
        scale_tile(SIGMOID, product.values + row * BLOCK + column, sums, rows, vectors)
    for r in range(rows):
        for v in range(vectors):
            store_first(result + r * stride + v * LANES, sums[r * vectors + v],
                        last_lanes if v == vectors - 1 else LANES)


cdef inline void multiply_tile(
    const Product* product, index row, index column, index rows, index vectors
) noexcept nogil:
    """`rows` and `vectors` are constants here, so the loops over them unroll into registers."""
    cdef vector[24] sums
    cdef vector[4] operands
    cdef vector scalar
    cdef index r, v, _k, row_step = product.row_step, depth_step = product.depth_step
    cdef index last_lanes = product.columns - column - (vectors - 1) * LANES
    cdef const real* scalars = product.scalars + row * row_step
    cdef const real* cells = product.vectors + column
    for r in range(rows):
        scalar = splat(product.biases[row + r]) if product.biases else zero()
        for v in range(vectors):
            sums[r * vectors + v] = scalar
    for _k in range(product.depth):
        for v in range(vectors):
            operands[v] = load(cells + v * LANES)
        for r in range(rows):
            scalar = splat(scalars[r * row_step])
            for v in range(vectors):
                sums[r * vectors + v] = multiply_add(scalar, operands[v], sums[r * vectors + v])
        scalars += depth_step
        cells += BLOCK
    finish_tile(product, row, column, sums, rows, vectors, last_lanes)


cdef inline void multiply_strip(const Product* source, index column, index vectors) noexcept nogil:
    cdef Product product = source[0]  # a copy, which no store can alias
    cdef index tallest, row = 0, left = product.rows
    tallest = TILE_ROWS if vectors * NARROW_TILE_ROWS > REGISTERS * 3 // 4 else NARROW_TILE_ROWS
    # Two tiles of four rows beat one of six and one of two, which would wait on its own sums.
    while left >= tallest and (tallest == 8 or left != 8):
        multiply_tile(&product, row, column, tallest, vectors)
        row, left = row + tallest, left - tallest
    while left >= 4:
        multiply_tile(&product, row, column, 4, vectors)
        row, left = row + 4, left - 4
    if left >= 2:
        multiply_tile(&product, row, column, 2, vectors)
        row, left = row + 2, left - 2
    if left:
        multiply_tile(&product, row, column, 1, vectors)


cdef void multiply_matrices(const Product* product) noexcept nogil:
    cdef index row, v, left, column = 0
    cdef real* result
    while column < product.columns:
        left = vectors_for(product.columns - column)
        if left >= TILE_VECTORS:
            multiply_strip(product, column, TILE_VECTORS)
        elif TILE_VECTORS > 3 and left == 3:
            multiply_strip(product, column, 3)
        elif TILE_VECTORS > 2 and left == 2:
            multiply_strip(product, column, 2)
        else:
            multiply_strip(product, column, 1)
        column += TILE_VECTORS * LANES
    # The rarer derivatives take a pass of their own, which keeps the tiles' code small.
    if product.slope == LEAKY_RELU or product.slope == SOFTSIGN:
        for row in range(product.rows):
            for v in range(vectors_for(product.columns)):
                result = product.result + row * BLOCK + v * LANES
                store(result, times_slope(
                    product.slope, load(product.values + row * BLOCK + v * LANES), load(result)
                ))


cdef inline void dot_tile(
    const real* values, index rows, const real* deltas, index units, vector* partials,
    bint accumulates, index width, index vectors,
) noexcept nogil:
    cdef vector[16] held
    cdef vector[4] operands
    cdef vector total
    cdef index row, j, v
    for j in range(width):
        for v in range(vectors):
            held[j * vectors + v] = load(deltas + j * BLOCK + v * LANES)
    for row in range(rows):
        for v in range(vectors):
            operands[v] = load(values + row * BLOCK + v * LANES)
        for j in range(width):
            total = partials[row * units + j] if accumulates else zero()
            for v in range(vectors):
                total = multiply_add(operands[v], held[j * vectors + v], total)
            partials[row * units + j] = total


cdef inline void dot_strip(
    const real* values, index rows, const real* deltas, index units, vector* partials,
    bint accumulates, index vectors,
) noexcept nogil:
    cdef index unit = 0
    while REGISTERS == 32 and units - unit >= 4:
        dot_tile(values, rows, deltas + unit * BLOCK, units, partials + unit,
                 accumulates, 4, vectors)
        unit += 4
    while units - unit >= 2:
        dot_tile(values, rows, deltas + unit * BLOCK, units, partials + unit,
                 accumulates, 2, vectors)
        unit += 2
    if unit < units:
        dot_tile(values, rows, deltas + unit * BLOCK, units, partials + unit,
                 accumulates, 1, vectors)


cdef void dot_rows(
    const real* values, index rows, const real* deltas, index units, index vectors,
    vector* partials, bint accumulates,
) noexcept nogil:
    """The gradient of a narrow layer: one vector of partial sums for each weight, to fold later."""
    cdef index step
    while vectors:
        step = 4 if vectors >= 4 else 2 if vectors >= 2 else 1
        if step == 4:
            dot_strip(values, rows, deltas, units, partials, accumulates, 4)
        elif step == 2:
            dot_strip(values, rows, deltas, units, partials, accumulates, 2)
        else:
            dot_strip(values, rows, deltas, units, partials, accumulates, 1)
        values, deltas, vectors = values + step * LANES, deltas + step * LANES, vectors - step
        accumulates = True


cdef void fold_partials(const vector* partials, real* gradient, index count) noexcept nogil:
    cdef vector[LANES] parts
    cdef index v, lane
    for v in range(vectors_for(count)):
        for lane in range(<index>LANES):
            parts[lane] = partials[v * LANES + lane]
        store_first(gradient + v * LANES, fold(parts, LANES), count - v * LANES)
