"""Random numbers for a block of chains, from four interleaved SFC64 generators (Doty-Humphrey, PractRand).

The state is a tuple of four vectors. Each function returns the new state, then its result.
"""

import math

from numpy import float32, int32, uint8

from plmrf.kernels.compiler import compile_inline
from plmrf.kernels.simd import concatenate, convert, load_four, reinterpret, store

_ONE_BITS = 0x3F800000  # of the float32 1.0
_HALF_LOG_PER_BIT = math.log(2) / 2 / 2**23
_LOG_CORRECTION = (
    -0.621806281,
    1.41047006,
    -1.22001488,
    0.558045013,
    -0.141913424,
    0.0152245023,
)  # a Chebyshev fit on [1, 2]


@compile_inline
def load_generator(states, block):
    """`states` is uint64 (block_count, 4, 4)."""
    return (
        load_four(states, (block, 0)),
        load_four(states, (block, 1)),
        load_four(states, (block, 2)),
        load_four(states, (block, 3)),
    )


@compile_inline
def store_generator(states, block, generator):
    for index in range(4):
        store(states, (block, index), generator[index])


@compile_inline
def generate_bytes(generator):
    a, b, c, counter = generator
    output = a + b + counter
    generator = b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + output, counter + 1
    return generator, reinterpret(output, uint8)


@compile_inline
def generate_odd_integers(generator):
    """Return int32 values that are uniform over the odd numbers below 2³¹."""
    generator, first = generate_bytes(generator)
    generator, second = generate_bytes(generator)
    generator, third = generate_bytes(generator)
    generator, fourth = generate_bytes(generator)
    return generator, reinterpret(concatenate(concatenate(first, second), concatenate(third, fourth)), int32) >> 1 | 1


@compile_inline
def generate_uniforms(generator):
    generator, integers = generate_odd_integers(generator)
    return generator, convert(integers, float32) * 2.0**-31


@compile_inline
def generate_thresholds(generator):
    """Return logistic variates ½·log(u / (1 − u)). A local field exceeds one with probability sigmoid(2·field).

    Both tails keep their relative precision down to a probability of 2⁻³⁰. The logarithm's error is below 10⁻⁵.
    """
    generator, integers = generate_odd_integers(generator)
    bits = reinterpret(convert(integers, float32) / convert(integers ^ 0x7FFFFFFE, float32), int32)
    # The bits of a float are a piecewise linear logarithm, which a polynomial in the mantissa corrects.
    mantissa, c = reinterpret(bits & 0x007FFFFF | _ONE_BITS, float32), _LOG_CORRECTION
    square, linear = (
        mantissa * mantissa,
        convert(bits - _ONE_BITS, float32) * _HALF_LOG_PER_BIT + (mantissa * c[1] + c[0]),
    )
    return generator, ((mantissa * c[5] + c[4]) * square + (mantissa * c[3] + c[2])) * square + linear
