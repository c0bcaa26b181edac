# Online updates of a first layer that is too large for the cache.
#
# Within a stretch of patterns, the layer's net input for pattern p is that under the weights at the
# stretch's start, plus step_q * (x_q . x_p) for each earlier pattern q. This is the same arithmetic
# regrouped as matrix products, which read the weights once a stretch. It needs updates to be plain
# sums, so it is not used with momentum or l2.

cdef void multiply_panels(
    Use use, const Topology* topology, Product* product, const real* vectors, index vector_rows,
    real* result, index result_rows,
) noexcept nogil:
    cdef index panel
    for panel in range(panel_count(topology)):
        product.vectors = vectors + panel * vector_rows * BLOCK
        product.result = result + panel * result_rows * BLOCK
        product.columns = min(<index>BLOCK, padded(topology.layers[1].units) - panel * BLOCK)
        if use == FORWARD:
            multiply_forward(product)
        else:
            multiply_gradient(product)


cdef void open_stretch(
    const Plan* plan, const Topology* topology, const real* inputs, index count
) noexcept nogil:
    """`inputs` is a block's, so it ends with the unit that carries the biases."""
    cdef index done = 0, rows = link_rows(topology.links)
    cdef Product product = product_of(NULL, NULL, NULL, count, 0, 0)
    product.steps.depth = BLOCK
    while done < rows:
        product.scalars, product.depth = inputs + done * BLOCK, min(<index>BLOCK, rows - done)
        product.vectors, product.result = product.scalars, plan.overlaps
        product.columns = padded(count)
        multiply_forward(&product)
        multiply_panels(FORWARD, topology, &product, plan.forward.weights + done * BLOCK, rows,
                        plan.nets, STRETCH)
        done, product.accumulates = done + product.depth, True


cdef void close_stretch(
    const Plan* plan, const Topology* topology, const real* inputs, index count
) noexcept nogil:
    cdef index rows = link_rows(topology.links)
    cdef Product product = product_of(inputs, NULL, NULL, rows, count, 0)
    product.steps.result, product.accumulates = BLOCK, True
    multiply_panels(GRADIENT, topology, &product, plan.steps, STRETCH, plan.forward.weights, rows)


cdef void forward_deferred(const Plan* plan, const Topology* topology, index place) noexcept nogil:
    cdef RowProduct product = plan.forward[0]
    cdef index panel
    product.dots, product.rows, product.stride = False, place, BLOCK
    product.operand = plan.overlaps + place * BLOCK
    for panel in range(panel_count(topology)):
        product.weights = plan.steps + panel * STRETCH * BLOCK
        product.start = plan.nets + (panel * STRETCH + place) * BLOCK
        product.columns = min(<index>BLOCK, topology.layers[1].units - panel * BLOCK)
        multiply_row(&product, &plan.online, STILL)
        product.result += BLOCK
        product.previous += BLOCK


cdef void defer_step(const Plan* plan, const Topology* topology, index place) noexcept nogil:
    cdef index v, unit
    for v in range(vectors_for(topology.layers[1].units)):
        unit = v * LANES
        store(plan.steps + (unit // BLOCK * STRETCH + place) * BLOCK + unit % BLOCK,
              multiply(load(plan.deltas + topology.layers[1].slot + unit), plan.online.rate))
