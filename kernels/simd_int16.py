"""Gives numba the int16 register tile for x86, beside the float32 one of `simd`.

One instruction multiplies pairs of int16 and adds each pair's products into an int32 lane. So an
array of int16 is handled here as int32 *pairs*, and offsets count pairs.
"""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from pairscore.kernels.simd import CPU_FEATURES, ROWS, WIDTH, call_llvm, vector

SPAN = 128  # terms that share a scale, and are summed in int32
_UNROLLED = 4  # pairs a turn of the inner loop

_I16, _I32, _I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


class Instruction(NamedTuple):
    feature: str  # of the CPU
    intrinsic: str  # in LLVM
    lanes: int  # of int32 in a register
    accumulates: bool  # else an addition follows


# VNNI's instruction is the saturating one, though no sum comes to saturate. On Intel's CPUs, LLVM
# would split the plain one into a product and an addition, which is slower.
_BEST_FIRST = (
    Instruction("avx512vnni", "llvm.x86.avx512.vpdpwssds.512", 16, True),
    Instruction("avx512bw", "llvm.x86.avx512.pmaddw.d.512", 16, False),
    Instruction("avxvnni", "llvm.x86.avx512.vpdpwssds.256", 8, True),
    Instruction("avx2", "llvm.x86.avx2.pmadd.wd", 8, False),
)
INSTRUCTIONS = [one for one in _BEST_FIRST if f"+{one.feature}" in CPU_FEATURES]


