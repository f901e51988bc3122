"""Every criterion's gradients in half precision against float32, on a batch of real size."""

import contextlib
import functools
from pathlib import Path

import pytest
import torch
from fairseq import utils
from torch import nn
from torch.overrides import TorchFunctionMode

from benchmarks.pretended_device import PretendedDevice
from benchmarks.tiny_runs import RECURRENT, TEACHER, TRANSFORMER
from fairseq_coherence.compat import training
from fairseq_coherence.compat.precision import Float32Sums
from fairseq_coherence.devices import without_gradients
from fairseq_coherence.models import insertion_tree
from fairseq_coherence.models.left_to_right import LeftToRightPolicy
from fairseq_coherence.tree.insertion.policy import InsertionPolicy
from fairseq_coherence.tree.slots import imitation
from fairseq_coherence.tree.slots.policy import TreePolicy
from tests.shared_tiny_runs import tiny_runs

RECIPES = "--task recipe_generation"
OWN_TOKENS = "--criterion scheduled_sampling --schedule-updates 1 --schedule-step 0.5"
COACHING = "--task tree_translation --criterion coaching_kl --oracle coaching --rollin-end 0"
SELF_CRITICAL = "--criterion scst_teacher --reward 10*rouge_l --rl-weight 0.9 --max-rollout-tokens 8"
NEXT_STEP = Path(__file__).parent / "fixtures/v1/next_step.pt"
SIBLINGS = f"--criterion scst_teacher --teacher {NEXT_STEP} --max-rollout-tokens 8"
LSTM = "--arch tree_lstm --decoder-embed-dim 16 --decoder-hidden-size 16 --decoder-layers 1 --dropout 0"
CASES = {
    "relative": f"{TEACHER} --order relative",
    "contrastive": f"{TEACHER} --order absolute --teacher-objective contrastive",
    "next_step": f"{TEACHER} --order next_step",
    "scheduled-gru": f"{RECIPES} --arch recipe_gru {RECURRENT} {OWN_TOKENS}",
    "scst-checklist": f"{RECIPES} --arch recipe_checklist {RECURRENT} {SELF_CRITICAL}",
    "scst-transformer": f"{RECIPES} --arch transformer {TRANSFORMER} {SELF_CRITICAL}",
    "siblings-checklist": f"{RECIPES} --arch recipe_checklist {RECURRENT} {SIBLINGS}",
    "siblings-transformer": f"{RECIPES} --arch transformer {TRANSFORMER} {SIBLINGS}",
    "scst-t5": f"--task document_generation --arch pretrained --dropout 0 {SELF_CRITICAL}",
    "scst-gpt2": f"--task document_generation --arch pretrained --dropout 0 {SELF_CRITICAL}",
    "coaching-lstm": f"{COACHING} {LSTM}",
    "coaching-insertion": f"{COACHING} --arch insertion_tree {TRANSFORMER}",
    "scst-tree": f"--task word_reordering -s en --use-all-words --arch tree_transformer {TRANSFORMER} "
    f"--end-head on --tree-encoding on --slot-context on {SELF_CRITICAL}",
    "scst-insertion": f"--task tree_translation --arch insertion_tree {TRANSFORMER} {SELF_CRITICAL}",
}
# The type, whether autocast applies it (--amp) or the weights have it, and a gradient's relative error.
PRECISIONS = {
    "bf16": (torch.bfloat16, False, 0.25),
    "fp16": (torch.float16, False, 0.1),
    "amp": (torch.float16, True, 0.1),
}
NO_GRAD_PASSES = [
    (LeftToRightPolicy, "roll_out"),
    (LeftToRightPolicy, "roll_out_forks"),
    (LeftToRightPolicy, "mix_in_own_tokens"),
    (TreePolicy, "roll_out"),
    (InsertionPolicy, "roll_out"),
    (imitation, "roll_in_policy"),
    (insertion_tree, "complete_by_policy"),
]
cuda = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))


