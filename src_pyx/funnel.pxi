# A first layer with far fewer units than inputs, in a pass that only goes forward. It multiplies
# the patterns' rows where they lie, and transposes the net inputs instead.
#
# It takes only full blocks, whose tiles are never so small as to split their sums into chains. Each
# sum is then made in the order that block.pxi makes it, so the choice changes no result.

cdef struct Funnel:
    real* weights  # a copy with aligned rows, or NULL
    index step


cdef void take_funnel(Arena* arena, Funnel* funnel, const Topology* topology) noexcept nogil:
    if is_funnel(topology):
        funnel.step = odd_lines(topology.layers[1].units)
        funnel.weights = take(arena, topology.layers[0].units * funnel.step)


cdef void fill_funnel(
    const Funnel* funnel, const Link* link, const real* parameters
) noexcept nogil:
    exchange_rows(<real*>parameters + link.weights, link.target.units, funnel.weights, funnel.step,
                  link.source.units, link.target.units, True)


cdef void multiply_funnel(
    const Funnel* funnel, const Link* link, const real* parameters, const Rows* rows,
    const Block* block,
) noexcept nogil:
    """Leave a full block's net inputs in the first layer's rows."""
    cdef index panel, first, units, done, inputs = link.source.units
    cdef Product product
    for panel in range(groups_of(link.target.units, BLOCK)):
        first, done = panel * BLOCK, 0
        units = min(<index>BLOCK, link.target.units - first)
        product = product_of(NULL, NULL, block.turned, BLOCK, 0, padded(units))
        product.steps, product.ahead = Steps(rows.step, 1, funnel.step, BLOCK), ahead_of(block, 1)
        product.biases = parameters + link.target.biases + first
        while done < inputs:
            product.scalars = rows.values + done
            product.vectors = funnel.weights + done * funnel.step + first
            product.depth = min(<index>FORWARD_DEPTH, inputs - done)
            multiply_general(&product)
            product.biases, product.accumulates, done = NULL, True, done + product.depth
        turn_matrix(block.turned, BLOCK, BLOCK, units,
                    values_of(block, link.target) + first * BLOCK, BLOCK)


cdef bint pass_funnel(
    const Funnel* funnel, const Topology* topology, const real* parameters, const Table* table,
    const uint32_t* order, index start, const Block* block,
) noexcept nogil:
    """Activate the first layer, or return False if an input may not be finite."""
    cdef const Layer* layer = &topology.layers[1]
    # Nothing goes backward, so rows that must be converted can have the deltas' room.
    cdef Rows own = Rows(block.deltas, NULL, padded(table.columns) | LANES)
    cdef Rows rows = fetch_rows(table, order, start, BLOCK, own, True)
    multiply_funnel(funnel, topology.links, parameters, &rows, block)
    # One bad input spoils every unit. So may an overflow, which the block's check tells apart.
    if not all_finite(values_of(block, layer), 1, BLOCK // LANES):
        return False
    activate_block(layer.activation, values_of(block, layer), layer.units, BLOCK // LANES)
    return True
