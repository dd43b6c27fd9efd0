"""The int16 layers against exact arithmetic, and the bound that keeps their sums in int32."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from numba import njit
from torch.nn import functional

from pairscore.kernels import linear, linear_int16, norm_cpu, simd_int16
from pairscore.kernels.quantize import padded, quantize, spans
from pairscore.kernels.simd import ROWS, WIDTH
from pairscore.kernels.simd_int16 import INSTRUCTIONS, SPAN
from pairscore.models.arithmetic_int16 import Int16Arithmetic

pytestmark = pytest.mark.skipif(not INSTRUCTIONS, reason="needs AVX2")
VNNI = [one for one in INSTRUCTIONS if "vnni" in one.feature]
ACTIVATIONS = {
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "relu": functional.relu,
}


def integers(rows):
    """int64 [rows, spans, SPAN]."""
    values = torch.from_numpy(rows.pairs).view(torch.int16).view(rows.rows, padded(rows.width))
    return functional.pad(values.long(), (0, -padded(rows.width) % SPAN)).unflatten(1, (-1, SPAN))


def restored(rows):
    scales = torch.from_numpy(rows.scales).view(rows.rows, spans(rows.width), 1).double()
    return (integers(rows) * scales).flatten(1)[:, : rows.width]


@functools.cache
def tile_of(instruction):
    tile = simd_int16.make_tile(instruction)

    @njit
    def run(out, x, layer):
        pairs, scales = len(x.pairs) // x.rows, len(x.scales) // x.rows
        operands = (x.pairs, 0, pairs), (x.scales, 0, scales), (layer.weight, 0), (layer.scales, 0)
        a, b, c, d = operands
        tile((out, 0, WIDTH), (layer.bias, 0, 0), a, b, c, d, x.rows, pairs)

    return run


def awkward_row(kind, width, size, seed):
    random = np.random.default_rng(seed)
    signs, noise = random.choice([-1.0, 1.0], width), random.normal(size=width)
    few = np.zeros(width)
    few[random.integers(width, size=1 + seed % 4)] = 1
    shapes = {
        "saturated": np.ones(width),
        "signs": signs,
        "noise": noise,
        "spikes": few * signs,
        "outliers": noise * 1e-3 + few * signs,
        "heavy tails": noise**5 / np.abs(noise**5).max(),
    }
    return torch.from_numpy(shapes[kind] * size).float()[None]


@given(
    kind=st.sampled_from(["saturated", "signs", "noise", "spikes", "outliers", "heavy tails"]),
    width=st.integers(1, 3 * SPAN),
    exponent=st.floats(-44, 17),
    seed=st.integers(0, 2**16),
)
@example(kind="saturated", width=2 * SPAN, exponent=0, seed=0)
@example(kind="saturated", width=SPAN, exponent=-23, seed=0)  # its squares underflow
@example(kind="spikes", width=SPAN, exponent=0, seed=1)  # two values at the peak
@example(kind="spikes", width=SPAN, exponent=0, seed=0)
def test_no_input_overflows_the_int32_sums(kind, width, exponent, seed):
    """A span's largest sum is with itself or its negative, by Cauchy-Schwarz."""
    row = awkward_row(kind, width, 10.0**exponent, seed)
    x = quantize(row)
    assert integers(x).square().sum(-1).max() < 2**31
    scales = torch.from_numpy(x.scales).double().repeat_interleave(SPAN)[:width]
    assert ((restored(x) - row).abs() <= 0.51 * scales).all()  # so no int16 wrapped around
    layer, exact = linear_int16.pack(torch.cat([row, -row])), float(restored(x).square().sum())
    for instruction in INSTRUCTIONS:
        out = np.empty(WIDTH, np.float32)
        tile_of(instruction)(out, x, layer)
        assert out[:2].tolist() == pytest.approx([exact, -exact], rel=1e-5, abs=0)


@pytest.mark.parametrize("instruction", INSTRUCTIONS, ids=lambda one: one.feature)
def test_each_tile_gives_the_product_of_the_rounded_operands(instruction):
    torch.manual_seed(0)
    sizes = torch.logspace(-1, 1, 300)  # so that every span has a scale of its own
    x, weight, bias = (
        torch.randn(ROWS, 300) * sizes,
        torch.randn(WIDTH, 300) / sizes,
        torch.randn(WIDTH),
    )
    out = np.empty(ROWS * WIDTH, np.float32)
    tile_of(instruction)(out, quantize(x), linear_int16.pack(weight, bias))
    exact = restored(quantize(x)) @ restored(quantize(weight)).T + bias
    np.testing.assert_allclose(out.reshape(ROWS, WIDTH), exact, atol=5e-5)


