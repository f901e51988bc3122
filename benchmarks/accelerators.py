"""What `torch.compile` and CPU autocast would gain. Run only when named: compiling takes minutes."""

import argparse
from collections.abc import Iterator

import torch

from benchmarks import recipes, trees
from benchmarks.harness import Row, compare


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This suite uses the flags of `recipes` and `trees`."""


def measure(args: argparse.Namespace) -> Iterator[Row]:
    def generator() -> object:
        return recipes.build_trainer(args, "--arch recipe_gru --criterion scst_teacher")

    def policy() -> object:
        return trees.build_trainer(args, f"{trees.TREE_FLAGS} --oracle uniform")

    for name, build in (("`scst_teacher` update", generator), ("`tree_transformer` update", policy)):
        eager, compiled = build(), build()
        batches = recipes.training_batches(eager.task, 2)
        plain = recipes.updates(eager, batches)
        autocast = torch.autocast("cpu", torch.bfloat16, cache_enabled=False)(
            recipes.updates(eager, batches[:1])
        )
        yield compare(
            f"{name}, autocast", autocast, "float32", recipes.updates(eager, batches[:1]), args.repeats
        )

        # The parts that run many small operations, and whose shapes are all that varies.
        model = compiled.get_model()
        if build is generator:
            model.decoder.network.step = torch.compile(model.decoder.network.step, dynamic=True)
        else:
            for layer in model.network.layers:
                layer.forward = torch.compile(layer.forward, dynamic=True)
        yield compare(f"{name}, compiled", recipes.updates(compiled, batches), "eager", plain, args.repeats)
