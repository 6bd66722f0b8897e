"""log Z with all its checks, against quimb at the smallest bond dimension that is as accurate."""

from functools import partial

import numpy as np
from quimb.tensor import TN2D_classical_ising_partition_function

import plmrf
from benchmarks.harness import CRITICAL_COUPLING, assert_close, create_model, print_header, print_row, time_interleaved

ROUNDING_ERROR, REFERENCE_BOND = 1e-8, 24


def contract_with_quimb(side, h, J, bond):
    network = TN2D_classical_ising_partition_function(side, side, 1.0, J, h)
    mantissa, exponent = network.contract_boundary(bond, cutoff=1e-16, sequence=["xmin"], strip_exponent=True)
    return np.log(mantissa) + exponent * np.log(10)


def evaluate_log_partition(side, h, J):
    images = np.eye(side, dtype=np.uint8)[None]
    return plmrf.evaluate(create_model(h, [J, J]), images, likelihood=True, jobs=1)["log_z"][0]["value"]


def main():
    print_header()
    for side in (28, 64):
        for h, J in ((0.02, 0.3), (0.0, CRITICAL_COUPLING), (0.02, 0.6)):
            expected = contract_with_quimb(side, h, J, REFERENCE_BOND)
            error = max(abs(evaluate_log_partition(side, h, J) - expected), ROUNDING_ERROR)
            assert_close("log Z", error, 0, 1e-6 * side**2)
            for bond in (2, 3, 4, 6, 8, 10, 12, 16, 20, REFERENCE_BOND):
                if abs(contract_with_quimb(side, h, J, bond) - expected) <= error:
                    break
            times, _ = time_interleaved(
                partial(contract_with_quimb, side, h, J, bond), partial(evaluate_log_partition, side, h, J)
            )
            print_row(f"{side}×{side}, h {h:g}, J {J:.2f}, to {error:.0e}", f"quimb, bond {bond}", *times)
