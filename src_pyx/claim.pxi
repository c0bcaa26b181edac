# Keeps a trainer to one caller at a time.

@cython.final
cdef class Claim:
    """A lock that raises instead of waiting. It is native so that Ctrl-C cannot leave it held."""

    cdef long owner
    cdef bint in_kernels

    def __enter__(self):
        if self.owner:
            raise RuntimeError(
                "this trainer is in use: it cannot be trained or given data from a second thread "
                "or from its own callback"
            )
        self.owner = PyThread_get_thread_ident()

    def __exit__(self, *_error):
        self.owner = 0

    def check_between_iterations(self):
        """Let the owner's callback look at the trainer, but nobody who would see half a step."""
        if self.in_kernels or self.owner not in (0, PyThread_get_thread_ident()):
            raise RuntimeError("this trainer is in use: wait for it, or look at it from a callback")
