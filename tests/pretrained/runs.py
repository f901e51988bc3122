"""Tasks and models of --arch pretrained, built without a command line."""

import contextlib
import resource

from fairseq import tasks
from omegaconf import OmegaConf

from fairseq_coherence.pretrained.layout import listed_ids
from fairseq_coherence.pretrained.loading import load_pretrained
from fairseq_coherence.pretrained.prose import decode_prose
from tests.stories import STORIES

SOURCES = list(STORIES)


def new_task(corpus, name="document_generation"):
    return tasks.setup_task(OmegaConf.create({"_name": name, "data": str(corpus)}))


def build_model(task, folder, from_checkpoint=False, **flags):
    cfg = OmegaConf.create({"_name": "pretrained", "pretrained": str(folder), **flags})
    return task.build_model(cfg, from_checkpoint).eval()


def typed_batch(task, lines):
    dataset = task.build_dataset_for_inference(*task.get_interactive_tokens_and_lengths(lines, None))
    return dataset.collater(list(dataset))


def written_by_transformers(folder, sources, model=None, **options):
    """Each source's ids, without the end token, and their texts. It is used as its documentation says."""
    loaded = model or load_pretrained(str(folder), "generator", "--pretrained")
    tokenizer, written = loaded.tokenizer, []
    for source in sources:
        if tokenizer.chat_template:
            turns = [{"role": "user", "content": source}]
            inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
        else:
            inputs = tokenizer(source, return_tensors="pt", return_token_type_ids=False)
        ids = loaded.model.generate(**inputs, **options)[0].tolist()
        ids = ids[1 if loaded.model.config.is_encoder_decoder else inputs["input_ids"].size(1) :]
        written.append(
            ids[:-1] if ids[-1] in listed_ids(loaded.model.generation_config.eos_token_id) else ids
        )
    return written, [decode_prose(tokenizer, ids).strip() for ids in written]


@contextlib.contextmanager
def full_disk(size):
    """A write fails once a file has `size` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
