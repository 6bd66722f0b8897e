"""The choice between NumPy and a kernel, for passes over the data that have both."""

from contextvars import ContextVar

NUMBA_IMPORT_SECONDS = 0.45

# The time that a kernel must save to justify Numba's import. A Python session pays for the import only once.
# A command pays in every run, so the CLI raises this to the full cost.
min_kernel_saving_seconds = ContextVar("min_kernel_saving_seconds", default=0.02)


def should_use_kernel(saving_seconds: float) -> bool:
    return saving_seconds >= min_kernel_saving_seconds.get()