class OldAutocastCache(TorchFunctionMode):
    """As in torch 2.6, a weight that was cast under no_grad gets no gradient until the cache is emptied."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.stale, clear = set(), torch.clear_autocast_cache
        monkeypatch.setattr(torch, "clear_autocast_cache", lambda: (self.stale.clear(), clear()))

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is nn.functional.linear and torch.is_autocast_enabled(args[0].device.type):
            if not torch.is_grad_enabled():
                self.stale.update(id(arg) for arg in args if isinstance(arg, nn.Parameter))
            args = [arg.detach() if id(arg) in self.stale else arg for arg in args]
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(("no_grad", "learns"), [(torch.no_grad, False), (without_gradients, True)])
def test_only_a_plain_no_grad_pass_takes_the_gradient_from_the_next(monkeypatch, no_grad, learns):
    layer = nn.Linear(2, 2)
    with OldAutocastCache(monkeypatch), torch.autocast("cpu"):
        with no_grad():
            layer(torch.ones(2))
        assert layer(torch.ones(2)).requires_grad == learns


def test_a_cpu_sums_the_gradients_of_many_tokens_in_bf16():
    """Without `Float32Sums`, these sums stop at 256."""
    embedding, norm = nn.Embedding(1, 2).bfloat16(), nn.LayerNorm(2).bfloat16()
    with Float32Sums():
        vectors = embedding(torch.zeros(4096, dtype=torch.long))
        output = vectors + norm(vectors.detach())
    output.float().sum().backward()
    assert output.dtype == torch.bfloat16
    assert embedding.weight.grad.tolist() == [norm.bias.grad.tolist()] == [[4096, 4096]]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    runs = tiny_runs(tmp_path_factory)

    @functools.cache
    def built(case):
        if "pretrained" not in CASES[case]:
            return runs.build(CASES[case])
        pytest.importorskip("transformers")
        from tests.pretrained.tiny_models import saved_model

        kind = case.removeprefix("scst-")
        return runs.build(f"{CASES[case]} --pretrained {saved_model(runs.folder / kind, kind)}")

    return lambda case: built(case).copy()


@pytest.fixture(autouse=True)
def after_one_update(monkeypatch):
    monkeypatch.setattr(training, "_updates_done", 1)


@pytest.fixture
def same_choices(monkeypatch):
    """Each no_grad pass runs, but answers as it first did: rounding would give other trees and samples."""
    first = {}

    def replayed(original):
        return lambda *args, **kwargs: first.setdefault(original, original(*args, **kwargs))

    for owner, name in NO_GRAD_PASSES:
        monkeypatch.setattr(owner, name, replayed(getattr(owner, name)))


def gradients(run, device, dtype=torch.float32, autocast=False):
    run.model.to(device, torch.float32 if autocast else dtype)
    run.batch = utils.apply_to_sample(lambda tensor: tensor.to(device), run.batch)
    with torch.autocast(device, dtype if autocast else None, enabled=autocast):
        loss = run.loss()
    assert loss.dtype == torch.float32
    loss.backward()
    return {name: p.grad.float() for name, p in run.model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("device", ["cpu", cuda])
def test_gradients_in_half_precision_are_those_of_float32(build, same_choices, monkeypatch, case, device):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its half-precision LSTM needs a newer CPU
    expected = gradients(build(case), device)
    # Some gradients are 0 but for rounding, such as that of the bias of attention's keys.
    floor = 0.01 * torch.cat([gradient.flatten() for gradient in expected.values()]).norm()
    wrong = {}
    for precision, (dtype, autocast, tolerance) in PRECISIONS.items():
        with_half_weights = Float32Sums() if device == "cpu" else contextlib.nullcontext()
        with OldAutocastCache(monkeypatch) if autocast else with_half_weights:
            found = gradients(build(case), device, dtype, autocast)
        assert found.keys() == expected.keys(), precision
        errors = {name: float((found[name] - g).norm() / (g.norm() + floor)) for name, g in expected.items()}
        wrong |= {(precision, name): error for name, error in errors.items() if not error < tolerance}
    assert wrong == {}


@pytest.mark.parametrize("case", CASES)
def test_no_criterion_mixes_devices(build, case):
    run = build(case)
    with PretendedDevice() as device:
        device.place([run.model, run.batch])
        loss = run.loss()
    assert device.holds(loss) and loss.isfinite()
