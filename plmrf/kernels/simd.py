"""A fixed-length vector type for Numba, lowered to LLVM's vector instructions.

A kernel holds one value per Markov chain in a `Vector` and operates on it as on a scalar. Unlike an
auto-vectorised loop over chains, that keeps the local field and the generator's state in registers.
Integer arithmetic wraps. A scalar operand is converted to the vector's element type and broadcast.
"""

import operator
from functools import partial

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANE_COUNT = 32
HAS_AVX2 = "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


class Vector(types.Type):
    def __init__(self, dtype, length=LANE_COUNT):
        self.dtype, self.length = dtype, length
        super().__init__(f"Vector({dtype}, {length})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector):
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.length))


def _build_indices(indices):
    return ir.Constant(ir.VectorType(ir.IntType(32), len(indices)), list(indices))


def _emit_broadcast(context, builder, value, value_type, vector):
    if isinstance(value_type, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, vector.dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, _build_indices([0] * vector.length))


def _emit_call(builder, name, arguments):
    """Call an LLVM intrinsic whose result has the type of its arguments."""
    function_type = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), arguments)


def _emit_pointer(context, builder, array_type, array, index_type, index, vector):
    """Return the address of `array[index]` as a pointer to `vector`. Omitted trailing indices are 0."""
    values = cgutils.unpack_tuple(builder, index)
    indices = [context.cast(builder, value, source, types.intp) for value, source in zip(values, index_type)]
    indices += [context.get_constant(types.intp, 0)] * (array_type.ndim - len(indices))
    view = context.make_array(array_type)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, array_type, view, indices)
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


def _define_load(length):
    @intrinsic
    def load(typing_context, array, index):
        def emit_code(context, builder, signature, arguments):
            pointer = _emit_pointer(context, builder, array, arguments[0], index, arguments[1], signature.return_type)
            return builder.load(pointer, align=1)

        return (Vector(array.dtype, length)(array, index), emit_code) if array.layout == "C" else None

    return load


# load(array, index): the consecutive elements that start at the tuple `index`. There is no bounds check.
load, load_four = _define_load(LANE_COUNT), _define_load(4)


@intrinsic
def store(typing_context, array, index, vector):
    """Write `vector` to the consecutive elements that start at the tuple `index`. There is no bounds check."""

    def emit_code(context, builder, signature, arguments):
        pointer = _emit_pointer(context, builder, array, arguments[0], index, arguments[1], vector)
        builder.store(arguments[2], pointer, align=1)

    return (types.void(array, index, vector), emit_code) if (array.layout, array.dtype) == ("C", vector.dtype) else None


@intrinsic
def broadcast(typing_context, scalar):
    vector = Vector(types.unliteral(scalar))
    return vector(scalar), lambda context, builder, _, values: _emit_broadcast(
        context, builder, *values, scalar, vector
    )


@intrinsic
def convert(typing_context, vector, dtype):
    """Convert a signed integer vector to floats or to wider integers, or a float vector to wider floats."""
    result = Vector(dtype.dtype, vector.length)
    is_float = [isinstance(operand.dtype, types.Float) for operand in (vector, result)]
    instruction = "fpext" if is_float[0] else "sitofp" if is_float[1] else "sext"

    def emit_code(context, builder, signature, arguments):
        return getattr(builder, instruction)(arguments[0], context.get_value_type(result))

    return result(vector, dtype), emit_code


@intrinsic
def reinterpret(typing_context, vector, dtype):
    """Return the same bits as a vector of `dtype`."""
    result = Vector(dtype.dtype, vector.length * vector.dtype.bitwidth // dtype.dtype.bitwidth)
    return result(vector, dtype), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result)
    )


@intrinsic
def concatenate(typing_context, first, second):
    result = Vector(first.dtype, 2 * first.length)
    indices = _build_indices(range(result.length))
    return result(first, second), lambda context, builder, _, values: builder.shuffle_vector(*values, indices)


@intrinsic
def select(typing_context, condition, if_true, if_false):
    """The vector form of `if_true if condition else if_false`. `if_false` may be a scalar."""

    def emit_code(context, builder, signature, arguments):
        return builder.select(*arguments[:2], _emit_broadcast(context, builder, arguments[2], if_false, if_true))

    return if_true(condition, if_true, if_false), emit_code


