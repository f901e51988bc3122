"""Build a small teacher's parts, for training and for opening its checkpoint alike."""

from collections.abc import Mapping, Sequence

from torch import nn

from fairseq_coherence.corpora.preparation import Preparation
from fairseq_coherence.teachers.small.network import NextStepNetwork, WordEmbedding
from fairseq_coherence.teachers.small.pretrained_embedding import PretrainedEmbedding, SentenceEncoder
from fairseq_coherence.teachers.small.reading import CorpusReader, PretrainedReader, Reader


def build_reader(
    dictionaries: Mapping[str, Sequence[str]], preparation: Preparation, encoder: SentenceEncoder | None
) -> Reader:
    """`dictionaries` has the symbols of the corpus's target, and of its source if there is one."""
    if encoder:
        return PretrainedReader(encoder.tokenizer, preparation)
    symbols = dict.fromkeys([*dictionaries["target"], *dictionaries.get("source", [])])
    return CorpusReader(list(symbols), preparation)


def build_network(
    reader: Reader, sizes: tuple[int, int, float], encoder: SentenceEncoder | None, finetunes_encoder: bool
) -> NextStepNetwork:
    """`sizes` are those of the embeddings and of the hidden state, and the dropout."""
    embedding: nn.Module
    if encoder:
        encoder.model.requires_grad_(finetunes_encoder)
        embedding = PretrainedEmbedding(encoder, sizes[0], finetunes_encoder)
    else:
        embedding = WordEmbedding(len(reader.is_word), sizes[0])
    return NextStepNetwork(embedding, *sizes)
