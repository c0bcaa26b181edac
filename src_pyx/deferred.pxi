# Online updates of a first layer that is large enough to repay matrix products.
#
# Within a stretch of patterns, the layer's net input for pattern p is that under the weights at the
# stretch's start, plus step_q * (x_q . x_p) for each earlier pattern q. This is the same arithmetic
# regrouped as matrix products, which read the weights once a stretch.
#
# Momentum applies each step again, and the step from before the stretch too. That takes a second
# product each way, with the array of last steps. FULL updates are not deferred.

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


cdef inline real* stretch_row(real* panels, index place, index v) noexcept nogil:
    """Vector v of the units, in a pattern's row."""
    return panels + (v * LANES // BLOCK * STRETCH + place) * BLOCK + v * LANES % BLOCK


cdef void open_stretch(
    const Plan* plan, const Topology* topology, const real* inputs, index count
) noexcept nogil:
    """`inputs` is a block's, so it ends with the unit that carries the biases."""
    cdef index done = 0, rows = link_rows(topology.links)
    cdef const real* weights = plan.forward.weights
    cdef Product product = product_of(NULL, NULL, NULL, count, 0, 0)
    product.steps.depth = BLOCK
    while done < rows:
        product.scalars, product.depth = inputs + done * BLOCK, min(<index>BLOCK, rows - done)
        product.vectors, product.result = product.scalars, plan.overlaps
        product.columns = padded(count)
        multiply_forward(&product)
        multiply_panels(FORWARD, topology, &product, weights + done * BLOCK, rows, plan.nets,
                        STRETCH)
        if plan.move == MOMENTUM:
            multiply_panels(FORWARD, topology, &product, weights + plan.online.steps + done * BLOCK,
                            rows, plan.steps, STRETCH)
        done, product.accumulates = done + product.depth, True
    if plan.move == MOMENTUM:
        foresee_momentum(plan, topology, count)


cdef void foresee_momentum(const Plan* plan, const Topology* topology, index count) noexcept nogil:
    """`steps` holds each pattern's product with the step from before the stretch."""
    cdef index place, earlier, v
    cdef real* net
    for place in range(count):
        for earlier in range(place):
            plan.overlaps[place * BLOCK + earlier] *= plan.reaches[place - earlier]
        for v in range(vectors_for(topology.layers[1].units)):
            net = stretch_row(plan.nets, place, v)
            store(net, multiply_add(load(stretch_row(plan.steps, place, v)),
                                    splat(plan.reaches[place + 1] - 1), load(net)))


cdef void apply_momentum(const Plan* plan, const Topology* topology, index count) noexcept nogil:
    """Run the step from before the stretch to its end. Leave in `steps` what each pattern adds to
    the weights by then, and in `nets` what it leaves in the last step.
    """
    cdef index place, panel, row, v, at, rows = link_rows(topology.links)
    cdef index units = topology.layers[1].units
    cdef vector step, reach = splat(plan.reaches[count + 1] - 1), left = splat(1)
    cdef real* weights = plan.forward.weights
    cdef real* steps = weights + plan.online.steps
    for place in range(count - 1, -1, -1):
        for v in range(vectors_for(units)):
            step = load(stretch_row(plan.steps, place, v))
            store(stretch_row(plan.nets, place, v), multiply(step, left))
            store(stretch_row(plan.steps, place, v),
                  multiply(step, splat(plan.reaches[count - place])))
        left = multiply(left, plan.online.momentum)
    for panel in range(panel_count(topology)):
        for row in range(panel * rows, (panel + 1) * rows):
            for v in range(vectors_for(min(<index>BLOCK, units - panel * BLOCK))):
                at = row * BLOCK + v * LANES
                step = load(steps + at)
                store(weights + at, multiply_add(step, reach, load(weights + at)))
                store(steps + at, multiply(step, left))


cdef void close_stretch(
    const Plan* plan, const Topology* topology, const real* inputs, index count
) noexcept nogil:
    cdef index rows = link_rows(topology.links)
    cdef real* weights = plan.forward.weights
    cdef Product product = product_of(inputs, NULL, NULL, rows, count, 0)
    product.steps.result, product.accumulates = BLOCK, True
    if plan.move == MOMENTUM:
        apply_momentum(plan, topology, count)
        multiply_panels(GRADIENT, topology, &product, plan.nets, STRETCH,
                        weights + plan.online.steps, rows)
    multiply_panels(GRADIENT, topology, &product, plan.steps, STRETCH, weights, rows)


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
    cdef const real* deltas = plan.deltas + topology.layers[1].slot
    cdef index v
    for v in range(vectors_for(topology.layers[1].units)):
        store(stretch_row(plan.steps, place, v),
              multiply(load(deltas + v * LANES), plan.online.rate))
