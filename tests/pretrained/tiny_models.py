"""Tiny random models of many architectures, each with a tokeniser that has its real conventions."""

import io
import json

import sentencepiece
import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, processors

from fairseq_coherence.pretrained.loading import without_hub_kernels
from tests.stories import STORIES, TEXTS

POSITIONS = 64
ROWS = 320  # of the output layer, so that some are no token
PAD, END, START, TURN, END_OF_TURN = range(5)
RUSSIAN = "Кошка спит дома."
CHAT_TEMPLATE = (
    "{% for turn in messages %}<turn>{{ turn.role }}\n{{ turn.content }}<over>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)

_COMMON = {"vocab_size": ROWS, "pad_token_id": PAD, "eos_token_id": END, "bos_token_id": START}
_LLAMA = {
    **{"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 16},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 4 * POSITIONS},
}
_SLIDING = {**_LLAMA, "sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
_BART = {
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 2 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 32 for side in ("encoder", "decoder")},
    **{"d_model": 32, "forced_eos_token_id": None, "decoder_start_token_id": END},
}
_LED = {"max_encoder_position_embeddings": 96, "max_decoder_position_embeddings": 48, "attention_window": 4}
_T5 = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": PAD}
_RECURRENT = {**_LLAMA, "num_hidden_layers": 3, "lru_width": 32}
_NEO = {"hidden_size": 32, "num_layers": 1, "num_heads": 2, "attention_types": [[["global"], 1]]}

# Each kind's type of model, its settings, and what its tokeniser puts around a text.
KINDS = {
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": POSITIONS}, "$A"),
    "chat": ("llama", _LLAMA, "<s> $A"),
    "opt": ("opt", {**_LLAMA, "ffn_dim": 32, "word_embed_proj_dim": 32, "bos_token_id": END}, "</s> $A"),
    "gemma3": ("gemma3_text", {**_SLIDING, "eos_token_id": [END, END_OF_TURN]}, "<s> $A"),
    "gpt_neo": ("gpt_neo", _NEO, "$A"),
    "bloom": ("bloom", {"hidden_size": 32, "n_layer": 1, "n_head": 2}, "$A"),
    "mamba": ("mamba", {"hidden_size": 32, "num_hidden_layers": 1, "state_size": 4}, "$A"),
    "rwkv": ("rwkv", {"hidden_size": 32, "num_hidden_layers": 2}, "$A"),
    "recurrent_gemma": ("recurrent_gemma", _RECURRENT, "$A"),
    "xlnet": ("xlnet", {"d_model": 32, "d_inner": 32, "n_layer": 1, "n_head": 2}, "$A"),
    "t5": ("t5", {**_T5, "tie_word_embeddings": False}, "$A </s>"),
    "t5gemma": ("t5gemma", {side: {**_COMMON, **_SLIDING} for side in ("encoder", "decoder")}, "$A"),
    "bart": ("bart", _BART, "<s> $A </s>"),
    "led": ("led", {**_BART, **_LED}, "<s> $A </s>"),
    "marian": ("marian", {**_BART, "decoder_start_token_id": PAD, "decoder_vocab_size": ROWS}, None),
    "mbart": ("mbart", {**_BART, "decoder_start_token_id": None}, None),
    "mbart50": ("mbart", _BART, None),
}
UNFORKABLE = ("rwkv", "recurrent_gemma", "xlnet")  # each keeps its state in a way of its own
_MBART_IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}


def saved_model(folder, kind, spread=1):
    """`spread` scales the first weights. At 20, each token depends on the source and on its position."""
    folder.mkdir(exist_ok=True)
    tokenizer = tokenizer_for(kind, folder)
    torch.manual_seed(0)
    with without_hub_kernels():
        model = random_model(kind, spread)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def random_model(kind, spread=1):
    model_type, settings, _ = KINDS[kind]
    settings = {**_COMMON, **settings, "initializer_range": 0.02 * spread, "init_std": 0.02 * spread}
    if model_type == "mbart":
        settings |= {**_MBART_IDS, "decoder_start_token_id": 2 if kind == "mbart50" else None}
    config = transformers.AutoConfig.for_model(model_type, **settings)
    if not config.is_encoder_decoder:
        model = transformers.AutoModelForCausalLM.from_config(config)
    else:
        model = transformers.AutoModelForSeq2SeqLM.from_config(config)
    if kind in ("t5", "t5gemma", "gemma3", "mamba") and (kind == "t5" or spread > 1):
        # An output layer of its own, as Flan-T5 has. Tied ones would only echo the last token.
        model.config.tie_word_embeddings = False
        model.get_output_embeddings().weight = torch.nn.Parameter(torch.randn(ROWS, 32) / 6)
    if kind == "bart":  # as bart-large-cnn
        model.generation_config.forced_bos_token_id = START
    return model.eval()


def tokenizer_for(kind, folder=None):
    if kind == "marian":
        return _marian_tokenizer(folder)
    if kind.startswith("mbart"):
        pieces = _sentencepiece([*STORIES, *TEXTS, RUSSIAN])[1]
        vocabulary = [(piece, -1.0) for piece in ["<s>", "<pad>", "</s>", "<unk>", *pieces]]
        tokenizer_class = transformers.MBart50Tokenizer if kind == "mbart50" else transformers.MBartTokenizer
        return tokenizer_class(vocab=vocabulary, src_lang="en_XX", tgt_lang="ru_RU")
    learned = ByteLevelBPETokenizer()
    special = ["<pad>", "</s>", "<s>", "<turn>", "<over>"]
    has_a_spare_token = kind in ("bart", "gemma3")
    learned.train_from_iterator(
        [*STORIES, *TEXTS],
        min_frequency=1,
        special_tokens=special,
        vocab_size=ROWS if has_a_spare_token else 313,
        show_progress=False,
    )
    learned.post_processor = processors.TemplateProcessing(
        single=KINDS[kind][2], special_tokens=[("</s>", END), ("<s>", START)]
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=learned._tokenizer, eos_token="</s>", pad_token="<pad>"
    )
    if has_a_spare_token:
        tokenizer.add_special_tokens({"mask_token": "<mask>"})
        assert len(tokenizer) == ROWS + 1
    if kind == "chat":
        tokenizer.chat_template = CHAT_TEMPLATE
    return tokenizer


def _sentencepiece(texts):
    """A model's bytes, and its pieces."""
    model = io.BytesIO()
    options = {"vocab_size": 60, "hard_vocab_limit": False, "character_coverage": 1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, **options)
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return model.getvalue(), [processor.id_to_piece(number) for number in range(3, len(processor))]


def _marian_tokenizer(folder):
    symbols = ["<pad>", "</s>", "<unk>"]
    for side, texts in (("source", list(STORIES)), ("target", [*TEXTS, RUSSIAN])):
        model, pieces = _sentencepiece(texts)
        (folder / f"{side}.spm").write_bytes(model)
        symbols += pieces
    (folder / "vocab.json").write_text(json.dumps({s: n for n, s in enumerate(dict.fromkeys(symbols))}))
    return transformers.MarianTokenizer(
        *(str(folder / n) for n in ("source.spm", "target.spm", "vocab.json"))
    )