@pytest.mark.parametrize("instruction", VNNI, ids=lambda one: one.feature)
def test_a_vnni_tile_multiplies_and_adds_in_one_instruction(instruction):
    run, x = tile_of(instruction), quantize(torch.ones(ROWS, SPAN))
    run(np.empty(ROWS * WIDTH, np.float32), x, linear_int16.pack(torch.ones(WIDTH, SPAN)))
    assembly = run.inspect_asm(run.signatures[0])
    assert "vpdpwssd" in assembly
    assert "vpmaddwd" not in assembly


def assert_near(found, exact):
    assert found.shape == exact.shape
    assert ((found - exact).norm(dim=1) <= 4e-4 * exact.norm(dim=1)).all()


@pytest.mark.parametrize("shape", [(0, 8, 8), (1, 1, 1), (7, 123, 507), (200, 900, 130)])
def test_a_product_is_near_the_exact_one(shape):
    torch.manual_seed(0)
    n, inputs, outputs = shape
    x, weight, bias = torch.randn(n, inputs), torch.randn(inputs, outputs).T, torch.randn(outputs)
    found = linear_int16.product(quantize(x), linear_int16.pack(weight, bias))
    assert_near(found, x.double() @ weight.double().T + bias)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("gated", [False, True])
def test_an_activation_quantizes_its_result(activation, gated):
    torch.manual_seed(0)
    n, inputs, outputs = 200, 800, 300
    x, weight = torch.randn(n, inputs), torch.randn(outputs * (1 + gated), inputs) / 28
    bias = torch.randn(len(weight))
    found = linear_int16.activated(quantize(x), linear_int16.pack(weight, bias, gated), activation)
    sums = x.double() @ weight.double().T + bias
    exact = ACTIVATIONS[activation](sums[:, :outputs]) * (sums[:, outputs:] if gated else 1)
    assert_near(restored(found), exact)
    assert integers(found).square().sum(-1).max() < 2**31
    assert not integers(found).flatten(1)[:, outputs:].any()


@pytest.mark.parametrize("parts", [0, 1, 2])
def test_a_norm_quantizes_its_result_and_updates_the_stream(parts):
    torch.manual_seed(0)
    stream, delta = torch.randn(2, 9, 150)
    gain, shift = [*torch.randn(parts, 150), None, None][:2]
    theirs = stream.clone()
    exact = norm_cpu.add_norm(theirs, delta, gain, shift, 1e-5)
    assert_near(restored(quantize(stream, delta, gain, shift, 1e-5)), exact.double())
    assert torch.equal(stream, theirs)


@pytest.mark.parametrize("broken", [torch.nan, torch.inf, 1e30])
def test_a_row_past_the_range_gives_no_finite_result(broken):
    x, layer = torch.randn(3, 200), linear_int16.pack(torch.randn(200, 200))
    x[1, 150] = broken
    hidden = linear_int16.activated(quantize(x), layer, "gelu_tanh")
    assert linear_int16.product(hidden, layer).isfinite().sum(1).tolist() == [200, 0, 200]


def test_a_rows_noise_is_twelve_times_the_variance_of_its_rounding():
    torch.manual_seed(0)
    x = torch.randn(3, 4096) * torch.tensor([[1e-3], [1.0], [1e3]])
    variances = (restored(quantize(x)) - x).square().mean(1).float()
    torch.testing.assert_close(
        Int16Arithmetic().noise(quantize(x)), 12 * variances, rtol=0.1, atol=0
    )


def test_rows_of_the_wrong_width_are_refused():
    with pytest.raises(ValueError, match="rows of 8"):
        linear_int16.product(quantize(torch.ones(2, 9)), linear_int16.pack(torch.ones(4, 8)))


@pytest.mark.parametrize("gated", [False, True])
def test_packing_in_parts_or_from_float32s_panels_gives_the_same_layer(gated, monkeypatch):
    weight, bias = torch.randn(600, 50).bfloat16(), torch.randn(600)
    whole, earlier = (linear_int16.pack(w, bias, gated) for w in (weight.float(), -weight))
    monkeypatch.setattr(linear_int16, "_WEIGHTS_AT_ONCE", 1)
    reused = linear_int16.pack(weight, bias, gated, earlier)
    assert reused.weight is earlier.weight
    for layer in (reused, linear_int16.repack(linear.pack(weight, bias, gated))):
        np.testing.assert_equal(tuple(layer), tuple(whole))
