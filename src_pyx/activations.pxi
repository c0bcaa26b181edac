# Each activation beside its derivative.

cdef enum Activation:
    LINEAR
    RELU
    LEAKY_RELU
    SIGMOID
    TANH
    SOFTSIGN
    SOFTMAX

cdef enum:
    TOGETHER = REGISTERS // 8  # rows that are activated at once

ACTIVATIONS = {
    "linear": LINEAR, "relu": RELU, "leaky_relu": LEAKY_RELU, "sigmoid": SIGMOID, "tanh": TANH,
    "softsign": SOFTSIGN, "softmax": SOFTMAX,
}


cdef inline bint is_rectifier(Activation kind) noexcept nogil:
    return kind == RELU or kind == LEAKY_RELU


cdef inline vector activate(Activation kind, vector net) noexcept nogil:
    """f(net). Softmax needs its whole layer, so it passes through here unchanged."""
    if kind == SIGMOID:
        return sigmoid(net)
    if kind == TANH:
        return hyperbolic_tangent(net)
    if kind == RELU:
        return maximum(zero(), net)
    if kind == LEAKY_RELU:
        return maximum(multiply(net, splat(0.01)), net)
    if kind == SOFTSIGN:
        net = clamp(net, splat(-1e30), splat(1e30))
        return divide(net, add(absolute(net), splat(1)))
    return net


cdef inline vector times_slope(Activation kind, vector value, vector signal) noexcept nogil:
    """signal * f'(net), from the unit's value f(net)."""
    cdef vector gap
    if kind == SIGMOID:
        return multiply(signal, less_product(value, value, value))
    if kind == TANH:
        return multiply(signal, less_product(splat(1), value, value))
    if kind == RELU:
        return if_less(zero(), value, signal, zero())
    if kind == LEAKY_RELU:
        return if_less(zero(), value, signal, multiply(signal, splat(0.01)))
    if kind == SOFTSIGN:
        gap = subtract(splat(1), absolute(value))
        return multiply(signal, multiply(gap, gap))
    return signal


cdef inline void activate_all(Activation kind, vector* nets, index count) noexcept nogil:
    cdef index v
    for v in range(count):
        nets[v] = activate(kind, nets[v])


cdef inline void activate_several(Activation kind, vector* nets, index count) noexcept nogil:
    """For vectors in registers. The commonest kinds take one branch for all of them."""
    if kind == SIGMOID:
        activate_all(SIGMOID, nets, count)
    elif kind == TANH:
        activate_all(TANH, nets, count)
    elif kind == RELU:
        activate_all(RELU, nets, count)
    elif kind != LINEAR:
        activate_all(kind, nets, count)


cdef inline void times_all_slopes(
    Activation kind, const vector* values, vector* signals, index count
) noexcept nogil:
    cdef index v
    for v in range(count):
        signals[v] = times_slope(kind, values[v], signals[v])


cdef inline void times_slopes(
    Activation kind, const vector* values, vector* signals, index count
) noexcept nogil:
    if kind == SIGMOID:
        times_all_slopes(SIGMOID, values, signals, count)
    elif kind == TANH:
        times_all_slopes(TANH, values, signals, count)
    elif kind == RELU:
        times_all_slopes(RELU, values, signals, count)
    elif kind != LINEAR:
        times_all_slopes(kind, values, signals, count)


# The functions below work on a "column" of a layer: `count` vectors. In a block, each vector is one
# unit and they lie BLOCK apart. In a row (`in_row`), the units lie across the lanes, end to end.

cdef inline index column_stride(bint in_row) noexcept nogil:
    return <index>LANES if in_row else <index>BLOCK


cdef inline vector largest_net(const real* nets, index count, bint in_row) noexcept nogil:
    cdef vector largest = load(nets)
    cdef index k
    for k in range(1, count):
        largest = maximum(largest, load(nets + k * column_stride(in_row)))
    return largest_lane(largest) if in_row else largest


cdef inline void softmax(real* values, index count, bint in_row) noexcept nogil:
    """In place. A row's spare lanes must hold minus infinity."""
    cdef vector largest = largest_net(values, count, in_row), total = zero(), value
    cdef index k, stride = column_stride(in_row)
    for k in range(count):
        value = exponential(subtract(load(values + k * stride), largest))
        store(values + k * stride, value)
        total = add(total, value)
    if in_row:
        total = sum_lanes(total, 1)
    for k in range(count):
        store(values + k * stride, divide(load(values + k * stride), total))


cdef inline void times_output_slope(
    Activation kind, const real* values, real* signals, index count, bint in_row
) noexcept nogil:
    """Turn signals on the outputs into deltas on their net inputs, in place."""
    cdef vector shared = zero(), value, signal
    cdef index k, stride = column_stride(in_row)
    if kind == SOFTMAX:
        for k in range(count):
            shared = multiply_add(load(values + k * stride), load(signals + k * stride), shared)
        if in_row:
            shared = sum_lanes(shared, 1)
    for k in range(count):
        value, signal = load(values + k * stride), load(signals + k * stride)
        if kind == SOFTMAX:
            store(signals + k * stride, multiply(value, subtract(signal, shared)))
        else:
            store(signals + k * stride, times_slope(kind, value, signal))


cdef inline void activate_together(
    Activation kind, real* values, index rows, index step, index vectors
) noexcept nogil:
    """Several vectors at once, so that the compiler can interleave their chains of latencies."""
    cdef vector[8] results
    cdef index row, v
    for row in range(rows):
        for v in range(vectors):
            results[row * vectors + v] = activate(kind, load(values + row * step + v * LANES))
    for row in range(rows):
        for v in range(vectors):
            store(values + row * step + v * LANES, results[row * vectors + v])


cdef inline void activate_each(
    Activation kind, real* values, index rows, index step, index vectors
) noexcept nogil:
    cdef index v, row = 0
    while row + TOGETHER <= rows:
        for v in range(vectors // 2):
            activate_together(kind, values + row * step + 2 * v * LANES, TOGETHER, step, 2)
        if vectors % 2:
            activate_together(kind, values + row * step + (vectors - 1) * LANES, TOGETHER, step, 1)
        row += TOGETHER
    for row in range(row, rows):
        for v in range(vectors):
            activate_together(kind, values + row * step + v * LANES, 1, step, 1)


cdef void activate_rows(
    Activation kind, real* values, index rows, index step, index vectors
) noexcept nogil:
    """Activate the first `vectors` vectors of each row, in place. Not for softmax."""
    if kind == SIGMOID:
        activate_each(SIGMOID, values, rows, step, vectors)
    elif kind == TANH:
        activate_each(TANH, values, rows, step, vectors)
    elif kind == SOFTSIGN:
        activate_each(SOFTSIGN, values, rows, step, vectors)
    elif kind != LINEAR:
        activate_each(kind, values, rows, step, vectors)


cdef inline void activate_block(
    Activation kind, real* values, index units, index vectors
) noexcept nogil:
    cdef index v
    if kind == SOFTMAX:
        for v in range(vectors):
            softmax(values + v * LANES, units, False)
    elif kind != LINEAR:
        activate_rows(kind, values, units, BLOCK, vectors)
