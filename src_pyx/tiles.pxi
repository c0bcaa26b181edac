# The one matrix product behind the forward, delta and gradient loops of a block:
#
#     result[row, column] = sum over k of scalars[row, k] * vectors[k, column]
#
# Scalars are broadcast one at a time, at any strides, so the weights are read in place in either
# direction and no layer is padded. The rows of `vectors` lie BLOCK apart.

cdef enum:
    # A tile's sums, one row of its vectors and a broadcast must all fit in the registers.
    TILE_VECTORS = REGISTERS // 8
    TILE_SUMS = 6 * TILE_VECTORS


cdef real[8] NO_BIASES


cdef enum Use:
    # Each use fixes some strides, which frees the registers that would hold them.
    FORWARD  # scalars[row + k * step], into a block
    BACKWARD  # scalars[row * step + k], into a block
    GRADIENT  # a block's scalars[row * BLOCK + k], into rows that lie `step` apart


cdef struct Product:
    const real* scalars
    const real* vectors
    real* result
    index step
    index rows
    index depth
    index columns  # at most BLOCK
    bint accumulates  # add to what `result` holds
    # FORWARD starts each row from its bias, if there are any, and applies ReLU if that is the
    # activation. BACKWARD multiplies by the activation's derivative at these values,
    # which are laid out like the result.
    const real* extras
    Activation activation


cdef inline void store_tile(
    Use use, Activation kind, real* result, index stride, const real* values, const vector* sums,
    index rows, index vectors, index last_lanes,
) noexcept nogil:
    cdef vector total
    cdef index r, v
    for r in range(rows):
        for v in range(vectors):
            total = sums[r * vectors + v]
            if use == FORWARD:
                total = activate(kind, total)
            elif kind != LINEAR:
                total = times_slope(kind, load(values + r * BLOCK + v * LANES), total)
            store_first(result + r * stride + v * LANES, total,
                        last_lanes if v == vectors - 1 else LANES)


cdef inline void finish_tile(
    Use use, const Product* product, index row, index column, vector* sums, index rows,
    index vectors, index last_lanes,
) noexcept nogil:
    cdef index r, v, stride = product.step if use == GRADIENT else BLOCK
    cdef real* result = product.result + row * stride + column
    cdef const real* values = product.extras + row * BLOCK + column if use == BACKWARD else NULL
    if product.accumulates:
        for r in range(rows):
            for v in range(vectors):
                sums[r * vectors + v] = add(sums[r * vectors + v], load_first(
                    result + r * stride + v * LANES, last_lanes if v == vectors - 1 else LANES
                ))
    if use != GRADIENT and product.activation == RELU:
        store_tile(use, RELU, result, stride, values, sums, rows, vectors, last_lanes)
    elif use == BACKWARD and product.activation == TANH:
        store_tile(use, TANH, result, stride, values, sums, rows, vectors, last_lanes)
    elif use == BACKWARD and product.activation == SIGMOID:
        store_tile(use, SIGMOID, result, stride, values, sums, rows, vectors, last_lanes)
    else:
        store_tile(use, LINEAR, result, stride, values, sums, rows, vectors, last_lanes)


cdef inline void add_products(
    const real* scalars, index row_step, const real* cells, vector* sums, index rows, index vectors
) noexcept nogil:
    cdef vector[TILE_VECTORS] operands
    cdef vector scalar
    cdef index r, v
    for v in range(vectors):
        operands[v] = load(cells + v * LANES)
    for r in range(rows):
        scalar = splat(scalars[r * row_step])
        for v in range(vectors):
            sums[r * vectors + v] = multiply_add(scalar, operands[v], sums[r * vectors + v])


