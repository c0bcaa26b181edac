# The forward, delta and gradient loops for a bundle: a few patterns that each have a row, with a
# layer's units across the lanes. It transposes nothing, and a short batch leaves no lane empty.
#
# The output layer is often narrow, so it stays in a block's rows, with the patterns across the
# lanes. The links into it are read "turned": one row of weights for each output.

cdef struct Rows:
    # One layer's, a row for each pattern. Lanes past the last unit hold anything.
    real* values
    real* deltas
    index step


cdef struct Bundle:
    const Topology* topology
    Rows* layers  # all but the output layer
    Rows own_inputs  # for patterns that cannot be read where they are
    Block* block  # its count is the patterns now loaded
    index height  # the most patterns


cdef void take_bundle(
    Arena* arena, Bundle* bundle, const Topology* topology, Block* block, index patterns
) noexcept nogil:
    cdef index number
    cdef const Link* link
    cdef Rows* rows
    bundle.topology, bundle.block = topology, block
    bundle.height = groups_of(patterns, groups_of(patterns, BLOCK))
    bundle.layers = <Rows*>take_bytes(arena, topology.layer_count * sizeof(Rows))
    if arena.exhausted:
        return
    for number in range(topology.link_count):
        link = &topology.links[number]
        rows = rows_of(bundle, link.source)
        if link.adjacent:
            # An odd number of vectors, so that the rows do not compete for one set of the cache.
            rows.step = padded(link.source.units) | LANES
            # With one link above them, deltas can replace values that nothing will read again.
            rows.values = rows.deltas = take_zeros(arena, padded(bundle.height) * rows.step)
            if link.hidden and not link.topmost:
                rows.deltas = take_zeros(arena, padded(bundle.height) * rows.step)
    bundle.own_inputs = bundle.layers[0]


