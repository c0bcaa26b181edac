# Levenberg-Marquardt's solve, by Cholesky's method on the tiles. NumPy offers only LU, which takes
# several times as long, and whose sums depend on the number of BLAS threads.
#
# A = U'SU is worked out a band of rows at a time. S is a diagonal of signs: rounding often leaves a
# float32 J'J a little indefinite, and its steps are still good. A row waits as U'SU - A, so that
# the products only ever add. The right side rides along as one more column, which does the forward
# substitution.

cdef enum:
    BAND = 48  # a whole number of vectors, and of tiles of four, six or eight rows
    SLAB = 2 * BAND  # finished rows that a tile adds up at once
    TASK_COLUMNS = 4 * BLOCK


cdef struct Factor:
    real* cells
    real* signs
    real* signed_band  # the band's columns of SU, for each finished row
    index size
    index step  # between rows
    index first  # of the band
    index end


cdef inline void add_rows(
    const Factor* factor, index start, index depth, index row, index rows, index column,
    index columns,
) noexcept nogil:
    """Add what `depth` finished rows, from `start` on, give to a rectangle of waiting ones."""
    cdef Product product = product_of(
        factor.signed_band + start * BAND + row - factor.first,
        factor.cells + start * factor.step + column, factor.cells + row * factor.step + column,
        rows, depth, columns,
    )
    product.steps, product.accumulates = Steps(1, BAND, factor.step, factor.step), True
    multiply_general(&product)


cdef void add_finished_bands(void* job, index task, index _thread) noexcept nogil:
    cdef const Factor* factor = <const Factor*>job
    cdef index slab, column = factor.first + task * TASK_COLUMNS
    for slab in range(groups_of(factor.first, SLAB)):
        add_rows(factor, slab * SLAB, min(<index>SLAB, factor.first - slab * SLAB), factor.first,
                 factor.end - factor.first, column,
                 min(<index>TASK_COLUMNS, padded(factor.size + 1) - column))


cdef inline void copy_signed(const Factor* factor, index row) noexcept nogil:
    cdef const real* cells = factor.cells + row * factor.step + factor.first
    cdef index column
    for column in range(factor.end - factor.first):
        factor.signed_band[row * BAND + column] = factor.signs[row] * cells[column]


cdef bint finish_band(const Factor* factor) noexcept nogil:
    """Returns False if the matrix is singular."""
    cdef index row, column, v, end = padded(factor.size + 1)
    cdef real* cells
    cdef vector scale
    for row in range(factor.first, factor.end):
        cells, column = factor.cells + row * factor.step, row // LANES * LANES
        if row > factor.first:
            add_rows(factor, factor.first, row - factor.first, row, 1, column, end - column)
        if not (cells[row] < 0 or cells[row] > 0):
            return False
        factor.signs[row] = 1 if cells[row] < 0 else -1
        scale = splat(-factor.signs[row] / sqrt(-factor.signs[row] * cells[row]))
        for v in range(column // LANES, end // LANES):
            store(cells + v * LANES, multiply(load(cells + v * LANES), scale))
        copy_signed(factor, row)
    return True


cdef bint factorise(Factor* factor, Crew* crew) noexcept nogil:
    cdef index row, unpolled = 0
    factor.end = 0
    while factor.end < factor.size:
        factor.first, factor.end = factor.end, min(factor.end + BAND, factor.size)
        for row in range(factor.first):
            copy_signed(factor, row)
        share(crew, add_finished_bands, factor,
              groups_of(factor.size + 1 - factor.first, TASK_COLUMNS))
        if not finish_band(factor) or interrupted(crew, 0, &unpolled, factor.size * factor.first):
            return False
    return True


def solve_normal_equations(
    const double[:, :] upper, const double[::1] extra_diagonal, const double[::1] right,
    index threads,
):
    """Solve (A + diag(extra_diagonal)) x = right, from A's upper triangle. None if singular."""
    cdef index row, column, size = right.shape[0], step = padded(size + 1) | LANES
    if not size == upper.shape[0] == upper.shape[1] == extra_diagonal.shape[0]:
        raise ValueError("the arrays' shapes do not agree")
    result = numpy.empty(size, DTYPE)
    cdef real[::1] cells = aligned_zeros(size * (step + 1 + BAND)), solution = result
    cdef Factor factor = Factor(
        &cells[0], &cells[size * step], &cells[size * (step + 1)], size, step, 0, 0
    )
    cdef Team team = Team()
    cdef real* line
    cdef vector known
    cdef bint regular
    team.muster(threads, size // (2 * TASK_COLUMNS), size / 6.0 * size * size)
    with nogil:
        enter_kernels(&team.crew)
        for row in range(size):
            line = &cells[row * step]
            for column in range(row, size):
                line[column] = -upper[row, column]
            line[row], line[size] = line[row] - extra_diagonal[row], -right[row]
        regular = factorise(&factor, &team.crew)
        for row in range(size - 1 if regular else -1, -1, -1):
            line = &cells[row * step]
            known = overlap_of(line + row + 1, &solution[0] + row + 1, size - row - 1)
            solution[row] = (line[size] - first_lane(known)) / line[row]
        leave_kernels(&team.crew)
    team.dismiss(False)
    return result if regular else None
