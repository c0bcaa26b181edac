# Predicts a single pattern, from the parameters in place and with no set-up to speak of.

cdef enum:
    STACK_SLOTS = 4096  # the values stay on the stack if they fit
    STACK_VECTORS = STACK_SLOTS // LANES
    ROW_PARAMETERS = 1 << 22  # a larger network should not keep the GIL, or ignore Ctrl-C


cdef inline bint suits_row(const Model* model, index patterns) noexcept nogil:
    return patterns == 1 and model.topology.parameter_count <= ROW_PARAMETERS


cdef inline void forward_row(const Model* model, real* values) noexcept nogil:
    cdef const Topology* topology = model.topology
    cdef const Link* link
    cdef RowProduct product
    cdef Online unused = Online(zero(), zero(), zero(), False, 0)
    cdef index number
    for number in range(topology.link_count):
        link = &topology.links[number]
        product = forward_product(topology, link, model.parameters + link.weights,
                                  model.parameters + link.target.biases, values)
        multiply_row(&product, &unused, STILL)
    finish_outputs(topology, values)


cdef Status predict_row(
    const Model* model, const Table* inputs, void* predictions, bint doubles
) noexcept nogil:
    """Predict a table's first row."""
    cdef vector[STACK_VECTORS] stack
    cdef Arena arena = Arena(NULL, False)
    cdef real* values = <real*>stack
    cdef bint finite
    if model.topology.slots > STACK_SLOTS:
        values = take(&arena, model.topology.slots)
        if arena.exhausted:
            return NO_MEMORY
    load_row(inputs, 0, values)
    finite = all_finite(values, 1, vectors_for(inputs.columns))
    if finite:
        forward_row(model, values)
        write_row(model, values + model.topology.output.slot, predictions, doubles)
    release(&arena)
    return OK if finite else NOT_FINITE
