"""Each generator as a policy, untrained: the fast paths against fairseq's plain ones."""

import copy

import fairseq
import pytest
import torch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_coherence.models.left_to_right import LeftToRightPolicy
from fairseq_coherence.policy.rollout import without_dropout
from fairseq_coherence.recipes.networks.checklist import mix_in_copies
from tests.commands import IS_MAKERS_FAIRSEQ
from tests.recipe_run import SIZES

ARCHS = {
    "recipe_gru": SIZES,
    "recipe_checklist": SIZES,
    "lstm": f"{SIZES} --decoder-out-embed-dim 24",
    "transformer": "--encoder-embed-dim 16 --decoder-embed-dim 16 --encoder-layers 1 --decoder-layers 1 "
    "--encoder-ffn-embed-dim 16 --decoder-ffn-embed-dim 16",
}
LINES = ["soup | 2 cups leeks; 1 tbsp butter; stock; butter", "cake", "| xyzzy; pears"]


@pytest.fixture(scope="module", params=ARCHS)
def built(request, recipe_run):
    flags = f"{recipe_run.bin} --task recipe_generation --arch {request.param} {ARCHS[request.param]}"
    cfg = convert_namespace_to_omegaconf(
        options.parse_args_and_arch(options.get_training_parser(), flags.split())
    )
    task = fairseq.tasks.setup_task(cfg.task)
    task.load_dataset("valid")
    torch.manual_seed(0)
    model = task.build_model(cfg.model)
    items = [task.dataset("valid")[index] for index in range(3)]
    for item, source, length in zip(
        items, task.get_interactive_tokens_and_lengths(LINES, str)[0], [9, 4, 7], strict=True
    ):
        item.update(source=source, target=item["target"][-length:])
    return task, model, items


def test_a_batch_equals_its_rows_and_cached_decoding_the_full_pass(built):
    task, model, items = built
    batch = task.dataset("valid").collater(items)
    inputs = batch["net_input"]
    with without_dropout(model), torch.no_grad():
        full = model(**inputs)[0].log_softmax(2)
        likelihood, tokens = LeftToRightPolicy(model, batch, task.target_dictionary).likelihood_loss()
        picked = full.gather(2, batch["target"].unsqueeze(2)).squeeze(2)[batch["target"] != 1]
        torch.testing.assert_close(likelihood / tokens, -picked.mean())
        encoded, cache = model.encoder.forward_torchscript(inputs), {}
        for time in range(4):
            logits = model.decoder(
                inputs["prev_output_tokens"][:, : time + 1], encoded, incremental_state=cache
            )[0]
            torch.testing.assert_close(logits[:, -1].log_softmax(1), full[:, time], atol=1e-4, rtol=1e-4)
        for row, index in enumerate(batch["id"]):
            alone = model(**task.dataset("valid").collater([items[index]])["net_input"])[0][0].log_softmax(1)
            torch.testing.assert_close(alone, full[row, : len(alone)], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_rollouts_are_scored_under_the_distribution_that_made_them(built, device, monkeypatch):
    task, model, items = built
    dictionary = task.target_dictionary
    batch = fairseq.utils.apply_to_sample(
        lambda tensor: tensor.to(device), task.dataset("valid").collater(items)
    )
    # Samples end after 1 to 6 steps, so that rows are dropped along the way.
    choices = iter([[5, 2, 6, 7, 8, 9], [5, 6, 2, 8, 9], [2, 6, 7, 8], [5, 2, 6], [5, 6], [2, 7]])
    drawn_from = []

    def scripted(logits, temperature):
        chosen = torch.tensor(next(choices), device=device)
        drawn_from.append((logits / temperature).log_softmax(1).gather(1, chosen.unsqueeze(1)).flatten())
        return chosen

    monkeypatch.setattr("fairseq_coherence.policy.rollout.draw", scripted)
    policy = LeftToRightPolicy(model.to(device), batch, dictionary)
    with without_dropout(model):
        rollouts = policy.roll_out(torch.arange(3, device=device).repeat(3), 6, 0.5, max_tokens=6)
        log_probs = policy.log_probs(rollouts.first(6), 0.5)
        greedy = policy.log_probs(rollouts, 1e-4)[6:]
    log_probs.sum().backward()
    model.cpu()
    assert rollouts.lengths[:6].tolist() == [3, 1, 6, 2, 4, 6]
    assert rollouts.texts[:6] == [[5, 5], [], [6, 6, 6, 5, 5], [7], [8, 8, 7], [9, 9, 8, 6, 6, 7]]
    for step, expected in enumerate(drawn_from):
        torch.testing.assert_close(
            log_probs[rollouts.lengths[:6] > step, step], expected, atol=1e-4, rtol=1e-4
        )
    assert greedy.min() > -0.7  # each greedy token was the likeliest


@pytest.mark.parametrize("precision", ["autocast", "half"])
def test_log_probabilities_stay_in_float32_under_lower_precision(built, precision):
    task, model, items = built
    model = copy.deepcopy(model).half() if precision == "half" else model
    policy = LeftToRightPolicy(model, task.dataset("valid").collater(items), task.target_dictionary)
    with torch.autocast("cpu", enabled=precision == "autocast"), torch.backends.mkldnn.flags(enabled=False):
        likelihood, _ = policy.likelihood_loss()
        log_probs = policy.log_probs(policy.roll_out(torch.arange(3), 3, 0.5, 5), 0.5)
    (likelihood + log_probs.sum()).backward()
    assert likelihood.dtype == log_probs.dtype == torch.float32
    gradients = [parameter.grad for parameter in model.parameters()]
    if IS_MAKERS_FAIRSEQ:  # its encoder layers hold unused copies of their weights
        gradients = [gradient for gradient in gradients if gradient is not None]
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_copies_mix_with_plain_language_as_the_gate_says():
    torch.manual_seed(0)
    logits, odds = torch.randn(1, 2, 6), torch.rand(1, 2, 4) * torch.tensor([0, 1, 1, 1])
    words = torch.tensor([[-1, 4, 2, 4]])
    expected = logits.softmax(2)
    for position in (1, 2, 3):
        expected[..., words[0, position]] += odds[..., position]
    expected /= 1 + odds.sum(2, keepdim=True)
    torch.testing.assert_close(mix_in_copies(logits, odds, words).softmax(2), expected)
