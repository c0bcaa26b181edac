# Writes predictions in the user's units and precision, a row for each pattern.

cdef enum:
    OUTPUTS_TO_TURN = 16  # with fewer, scattering them one by one is quicker than a transpose


cdef inline void write_cells(
    const Scaling* scaling, const real* values, index first, index count, cell* target
) noexcept nogil:
    """One pattern's outputs, from unit `first` on."""
    cdef index unit
    if scaling.means:
        for unit in range(count):
            target[unit] = values[unit] * scaling.scales[first + unit] + scaling.means[first + unit]
    else:
        for unit in range(count):
            target[unit] = values[unit]


cdef inline void write_column(
    const Scaling* scaling, const real* values, index unit, index count, cell* target, index step
) noexcept nogil:
    """One output of `count` patterns."""
    cdef index p
    cdef double mean, scale
    if scaling.means:
        mean, scale = scaling.means[unit], scaling.scales[unit]
        for p in range(count):
            target[p * step] = values[p] * scale + mean
    else:
        for p in range(count):
            target[p * step] = values[p]


cdef inline void write_outputs(const Model* model, const Block* block, cell* target) noexcept nogil:
    cdef const real* values = values_of(block, model.topology.output)
    cdef index p, unit, panel, count, units = model.topology.output.units
    if units == 1:
        write_column(&model.targets, values, 0, block.count, target, 1)
    elif units < OUTPUTS_TO_TURN:
        for unit in range(units):
            write_column(&model.targets, values + unit * BLOCK, unit, block.count, target + unit,
                         units)
    else:
        for panel in range(groups_of(units, BLOCK)):
            unit, count = panel * BLOCK, min(<index>BLOCK, units - panel * BLOCK)
            turn_rows(block, values + unit * BLOCK, count)
            for p in range(block.count):
                write_cells(&model.targets, block.turned + p * BLOCK, unit, count,
                            target + p * units + unit)


cdef void write_block(
    const Model* model, const Block* block, void* predictions, index start, bint doubles
) noexcept nogil:
    start *= model.topology.output.units
    if doubles:
        write_outputs(model, block, <double*>predictions + start)
    else:
        write_outputs(model, block, <float*>predictions + start)


cdef inline void write_row(
    const Model* model, const real* values, void* predictions, bint doubles
) noexcept nogil:
    if doubles:
        write_cells(&model.targets, values, 0, model.topology.output.units, <double*>predictions)
    else:
        write_cells(&model.targets, values, 0, model.topology.output.units, <float*>predictions)
