"""`insertion_tree` beside fairseq's transformer: updates at the paper's size, and decoding."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from fairseq.token_generation_constraints import pack_constraints

from benchmarks.harness import Row, Work, compare, place_batch
from benchmarks.recipes import training_batches
from benchmarks.results.terms import as_template, sources_and_terms
from benchmarks.trees import PEER, PEER_FLAGS, Decoder, build_trainer, finished_run, loading_and_updates

FLAGS = "--task tree_translation --arch insertion_tree --template-rate 0"
ORACLES = {"phrases": "--oracle phrases", "coaching": "--oracle coaching --depth-cost 0 --rollin-end 0"}
BATCH = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The suite also reads the flags of `trees`."""
    parser.add_argument(
        "--insertion-run", type=Path, help="a folder with bin, insertion and transformer (that of --tree-run)"
    )


def measure_updates(args: argparse.Namespace) -> Iterator[Row]:
    peer = build_trainer(args, PEER_FLAGS)
    batches = [batch["id"].tolist() for batch in training_batches(peer.task, args.tree_batches)]
    for oracle, flags in ORACLES.items():
        ours = loading_and_updates(build_trainer(args, f"{FLAGS} {flags}"), batches)
        theirs = loading_and_updates(peer, batches)
        yield compare(f"Update of `insertion_tree`, `{oracle}`", ours, PEER, theirs, args.repeats)


def measure_decoding(args: argparse.Namespace) -> Iterator[Row]:
    for work, beam, sentences, batch_size in [
        ("greedy, one sentence at a time", 1, max(args.tree_sentences // 4, 1), 1),
        (f"greedy, batches of {BATCH}", 1, args.tree_sentences, BATCH),
        (f"beam 5, batches of {BATCH}", 5, args.tree_sentences, BATCH),
    ]:
        ours, peer = (
            Decoder(args, name, beam, sentences, batch_size) for name in ("insertion", "transformer")
        )
        # Shorter output would be a cheap way to win, so the row shows its length.
        name = f"`insertion_tree` decoding, {work} ({ours() / peer():.2f}x the tokens)"
        yield compare(name, ours, PEER, peer, args.repeats)


def measure_rescoring(args: argparse.Namespace) -> Iterator[Row]:
    rescorer = finished_run(args) / "transformer" / "checkpoint_best.pt"
    for work, sentences, batch_size in [
        ("one sentence at a time", max(args.tree_sentences // 4, 1), 1),
        (f"batches of {BATCH}", args.tree_sentences, BATCH),
    ]:
        ours = Decoder(args, "insertion", 5, sentences, batch_size, "--rescorer", str(rescorer))
        peer = Decoder(args, "transformer", 5, sentences, batch_size)
        yield compare(f"`insertion_tree` decoding, beam 5, rescored, {work}", ours, PEER, peer, args.repeats)


def around_terms(args: argparse.Namespace, name: str, beam: int) -> Work:
    """Translate a batch around two given words: as a template, or as fairseq's ordered constraints."""
    pairs = sources_and_terms(finished_run(args) / "bin", "test")[: min(args.tree_sentences, BATCH)]
    decoder = Decoder(args, name, beam, 1, 1)
    task, constraints = decoder.task, None
    lines = [as_template(source, terms) for source, terms in pairs]
    if name == "transformer":
        flags = argparse.Namespace(beam=beam, constraints="ordered", max_len_a=2, max_len_b=10)
        decoder.generator, lines = (
            task.build_generator(decoder.models, flags),
            [source for source, _ in pairs],
        )
        encode = task.target_dictionary.encode_line
        constraints = pack_constraints(
            [[encode(term, append_eos=False, add_if_not_exist=False) for term in terms] for _, terms in pairs]
        )
    tokens, lengths = task.get_interactive_tokens_and_lengths(lines, str)
    dataset = task.build_dataset_for_inference(tokens, lengths, constraints=constraints)
    batch = place_batch(dataset.collater([dataset[index] for index in range(len(dataset))]), args)
    return lambda: task.inference_step(
        decoder.generator, decoder.models, batch, constraints=batch.get("constraints")
    )


def measure_templates(args: argparse.Namespace) -> Iterator[Row]:
    peer, beside = around_terms(args, "transformer", 5), f"{PEER}, `--constraints ordered`, beam 5"
    for search, beam in (("greedy", 1), ("beam 2", 2), ("beam 3", 3)):
        ours = around_terms(args, "insertion", beam)
        yield compare(f"`insertion_tree` around two given words, {search}", ours, beside, peer, args.repeats)


def measure(args: argparse.Namespace) -> Iterator[Row]:
    args = argparse.Namespace(**{**vars(args), "tree_run": args.insertion_run or finished_run(args)})
    yield from measure_updates(args)
    yield from measure_decoding(args)
    yield from measure_rescoring(args)
    yield from measure_templates(args)
