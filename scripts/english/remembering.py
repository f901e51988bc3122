"""Keep on disk what the teacher's networks have read, so that a stopped run goes on."""

import hashlib
import pickle
from pathlib import Path

from torch import nn

from fairseq_coherence.teachers.ready import batching
from fairseq_coherence.teachers.ready.signals import Observer


class Archive:
    """One file for each network, named by a digest of its weights and their precision."""

    def __init__(self, observer: Observer, folder: Path) -> None:
        batching.REMEMBERED = 10**7
        folder.mkdir(parents=True, exist_ok=True)
        memories = {
            observer.order: observer.verdicts,
            observer.fluency: observer.fluency.memory,
            observer.relations: observer.relations.memory,
            observer.meaning: observer.meaning.memory,
        }
        self.memories = {folder / _name(network): memory for network, memory in memories.items()}
        for path, memory in self.memories.items():
            if path.exists():
                memory.results.update(pickle.loads(path.read_bytes()))

    def save(self) -> None:
        for path, memory in self.memories.items():
            partial = path.with_suffix(".partial")
            partial.write_bytes(pickle.dumps(memory.results))
            partial.replace(path)


def _name(network: nn.Module) -> str:
    digest = hashlib.sha256(str(sorted({str(buffer.dtype) for buffer in network.buffers()})).encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.half().numpy().tobytes())
    return f"{type(network).__name__}-{digest.hexdigest()[:12]}.pickle"