@intrinsic
def compute_square_root(typing_context, vector):
    def emit_code(context, builder, signature, arguments):
        name = f"llvm.sqrt.v{vector.length}f{vector.dtype.bitwidth}"
        return _emit_call(builder, name, arguments)

    return vector(vector), emit_code


@intrinsic
def look_up(typing_context, table, indices):
    """Return `table[indices]` for vectors of bytes. It needs HAS_AVX2."""

    def emit_code(context, builder, signature, arguments):
        (entries, positions), byte_vector = arguments, arguments[0].type
        # The instruction looks up within each half of 16 bytes.
        halves = [
            builder.shuffle_vector(entries, entries, _build_indices([*range(start, start + 16)] * 2))
            for start in (16, 0)
        ]
        is_upper = builder.icmp_signed(">", positions, ir.Constant(byte_vector, [15] * LANE_COUNT))
        return builder.select(
            is_upper, *(_emit_call(builder, "llvm.x86.avx2.pshuf.b", [half, positions]) for half in halves)
        )

    return table(table, indices), emit_code


@intrinsic
def multiply_spins(typing_context, first, second):
    """Multiply int8 vectors of −1, 0 and +1. x86 has no multiplication of bytes, but it can transfer their signs."""

    def emit_code(context, builder, signature, arguments):
        return _emit_call(builder, "llvm.x86.avx2.psign.b", arguments) if HAS_AVX2 else builder.mul(*arguments)

    return first(first, second), emit_code


@intrinsic
def pack_bits(typing_context, condition):
    """Return a uint32 whose bit i is lane i of `condition`."""
    return types.uint32(condition), lambda context, builder, _, values: builder.bitcast(values[0], ir.IntType(32))


@intrinsic
def unpack_bits(typing_context, word):
    """The inverse of `pack_bits`."""
    result = Vector(types.boolean)
    return result(types.uint32), lambda context, builder, _, values: builder.bitcast(
        values[0], context.get_value_type(result)
    )


@intrinsic
def count_true(typing_context, condition):
    def emit_code(context, builder, signature, arguments):
        return builder.ctpop(builder.bitcast(arguments[0], ir.IntType(32)))

    return types.int32(condition), emit_code


def _define_operator(functions, emit_float, emit_integer, result_dtype=None):
    """Register binary `functions` for a vector on the left. Each emitter takes (builder, left, right, is_signed)."""

    def type_operands(left, right):
        if isinstance(left, Vector) and (right == left or isinstance(right, types.Number)):
            return Vector(result_dtype or left.dtype, left.length)
        return None

    def emit_code(context, builder, signature, arguments):
        vector, right_type = signature.args
        right = _emit_broadcast(context, builder, arguments[1], right_type, vector)
        emitter = emit_float if isinstance(vector.dtype, types.Float) else emit_integer
        return emitter(builder, arguments[0], right, getattr(vector.dtype, "signed", False))

    for function in functions:
        type_callable(function)(lambda context: type_operands)
        lower_builtin(function, Vector, Vector)(emit_code)
        lower_builtin(function, Vector, types.Number)(emit_code)


def _emit_instruction(name, builder, left, right, is_signed):
    # Numba adds its fastmath flags only where there are none, and reassociation would undo rounding by a constant.
    return getattr(builder, name)(left, right, flags=["contract"] if name.startswith("f") else [])


def _emit_comparison(symbol, builder, left, right, is_signed):
    if not isinstance(left.type.element, ir.IntType):
        return builder.fcmp_ordered(symbol, left, right)
    return (builder.icmp_signed if is_signed else builder.icmp_unsigned)(symbol, left, right)


for _name, *_instructions in (
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", None),
    ("and", None, "and_"),
    ("or", None, "or_"),
    ("xor", None, "xor"),
    ("lshift", None, "shl"),
    ("rshift", None, "lshr"),
):
    _functions = getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")
    _define_operator(_functions, *(partial(_emit_instruction, instruction) for instruction in _instructions))

for _function, _symbol in ((operator.lt, "<"), (operator.gt, ">"), (operator.eq, "=="), (operator.ne, "!=")):
    _define_operator([_function], *[partial(_emit_comparison, _symbol)] * 2, result_dtype=types.boolean)
