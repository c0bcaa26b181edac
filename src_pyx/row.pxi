# The forward, delta and weight-update loops for one pattern, with a layer's units across the lanes.
#
# A matrix has two products with a vector. `combine` adds up its rows, each times a number. `dot`
# multiplies each row by the vector. Whichever way a link is stored, one of them goes forward and
# the other backward. Either can first move the weights, so that an update costs no pass of its own.

cdef struct Online:
    # The update that is waiting to be applied.
    vector rate
    vector decay  # -rate * l2 * sample weight
    vector momentum
    bint nesterov
    index steps  # the distance from a weight to its last step


cdef struct RowProduct:
    real* weights
    index rows
    index columns
    index stride
    bint dots
    const real* operand
    # A weight's slope is row_factors[row] * column_factors[column].
    Move move
    const real* row_factors
    const real* column_factors
    # result = activation(start + product), or (start + product) * slope(values).
    const real* start  # or NULL
    real* result
    real* previous  # if not NULL, it keeps what the result replaces
    Activation activation
    Activation slope
    const real* values


cdef inline vector moved(
    Move move, const Online* online, real* cell, vector factor, vector scaled_factor, vector decay
) noexcept nogil:
    """Apply the waiting update to a vector of weights, and return them."""
    cdef vector weight = load(cell)
    if move == STILL:
        return weight
    weight = pushed(move, weight, factor, scaled_factor, decay, cell + online.steps,
                    online.momentum, online.nesterov)
    cdef vector step = load(cell + online.steps) if move == COAST else zero()
    store(cell, weight)
    return multiply_add(online.momentum, step, weight) if move == COAST else weight


cdef inline void finish_vectors(
    const RowProduct* product, index at, vector* totals, index count
) noexcept nogil:
    cdef index v, lanes = (product.rows if product.dots else product.columns) - at
    cdef real* result = product.result + at
    cdef real* previous = product.previous
    if product.start:
        for v in range(count):
            totals[v] = add(totals[v], load(product.start + at + v * LANES))
    if product.slope != LINEAR:
        times_slopes(product.slope, <const vector*>(product.values + at), totals, count)
    else:
        activate_several(product.activation, totals, count)
    if lanes < count * LANES:
        totals[count - 1] = keep_first(totals[count - 1], lanes - (count - 1) * LANES,
                                       splat(-INFINITY if product.activation == SOFTMAX else 0))
    if previous:
        for v in range(count):
            store(previous + at + v * LANES, load(result + v * LANES))
    for v in range(count):
        store(result + v * LANES, totals[v])


# These are called, since a copy in every loop would crowd the cache of instructions. They take
# their vectors by value, which keeps them in registers.

cdef void finish_one(const RowProduct* product, index at, vector total) noexcept nogil:
    finish_vectors(product, at, &total, 1)


cdef void finish_two(const RowProduct* product, index at, vector a, vector b) noexcept nogil:
    cdef vector[2] totals = [a, b]
    finish_vectors(product, at, totals, 2)


cdef void finish_four(
    const RowProduct* product, index at, vector a, vector b, vector c, vector d
) noexcept nogil:
    cdef vector[4] totals = [a, b, c, d]
    finish_vectors(product, at, totals, 4)


cdef inline void combine_row(
    Move move, const Online* online, real* cells, const real* operand, const real* row_factors,
    index row, const vector* scaled, vector* sums, index vectors,
) noexcept nogil:
    cdef vector value = splat(operand[row])
    cdef vector factor = splat(row_factors[row]) if move != STILL else value
    cdef index v
    for v in range(vectors):
        sums[v] = multiply_add(
            value, moved(move, online, cells + v * LANES, factor, scaled[v], online.decay), sums[v]
        )


cdef inline bint one_chain(Move move, index vectors) noexcept nogil:
    """Whether a second chain of sums would spill registers. The stores then set the pace anyway."""
    return move != STILL and 4 * vectors >= REGISTERS


cdef inline void combine_rows(
    Move move, const Online* online, real* cells, index stride, index rows, const real* operand,
    const real* row_factors, const vector* scaled, vector* sums, index vectors,
) noexcept nogil:
    """Add operand[row] times each row to `sums`. `scaled` is the rate times the column factors."""
    # Several chains of sums hide the latency of one. The odd rows go first, on the first chain.
    cdef index v, chain, row = 0, chains = 4 if 16 * vectors <= REGISTERS else 2
    cdef vector[6] others
    if one_chain(move, vectors):
        chains = 1
    while row < rows % chains:
        combine_row(move, online, cells, operand, row_factors, row, scaled, sums, vectors)
        row, cells = row + 1, cells + stride
    if row == rows:
        return
    for v in range((chains - 1) * vectors):
        others[v] = zero()
    while row < rows:
        for chain in range(chains - 1):
            combine_row(move, online, cells + chain * stride, operand, row_factors, row + chain,
                        scaled, others + chain * vectors, vectors)
        combine_row(move, online, cells + (chains - 1) * stride, operand, row_factors,
                    row + chains - 1, scaled, sums, vectors)
        row, cells = row + chains, cells + chains * stride
    for v in range(vectors if chains > 1 else 0):
        if chains == 4:
            others[v] = add(others[v], others[vectors + v])
            sums[v] = add(sums[v], others[2 * vectors + v])
        sums[v] = add(sums[v], others[v])


