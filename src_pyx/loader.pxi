# The one reader of users' arrays. It reads float32 or float64 in place, at any strides, gathers
# rows by index, and scales in float64 before it casts.

ctypedef fused cell:
    float
    double

cdef enum:
    PREFETCH_COLUMNS = 4
    PREFETCH_CELLS = 192 // REAL_BYTES  # the CPU cannot follow a whole vector of rows by itself


cdef struct Table:
    const char* cells  # NULL for a table that was not given
    const char* last_safe_row  # a whole-vector load from any later row could leave the array
    index rows
    index columns
    index row_stride  # in bytes
    index column_stride
    bint doubles
    index classes  # if not 0, the one column holds labels, which load as this many 0/1 columns
    Scaling scaling
    bint in_blocks  # staged as blocks hold it, with the unit that is always 1. Only for sweeps


cdef struct Data:
    Table inputs
    Table targets
    Table weights
    const uint32_t* rows  # the patterns whose weight is not zero, or NULL for all of them
    index count


cdef inline bint readable(object array):
    """Whether the loader can read an object as it is."""
    return (
        cnp.PyArray_CheckExact(array)
        and cnp.PyArray_TYPE(<cnp.ndarray>array) in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64)
        and cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>array)
    )


cdef Table table_over(
    const char* cells, index rows, index columns, index row_stride, index column_stride,
    bint doubles, Scaling scaling,
) noexcept nogil:
    cdef index spare = (padded(columns) - columns) * (8 if doubles else 4)
    cdef const char* last_row = cells + max(0, (rows - 1) * row_stride)
    return Table(
        cells, last_row - spare, rows, columns, row_stride, column_stride, doubles, 0, scaling,
        False,
    )


cdef Table table_of(cnp.ndarray array, Scaling scaling) noexcept:
    """Describe a readable array. One dimension means one row."""
    cdef int last = cnp.PyArray_NDIM(array) - 1
    return table_over(
        cnp.PyArray_BYTES(array), cnp.PyArray_DIM(array, 0) if last else 1,
        cnp.PyArray_DIM(array, last), cnp.PyArray_STRIDE(array, 0) if last else 0,
        cnp.PyArray_STRIDE(array, last), cnp.PyArray_TYPE(array) == cnp.NPY_FLOAT64, scaling,
    )


cdef inline Scaling unscaled() noexcept nogil:
    return Scaling(NULL, NULL, NULL)


cdef inline index row_number(const uint32_t* order, index position) noexcept nogil:
    return order[position] if order else position


cdef inline const char* row_address(const Table* table, index row) noexcept nogil:
    return table.cells + row * table.row_stride


cdef inline bint dense(const Table* table) noexcept nogil:
    return table.column_stride == (8 if table.doubles else 4)


cdef inline bint needs_no_conversion(const Table* table) noexcept nogil:
    return table.doubles == (REAL_BYTES == 8) and not table.scaling.means


cdef inline bint in_kernel_form(const Table* table) noexcept nogil:
    return dense(table) and needs_no_conversion(table)


cdef inline real read_cell(const Table* table, const char* row, index column) noexcept nogil:
    cdef const char* address = row + column * table.column_stride
    cdef double value = (<const double*>address)[0] if table.doubles else (<const float*>address)[0]
    if table.scaling.means:
        return (value - table.scaling.means[column]) * table.scaling.inverses[column]
    return value


cdef inline wide read_wide(const Table* table, const char* row, index column) noexcept nogil:
    cdef wide cells
    if table.doubles:
        cells = wide_load(<const double*>row + column)
    else:
        cells = wide_load_floats(<const float*>row + column)
    if table.scaling.means:
        cells = wide_subtract(cells, wide_load(table.scaling.means + column))
        return wide_multiply(cells, wide_load(table.scaling.inverses + column))
    return cells


cdef vector read_cell_by_cell(const Table* table, const char* row, index column) noexcept nogil:
    cdef real[LANES] cells
    cdef index lane
    store(cells, zero())
    for lane in range(min(<index>LANES, table.columns - column)):
        cells[lane] = read_cell(table, row, column + lane)
    return load(cells)


