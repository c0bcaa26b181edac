# Rough costs, in vector operations, for choosing between loops that do the same job. The factors
# are fitted to timings of random networks. A wrong choice costs time and changes only the rounding.

cdef enum:
    PARTIAL_BYTES = 24 << 10  # the most cache that one layer's partial sums may take
    TURNED_BYTES = 128 << 10  # and the turned weights on wide inputs. Threads split larger layers
    FUNNEL_BYTES = 4 << 20  # the largest first layer that a funnel copies


cdef inline index dotted_gradient_cost(
    const Topology* topology, const Layer* layer, index patterns
) noexcept nogil:
    cdef index vectors = vectors_for(patterns)
    return layer_size(topology, layer) * (vectors + groups_of(vectors, 4) // 2 + 4)


cdef inline index tiled_gradient_cost(
    const Topology* topology, const Layer* layer, index patterns
) noexcept nogil:
    return (
        layer_size(topology, layer) // layer.units * vectors_for(layer.units) * patterns
        + 6 * padded(layer.units) * vectors_for(patterns)
    )


cdef bint prefers_dots(const Topology* topology, const Layer* layer, index patterns) noexcept nogil:
    """Whether a layer's gradient over `patterns` is cheaper with them left across the lanes.

    That wastes no lanes on a narrow layer and transposes nothing, but it takes a vector of memory
    for each weight, and a fold at the end.
    """
    cdef index memory = layer_size(topology, layer) * LANES * REAL_BYTES
    return (layer.units < LANES // 2 or memory <= PARTIAL_BYTES) and (
        dotted_gradient_cost(topology, layer, patterns)
        < tiled_gradient_cost(topology, layer, patterns)
    )


cdef bint has_wide_inputs(const Topology* topology) noexcept nogil:
    """Whether a fold for each unit costs much less than transposing the inputs.

    The table's layout must not matter, since it would change the rounding. So the margin is wide,
    for a column-major table is then the one to be transposed.
    """
    cdef index inputs = topology.layers[0].units, units = units_on_inputs(topology)
    return (
        LANES >= 4 and inputs >= 8 * LANES and units <= inputs // LANES + 4
        and inputs * units * REAL_BYTES <= TURNED_BYTES
    )


cdef bint is_funnel(const Topology* topology) noexcept nogil:
    """Whether the first layer's empty lanes and transposing cost much less than the inputs' do."""
    cdef index inputs = topology.layers[0].units, units = topology.layers[1].units
    cdef index transposing = min(<index>LANES, 8) - 1  # of a vector
    return (
        LANES >= 4 and inputs >= 5 * LANES and units >= LANES and not has_wide_inputs(topology)
        and topology.layer_count > 2 and units_on_inputs(topology) == units
        and inputs * units * REAL_BYTES <= FUNNEL_BYTES
        and inputs * (transposing + units - padded(units)) >= 2 * transposing * padded(units)
    )


cdef double wide_cost(const Front* front, index patterns) noexcept nogil:
    """Of a gradient, with turning the weights there and the slopes back."""
    cdef index inputs = front.whole.layers[0].units, vectors = vectors_for(inputs)
    if not front.weights:
        return 0
    return (
        patterns * (front.units * (2.25 * vectors + 5) + 8 * vectors)
        + 32 * inputs * vectors_for(front.units)
    )


cdef double block_cost(const Topology* topology, index patterns) noexcept nogil:
    """Of a gradient."""
    cdef const Link* link
    cdef index number, vectors = vectors_for(patterns)
    cdef double cost = 0
    for number in range(topology.link_count):
        link = &topology.links[number]
        cost += vectors * link.source.units * (link.target.units * (1.0 + link.hidden))
        if not link.adjacent:
            continue
        cost += 10 * vectors * link.source.units
        if prefers_dots(topology, link.target, patterns):
            cost += 1.4 * dotted_gradient_cost(topology, link.target, patterns)
        else:
            cost += 1.4 * tiled_gradient_cost(topology, link.target, patterns)
    return cost


cdef double bundle_cost(const Topology* topology, index patterns) noexcept nogil:
    """Of a gradient. Each of a dot product's results costs about three operations to fold."""
    cdef const Link* link
    cdef index number, sources, units
    cdef double cost = 0
    for number in range(topology.link_count):
        link = &topology.links[number]
        sources, units = link.source.units, link.target.units
        cost += 10 * vectors_for(sources) * link.adjacent
        if link.target == topology.output:
            cost += units * (1.25 * vectors_for(sources) * (2 + link.hidden) + 3)
        else:
            cost += sources * (vectors_for(units) * (2.5 + 2 * link.hidden) + 3 * link.hidden)
    return patterns * cost