cdef inline void combine_tile(
    const RowProduct* product, const Online* shared, Move move, index column, index vectors
) noexcept nogil:
    cdef Online online = shared[0]  # a copy, which no store can alias
    cdef vector[4] sums
    cdef vector[4] scaled
    cdef index v
    for v in range(vectors):
        sums[v] = scaled[v] = zero()
        if move != STILL:
            scaled[v] = multiply(load(product.column_factors + column + v * LANES), online.rate)
    combine_rows(move, &online, product.weights + column, product.stride, product.rows,
                 product.operand, product.row_factors, scaled, sums, vectors)
    if vectors == 4:
        finish_four(product, column, sums[0], sums[1], sums[2], sums[3])
    elif vectors > 1:
        finish_two(product, column, sums[0], sums[1])
    if vectors % 2:
        finish_one(product, column + (vectors - 1) * LANES, sums[vectors - 1])


cdef inline void combine(const RowProduct* product, const Online* online, Move move) noexcept nogil:
    cdef index column = 0, left = vectors_for(product.columns)
    while left >= 4:
        combine_tile(product, online, move, column, 4)
        column, left = column + 4 * LANES, left - 4
    if left == 3:
        combine_tile(product, online, move, column, 3)
    elif left == 2:
        combine_tile(product, online, move, column, 2)
    elif left == 1:
        combine_tile(product, online, move, column, 1)


cdef inline void dot_vector(
    const RowProduct* product, const Online* online, Move move, index first, index column,
    vector* sums, index most,
) noexcept nogil:
    cdef vector operand = load(product.operand + column), scaled = zero(), factor = zero()
    cdef real* cells = product.weights + first * product.stride + column
    cdef index r
    if move != STILL:
        scaled = multiply(load(product.column_factors + column), online.rate)
    for r in range(most):
        if 2 * r <= most or first + r < product.rows:
            if move != STILL:
                factor = splat(product.row_factors[first + r])
            sums[r] = multiply_add(
                operand, moved(move, online, cells, factor, scaled, online.decay), sums[r]
            )
            cells += product.stride


cdef inline void dot_group(
    const RowProduct* source, const Online* shared, Move move, index first, index most
) noexcept nogil:
    """Up to `most` rows: a constant power of two, less than twice the rows that are left."""
    cdef RowProduct product = source[0]
    cdef Online online = shared[0]
    cdef vector[MAX_LANES] sums
    cdef index r, column = 0, chains = 4 // most
    for r in range(max(most, 4)):
        sums[r] = zero()
    # So few rows would wait on their own sums, so those are split into chains.
    if most < 4 and product.columns > 4 * LANES:
        while column + chains * LANES <= product.columns:
            for r in range(chains):
                dot_vector(&product, &online, move, first, column, sums + r * most, most)
                column += LANES
        sums[0], sums[1] = add(sums[0], sums[2]), add(sums[1], sums[3])
        if most == 1:
            sums[0] = add(sums[0], sums[1])
    while column < product.columns:
        dot_vector(&product, &online, move, first, column, sums, most)
        column += LANES
    finish_one(source, first, fold(sums, most))


cdef inline void dot(const RowProduct* product, const Online* online, Move move) noexcept nogil:
    cdef index left, first = 0
    while first < product.rows:
        left = product.rows - first
        if 2 * left > LANES:
            dot_group(product, online, move, first, LANES)
        elif LANES > 8 and left > 4:
            dot_group(product, online, move, first, 8)
        elif LANES > 4 and left > 2:
            dot_group(product, online, move, first, 4)
        elif LANES > 2 and left == 2:
            dot_group(product, online, move, first, 2)
        else:
            dot_group(product, online, move, first, 1)
        first += LANES


cdef inline void multiply_either_way(
    const RowProduct* product, const Online* online, Move move
) noexcept nogil:
    if product.dots:
        dot(product, online, move)
    else:
        combine(product, online, move)


cdef void multiply_row(const RowProduct* product, const Online* online, Move move) noexcept nogil:
    if move == STILL:
        multiply_either_way(product, online, STILL)
    elif move == PLAIN:
        multiply_either_way(product, online, PLAIN)
    elif move == MOMENTUM:
        multiply_either_way(product, online, MOMENTUM)
    else:
        multiply_either_way(product, online, FULL)


cdef inline RowProduct forward_product(
    const Topology* topology, const Link* link, real* weights, const real* biases, real* values
) noexcept nogil:
    """A link's part of the forward pass, over input-major weights."""
    cdef const Layer* layer = link.target
    cdef real* result = values + layer.slot
    if link != &topology.links[layer.first_link]:
        biases = result
    return RowProduct(
        weights=weights, rows=link.source.units, columns=layer.units, stride=layer.units,
        dots=False, operand=values + link.source.slot, move=STILL, row_factors=NULL,
        column_factors=NULL,
        start=biases, result=result, previous=NULL,
        activation=layer.activation if link.adjacent else LINEAR, slope=LINEAR, values=NULL,
    )


cdef inline void finish_outputs(const Topology* topology, real* values) noexcept nogil:
    if topology.output.activation == SOFTMAX:
        softmax(values + topology.output.slot, vectors_for(topology.output.units), True)
