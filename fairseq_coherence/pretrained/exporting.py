"""Write a trained generator as a folder that transformers, or peft, opens."""

from pathlib import Path
from typing import Any

from fairseq_coherence.errors import raising_os_errors
from fairseq_coherence.pretrained.loading import load_config
from fairseq_coherence.pretrained.prose import ProseCodec


def merged(adapted: Any, revision: str | None) -> Any:
    """peft's wrapper as a plain model, in the precision in which its base was published."""
    model = adapted.merge_and_unload()
    return model.to(load_config(model.name_or_path, revision).dtype or model.dtype)


def save_model(model: Any, codec: ProseCodec, folder: Path) -> None:
    """With its tokeniser, and with settings under which `generate` writes what our greedy decoding does.

    Args:
        model: of transformers, or peft's wrapper for the adapters alone
    """
    from transformers import GenerationConfig

    layout, tokenizer = codec.layout, codec.tokenizer
    settings = GenerationConfig(
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=layout.ends if len(layout.ends) > 1 else codec.end,
        pad_token_id=codec.end if tokenizer.pad_token_id is None else tokenizer.pad_token_id,
        decoder_start_token_id=None if codec.is_causal else layout.decoder_start,
        forced_bos_token_id=layout.first_token,
    )
    if not layout.uses_chat_template:  # or pipelines and chat servers would apply it
        tokenizer.chat_template = None
    if layout.source_language:
        tokenizer.init_kwargs.update(src_lang=layout.source_language, tgt_lang=layout.target_language)
    with raising_os_errors():
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        settings.save_pretrained(folder)
