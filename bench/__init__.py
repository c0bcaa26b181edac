"""Benchmarks of bpcore beside its peers. Run `python -m bench --help`."""

# Nothing is imported here: the cores must be chosen before NumPy loads its BLAS.
