# The one matrix product behind the forward, delta and gradient loops of many patterns:
#
#     result[row, column] = sum over k of scalars[row, k] * vectors[k, column]
#
# Scalars are broadcast one at a time, at any strides, so the weights are read in place in either
# direction and no layer is padded.

cdef enum:
    # A tile's sums, one row of its vectors and a broadcast must all fit in the registers.
    # Without FMA, so must a product.
    TILE_VECTORS = REGISTERS // 8
    TILE_SUMS = (5 + HAS_FMA) * TILE_VECTORS


cdef real[BLOCK] NO_BIASES


cdef enum Use:
    # A block's uses each fix all but one of the steps, which frees the registers that hold them.
    FORWARD  # scalars[row + k * step], into a block
    BACKWARD  # scalars[row * step + k], into a block
    GRADIENT  # a block's scalars[row * BLOCK + k], into rows that lie a step apart
    GENERAL  # any steps


cdef struct Steps:
    index row  # in the scalars
    index depth
    index vectors  # between their rows
    index result


cdef struct Product:
    const real* scalars
    const real* vectors
    real* result
    index rows
    index depth
    index columns  # at most BLOCK, unless GENERAL, which needs whole vectors for an activation
    Steps steps
    bint accumulates  # add to what `result` holds
    const real* biases  # or NULL. FORWARD has one for each row, and GENERAL for each column
    # With values, laid out like the result, that is multiplied by the activation's derivative.
    # Without, the activation is applied if it is a rectifier.
    const real* values
    Activation activation
    Ahead* ahead  # or NULL. Patterns to ask for between the tiles


cdef inline Product product_of(
    const real* scalars, const real* vectors, real* result, index rows, index depth, index columns
) noexcept nogil:
    """Callers set the steps that their use leaves open."""
    return Product(
        scalars, vectors, result, rows, depth, columns, Steps(0, 0, 0, 0), False, NULL, NULL,
        LINEAR, NULL,
    )


cdef inline Steps steps_for(Use use, const Product* product) noexcept nogil:
    if use == FORWARD:
        return Steps(1, product.steps.depth, BLOCK, BLOCK)
    if use == BACKWARD:
        return Steps(product.steps.row, 1, BLOCK, BLOCK)
    if use == GRADIENT:
        return Steps(BLOCK, 1, BLOCK, product.steps.result)
    return product.steps


cdef inline void store_tile(
    Activation kind, bint by_slope, real* result, const real* values, index step,
    const vector* sums, index rows, index vectors, index last_lanes,
) noexcept nogil:
    cdef vector total
    cdef index r, v
    for r in range(rows):
        for v in range(vectors):
            total = sums[r * vectors + v]
            if by_slope:
                total = times_slope(kind, load(values + v * LANES), total)
            else:
                total = activate(kind, total)
            store_first(result + v * LANES, total, last_lanes if v == vectors - 1 else LANES)
        result += step
        if by_slope:
            values += step


cdef inline void finish_tile(
    Use use, const Product* product, index row, index column, vector* sums, index rows,
    index vectors,
) noexcept nogil:
    cdef index r, v, step = steps_for(use, product).result
    cdef index left = product.columns - column - (vectors - 1) * LANES
    cdef real* result = product.result + row * step + column
    cdef Activation kind = LINEAR if use == GRADIENT else product.activation
    cdef const real* values = NULL
    cdef const real* earlier = result
    if (use == BACKWARD or use == GENERAL) and product.values:
        values = product.values + row * step + column
    # Adding last keeps a long sum's rounding small. What lies past the last column is not stored.
    if product.accumulates:
        for r in range(rows):
            for v in range(vectors):
                sums[r * vectors + v] = add(sums[r * vectors + v], load(earlier + v * LANES))
            earlier += step
    if (use == GRADIENT or use == GENERAL) and left < LANES:
        store_tile(LINEAR, False, result, NULL, step, sums, rows, vectors, left)
    elif values and kind == RELU:
        store_tile(RELU, True, result, values, step, sums, rows, vectors, LANES)
    elif values and kind == TANH:
        store_tile(TANH, True, result, values, step, sums, rows, vectors, LANES)
    elif values and kind == SIGMOID:
        store_tile(SIGMOID, True, result, values, step, sums, rows, vectors, LANES)
    elif values and kind == LEAKY_RELU:
        store_tile(LEAKY_RELU, True, result, values, step, sums, rows, vectors, LANES)
    elif values and kind == SOFTSIGN:
        store_tile(SOFTSIGN, True, result, values, step, sums, rows, vectors, LANES)
    elif use != BACKWARD and kind == RELU:
        store_tile(RELU, False, result, NULL, step, sums, rows, vectors, LANES)
    elif use != BACKWARD and kind == LEAKY_RELU:
        store_tile(LEAKY_RELU, False, result, NULL, step, sums, rows, vectors, LANES)
    else:
        store_tile(LINEAR, False, result, NULL, step, sums, rows, vectors, LANES)


