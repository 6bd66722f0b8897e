"""The baseline Gibbs sampler: a hand-tuned scalar Numba loop, for any offsets."""

import functools

import numba
import numpy as np


class ScalarGibbs:
    """Strides are compiled in. It has an inline splitmix64, integer thresholds, no branch and a checkerboard scan."""

    def __init__(self, count, shape, offsets, h, J):
        halo, self.width, self.h, self.J = int(np.abs(offsets).max()), shape[-1], float(np.mean(h)), np.ravel(J)
        self.spins = np.zeros((count, *(side + 2 * halo for side in shape)), np.int8)
        interior = (slice(halo, -halo),) * len(shape)
        self.interior = self.spins[:, *interior]
        self.interior[:] = np.random.default_rng(0).integers(0, 2, self.interior.shape, np.int8) * 2 - 1
        indices = np.arange(self.spins[0].size, dtype=np.uint64).reshape(self.spins.shape[1:])
        self.row_starts = indices[*interior[:-1], halo].ravel()
        if np.ndim(h):
            kind, couplings = "per pixel", [J[0], np.roll(J[0], 1, 1), J[1], np.roll(J[1], 1, 0)]
            patterns = np.indices((2,) * 4).reshape(4, -1)[::-1] * 2 - 1
            local_fields = h[..., None] + np.tensordot(couplings, patterns, (0, 0))
        elif len(offsets) <= 4:
            kind, patterns = "table", np.indices((5,) * len(offsets)).reshape(len(offsets), -1)[::-1] - 2
            local_fields = h + J @ patterns
        else:
            kind, local_fields = "float", np.zeros(1)
        self.thresholds = ((1 + np.tanh(local_fields)) / 2 * (2.0**64 - 2048)).astype(np.uint64).ravel()
        self.kernel = _compile_kernel(tuple((np.array(offsets) @ self.spins.strides[1:]).tolist()), kind)

    def run_sweeps(self, sweep_count):
        spins = self.spins.reshape(len(self.spins), -1)
        self.kernel(spins, self.row_starts, self.width, self.thresholds, self.h, self.J, sweep_count)
        return self.interior


@functools.cache
def _compile_kernel(strides, kind):
    def format_spin(stride):
        return f"s[i {'+-'[stride < 0]} u({abs(stride)})]"

    sums = [f"({format_spin(stride)} + {format_spin(-stride)})" for stride in strides]
    if kind == "table":
        code = " + ".join(f"{5**k} * {term}" for k, term in enumerate(sums))
        condition = f"z < table[u({code} + {5 ** len(strides) // 2})]"
    elif kind == "per pixel":
        neighbours = [format_spin(stride * sign) for stride in strides for sign in (1, -1)]
        code = " + ".join(f"{2**k} * ({spin} > 0)" for k, spin in enumerate(neighbours))
        condition = f"z < table[u(16 * (row * width + column) + {code})]"
    else:
        local_field = " + ".join(f"J[{k}] * {term}" for k, term in enumerate(sums))
        condition = f"np.int64(z >> u(11)) * (1 + np.exp(-2 * (h + {local_field}))) < 2.0**53"
    namespace = {"np": np, "u": np.uint64}
    source = f"""
def run_sweeps(spins, row_starts, width, table, h, J, sweep_count):
    state = u(0xD1342543DE82EF95)
    for image in range(len(spins)):
        s = spins[image]
        for _ in range(sweep_count):
            for parity in range(2):
                for row in range(len(row_starts)):
                    start, first = row_starts[row], (row + parity) & 1
                    for pair in range((width - first + 1) >> 1):
                        column = first + 2 * pair
                        i = start + u(column)
                        state += u(0x9E3779B97F4A7C15)
                        z = (state ^ (state >> u(30))) * u(0xBF58476D1CE4E5B9)
                        z = (z ^ (z >> u(27))) * u(0x94D049BB133111EB)
                        z ^= z >> u(31)
                        s[i] = 2 * np.int8({condition}) - 1
"""
    exec(source, namespace)
    return numba.njit(namespace["run_sweeps"], fastmath=True, error_model="numpy")
