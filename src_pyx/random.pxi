# Random numbers: SplitMix64 (Steele, Lea and Flood 2014). A stream is a pure function of a seed
# and an iteration, so there is no generator state to save, and it is the same on every CPU.

cdef enum:
    MOST_STREAMS = 2 * BLOCK  # one for each lane of two decks


cdef inline uint64_t next_bits(uint64_t* stream) noexcept nogil:
    stream[0] += 0x9e3779b97f4a7c15ULL
    cdef uint64_t bits = stream[0]
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL
    return bits ^ (bits >> 31)


cdef inline uint64_t open_stream(uint64_t seed, int64_t iteration) noexcept nogil:
    cdef uint64_t stream = next_bits(&seed) + <uint64_t>iteration
    return next_bits(&stream)


cdef inline double next_fraction(uint64_t* stream) noexcept nogil:
    """Uniform in [0, 1)."""
    return <int64_t>(next_bits(stream) >> 11) * (1.0 / 9007199254740992.0)


cdef inline index next_below(uint64_t* stream, index bound) noexcept nogil:
    return ((next_bits(stream) >> 32) * <uint64_t>bound) >> 32


cdef void add_uniform(
    real* target, const real* source, index count, double radius, uint64_t* stream
) noexcept nogil:
    cdef index i
    for i in range(count):
        target[i] = source[i] + (2 * next_fraction(stream) - 1) * radius


cdef void add_gaussian(real* values, index count, double scale, uint64_t* stream) noexcept nogil:
    """Marsaglia's polar method, which gives two values at a time."""
    cdef double x, y, square, factor
    cdef index i = 0
    while i < count:
        x, y = 2 * next_fraction(stream) - 1, 2 * next_fraction(stream) - 1
        square = x * x + y * y
        if 0 < square < 1:
            factor = scale * sqrt(-2 * log(square) / square)
            values[i] += x * factor
            if i + 1 < count:
                values[i + 1] += y * factor
            i += 2


cdef inline void shuffle_in(
    uint32_t* orders, const uint32_t* rows, index start, index end, uint64_t* streams, index count
) noexcept nogil:
    """Extend shuffles of an even number of rows, `start`, to `end` (inside-out Fisher-Yates).

    There is one for each of `count` streams. They are interleaved, so that the draws vectorise.
    """
    cdef uint64_t[MOST_STREAMS] bits
    cdef uint32_t[MOST_STREAMS] places
    cdef uint32_t row
    cdef index i, s
    for s in range(count):
        bits[s] = 0
    for i in range(start, end):
        for s in range(count):
            # Each draw serves two rows.
            bits[s] = bits[s] << 32 if i % 2 else next_bits(&streams[s])
            places[s] = <uint32_t>(((bits[s] >> 32) * <uint64_t>(i + 1)) >> 32) * <uint32_t>count
        row = rows[i] if rows else <uint32_t>i
        for s in range(count):
            orders[i * count + s] = orders[places[s] + s]
            orders[places[s] + s] = row


def scatter(real[::1] values, spans, uint64_t seed, int64_t purpose):
    """Add uniform noise to each (start, end, radius) span. Negative purposes name no iteration."""
    cdef uint64_t stream = open_stream(seed, purpose)
    cdef index start, end
    cdef double radius
    for start, end, radius in spans:
        add_uniform(&values[start], &values[start], end - start, radius, &stream)


def shuffled_order(uint64_t seed, int64_t iteration, index count):
    """Return the order in which a trainer visits its patterns, after `iteration` iterations."""
    order = numpy.zeros(count, numpy.uint32)
    cdef uint32_t[::1] view = order
    cdef uint64_t stream = open_stream(seed, iteration)
    shuffle_in(&view[0], NULL, 0, count, &stream, 1)
    return order
