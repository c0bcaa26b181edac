# What the kernels know of a network: its topology, its parameters and its scaling.
#
# Parameters go layer by layer. A layer has one input-major matrix for each incoming link, lowest
# source first, and then its biases. So the biases are one more row of the last link, whose source
# is the layer below, and a block gives every layer a final unit that is always 1.

cdef struct Layer:
    index units
    Activation activation
    index row  # of its first unit in a block
    index slot  # of its first unit in a single pattern's padded values
    index biases  # offset in the parameters
    index first_link
    index end_link


cdef struct Link:
    const Layer* source
    const Layer* target
    index weights  # offset in the parameters
    bint hidden  # its source is not the input layer
    bint adjacent  # it is its target's last link, and the last to send deltas to its source
    bint topmost  # it is the first to send deltas to its source


cdef struct Topology:
    Layer* layers
    const Layer* output
    Link* links  # by target, then by source
    index layer_count
    index link_count
    index parameter_count
    index rows  # of a block
    index slots  # of a single pattern


cdef struct Scaling:
    # All NULL for no scaling. Each array is padded to MAX_LANES.
    const double* means
    const double* scales
    const double* inverses


cdef struct Model:
    const Topology* topology
    real* parameters  # followed by MAX_LANES spare values, so a vector load may run past the end
    Scaling inputs
    Scaling targets
    const real* error_scales  # the target scales over error_unit, or NULL
    double error_unit  # the largest target scale. Kept apart, since its square may not fit a real
    const Model* successor  # the model that replaced this one when the network was scaled


cdef inline index link_rows(const Link* link) noexcept nogil:
    """The rows of a link's matrix, with the biases that follow an adjacent link."""
    return link.source.units + link.adjacent


cdef inline index layer_start(const Topology* topology, const Layer* layer) noexcept nogil:
    return topology.links[layer.first_link].weights


cdef inline index layer_size(const Topology* topology, const Layer* layer) noexcept nogil:
    return layer.biases + layer.units - layer_start(topology, layer)


cdef inline index parameter_stride(const Topology* topology) noexcept nogil:
    """The room that one array laid out like the parameters takes."""
    return (groups_of(topology.parameter_count, MAX_LANES) + 1) * MAX_LANES


cdef inline index pattern_work(const Topology* topology) noexcept nogil:
    """A rough cost of one pattern's forward pass, in multiply-adds."""
    return topology.parameter_count + 16 * topology.rows


@cython.final
cdef class Layout:
    """An immutable topology, shared by all the networks that have it."""

    cdef Topology topology
    cdef readonly index stride

    def __cinit__(self, sizes, activations, links):
        self.topology.layer_count, self.topology.link_count = len(sizes), len(links)
        self.topology.layers = <Layer*>calloc(len(sizes), sizeof(Layer))
        self.topology.links = <Link*>calloc(len(links), sizeof(Link))
        if not self.topology.layers or not self.topology.links:
            raise MemoryError
        self.topology.output = &self.topology.layers[len(sizes) - 1]
        self.place_layers(sizes, ("linear", *activations))
        self.place_links(links)
        self.stride = parameter_stride(&self.topology)

    def __dealloc__(self):
        free(self.topology.layers)
        free(self.topology.links)

    cdef place_layers(self, sizes, activations):
        cdef Layer* layer
        cdef index number
        for number in range(self.topology.layer_count):
            layer = &self.topology.layers[number]
            layer.units, layer.activation = sizes[number], ACTIVATIONS[activations[number]]
            layer.row, layer.slot = self.topology.rows, self.topology.slots
            self.topology.rows += layer.units + 1
            self.topology.slots += padded(layer.units)

    cdef place_links(self, links):
        cdef Layer* layers = self.topology.layers
        cdef index number, source, target, offset = 0
        highest_target = dict(links)
        for number in range(self.topology.link_count):
            source, target = links[number]
            self.topology.links[number] = Link(
                &layers[source], &layers[target], offset,
                source > 0, source + 1 == target, highest_target[source] == target,
            )
            offset += layers[source].units * layers[target].units
            if source + 1 == target:
                layers[target].first_link = layers[source].end_link
                layers[target].end_link = number + 1
                layers[target].biases = offset
                offset += layers[target].units
        self.topology.parameter_count = offset
