"""bpcore's kernels. This one source is compiled once for each instruction set and precision.

The parts are included, not cimported, so that the C compiler can inline across all of them.
docs/architecture.md explains how they fit together.
"""

cimport cython
cimport numpy as cnp
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.time cimport perf_counter
from libc.math cimport INFINITY, NAN, isfinite, log, pow, sqrt, tanh
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcmp, memcpy, memset

from bpcore.capi cimport CONVERGED, NO_MEMORY, NOT_FINITE, OK, Status
from bpcore.capi cimport DIVERGED as STATUS_DIVERGED

import numpy

from bpcore import _threads

cnp.import_array()

ctypedef Py_ssize_t index

# Arithmetic on one vector.
include "vector.pxi"
include "elementary.pxi"
include "activations.pxi"
include "model.pxi"
include "losses.pxi"
include "rules.pxi"

# Memory, random numbers, threads and the users' arrays.
include "arena.pxi"
include "random.pxi"
include "crew.pxi"
include "pace.pxi"
include "loader.pxi"
include "ahead.pxi"

# The three families of loops: patterns, units or networks across the lanes.
include "tiles.pxi"
include "dots.pxi"
include "block.pxi"
include "bundle.pxi"
include "wide.pxi"
include "funnel.pxi"
include "costs.pxi"
include "writer.pxi"
include "sweep.pxi"
include "jacobian.pxi"
include "row.pxi"
include "one_row.pxi"
include "run.pxi"
include "lanes.pxi"
include "abreast.pxi"

# Iterations, and the loops that run them.
include "staging.pxi"
include "plan.pxi"
include "deferred.pxi"
include "online.pxi"
include "shallow.pxi"
include "batch.pxi"
include "minibatch.pxi"
include "search.pxi"
include "stopping.pxi"
include "driver.pxi"
include "convoy.pxi"

# What Python sees.
include "native_model.pxi"
include "normal.pxi"
include "claim.pxi"
include "native_run.pxi"
include "survey.pxi"
include "curvature.pxi"
include "cholesky.pxi"

# What bpcore.capi sees.
include "entry_table.pxi"
include "entry_points.pxi"

DTYPE = numpy.dtype(f"f{REAL_BYTES}")
