"""Every head against the reference in float64. Without a GPU, Triton runs in its interpreter."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import torch

from pairscore.kernels import reference
from pairscore.kernels.scores import Scores, Wanted
from pairscore.kernels.simd_int16 import INSTRUCTIONS
from pairscore.models import head_streamed, kernel_choice, output_gpu, split
from pairscore.models.base import NoLowPrecision
from pairscore.models.head import LinearHead, LogitsHead
from pairscore.models.head_streamed import StreamedHead
from pairscore.models.output_gpu import GpuOutput
from pairscore.models.output_torch import TorchOutput

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's log(0)


def float32_head(weight, bias, scale, softcap):
    return LinearHead(weight, bias, scale=scale, softcap=softcap)


def int16_head(*layer):
    if not INSTRUCTIONS:
        pytest.skip("needs AVX2")
    return float32_head(*layer).low_precision()


def on_device(run):
    def moved(*case):
        *tensors, wanted = case
        if wanted.subsets is not None:
            wanted = replace(wanted, subsets=wanted.subsets.to(DEVICE))
        return run(*(tensor.to(DEVICE) for tensor in tensors), wanted)

    return moved


def output_head(kind, method="scores", in_float16=False):
    def build(weight, bias, scale, softcap):
        if kind is GpuOutput:
            pytest.importorskip("triton")
        bias = None if bias is None else bias.to(DEVICE)
        output = kind(weight.to(DEVICE), bias, weight.dtype, centre=not softcap)
        run = getattr(output.low_precision() if in_float16 else output, method)
        return on_device(lambda *case: run(*case, *case[-1].tempered(scale, softcap)))

    return build


def streamed_head(weight, bias, scale, softcap):
    where = {"device": torch.device(DEVICE), "dtype": weight.dtype}
    return on_device(StreamedHead(weight, bias, scale=scale, softcap=softcap, **where))


@pytest.fixture(autouse=True)
def small_blocks_on_the_tile(monkeypatch):
    monkeypatch.setenv("PAIRSCORE_PRODUCTS", "tile")
    monkeypatch.setattr(head_streamed, "WORDS", 64)
    monkeypatch.setattr(head_streamed, "_LOGITS_AT_ONCE", 64 * 5)


# Each head, with the error that its arithmetic allows in a logit, as a share of |state| * |weight|.
EXACT = {
    "numba": (float32_head, 3e-7),
    "streamed": (streamed_head, 3e-7),
    "torch": (output_head(TorchOutput), 3e-7),
    "fused": (output_head(GpuOutput, "fused"), 1e-6),
    "chunked": (output_head(GpuOutput, "chunked"), 3e-7),
}
LOW_PRECISION = {
    "int16": (int16_head, 1e-4),
    "fused float16": (output_head(GpuOutput, "fused", in_float16=True), 6e-4),
    "chunked float16": (output_head(GpuOutput, "chunked", in_float16=True), 6e-4),
}
HEADS = EXACT | LOW_PRECISION
every_head = pytest.mark.parametrize("name", HEADS)


class Case:
    def __init__(self, n, vocabulary, size, dtype=torch.float32, first_row_targets=40):
        torch.manual_seed(0)
        self.hidden = torch.randn(n, size).to(dtype)
        self.weight, self.bias = (
            (torch.randn(vocabulary, size) / 2).to(dtype),
            torch.randn(vocabulary),
        )
        # Some rows have no target, most have several, and the first has more than a warp's worth.
        rows = [torch.zeros(first_row_targets, dtype=torch.int64), torch.randint(n, (2 * n,))]
        self.rows = torch.cat(rows).sort().values
        self.targets = torch.randint(vocabulary, self.rows.shape)
        self.targets[-1] = vocabulary - 1
        subsets = torch.rand(2, max(1, vocabulary - 3)) < 0.5
        subsets[:, -1] = True
        self.wanted, self.scale, self.softcap = Wanted(subsets), 1.0, None

    def run(self, name):
        head = HEADS[name][0](self.weight, self.bias, self.scale, self.softcap)
        found = head(self.hidden, self.rows, self.targets, self.wanted)
        return Scores(*(None if part is None else part.cpu() for part in vars(found).values()))

    def check(self, name):
        hidden, weight = self.hidden.double(), self.weight.double()
        logits = hidden @ weight.T + (0 if self.bias is None else self.bias)
        sizes = hidden.norm(dim=1).max() * weight.norm(dim=1).max()
        allowed = 2 * HEADS[name][1] * float(sizes) + 5e-6
        logits = logits * self.scale
        if self.softcap:
            logits = self.softcap * (logits / self.softcap).tanh()
        logits = logits / self.wanted.temperature
        right = reference.log_softmax_gather(logits, self.rows, self.targets, self.wanted)
        ours = self.run(name)
        assert [v is None for v in vars(ours).values()] == [v is None for v in vars(right).values()]
        for field in ("logprob", "mass", "entropy", "top_logprobs"):
            if (expected := getattr(right, field)) is not None:
                torch.testing.assert_close(
                    getattr(ours, field).double(), expected, atol=allowed, rtol=0
                )
        # Rank and order may differ only among words that are within the error of each other.
        logprobs = logits.log_softmax(1)
        if self.wanted.rank:
            gaps = logprobs[self.rows] - right.logprob[:, None]
            assert (1 + (gaps > allowed).sum(1) <= ours.rank).all()
            assert (ours.rank <= (gaps > -allowed).sum(1)).all()
        if self.wanted.top_k:
            chosen = logprobs.gather(1, ours.top_ids.long())
            torch.testing.assert_close(chosen, right.top_logprobs, atol=allowed, rtol=0)
            assert all(len(set(ids)) == self.wanted.top_k for ids in ours.top_ids.tolist())


@every_head
@pytest.mark.parametrize("shape", [(135, 507, 123), (1, 1, 1), (7, 140, 800)])
def test_awkward_shapes(name, shape):
    Case(*shape).check(name)


@every_head
def test_with_neither_bias_nor_extras(name):
    case = Case(9, 300, 64)
    case.bias, case.wanted = None, Wanted()
    case.check(name)


@every_head
def test_padding_gets_no_mass_under_a_soft_cap(name):
    case = Case(9, 37, 20, first_row_targets=3)
    case.scale, case.softcap = 0.7, 2.0
    case.check(name)
    case.wanted = Wanted(entropy=True, rank=True, top_k=4)
    case.check(name)


@pytest.mark.parametrize("name", ["numba", "int16", "fused", "streamed"])
def test_entropy_rank_and_top_k_across_splits(name):
    case = Case(7, 2200, 20, first_row_targets=2)
    case.wanted = replace(case.wanted, entropy=True, rank=True, top_k=2)
    case.check(name)


@pytest.mark.parametrize("name", ["numba", "int16", "fused", "streamed"])
@pytest.mark.parametrize("wanted", [Wanted(entropy=True), Wanted(rank=True), Wanted(top_k=3)])
def test_each_predictor_alone(name, wanted):
    case = Case(7, 150, 20, first_row_targets=2)
    case.bias, case.wanted = None, wanted
    case.check(name)


@pytest.mark.parametrize("name", ["numba", "int16", "streamed"])
@pytest.mark.parametrize("top_k", [32, 33, 900])
def test_long_lists_and_wide_states(name, top_k, monkeypatch):
    monkeypatch.setattr(reference, "_CHUNK", 4 * 900)
    case = Case(13, 900, 800)
    case.wanted = replace(case.wanted, entropy=True, rank=True, top_k=top_k)
    case.check(name)


@pytest.mark.parametrize("name", ["numba", "int16"])
def test_equal_words_share_a_rank(name):
    case = Case(5, 200, 800)
    case.weight[100:], case.bias[100:] = case.weight[:100], case.bias[:100]
    case.wanted = Wanted(rank=True)
    assert (case.run(name).rank % 2 == 1).all()


@pytest.mark.parametrize("name", EXACT)
def test_a_stretch_of_impossible_words(name):
    case = Case(3, 2200, 16)
    case.bias[:2100] = -torch.inf
    case.check(name)
    case.wanted = Wanted(entropy=True)
    case.check(name)


@pytest.mark.parametrize("name", EXACT)
def test_half_precision_inputs_are_reduced_in_float32(name):
    Case(20, 300, 64, torch.float16).check(name)


@every_head
@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_states_and_weights_beyond_the_range_of_float16(name, size):
    case = Case(4, 100, 16)
    case.hidden, case.weight = case.hidden * size, case.weight / size
    case.check(name)


@every_head
def test_a_part_common_to_all_words_costs_no_accuracy(name):
    case = Case(4, 100, 16)
    case.weight = (case.weight * 1024).round() / 1024  # so that adding 64 rounds nothing
    before = case.run(name).logprob
    case.weight += 64
    torch.testing.assert_close(
        case.run(name).logprob, before, atol=20 * HEADS[name][1] + 1e-5, rtol=0
    )


@every_head
@pytest.mark.parametrize("broken", [torch.nan, torch.inf])
def test_a_broken_state_is_not_given_a_score(name, broken):
    case = Case(4, 100, 16)
    case.hidden[0, 3] = broken
    assert (~case.run(name).logprob.isfinite()).tolist() == (case.rows == 0).tolist()


@every_head
@pytest.mark.parametrize("softcap", [None, 2.0])
def test_the_temperature_divides_the_final_logits(name, softcap):
    case = Case(3, 70, 16, first_row_targets=2)
    case.scale, case.softcap, case.wanted = 0.7, softcap, replace(case.wanted, temperature=1.7)
    case.check(name)


@pytest.mark.parametrize("name", ["numba", "streamed"])
def test_a_weight_that_is_stored_in_16_bits_runs_in_float32(name):
    case = Case(5, 100, 16)
    stored = (case.weight + 64).bfloat16()
    kind = LinearHead if name == "numba" else functools.partial(StreamedHead, device=stored.device)
    head = kind(stored, dtype=torch.float32)
    found = head(case.hidden, case.rows, case.targets, Wanted()).logprob
    exact = (case.hidden.double() @ stored.double().T).log_softmax(1)[case.rows, case.targets]
    assert head.arithmetic == "float32"
    torch.testing.assert_close(found.double(), exact, atol=1e-5, rtol=0)


@pytest.mark.skipif(DEVICE == "cuda", reason="it imitates tensor cores in the interpreter")
def test_tensor_cores_that_cut_their_sums_give_a_long_text_no_bias(monkeypatch):
    interpreter = pytest.importorskip("triton.runtime.interpreter")

    def truncating_dot(_builder, a, b, sums, *_):
        total = sums.data.astype(np.float64)
        for k in range(0, a.data.shape[1], 8):
            total += a.data[:, k : k + 8].astype(np.float64) @ b.data[k : k + 8].astype(np.float64)
            total = (total.view(np.int64) >> 29 << 29).view(np.float64)  # to float32's 24 bits
        return interpreter.TensorHandle(total.astype(np.float32), sums.dtype.scalar)

    monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", truncating_dot)
    # As in a trained model, the targets are drawn from logits of which the largest are near 15.
    case = Case(100, 128, 768)
    case.weight, case.bias, case.wanted = case.weight / 2.5, None, Wanted()
    exact = (case.hidden.double() @ case.weight.double().T).log_softmax(1)
    case.rows, case.targets = torch.arange(100), exact.exp().multinomial(1)[:, 0]
    error = case.run("fused").logprob.double().sum() - exact[case.rows, case.targets].sum()
    assert abs(error) < 2e-4


def test_the_chunks_of_the_row_kernel_add_up(monkeypatch):
    monkeypatch.setattr(output_gpu, "_CHUNK", 3 * 70)
    Case(10, 70, 16).check("chunked")


def test_a_model_with_logits_of_its_own_gives_the_predictors(monkeypatch):
    monkeypatch.setattr(reference, "_CHUNK", 4)
    logits = torch.tensor([[0.5, 0.25, 0.125, 0.125], [0.1, 0.2, 0.3, 0.4]]).log() + 7
    rows, targets = torch.tensor([0, 0, 1]), torch.tensor([1, 3, 3])
    found = LogitsHead(4, torch.float32)(logits, rows, targets, Wanted(None, True, True, 1))
    assert found.logprob.exp().tolist() == pytest.approx([0.25, 0.125, 0.4], rel=1e-5)
    assert float(found.entropy[0] / torch.tensor(2.0).log()) == pytest.approx(1.75)
    assert (found.rank.tolist(), found.top_ids.tolist()) == ([2, 3, 1], [[0], [3]])
    cold = LogitsHead(4, torch.float32)(logits, rows, targets, Wanted(temperature=0.5))
    assert cold.logprob.exp().tolist() == pytest.approx([2 / 11, 1 / 22, 16 / 30], rel=1e-5)


@pytest.fixture
def no_earlier_verdicts(monkeypatch, tmp_path):
    monkeypatch.setenv("PAIRSCORE_CACHE", str(tmp_path))
    monkeypatch.setattr(kernel_choice, "_verdicts", {})


@pytest.mark.parametrize("field", [None, "logprob", "mass", "entropy", "rank", "top_ids"])
def test_a_fused_head_that_is_wrong_in_any_result_is_not_used(
    field, monkeypatch, no_earlier_verdicts
):
    pytest.importorskip("triton")
    monkeypatch.setattr(kernel_choice, "_is_faster", lambda *_: True)

    def spoiled(output, *case):
        scores = GpuOutput.chunked(output, *case)
        return replace(scores, **{field: getattr(scores, field) + 1})

    if field:
        monkeypatch.setattr(GpuOutput, "fused", spoiled)
    output = GpuOutput(torch.randn(60, 24, device=DEVICE), None, torch.float32, centre=False)
    wanted = Wanted(torch.ones(2, 60, dtype=torch.bool), entropy=True, rank=True, top_k=2)
    assert output.fusing_pays(wanted, 1.0, 9.0) == (field is None)


@pytest.mark.parametrize("fault", ["no compiler", "no memory for the split weight"])
def test_the_gpu_head_falls_back(fault, monkeypatch, no_earlier_verdicts):
    pytest.importorskip("triton")
    from pairscore.kernels import gather_triton, head_triton

    def fail(*_arguments, **_options):
        raise RuntimeError(fault) if fault == "no compiler" else torch.OutOfMemoryError(fault)

    if fault == "no compiler":
        monkeypatch.setattr(head_triton, "fused_head", fail)
        monkeypatch.setattr(gather_triton, "log_softmax_gather", fail)
    else:
        monkeypatch.setattr(split, "float16_weight", fail)
    monkeypatch.setitem(HEADS, "chosen", (output_head(GpuOutput), 3e-7))
    Case(4, 70, 16).check("chosen")


@pytest.mark.parametrize("name", ["fused", "fused float16"])
def test_a_weight_is_converted_a_few_words_at_a_time(name, monkeypatch):
    monkeypatch.setattr(split, "_ROWS_AT_ONCE", 32)
    case = Case(4, 70, 16)
    case.weight[40] *= 9  # the largest is in neither the first part nor the last
    case.check(name)


def test_a_16_bit_head_has_no_twin():
    with pytest.raises(NoLowPrecision, match="bfloat16"):
        LinearHead(torch.randn(9, 4).bfloat16()).low_precision()
