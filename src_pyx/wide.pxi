# The links from many inputs to few units. Transposing such inputs into a block would cost as much
# as multiplying them, so these products read each pattern's row where it lies, with the inputs
# across the lanes. Their weights and slopes are "turned": one row for each unit.
#
# The block's loops do the rest, on a copy of the topology whose input layer has no units.

cdef enum:
    # Four, or LANES if that is less. Such builds never come here, but they must compile.
    DOT_PATTERNS = 4 >> (2 // LANES)
    DOT_UNITS = TILE_SUMS // 4


cdef struct Front:
    # The links from the inputs.
    const Topology* whole
    Topology rest
    index units  # that read the inputs
    real* weights  # turned, or NULL if the inputs are not wide
    real* patterns  # a block's worth for each thread, if they cannot be read where they are
    index step  # between the rows of both


cdef index units_on_inputs(const Topology* topology) noexcept nogil:
    cdef index number, units = 0
    for number in range(topology.link_count):
        if not topology.links[number].hidden:
            units += topology.links[number].target.units
    return units


cdef void drop_inputs(Arena* arena, Topology* rest) noexcept nogil:
    """Keep the unit that is always 1, which carries the first layer's biases."""
    cdef Layer* layers = <Layer*>take_bytes(arena, rest.layer_count * sizeof(Layer))
    cdef Link* links = <Link*>take_bytes(arena, rest.link_count * sizeof(Link))
    cdef const Link* link
    cdef index number
    if arena.exhausted:
        return
    memcpy(layers, rest.layers, rest.layer_count * sizeof(Layer))
    layers[0].row, layers[0].units = layers[0].units, 0
    for number in range(rest.link_count):
        link = &rest.links[number]
        links[number] = link[0]
        links[number].source = layers + (link.source - rest.layers)
        links[number].target = layers + (link.target - rest.layers)
        if not link.hidden:
            links[number].weights += link.source.units * link.target.units
    rest.layers, rest.links, rest.output = layers, links, layers + rest.layer_count - 1


cdef void take_front(
    Arena* arena, Front* front, const Topology* topology, index threads
) noexcept nogil:
    front.whole, front.rest, front.weights = topology, topology[0], NULL
    if has_wide_inputs(topology):
        front.units, front.step = units_on_inputs(topology), odd_lines(topology.layers[0].units)
        front.weights = take(arena, front.units * front.step + LANES)
        front.patterns = take(arena, threads * BLOCK * front.step)
        drop_inputs(arena, &front.rest)


cdef void turn_weights(const Front* front, const real* parameters) noexcept nogil:
    """A row's last vector ends at the last input, so that no product reads past a pattern. It has
    zeros where it overlaps the one before.
    """
    cdef const Link* link
    cdef real* row = front.weights
    cdef index number, _unit, inputs = front.whole.layers[0].units, spare = padded(inputs) - inputs
    for number in range(front.whole.link_count):
        link = &front.whole.links[number]
        if link.hidden:
            continue
        turn_matrix(parameters + link.weights, link.target.units, inputs, link.target.units, row,
                    front.step)
        for _unit in range(link.target.units):
            store(row + padded(inputs) - LANES,
                  keep_first(zero(), spare, load(row + inputs - LANES)))
            row += front.step


cdef void turn_slopes_back(const Front* front, real* gradient) noexcept nogil:
    """By way of the turned weights, which are spent."""
    cdef const Link* link
    cdef index number, inputs = front.whole.layers[0].units
    for number in range(front.whole.link_count):
        link = &front.whole.links[number]
        if not link.hidden:
            copy(front.weights, gradient + link.weights, inputs * link.target.units)
            turn_matrix(front.weights, inputs, link.target.units, inputs, gradient + link.weights,
                        link.target.units)


cdef struct Dots:
    # A few patterns' products with every turned row.
    const real* patterns[DOT_PATTERNS]
    index inputs
    const real* weights
    index step
    real* results  # in a block's rows
    # Later patterns come from memory a little at a time, while these are multiplied.
    const char* ahead
    index pace


cdef inline void add_dots(
    const Dots* dots, index at, const real* weights, vector* sums, index units
) noexcept nogil:
    cdef vector[DOT_UNITS] held
    cdef vector operand
    cdef index u, p
    for u in range(units):
        held[u] = load(weights + u * dots.step)
    for p in range(<index>DOT_PATTERNS):
        operand = load(dots.patterns[p] + at)
        for u in range(units):
            sums[u * DOT_PATTERNS + p] = multiply_add(held[u], operand, sums[u * DOT_PATTERNS + p])


cdef inline void dot_patterns(Dots* dots, index first, index units) noexcept nogil:
    """`units` is a constant here."""
    cdef vector[TILE_SUMS] sums
    cdef const real* weights = dots.weights + first * dots.step
    cdef index u, at = 0, last = dots.inputs - LANES
    for u in range(units * DOT_PATTERNS):
        sums[u] = zero()
    add_dots(dots, last, weights + padded(last), sums, units)
    while True:
        cpu_prefetch(dots.ahead)
        dots.ahead += dots.pace
        add_dots(dots, at, weights + at, sums, units)
        at += LANES
        if at >= last:
            break
    for u in range(units):
        store_first(dots.results + (first + u) * BLOCK, fold(sums + u * DOT_PATTERNS, DOT_PATTERNS),
                    DOT_PATTERNS)


cdef inline void dot_units(Dots* dots, index units) noexcept nogil:
    cdef index left, first = 0
    while units - first >= DOT_UNITS:
        dot_patterns(dots, first, DOT_UNITS)
        first += DOT_UNITS
    left = units - first
    if DOT_UNITS > 5 and left == 5:
        dot_patterns(dots, first, 5)
    elif DOT_UNITS > 4 and left == 4:
        dot_patterns(dots, first, 4)
    elif DOT_UNITS > 3 and left == 3:
        dot_patterns(dots, first, 3)
    elif DOT_UNITS > 2 and left == 2:
        dot_patterns(dots, first, 2)
    elif left:
        dot_patterns(dots, first, 1)


cdef Rows multiply_wide(
    const Front* front, const Table* table, const uint32_t* order, index start, const Block* block,
    index thread,
) noexcept nogil:
    """Leave each unit's products where a block's inputs would be, and return the patterns."""
    cdef Rows own = Rows(front.patterns + thread * BLOCK * front.step, NULL, front.step)
    cdef Rows rows = fetch_rows(table, order, start, block.count, own, True)
    cdef index p, done = 0, count = block.count
    # The rows that will be read next. Those that must be converted are read a block at a time.
    cdef index later = start + (<index>BLOCK if rows.values == own.values else 2 * DOT_PATTERNS)
    cdef Dots dots
    dots.inputs, dots.weights, dots.step = table.columns, front.weights, front.step
    dots.pace = 0 if order else DOT_PATTERNS * table.row_stride // (
        groups_of(front.units, DOT_UNITS) * (vectors_for(table.columns) - 1)
    )
    while done < count:
        for p in range(<index>DOT_PATTERNS):
            dots.patterns[p] = rows.values + min(done + p, count - 1) * rows.step
        dots.results, dots.ahead = block.values + done, row_address(table, later + done)
        dot_units(&dots, front.units)
        done += DOT_PATTERNS
    repeat_last_pattern(block.values, front.units, count)
    return rows


