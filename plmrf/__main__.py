"""The entry point of `plmrf` and `python -m plmrf`."""

import gc
import os


def main() -> None:
    # --jobs sets the threads. BLAS's own would slow small matrices and make sums depend on the machine.
    for name in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(name, "1")
    # Imports create many objects and no garbage, so frequent collections only delay the start.
    gc.set_threshold(200_000)
    from plmrf.cli.main import run_command_line

    try:
        run_command_line()
    finally:
        gc.freeze()  # The collection at exit would traverse every module, which takes 0.2 s with Numba.


if __name__ == "__main__":
    main()
