"""Gives numba a float32 vector type, and the register tile that every CPU kernel is built on.

LLVM splits a vector into whatever registers the machine has, so this is portable. Arrays are flat
and C-contiguous, and are addressed by element offsets without bounds checks.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import njit, types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model

# As numba itself decides. For NUMBA_CPU_NAME=generic its setting is empty, which means none.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
CPU_FEATURES = set(_FEATURES.split(","))
_CPU_NAME = config.CPU_NAME or binding.get_host_cpu_name()
# Every 64-bit ARM CPU has NEON, though on some systems LLVM lists none of its features.
IS_NEON = binding.get_process_triple().startswith(("aarch64", "arm64"))
HAS_TILE = IS_NEON or {"+avx2", "+fma"} <= CPU_FEATURES  # elsewhere it is right, but slow
# A tile is ROWS vectors of WIDTH sums, and must leave some registers for its operands.
# - AVX2: six rows take 12 of 16 registers.
# - AVX-512 has room for twelve, which read the weights half as often. But all of a tile's rows can
#   fall into one set of the L1 cache, so twelve are for the Xeons whose L1 has twelve ways.
# - NEON: five rows take 20 of 32 registers, their factors 5 and the weights 4. Six would spill.
_TWELVE_WAY_XEONS = ("icelake-server", "sapphirerapids", "emeraldrapids", "graniterapids")
NEON_ROWS, NEON_WIDTH = 5, 16
if IS_NEON:
    ROWS, WIDTH = NEON_ROWS, NEON_WIDTH
elif "+avx512f" in CPU_FEATURES:
    ROWS, WIDTH = 12 if _CPU_NAME in _TWELVE_WAY_XEONS else 6, 32
else:
    ROWS, WIDTH = 6, 16
_UNROLLED = 4  # terms a turn of the tile's loop

_I32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(_I32, WIDTH)


class _Vector(types.Type):
    """Holds WIDTH float32 lanes."""


vector = _Vector("float32_vector")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def call_llvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call_llvm(builder, f"llvm.fmuladd.v{WIDTH}f32", _FLOATS, a, b, c)


def _splat(builder: Any, scalar: Any) -> Any:
    one = builder.insert_element(_FLOATS(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(one, one, _INTS(None))


def _larger(builder: Any, a: Any, b: Any) -> Any:
    """Pick the larger. A NaN in `b` survives, so that a broken model gives no plausible score."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _read(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4)


def _write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(address, _FLOATS.as_pointer()), align=4)