cdef void start_nets(const Front* front, const real* parameters, const Block* block) noexcept nogil:
    """Hand the products, plus the biases, to the layers that read the inputs."""
    cdef const Link* link
    cdef const real* products = block.values
    cdef real* nets
    cdef vector bias
    cdef index number, unit, v, vectors = vectors_for(block.count)
    for number in range(front.whole.link_count):
        link = &front.whole.links[number]
        nets = values_of(block, link.target)
        for unit in range(0 if link.hidden else link.target.units):
            bias = splat(parameters[link.target.biases + unit])
            for v in range(vectors):
                store(nets + v * LANES, add(load(products + v * LANES), bias))
            products, nets = products + BLOCK, nets + BLOCK


cdef bint rows_are_finite(const Front* front, const Rows* rows, const Block* block) noexcept nogil:
    """After multiply_wide. One bad input spoils every product, though an overflow may too."""
    cdef index p, i
    if all_finite(block.values, 1, vectors_for(block.count)):
        return True
    for p in range(block.count):
        for i in range(front.whole.layers[0].units):
            if not isfinite(rows.values[p * rows.step + i]):
                return False
    return True


cdef void gradient_of_wide(
    const Front* front, const Rows* rows, const Block* block, real* gradient, bint accumulates
) noexcept nogil:
    cdef const Link* link
    cdef index number
    for number in range(front.whole.link_count):
        link = &front.whole.links[number]
        if not link.hidden:
            gather_turned_slopes(block, link, rows, gradient, accumulates)