cdef inline void start_tile(
    Use use, const Product* product, index row, index column, vector* sums, index rows,
    index vectors,
) noexcept nogil:
    cdef const real* biases = NO_BIASES
    cdef index r, v
    if product.biases:
        biases = product.biases + (row if use == FORWARD else column)
    for r in range(rows):
        for v in range(vectors):
            sums[r * vectors + v] = (
                splat(biases[r]) if use == FORWARD
                else load(biases + v * LANES) if use == GENERAL else zero()
            )


cdef inline void add_products(
    const real* scalars, index row_step, const real* cells, vector* sums, index rows, index vectors
) noexcept nogil:
    cdef vector[4] operands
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
    cdef Steps steps = steps_for(use, product)
    cdef index r, v, size = rows * vectors, chains = 4 if size <= 2 else 2
    cdef const real* scalars = product.scalars + row * steps.row
    cdef const real* cells = product.vectors + column
    cdef const real* end = cells + product.depth * steps.vectors
    start_tile(use, product, row, column, sums, rows, vectors)
    # So small a tile would wait on its own sums, so they are split into chains.
    if size <= 4 and (use == GENERAL or use == FORWARD and steps.depth == rows):
        for v in range(min(size, 8), 8):
            sums[v] = zero()
        while end - cells > chains * steps.vectors:
            for r in range(chains):
                add_products(scalars + r * steps.depth, steps.row, cells + r * steps.vectors,
                             sums + r * size, rows, vectors)
            scalars, cells = scalars + chains * steps.depth, cells + chains * steps.vectors
        for v in range(min(size, 8), 8):
            if v < chains * size:
                sums[v % size] = add(sums[v % size], sums[v])
    while True:
        add_products(scalars, steps.row, cells, sums, rows, vectors)
        scalars, cells = scalars + steps.depth, cells + steps.vectors
        if cells == end:
            break
    finish_tile(use, product, row, column, sums, rows, vectors)


cdef inline void multiply_strip(
    Use use, const Product* product, index column, index vectors
) noexcept nogil:
    cdef index tallest = min(8, TILE_SUMS // vectors), row = 0, left = product.rows, rows
    while left >= 2 * tallest:
        if product.ahead:
            prefetch_share(product.ahead)
        multiply_tile(use, product, row, column, tallest, vectors)
        row, left = row + tallest, left - tallest
    while left:
        if product.ahead:
            prefetch_share(product.ahead)
        # The last two tiles share their rows evenly, since a low one would wait on its own sums.
        rows = left if left <= tallest else (left + 1) // 2
        if tallest >= 8 and rows == 8:
            multiply_tile(use, product, row, column, 8, vectors)
        elif tallest >= 7 and rows == 7:
            multiply_tile(use, product, row, column, 7, vectors)
        elif tallest >= 6 and rows == 6:
            multiply_tile(use, product, row, column, 6, vectors)
        elif tallest >= 5 and rows == 5:
            multiply_tile(use, product, row, column, 5, vectors)
        elif tallest >= 4 and rows == 4:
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
        if left >= TILE_VECTORS and left != 3:
            multiply_strip(use, product, column, TILE_VECTORS)
        elif left == 3:
            # Even in 16 registers, since a strip of one is held up by its loads.
            multiply_strip(use, product, column, 3)
            if TILE_VECTORS < 3:
                break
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
    multiply_matrices(BACKWARD, product)


cdef void multiply_general(const Product* product) noexcept nogil:
    multiply_matrices(GENERAL, product)
