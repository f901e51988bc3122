"""The pretended device, and the waits that it counts."""

import pytest
import torch

from benchmarks import waits
from benchmarks.pretended_device import DEVICE, PretendedDevice
from fairseq_coherence.devices import to_device, to_lists
from tests.shared_tiny_runs import tiny_runs


@pytest.mark.parametrize(
    ("work", "reads", "copies"),
    [
        (lambda x: x.sum() + 1, 0, 0),
        (lambda x: (x.tolist(), x.cpu().numpy(), int(x[0]), bool(x[1:].any())), 4, 0),
        (lambda x: (x[x > 0], x.nonzero(), x.repeat_interleave(x), x[x.argmax()]), 4, 0),
        (lambda x: (x.new_tensor([1]), torch.tensor([1], device=x.device), torch.ones(1).to(x)), 0, 3),
        (lambda x: (x[[0, 1]], x[torch.tensor([1])], x.copy_(torch.arange(3))), 0, 3),
        (lambda x: to_device([1, 2, 3], x.device) + torch.zeros(3, device=x.device), 0, 0),
        (lambda x: to_lists(x, x.float()), 1, 0),
    ],
)
def test_what_counts_as_a_wait(work, reads, copies):
    with PretendedDevice() as device:
        work(device.place(torch.arange(3)))
    assert (device.to_host.total(), device.to_device.total()) == (reads, copies)


@pytest.mark.parametrize(
    "work", [lambda x: x + torch.ones(3), lambda x: torch.ones(3)[x], lambda x: x.view(1, 3).numpy()]
)
def test_mixing_devices_fails(work):
    with PretendedDevice() as device, pytest.raises(RuntimeError, match="mixes the host and the device"):
        work(device.place(torch.arange(3)))


def test_one_read_gives_tensors_of_any_type_and_layout():
    tensors = [
        torch.tensor([True]),
        torch.randn(3, 2).t(),
        torch.arange(6).view(2, 3)[:1, 1],
        torch.ones(0, 2),
    ]
    expected = [tensor.tolist() for tensor in tensors]
    with PretendedDevice() as device:
        assert to_lists(*device.place(tensors)) == expected and tensors[0].device == DEVICE
    assert device.bytes_to_host == 1 + 24 + 8


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tiny_runs(tmp_path_factory)


@pytest.mark.parametrize("arch", waits.TREES)
def test_trees_wait_at_most_twice_a_pass(runs, arch):
    rows = list(waits.tree_rows(runs, arch))
    assert len(rows) == 5 and all(row.passes >= 4 for row in rows)
    fixed = 2 * (arch == "insertion_tree")  # its beam also reads its input, and its result
    assert [row for row in rows if row.to_host + row.to_device > 2 * row.passes + fixed] == []
    assert rows[0].megabytes < 0.1


def test_self_critical_training_on_recipes_waits_at_most_20_times(runs):
    rows = list(waits.recipe_rows(runs))
    assert [row.passes for row in rows] == [40, 40]
    assert [row for row in rows if row.to_host + row.to_device > 20] == []


def test_a_next_step_teacher_trains_and_guides_with_few_waits(runs):
    training, guiding = waits.next_step_rows(runs)
    assert training.to_host + training.to_device <= 5
    assert guiding.passes >= 10 and guiding.to_host + guiding.to_device <= 3.5 * guiding.passes
