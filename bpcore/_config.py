"""The version, and a report on how bpcore runs here."""

__version__ = "0.3.0"


def show_config() -> None:
    """Print the version, the instruction set in use and the default number of threads."""
    from bpcore import _kernels, _threads

    print(f"bpcore {__version__}")
    print(f"instruction set: {_kernels.instruction_set}")
    print(f"threads: {_threads.default_threads()}")