@intrinsic
def load(_typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _read(builder, _address(context, builder, signature.args[0], *args))

    return vector(array, types.intp), emit


@intrinsic
def store(_typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _write(builder, _address(context, builder, signature.args[0], *args[:2]), args[2])

    return types.void(array, types.intp, vector), emit


@intrinsic
def splat(_typing: Any, scalar: Any) -> Any:
    return vector(types.float32), lambda _c, builder, _s, args: _splat(builder, args[0])


@intrinsic
def fma(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    return vector(vector, vector, vector), lambda _c, builder, _s, args: _fma(builder, *args)


def _binary(emit: Callable[..., Any]) -> Any:
    @intrinsic
    def apply(_typing: Any, a: Any, b: Any) -> Any:
        return vector(vector, vector), lambda _c, builder, _s, args: emit(builder, *args)

    return apply


def _define(python_operator: Callable[..., Any], emit: Callable[..., Any]) -> None:
    apply = _binary(emit)

    @overload(python_operator)
    def _(a: Any, b: Any) -> Any:
        def on_vectors(a: Any, b: Any) -> Any:
            return apply(a, b)

        return on_vectors if a == vector and b == vector else None


def _across(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_typing: Any, value: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            lanes, step = args[0], WIDTH // 2
            while step:
                partners = _INTS([lane ^ step for lane in range(WIDTH)])
                lanes = combine(builder, lanes, builder.shuffle_vector(lanes, lanes, partners))
                step //= 2
            return builder.extract_element(lanes, _I32(0))

        return types.float32(vector), emit

    return reduce


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
maximum = _binary(_larger)
minimum = _binary(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
lane_sum = _across(ir.IRBuilder.fadd)
lane_max = _across(_larger)


@intrinsic
def _power_of_two(_typing: Any, shifted: Any) -> Any:
    """Build 2**n from a float whose low mantissa bits hold n + 127."""

    def emit(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bits = builder.shl(builder.bitcast(args[0], _INTS), _INTS([23] * WIDTH))
        return builder.bitcast(bits, _FLOATS)

    return vector(vector), emit


_ROUNDER = np.float32(1.5 * 2**23 + 127)
# Below e**-60 a term cannot change a float32 sum, and its products would turn subnormal and slow.
_FLOOR = np.float32(-60.0)


@njit(forceinline=True)
def exp(x: Any) -> Any:
    """Compute e**x to 2 ulp, for x up to 88, but never less than e**-60."""
    x = maximum(splat(_FLOOR), x)
    shifted = fma(x, splat(1.4426950408889634), splat(_ROUNDER))
    n = shifted - splat(_ROUNDER)
    r = fma(n, splat(2.12194440e-4), fma(n, splat(-0.693359375), x))  # x - n ln 2, in two parts
    series = fma(r, splat(1 / 5040), splat(1 / 720))
    series = fma(r, fma(r, fma(r, series, splat(1 / 120)), splat(1 / 24)), splat(1 / 6))
    series = fma(r, fma(r, fma(r, series, splat(0.5)), splat(1.0)), splat(1.0))
    return series * _power_of_two(shifted)


@njit(forceinline=True)
def soft_cap(x: Any, cap: float) -> Any:
    """Compute cap * tanh(x / cap)."""
    grown = exp(minimum(splat(40.0), x * splat(2.0 / cap)))
    return splat(cap) * (grown - splat(1.0)) / (grown + splat(1.0))


def write_products(
    builder: Any, lefts: list[Any], right: Any, stride: Any, depth: Any, width: int, by_lane: bool
) -> list[Any]:
    """Write the loop of a tile, which multiplies rows at `lefts` by the columns at `right`.

    x86 broadcasts each factor from memory. NEON multiplies `by_lane` of a register, so it loads the
    factors of a whole turn at once. Return a vector of sums for each row.
    """
    floats, index = ir.VectorType(ir.FloatType(), width), depth.type
    sums = [cgutils.alloca_once_value(builder, floats(None)) for _ in lefts]

    def read(base: Any, offset: Any, lanes: int) -> Any:
        kind = ir.VectorType(ir.FloatType(), lanes)
        return builder.load(
            builder.bitcast(builder.gep(base, [offset]), kind.as_pointer()), align=4
        )

    def accumulate(k: Any, loaded: list[Any] | None = None, lane: int = 0) -> None:
        column = read(right, builder.mul(k, stride), width)
        for row, total in enumerate(sums):
            source = loaded[row] if loaded else read(lefts[row], k, 1)
            lanes = ir.VectorType(_I32, width)([lane if loaded else 0] * width)
            terms = (builder.shuffle_vector(source, source, lanes), column, builder.load(total))
            builder.store(call_llvm(builder, f"llvm.fmuladd.v{width}f32", floats, *terms), total)

    unrolled = builder.and_(depth, index(-_UNROLLED))
    with cgutils.for_range_slice(builder, index(0), unrolled, index(_UNROLLED)) as (k, _):
        loaded = [read(left, k, _UNROLLED) for left in lefts] if by_lane else None
        for lane in range(_UNROLLED):
            accumulate(builder.add(k, index(lane)), loaded, lane)
    with cgutils.for_range(builder, depth, start=unrolled) as loop:
        accumulate(loop.index)
    return [builder.load(total) for total in sums]


@intrinsic
def tile(_typing: Any, out: Any, start: Any, a: Any, b: Any, rows: Any, depth: Any) -> Any:
    """Set out = start + a @ b, for up to ROWS rows, `depth` > 0 terms and WIDTH columns.

    Each operand is a tuple (array, offset, row stride). `start` may be `out`, or have stride 0.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        intp = context.get_value_type(types.intp)
        last = builder.sub(args[4], intp(1))

        def operand(place: int) -> tuple[Any, Any]:
            kinds = signature.args[place]
            array, offset, stride = cgutils.unpack_tuple(builder, args[place], 3)
            return _address(context, builder, kinds[0], array, offset), stride

        def row_addresses(place: int) -> list[Any]:
            # Rows past the last repeat it, which spares the kernel a remainder loop.
            base, stride = operand(place)
            numbers = [
                call_llvm(builder, "llvm.smin.i64", intp, intp(r), last) for r in range(ROWS)
            ]
            return [builder.gep(base, [builder.mul(number, stride)]) for number in numbers]

        outs, starts, lefts = (row_addresses(place) for place in range(3))
        sums = write_products(builder, lefts, *operand(3), args[5], WIDTH, by_lane=IS_NEON)
        results = [
            builder.fadd(_read(builder, first), total)
            for first, total in zip(starts, sums, strict=True)
        ]
        for address, result in zip(outs, results, strict=True):
            _write(builder, address, result)

    return types.void(out, start, a, b, types.intp, types.intp), emit


@intrinsic
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Ask for a cache line in L2. An offset past the array's end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args[0], *args)
        byte = builder.bitcast(address, cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), byte, _I32(0), _I32(2), _I32(1))

    return types.void(array, types.intp), emit


@intrinsic
def take_next(_typing: Any, counters: Any, offset: Any) -> Any:
    """Atomically add 1 to an int64, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args[0], *args)
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "monotonic")

    return types.int64(counters, types.intp), emit