cdef inline vector read_dense(
    const Table* table, const char* row, index column, bint is_half
) noexcept nogil:
    cdef wide low
    if needs_no_conversion(table):
        return load(<const real*>row + column)
    low = read_wide(table, row, column)
    if REAL_BYTES == 8 or is_half:
        return narrow(low, low)
    return narrow(low, read_wide(table, row, column + LANES // 2))


cdef inline vector read_vector(const Table* table, const char* row, index column) noexcept nogil:
    """A vector of a row's cells, from `column` on. Lanes past the last column hold anything."""
    if not dense(table) or (row > table.last_safe_row and column + LANES > table.columns):
        if HAS_MASKED_LOADS and in_kernel_form(table):
            return load_masked(<const real*>row + column, table.columns - column)
        return read_cell_by_cell(table, row, column)
    return read_dense(table, row, column, column + LANES // 2 >= table.columns)


cdef inline vector is_label(vector labels, vector classes) noexcept nogil:
    return if_less(absolute(subtract(labels, classes)), splat(0.5), splat(1), zero())


cdef inline void load_cells(const Table* table, const char* row, real* target) noexcept nogil:
    """Load a row's cells, with zeros up to the end of its last vector."""
    cdef index v, last = vectors_for(table.columns) - 1
    if not dense(table):
        for v in range(last):
            store(target + v * LANES, read_cell_by_cell(table, row, v * LANES))
    elif needs_no_conversion(table):
        for v in range(last):
            store(target + v * LANES, load(<const real*>row + v * LANES))
    else:
        for v in range(last):
            store(target + v * LANES, read_dense(table, row, v * LANES, False))
    store(target + last * LANES, keep_first(
        read_vector(table, row, last * LANES), table.columns - last * LANES, zero()
    ))


cdef void load_row(const Table* source, index number, real* target) noexcept nogil:
    cdef const char* row = row_address(source, number)
    cdef Table table
    cdef index v
    cdef real label
    if source.classes:
        label = read_cell(source, row, 0)
        for v in range(vectors_for(source.classes)):
            store(target + v * LANES, is_label(splat(label - v * LANES), load(LANE_NUMBERS)))
    elif source.columns == 1:
        store(target, keep_first(splat(read_cell(source, row, 0)), 1, zero()))
    else:
        table = source[0]  # a copy, which no store can alias
        load_cells(&table, row, target)


cdef inline const real* fetch_row(const Table* table, index number, real* spare) noexcept nogil:
    """The user's own row if it needs no conversion. Only its first `columns` values may be read."""
    if in_kernel_form(table) and not table.classes:
        return <const real*>row_address(table, number)
    load_row(table, number, spare)
    return spare


cdef inline vector sample_weight(const Data* data, index row) noexcept nogil:
    if not data.weights.cells:
        return splat(1)
    return splat(read_cell(&data.weights, row_address(&data.weights, row), 0))


cdef inline void load_column(
    const cell* cells, index stride, const uint32_t* order, index start, index count,
    double mean, double inverse, real* target,
) noexcept nogil:
    cdef index p
    if order and mean == 0 and inverse == 1:
        for p in range(count):
            target[p] = cells[order[start + p] * stride]
    elif order:
        for p in range(count):
            target[p] = (cells[order[start + p] * stride] - mean) * inverse
    elif stride == 1:
        for p in range(count):
            target[p] = (cells[start + p] - mean) * inverse
    else:
        for p in range(count):
            target[p] = (cells[(start + p) * stride] - mean) * inverse
    for p in range(count, padded(count)):
        target[p] = target[count - 1]


cdef inline void copy_columns(
    const Table* table, index start, index count, real* target
) noexcept nogil:
    """For whole vectors of a column-major table that needs no conversion."""
    cdef const real* cells = <const real*>table.cells + start
    cdef index _column, v, stride = table.column_stride // REAL_BYTES
    for _column in range(table.columns):
        for v in range(<index>BLOCK // LANES):
            if v * LANES < count:
                store(target + v * LANES, load(cells + v * LANES))
        cells, target = cells + stride, target + BLOCK


cdef void load_by_column(
    const Table* table, const uint32_t* order, index start, index count, real* target
) noexcept nogil:
    cdef const char* cells
    cdef double mean = 0, inverse = 1
    cdef index column, line
    cdef index first_ahead = PREFETCH_COLUMNS * table.column_stride + start * table.row_stride
    if (not order and count % LANES == 0 and table.row_stride == REAL_BYTES
            and needs_no_conversion(table)):
        copy_columns(table, start, count, target)
        return
    for column in range(table.columns):
        cells = table.cells + column * table.column_stride
        # The CPU cannot follow every column of a column-major table.
        for line in range(0 if order or table.row_stride > 8 else count * table.row_stride // 64):
            cpu_prefetch(cells + first_ahead + 64 * line)
        if table.scaling.means:
            mean, inverse = table.scaling.means[column], table.scaling.inverses[column]
        if table.doubles:
            load_column(<const double*>cells, table.row_stride // 8, order, start, count,
                        mean, inverse, target + column * BLOCK)
        else:
            load_column(<const float*>cells, table.row_stride // 4, order, start, count,
                        mean, inverse, target + column * BLOCK)


cdef inline Table columns_of(Table table, index first, index count) noexcept nogil:
    table.cells, table.columns = table.cells + first * table.column_stride, count
    if table.scaling.means:
        table.scaling.means += first
        table.scaling.inverses += first
    return table


cdef void load_rows(
    const Table* source, const uint32_t* order, index start, index count, real* target, index step
) noexcept nogil:
    """Load up to BLOCK rows, `step` apart. The rest of each one's last vector may be zeroed."""
    cdef Table table = source[0]
    cdef real[PANEL_CELLS] panel
    cdef index p, v
    if dense(&table):
        for p in range(count):
            load_cells(&table, row_address(&table, row_number(order, start + p)), target + p * step)
        return
    for v in range(vectors_for(source.columns)):
        table = columns_of(source[0], v * LANES, min(<index>LANES, source.columns - v * LANES))
        load_by_column(&table, order, start, count, panel)
        turn_matrix(panel, BLOCK, table.columns, count, target + v * LANES, step)


cdef inline const real* find_rows(
    const Table* table, const uint32_t* order, index start, index count, const real** rows
) noexcept nogil:
    """Point each lane at its row, and return the highest address."""
    cdef const char* row = row_address(table, start)
    cdef const real* highest = NULL
    cdef index lane
    if not order and count >= LANES:
        for lane in range(<index>LANES):
            rows[lane] = <const real*>row
            row += table.row_stride
        return max(rows[0], rows[LANES - 1])
    if count >= LANES:  # a narrow table's shuffled batches would feel the tests below
        for lane in range(<index>LANES):
            rows[lane] = <const real*>row_address(table, order[start + lane])
            highest = max(highest, rows[lane])
        return highest
    for lane in range(<index>LANES):
        rows[lane] = <const real*>row_address(
            table, row_number(order, start + min(lane, count - 1))
        )
        highest = max(highest, rows[lane])
    return highest


cdef inline void prefetch_lanes(
    const real** rows, index column, index cell_bytes, index end
) noexcept nogil:
    """Once for each cache line, and only for columns before `end`."""
    cdef index lane
    if column * cell_bytes % 64 == 0 and column + PREFETCH_CELLS < end:
        for lane in range(<index>LANES):
            cpu_prefetch(<const char*>rows[lane] + (column + PREFETCH_CELLS) * cell_bytes)


cdef inline void convert_lanes(
    const Table* table, const real** rows, index column, bint is_safe, vector* staged
) noexcept nogil:
    """A vector from each row. The cases stand outside the loops, where they cost little."""
    cdef index lane, left = table.columns - column
    if not is_safe and left < LANES:
        for lane in range(<index>LANES):
            staged[lane] = read_vector(table, <const char*>rows[lane], column)
    elif 2 * left <= LANES:
        for lane in range(<index>LANES):
            staged[lane] = read_dense(table, <const char*>rows[lane], column, True)
    else:
        for lane in range(<index>LANES):
            staged[lane] = read_dense(table, <const char*>rows[lane], column, False)


cdef inline void load_across(
    const Table* table, const uint32_t* order, index start, index count, real* target
) noexcept nogil:
    """Load one vector of patterns."""
    cdef const real* rows[LANES]
    cdef const real* staged_rows[LANES]
    cdef vector[LANES] staged
    cdef const real* highest = find_rows(table, order, start, count, rows)
    cdef bint is_safe = <const char*>highest <= table.last_safe_row
    # What follows a row is wanted too, unless the rows are shuffled.
    cdef index lane, column = 0, wanted = table.columns + (0 if order else <index>PREFETCH_CELLS)
    if needs_no_conversion(table) and is_safe:
        while column < table.columns:
            prefetch_lanes(rows, column, REAL_BYTES, wanted)
            transpose(rows, column, target + column * BLOCK, table.columns - column)
            column += LANES
        return
    for lane in range(<index>LANES):
        staged_rows[lane] = <const real*>&staged[lane]
    while column < table.columns:
        prefetch_lanes(rows, column, table.column_stride, wanted)
        convert_lanes(table, rows, column, is_safe, staged)
        transpose(staged_rows, 0, target + column * BLOCK, table.columns - column)
        column += LANES


cdef void load_by_row(
    const Table* source, const uint32_t* order, index start, index count, real* target
) noexcept nogil:
    cdef Table table = source[0]  # a copy, which no store can alias
    cdef index v
    for v in range(vectors_for(count)):
        load_across(&table, order, start + v * LANES, count - v * LANES, target + v * LANES)


cdef void load_block(
    const Table* table, const uint32_t* order, index start, index count, real* target
) noexcept nogil:
    """Load up to BLOCK rows across the lanes. The last one repeats to fill its vector."""
    cdef index v, k
    cdef vector labels
    if table.columns <= 2 or not dense(table):
        load_by_column(table, order, start, count, target)
    else:
        load_by_row(table, order, start, count, target)
    if table.classes:
        for v in range(vectors_for(count)):
            labels = load(target + v * LANES)
            for k in range(table.classes):
                store(target + k * BLOCK + v * LANES, is_label(labels, splat(<real>k)))


cdef inline vector poisoned(vector poison, vector value) noexcept nogil:
    # x * 0 is NaN for NaN and infinity, and OR has a shorter latency than a sum.
    return bitwise_or(poison, multiply(value, zero()))


cdef inline bint all_finite(const real* values, index rows, index vectors) noexcept nogil:
    """Check `vectors` vectors in each of a block's rows."""
    cdef vector poison = zero(), part
    cdef index row, v
    if vectors == BLOCK // LANES:
        # The rows' parts are independent, which keeps the chain through `poison` short.
        for row in range(rows):
            part = zero()
            for v in range(<index>BLOCK // LANES):
                part = poisoned(part, load(values + row * BLOCK + v * LANES))
            poison = poisoned(poison, part)
    else:
        for row in range(rows):
            for v in range(vectors):
                poison = poisoned(poison, load(values + row * BLOCK + v * LANES))
    return total_of(poison) == 0