cdef inline Rows fetch_rows(
    const Table* table, const uint32_t* order, index start, index count, Rows own, bint may_borrow
) noexcept nogil:
    """Some patterns, in whole vectors: the user's own rows, if they need no conversion."""
    if (may_borrow and not order and in_kernel_form(table) and table.row_stride >= REAL_BYTES
            and row_address(table, start + count - 1) <= table.last_safe_row):
        return Rows(<real*>row_address(table, start), NULL, table.row_stride // REAL_BYTES)
    load_rows(table, order, start, count, own.values, own.step)
    return own


cdef void load_bundle(
    const Bundle* bundle, const Table* inputs, const uint32_t* order, index start
) noexcept nogil:
    # A link into the output layer clears its source's spare lanes.
    cdef bint may_borrow = bundle.topology.links[bundle.topology.output.first_link].hidden
    bundle.layers[0] = fetch_rows(inputs, order, start, bundle.block.count, bundle.own_inputs,
                                  may_borrow)


cdef inline Rows* rows_of(const Bundle* bundle, const Layer* layer) noexcept nogil:
    return &bundle.layers[layer - bundle.topology.layers]


cdef void forward_hidden(
    const Bundle* bundle, const real* parameters, const Layer* layer
) noexcept nogil:
    cdef const Link* link
    cdef const Rows* source
    cdef const Rows* target = rows_of(bundle, layer)
    cdef index number, count = bundle.block.count
    cdef Product product
    for number in range(layer.first_link, layer.end_link):
        link = &bundle.topology.links[number]
        source = rows_of(bundle, link.source)
        product = product_of(source.values, parameters + link.weights, target.values, count,
                             link.source.units, padded(layer.units))
        product.steps = Steps(source.step, 1, layer.units, target.step)
        product.accumulates, product.ahead = number > layer.first_link, ahead_of(bundle.block, 1)
        if number == layer.first_link:
            product.biases = parameters + layer.biases
        if link.adjacent:
            product.activation = layer.activation
        multiply_general(&product)
    if not is_rectifier(layer.activation):
        activate_rows(layer.activation, target.values, count, target.step, vectors_for(layer.units))


cdef inline void clear_spare_lanes(const Rows* rows, index count, index units) noexcept nogil:
    """A dot product multiplies them by zero, which is not enough if they have overflowed."""
    cdef index _p, left = units % LANES
    cdef real* cells = rows.values + units - left
    for _p in range(count if left else 0):
        store(cells, keep_first(load(cells), left, zero()))
        cells += rows.step


cdef void forward_bundle(const Bundle* bundle, const real* parameters) noexcept nogil:
    """Activates hidden units, and leaves the output layer's net inputs in the block."""
    cdef const Topology* topology = bundle.topology
    cdef const Layer* output = topology.output
    cdef const Link* link
    cdef const Rows* source
    cdef real* nets = values_of(bundle.block, output)
    cdef index number, count = bundle.block.count
    cdef Product product
    for number in range(1, topology.layer_count - 1):
        forward_hidden(bundle, parameters, &topology.layers[number])
    for number in range(output.first_link, output.end_link):
        link = &topology.links[number]
        source = rows_of(bundle, link.source)
        clear_spare_lanes(source, count, link.source.units)
        product = product_of(parameters + link.weights, source.values, nets, output.units,
                             link.source.units, count)
        product.steps = Steps(link.source.units, 1, source.step, BLOCK)
        product.accumulates = number > output.first_link
        if number == output.first_link:
            product.biases = parameters + output.biases
        multiply_by_dots(&product)
    repeat_last_pattern(nets, output.units, count)


cdef void gather_turned_slopes(
    const Block* block, const Link* link, const Rows* source, real* gradient, bint accumulates
) noexcept nogil:
    """For a link whose target's deltas are in the block."""
    cdef Product product = product_of(
        deltas_of(block, link.target), source.values, gradient + link.weights, link.target.units,
        block.count, link.source.units,
    )
    product.steps = Steps(BLOCK, 1, source.step, link.source.units)
    product.accumulates, product.ahead = accumulates, ahead_of(block, 1)
    multiply_general(&product)


cdef void gather_slopes(
    const Bundle* bundle, const Link* link, real* gradient, bint accumulates
) noexcept nogil:
    """For a link into a hidden layer."""
    cdef const Rows* source = rows_of(bundle, link.source)
    cdef const Rows* target = rows_of(bundle, link.target)
    cdef Product product = product_of(
        source.values, target.deltas, gradient + link.weights, link.source.units,
        bundle.block.count, link.target.units,
    )
    product.steps = Steps(1, source.step, target.step, link.target.units)
    product.accumulates, product.ahead = accumulates, ahead_of(bundle.block, 1)
    multiply_general(&product)


cdef void gather_bias_slopes(
    const Bundle* bundle, const Layer* layer, real* slopes, bint accumulates
) noexcept nogil:
    cdef const real* deltas = deltas_of(bundle.block, layer)
    cdef const real* ones = values_of(bundle.block, layer) + layer.units * BLOCK
    cdef const Rows* rows = rows_of(bundle, layer)
    cdef index unit, v, count = bundle.block.count
    cdef vector total
    cdef Product product
    if layer == bundle.topology.output:
        for unit in range(layer.units):
            total = zero()
            for v in range(vectors_for(count)):
                total = add(total, load(deltas + unit * BLOCK + v * LANES))
            slopes[unit] = first_lane(sum_lanes(total, 1)) + (slopes[unit] if accumulates else 0)
    else:
        product = product_of(ones, rows.deltas, slopes, 1, count, layer.units)
        product.steps, product.accumulates = Steps(0, 1, rows.step, 0), accumulates
        multiply_general(&product)


cdef void send_deltas(
    const Bundle* bundle, const real* parameters, const Link* link
) noexcept nogil:
    cdef const Rows* source = rows_of(bundle, link.source)
    cdef const Rows* target = rows_of(bundle, link.target)
    cdef index sources = link.source.units, units = link.target.units
    cdef Product product = product_of(NULL, parameters + link.weights, source.deltas,
                                      bundle.block.count, units, sources)
    product.accumulates = not link.topmost
    if link.adjacent:
        product.values, product.activation = source.values, link.source.activation
    if link.target == bundle.topology.output:
        product.scalars, product.columns = deltas_of(bundle.block, link.target), padded(sources)
        product.steps = Steps(1, BLOCK, sources, source.step)
        multiply_general(&product)
    else:
        product.scalars, product.steps = target.deltas, Steps(target.step, 1, units, source.step)
        multiply_by_dots(&product)


cdef void backward_bundle(
    const Bundle* bundle, const real* parameters, real* gradient, bint accumulates
) noexcept nogil:
    """From the output deltas in the block, add up delta * value, the downhill direction."""
    cdef const Link* link
    cdef index number
    for number in range(bundle.topology.link_count - 1, -1, -1):
        link = &bundle.topology.links[number]
        if link.adjacent:
            gather_bias_slopes(bundle, link.target, gradient + link.target.biases, accumulates)
        if link.target == bundle.topology.output:
            gather_turned_slopes(bundle.block, link, rows_of(bundle, link.source), gradient,
                                 accumulates)
        else:
            gather_slopes(bundle, link, gradient, accumulates)
        if link.hidden:
            send_deltas(bundle, parameters, link)
