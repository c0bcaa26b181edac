# Asks memory for patterns before they are loaded. The CPU cannot foresee a shuffle, and a large
# table's block would arrive only while the loader waits for it. No result depends on any of this.

cdef enum:
    ONLINE_ROWS_AHEAD = 4
    # The CPU follows a longer row by itself.
    ONLINE_ROW_BYTES = 512
    BLOCK_ROW_BYTES = 2048
    CACHED_BYTES = 16 << 20  # on a smaller table, asking costs more than it saves


cdef inline void prefetch_row(const Table* table, index number, index most) noexcept nogil:
    cdef const char* row = row_address(table, number)
    cdef index part, size = min(table.columns * table.column_stride, most)
    for part in range(size >> 6):
        cpu_prefetch(row + part * 64)
    cpu_prefetch(row + size - 1)


cdef inline void prefetch_pattern(const Data* data, index row, index most) noexcept nogil:
    prefetch_row(&data.inputs, row, most)
    cpu_prefetch(row_address(&data.targets, row))


cdef inline void prefetch_ahead(const Data* data, const uint32_t* order, index at) noexcept nogil:
    if order and at + ONLINE_ROWS_AHEAD < data.count:
        prefetch_pattern(data, order[at + ONLINE_ROWS_AHEAD], ONLINE_ROW_BYTES)


cdef struct Ahead:
    # The next block's patterns. Each tile of this block asks for a few, since the CPU can wait
    # for only so many lines at once.
    const Data* data  # NULL if that would not pay
    const uint32_t* order
    index next
    index end
    index tiles  # so far in this block. The next block is expected to have as many
    # Each tile earns `share` and a pattern costs `price`, which spreads them with no division.
    index share
    index price
    index credit


cdef inline void look_past(
    Ahead* ahead, const Data* data, const uint32_t* order, index position
) noexcept nogil:
    """Begin on the patterns from `position` on."""
    cdef index size = data.inputs.columns * data.inputs.column_stride
    ahead.data = NULL
    if data.count * size < CACHED_BYTES or size > BLOCK_ROW_BYTES or not dense(&data.inputs):
        return
    if size <= 64 and not order:  # the CPU keeps up with short rows in order
        return
    ahead.data, ahead.order, ahead.end = data, order, min(position + BLOCK, data.count)
    if not position <= ahead.next <= ahead.end:  # else a short batch has made a start
        ahead.next = position
    ahead.share, ahead.price = ahead.end - ahead.next, max(ahead.tiles, 1)
    ahead.tiles, ahead.credit = 0, ahead.price - 1


cdef void prefetch_share(Ahead* ahead) noexcept nogil:
    ahead.tiles += 1
    ahead.credit += ahead.share
    while ahead.credit >= ahead.price and ahead.next < ahead.end:
        if ahead.order:
            prefetch_pattern(ahead.data, ahead.order[ahead.next], BLOCK_ROW_BYTES)
        else:
            prefetch_row(&ahead.data.inputs, ahead.next, BLOCK_ROW_BYTES)
        ahead.next, ahead.credit = ahead.next + 1, ahead.credit - ahead.price
