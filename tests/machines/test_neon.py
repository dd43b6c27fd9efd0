"""Compiles the NEON tile's loop for ARM, on any machine, and reads its assembly."""

import re

import pytest
from llvmlite import binding, ir

from pairscore.kernels.simd import NEON_ROWS, NEON_WIDTH, write_products


def inner_loop(rows, cpu):
    """Return the instructions of the tile's unrolled loop."""
    pointer, number = ir.FloatType().as_pointer(), ir.IntType(64)
    signature = ir.FunctionType(ir.VoidType(), [number, number, *[pointer] * (2 + rows)])
    function = ir.Function(ir.Module(), signature, "tile")
    stride, depth, out, right, *lefts = function.args
    builder = ir.IRBuilder(function.append_basic_block())
    sums = write_products(builder, lefts, right, stride, depth, NEON_WIDTH, by_lane=True)
    for row, total in enumerate(sums):
        place = builder.gep(out, [number(row * NEON_WIDTH)])
        builder.store(total, builder.bitcast(place, total.type.as_pointer()), align=4)
    builder.ret_void()

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple("aarch64-unknown-linux-gnu")
    machine = target.create_target_machine(cpu=cpu, opt=3)
    module = binding.parse_assembly(str(function.module))
    module.triple = machine.triple
    options = binding.create_pipeline_tuning_options(speed_level=3)
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    straight_runs = re.split(r"\n\.LBB|\n\tb\.", machine.emit_assembly(module))
    return max(straight_runs, key=lambda code: code.count("fmla"))


@pytest.mark.parametrize("cpu", ["generic", "neoverse-n1", "neoverse-v2", "apple-m1"])
def test_the_neon_tile_keeps_its_sums_in_registers(cpu):
    loop = inner_loop(NEON_ROWS, cpu)
    assert len(re.findall(r"fmla\t.*\.s\[\d\]", loop)) == NEON_ROWS * NEON_WIDTH
    assert "[sp" not in loop


def test_one_more_row_would_spill():
    assert "[sp" in inner_loop(NEON_ROWS + 1, "neoverse-n1")
