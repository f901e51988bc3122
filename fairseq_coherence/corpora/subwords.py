"""Learn a sentencepiece model on tokenised text."""

import io
import re
from collections.abc import Callable, Iterable
from functools import partial

import sentencepiece

from fairseq_coherence.errors import UserError


def learn_subwords(texts: Iterable[str], size: int) -> bytes:
    """A byte-pair model of at most `size` pieces, which gives back exactly the text that it split."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            num_threads=1,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            raise UserError(
                f"--vocab-size {size} is too small: the characters alone need {needed[1]}"
            ) from None
        raise UserError(f"cannot learn subwords with --vocab-size {size}: {error}") from None
    return model.getvalue()


def subword_splitter(model: bytes) -> Callable[[str], list[str]]:
    return partial(sentencepiece.SentencePieceProcessor(model_proto=model).encode, out_type=str)