class _TileWriter:
    """Writes the LLVM code of one tile. A row of WIDTH sums takes several registers."""

    def __init__(self, builder: Any, instruction: Instruction) -> None:
        self._builder, self._instruction = builder, instruction
        self._ints = ir.VectorType(_I32, instruction.lanes)
        self._floats = ir.VectorType(ir.FloatType(), instruction.lanes)
        self._columns = range(0, WIDTH, instruction.lanes)  # where each register begins
        self._sums, self._totals = self._variables(self._ints), self._variables(self._floats)

    def _variables(self, kind: Any) -> list[list[Any]]:
        builder = self._builder
        return [[cgutils.alloca_once(builder, kind) for _ in self._columns] for _ in range(ROWS)]

    def _places(self, row: Any, kind: Any) -> list[Any]:
        builder = self._builder
        return [
            builder.bitcast(builder.gep(row, [_I64(column)]), kind.as_pointer())
            for column in self._columns
        ]

    def _read(self, base: Any, row: Any, kind: Any) -> list[Any]:
        """Load the registers of one row of an array [rows, WIDTH]."""
        start = self._builder.gep(base, [self._builder.mul(row, _I64(WIDTH))])
        return [self._builder.load(place, align=4) for place in self._places(start, kind)]

    def _splat(self, base: Any, offset: Any, kind: Any) -> Any:
        builder = self._builder
        scalar = builder.load(builder.gep(base, [offset]))
        one = builder.insert_element(kind(ir.Undefined), scalar, _I32(0))
        return builder.shuffle_vector(one, one, self._ints(None))

    def _multiply_add(self, total: Any, left: Any, right: Any) -> Any:
        name, builder = self._instruction.intrinsic, self._builder
        if self._instruction.accumulates:
            return call_llvm(builder, name, self._ints, total, left, right)
        halves = ir.VectorType(_I16, 2 * self._instruction.lanes)
        left, right = builder.bitcast(left, halves), builder.bitcast(right, halves)
        return self._pinned(builder.add(total, call_llvm(builder, name, self._ints, left, right)))

    def _pinned(self, total: Any) -> Any:
        """Pass a sum through an empty piece of assembly, which keeps the additions in order.

        LLVM would regroup those of an unrolled loop, and then need more registers than AVX2 has.
        """
        signature = ir.FunctionType(self._ints, [self._ints])
        return self._builder.asm(signature, "", "=v,0", [total], side_effect=True)

    def start_totals(self, rows: list[Any]) -> None:
        for row, totals in zip(rows, self._totals, strict=True):
            for place, total in zip(self._places(row, self._floats), totals, strict=True):
                self._builder.store(self._builder.load(place, align=4), total)

    def clear_sums(self) -> None:
        for sums in self._sums:
            for one in sums:
                self._builder.store(self._ints(None), one)

    def add_pair(self, x_rows: list[Any], weight: Any, pair: Any) -> None:
        builder, columns = self._builder, self._read(weight, pair, self._ints)
        for row, sums in zip(x_rows, self._sums, strict=True):
            factor = self._splat(row, pair, self._ints)
            for column, one in zip(columns, sums, strict=True):
                builder.store(self._multiply_add(builder.load(one), factor, column), one)

    def add_sums_to_totals(self, x_scales: list[Any], weight_scales: Any, span: Any) -> None:
        builder, columns = self._builder, self._read(weight_scales, span, self._floats)
        fma = f"llvm.fmuladd.v{self._instruction.lanes}f32"
        for row, sums, totals in zip(x_scales, self._sums, self._totals, strict=True):
            row_scale = self._splat(row, span, self._floats)
            for column_scale, one, total in zip(columns, sums, totals, strict=True):
                value = builder.sitofp(builder.load(one), self._floats)
                scale = builder.fmul(row_scale, column_scale)
                added = call_llvm(builder, fma, self._floats, value, scale, builder.load(total))
                builder.store(added, total)

    def write_totals(self, rows: list[Any]) -> None:
        for row, totals in zip(rows, self._totals, strict=True):
            for place, total in zip(self._places(row, self._floats), totals, strict=True):
                self._builder.store(self._builder.load(total), place, align=4)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def make_tile(instruction: Instruction) -> Any:
    @intrinsic
    def tile(
        _typing: Any,
        out: Any,
        start: Any,
        x: Any,
        x_scales: Any,
        weight: Any,
        weight_scales: Any,
        rows: Any,
        pairs: Any,
    ) -> Any:
        """Set out = start + x @ weight, for up to ROWS rows, WIDTH columns and 4n pairs.

        The first four operands are (array, offset, row stride). The two of the weight are (array,
        offset), with rows of WIDTH. Scales have one entry for each SPAN of terms.
        """

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            last_row, n_pairs = builder.sub(args[6], _I64(1)), args[7]

            def address(place: int) -> Any:
                array, offset = cgutils.unpack_tuple(builder, args[place])[:2]
                data = context.make_array(signature.args[place][0])(context, builder, array).data
                return builder.gep(data, [offset])

            def row_addresses(place: int) -> list[Any]:
                # Rows past the last repeat it, which spares the kernel a remainder loop.
                base, stride = address(place), builder.extract_value(args[place], 2)
                numbers = [_smaller(builder, _I64(row), last_row) for row in range(ROWS)]
                return [builder.gep(base, [builder.mul(number, stride)]) for number in numbers]

            outs, starts, x_rows, scale_rows = (row_addresses(place) for place in range(4))
            weights, column_scales = address(4), address(5)
            writer, per_span = _TileWriter(builder, instruction), _I64(SPAN // 2)
            writer.start_totals(starts)
            with cgutils.for_range_slice(builder, _I64(0), n_pairs, per_span) as (first, span):
                end = _smaller(builder, builder.add(first, per_span), n_pairs)
                writer.clear_sums()
                with cgutils.for_range_slice(builder, first, end, _I64(_UNROLLED)) as (pair, _):
                    for ahead in range(_UNROLLED):
                        writer.add_pair(x_rows, weights, builder.add(pair, _I64(ahead)))
                writer.add_sums_to_totals(scale_rows, column_scales, span)
            writer.write_totals(outs)

        operands = (out, start, x, x_scales, weight, weight_scales)
        return types.void(*operands, types.intp, types.intp), emit

    return tile


# On a CPU with none of the instructions, nothing calls it.
tile = make_tile((INSTRUCTIONS or _BEST_FIRST)[0])


@intrinsic
def store_rounded(_typing: Any, pairs: Any, offset: Any, value: Any) -> Any:
    """Round WIDTH floats within the range of int16, and store them as WIDTH / 2 pairs."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        # Adding 1.5 * 2**23 leaves the nearest integer in the float's low bits.
        shifted = builder.fadd(args[2], args[2].type([1.5 * 2**23] * WIDTH))
        bits = builder.bitcast(shifted, ir.VectorType(_I32, WIDTH))
        rounded = builder.trunc(bits, ir.VectorType(_I16, WIDTH))
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        place = builder.bitcast(builder.gep(data, [args[1]]), rounded.type.as_pointer())
        builder.store(rounded, place, align=4)

    return types.void(pairs, types.intp, vector), emit
