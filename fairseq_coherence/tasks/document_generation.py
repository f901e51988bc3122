"""`--task document_generation`: write a text of several sentences, from a source or from nothing."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq.tasks import register_task

from fairseq_coherence.data.preparing import binarised_prefix
from fairseq_coherence.pretrained.prose import join_sentences
from fairseq_coherence.tasks.generation_base import GenerationTask, GenerationTaskConfig


@dataclass
class DocumentGenerationConfig(GenerationTaskConfig):
    pass


@register_task("document_generation", dataclass=DocumentGenerationConfig)
class DocumentGenerationTask(GenerationTask):
    name = "document_generation"
    corpus_kind = "documents"

    def dictionary_paths(self) -> dict[str, Path]:
        paths = super().dictionary_paths()
        source_files = Path(self.cfg.data).glob(binarised_prefix("", "*", "source").name + ".idx")
        return paths if paths["source"].exists() or any(source_files) else {"target": paths["target"]}

    def typed_pair(self, record: dict[str, Any]) -> tuple[str, str]:
        sentences = record["sentences"] if "sentences" in record else [record["text"]]  # as in release 0.1
        return self.typed_source(record.get("source") or ""), join_sentences(sentences)
