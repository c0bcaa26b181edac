# Small tables that many passes will read are converted once for each native call, into scratch.
# The values are those that the loader would give, so staging never changes a result. If there is
# no memory for it, the patterns are read in place.

cdef enum:
    STAGED_BYTES = 3 << 18  # what the second-level cache can keep beside the network
    STAGED_PASSES = 4


cdef real* take_stage(Arena* arena, index count) noexcept nogil:
    """Return NULL if that many values are not to be staged."""
    cdef real* cells = take(arena, count + LANES) if count * REAL_BYTES <= STAGED_BYTES else NULL
    arena.exhausted = False
    return cells


cdef inline Table staged_table(
    const real* cells, index rows, index columns, index row_step, index column_step
) noexcept nogil:
    return table_over(<const char*>cells, rows, columns, row_step * REAL_BYTES,
                      column_step * REAL_BYTES, REAL_BYTES == 8, unscaled())


cdef Table copy_by_columns(
    const Table* table, const Data* data, real* spare, real* cells, index stride
) noexcept nogil:
    """By way of a block's rows, `spare`."""
    cdef index group, column, count, width = table.classes or table.columns
    for group in range(groups_of(data.count, BLOCK)):
        count = min(<index>BLOCK, data.count - group * BLOCK)
        load_block(table, data.rows, group * BLOCK, count, spare)
        for column in range(width):
            copy(cells + column * stride + group * BLOCK, spare + column * BLOCK, count)
    return staged_table(cells, data.count, width, 1, stride)


cdef Table copy_by_blocks(const Data* data, const real* ones, real* cells) noexcept nogil:
    cdef Table table = staged_table(cells, data.count, data.inputs.columns, 0, 0)
    cdef index group
    for group in range(groups_of(data.count, BLOCK)):
        load_block(&data.inputs, data.rows, group * BLOCK,
                   min(<index>BLOCK, data.count - group * BLOCK), cells)
        copy(cells + table.columns * BLOCK, ones, BLOCK)
        cells += (table.columns + 1) * BLOCK
    table.in_blocks = True
    return table


cdef Data stage_blocks(const Data* data, const Block* block, Arena* arena) noexcept nogil:
    """For passes that read every pattern in order: the inputs then need no loading."""
    cdef index inputs = data.inputs.columns, outputs = data.targets.classes or data.targets.columns
    cdef index stride = odd_lines(data.count)
    cdef index size = (inputs + 1) * groups_of(data.count, BLOCK) * BLOCK
    cdef real* cells = take_stage(arena, size + (outputs + 1) * stride)
    cdef const real* ones = block.values + inputs * BLOCK  # the input layer's final unit
    cdef Data staged = data[0]
    if not cells:
        return staged
    staged.rows = NULL
    staged.inputs = copy_by_blocks(data, ones, cells)
    cells += size
    staged.targets = copy_by_columns(&data.targets, data, block.targets, cells, stride)
    cells += outputs * stride
    if data.weights.cells:
        staged.weights = copy_by_columns(&data.weights, data, block.weights, cells, stride)
    return staged


cdef Table copy_by_rows(Table table, real* cells) noexcept nogil:
    cdef index group, start, classes = table.classes  # labels stay labels
    for group in range(groups_of(table.rows, BLOCK)):
        start = group * BLOCK
        load_rows(&table, NULL, start, min(<index>BLOCK, table.rows - start),
                  cells + start * table.columns, table.columns)
    table = staged_table(cells, table.rows, table.columns, table.columns, 1)
    table.classes, table.last_safe_row = classes, row_address(&table, table.rows - 1)
    return table


cdef Data stage_rows(const Data* data, Arena* arena) noexcept nogil:
    """For passes that pick out rows, unless those can be read as they are."""
    cdef Data staged = data[0]
    cdef index inputs = 0 if in_kernel_form(&data.inputs) else data.inputs.columns
    cdef index outputs = 0 if in_kernel_form(&data.targets) else data.targets.columns
    cdef real* cells = take_stage(arena, (inputs + outputs) * data.inputs.rows)
    if cells and inputs:
        staged.inputs = copy_by_rows(data.inputs, cells)
    if cells and outputs:
        staged.targets = copy_by_rows(data.targets, cells + inputs * data.inputs.rows)
    return staged