cdef inline void multiply_tile(
    Use use, const Product* product, index row, index column, index rows, index vectors
) noexcept nogil:
    """`rows` and `vectors` are constants here, so the loops over them unroll into registers."""
    cdef vector[TILE_SUMS] sums
    cdef index r, v, left = product.columns - column - (vectors - 1) * LANES
    cdef index row_step = 1 if use == FORWARD else product.step if use == BACKWARD else BLOCK
    cdef index depth_step = product.step if use == FORWARD else 1
    cdef index size = rows * vectors, chains = 4 if size <= 2 else 2
    cdef const real* scalars = product.scalars + row * row_step
    cdef const real* cells = product.vectors + column
    cdef const real* end = cells + product.depth * BLOCK
    cdef const real* biases = NO_BIASES
    if use == FORWARD and product.extras:
        biases = product.extras + row
    for r in range(rows):
        for v in range(vectors):
            sums[r * vectors + v] = splat(biases[r]) if use == FORWARD else zero()
    # A whole layer in so small a tile would wait on its own sums, so they are split into chains.
    if use == FORWARD and size <= 4 and depth_step == rows:
        for v in range(min(size, 8), 8):
            sums[v] = zero()
        while end - cells > chains * BLOCK:
            for r in range(chains):
                add_products(scalars + r * rows, 1, cells + r * BLOCK, sums + r * size, rows,
                             vectors)
            scalars, cells = scalars + chains * rows, cells + chains * BLOCK
        for v in range(min(size, 8), 8):
            if v < chains * size:
                sums[v % size] = add(sums[v % size], sums[v])
    while True:
        add_products(scalars, row_step, cells, sums, rows, vectors)
        scalars, cells = scalars + depth_step, cells + BLOCK
        if cells == end:
            break
    if use == GRADIENT and left < LANES:
        finish_tile(use, product, row, column, sums, rows, vectors, left)
    else:
        finish_tile(use, product, row, column, sums, rows, vectors, LANES)


cdef inline void multiply_strip(
    Use use, const Product* product, index column, index vectors
) noexcept nogil:
    cdef index tallest = min(8, TILE_SUMS // vectors), row = 0, left = product.rows, rows
    while left >= 2 * tallest:
        multiply_tile(use, product, row, column, tallest, vectors)
        row, left = row + tallest, left - tallest
    while left:
        # The last two tiles share their rows evenly, since a low one would wait on its own sums.
        rows = left if left <= tallest else (left + 1) // 2
        if tallest >= 8 and rows == 8:
            multiply_tile(use, product, row, column, 8, vectors)
        elif tallest >= 7 and rows == 7:
            multiply_tile(use, product, row, column, 7, vectors)
        elif rows == 6:
            multiply_tile(use, product, row, column, 6, vectors)
        elif rows == 5:
            multiply_tile(use, product, row, column, 5, vectors)
        elif rows == 4:
            multiply_tile(use, product, row, column, 4, vectors)
        elif rows == 3:
            multiply_tile(use, product, row, column, 3, vectors)
        elif rows == 2:
            multiply_tile(use, product, row, column, 2, vectors)
        else:
            multiply_tile(use, product, row, column, 1, vectors)
        row, left = row + rows, left - rows


cdef inline void multiply_matrices(Use use, const Product* product) noexcept nogil:
    cdef index left, column = 0
    while column < product.columns:
        left = vectors_for(product.columns - column)
        if left >= TILE_VECTORS:
            multiply_strip(use, product, column, TILE_VECTORS)
        elif TILE_VECTORS > 3 and left == 3:
            multiply_strip(use, product, column, 3)
        elif TILE_VECTORS > 2 and left == 2:
            multiply_strip(use, product, column, 2)
        else:
            multiply_strip(use, product, column, 1)
        column += TILE_VECTORS * LANES


cdef void multiply_forward(const Product* product) noexcept nogil:
    multiply_matrices(FORWARD, product)


cdef void multiply_gradient(const Product* product) noexcept nogil:
    multiply_matrices(GRADIENT, product)


cdef void multiply_backward(const Product* product) noexcept nogil:
    cdef index row, v, at
    multiply_matrices(BACKWARD, product)
    # The rarer derivatives take a pass of their own, which keeps the tiles' code small.
    if product.activation == LEAKY_RELU or product.activation == SOFTSIGN:
        for row in range(product.rows):
            for v in range(vectors_for(product.columns)):
                at = row * BLOCK + v * LANES
                store(product.result + at, times_slope(
                    product.activation, load(product.extras + at), load(product.result + at)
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
