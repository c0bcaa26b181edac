# Products whose sums run along the lanes, so that they end in a fold. They suit a matrix that is
# narrow, or stored the other way round, where a tile would waste lanes or need a transpose.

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


cdef inline void dot_columns(const Product* source, index column, index most) noexcept nogil:
    """Up to `most` columns, a constant power of two. That many rows of `vectors` must exist."""
    cdef Product product = source[0]  # a copy, which no store can alias
    cdef vector[LANES] sums
    cdef vector operand, total
    cdef const real* cells
    cdef index row, c, k, at
    for row in range(product.rows):
        for c in range(most):
            sums[c] = zero()
        k = 0
        while k < product.depth:
            operand = load(product.scalars + row * product.steps.row + k)
            if k + LANES > product.depth:
                operand = keep_first(operand, product.depth - k, zero())
            cells = product.vectors + column * product.steps.vectors + k
            for c in range(most):
                sums[c] = multiply_add(operand, load(cells), sums[c])
                cells += product.steps.vectors
            k += LANES
        at, total = row * product.steps.result + column, fold(sums, most)
        if product.biases:
            total = add(total, splat(product.biases[row]))
        if product.accumulates:
            total = add(total, load(product.result + at))
        if product.values:
            total = times_slope(product.activation, load(product.values + at), total)
        store(product.result + at, total)


cdef void multiply_by_dots(const Product* product) noexcept nogil:
    """As multiply_general, but `vectors` has a row for each column, and `biases` go by row."""
    cdef index left, column = 0
    while column < product.columns:
        left = product.columns - column
        if 2 * left > LANES:
            dot_columns(product, column, LANES)
        elif LANES > 8 and left > 4:
            dot_columns(product, column, 8)
        elif LANES > 4 and left > 2:
            dot_columns(product, column, 4)
        elif LANES > 2 and left == 2:
            dot_columns(product, column, 2)
        else:
            dot_columns(product, column, 1)
        column += LANES
