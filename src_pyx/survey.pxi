# One pass over a user's table for all that the input checks and the scaling need to know.

cdef enum:
    SURVEY_ROWS = 256  # stay in cache while each vector of columns takes its turn


cdef void survey_columns(
    const Data* data, index column, index start, index end, real* figures, index stride
) noexcept nogil:
    """`figures` has rows for the lowest, the highest, and the first two moments about row 0."""
    cdef Table table = data.inputs
    cdef vector origin = read_vector(&table, row_address(&table, row_number(data.rows, 0)), column)
    cdef vector lowest = load(figures), highest = load(figures + stride)
    cdef vector first = zero(), second = zero(), value, weighted
    cdef index position, row
    for position in range(start, end):
        row = row_number(data.rows, position)
        value = read_vector(&table, row_address(&table, row), column)
        lowest, highest = minimum(lowest, value), maximum(highest, value)
        value = subtract(value, origin)
        weighted = multiply(value, sample_weight(data, row))
        first, second = add(first, weighted), multiply_add(weighted, value, second)
    store(figures, lowest)
    store(figures + stride, highest)
    store(figures + 2 * stride, add(load(figures + 2 * stride), first))
    store(figures + 3 * stride, add(load(figures + 3 * stride), second))


def survey(cnp.ndarray table, weights, rows, double total_weight):
    """Return each column's lowest value, highest value, weighted mean and weighted variance.

    The mean of a column that holds NaN or infinity is not finite.
    """
    cdef Patterns patterns = Patterns(None, table, None, weights, rows)
    cdef const Data* data = &patterns.data
    cdef index columns = data.inputs.columns, stride = padded(columns), group, v, column
    cdef const char* first_row = row_address(&data.inputs, row_number(data.rows, 0))
    result = numpy.zeros((4, stride), DTYPE)
    cdef real[:, ::1] figures = result
    cdef double shift
    with nogil:
        for column in range(stride):
            figures[0, column], figures[1, column] = INFINITY, -INFINITY
        for group in range(groups_of(data.count, SURVEY_ROWS)):
            for v in range(vectors_for(columns)):
                survey_columns(data, v * LANES, group * SURVEY_ROWS,
                               min((group + 1) * SURVEY_ROWS, data.count),
                               &figures[0, v * LANES], stride)
        for column in range(columns):
            shift = figures[2, column] / total_weight
            figures[2, column] = read_cell(&data.inputs, first_row, column) + shift
            figures[3, column] = figures[3, column] / total_weight - shift * shift
    return result[:, :columns].tolist()


def memory_key(cnp.ndarray array):
    """Return a tuple that is equal for tables over the very same memory."""
    cdef Table table = table_of(array, unscaled())
    return (
        <size_t>table.cells, table.rows, table.columns, table.row_stride, table.column_stride,
        table.doubles,
    )
