"""Read the tree that fairseq-generate printed for a hypothesis."""

from fairseq_coherence.errors import UserError
from fairseq_coherence.evaluation.generate_output import ScoredText
from fairseq_coherence.tree.structure import Tree


def words_and_tree(hypothesis: ScoredText, place: str) -> tuple[list[str], Tree]:
    """The words of the H- line, and the tree of the A- line. `place` names the hypothesis in messages."""
    if hypothesis.alignment is None:
        raise UserError(f"{place} has no A- line: decode a tree model with --print-alignment")
    words = hypothesis.tokenised.split()
    try:
        return words, Tree.from_alignment(hypothesis.alignment, len(words))
    except ValueError as error:
        raise UserError(
            f"{place}: {error}. Trees come from a tree model, decoded without --post-process, "
            "which joins the subwords that the A- line counts (--bpe leaves the H- line alone)."
        ) from None
