"""Tiny random stand-ins for the ready teacher's base models."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

from fairseq_coherence.teachers.ready import storing
from fairseq_coherence.teachers.ready.base_models import BaseModel
from fairseq_coherence.teachers.ready.building import build_teacher, checker_of
from fairseq_coherence.teachers.ready.storing import Parts, Stored


def save_base_models(folder):
    """The parts of an untrained teacher, whose models read one character a token."""
    symbols = ["<pad>", "<unk>", "[CLS]", "[SEP]", *string.ascii_letters, *string.digits, *string.punctuation]
    tokenizer = Tokenizer(
        models.BPE({symbol: row for row, symbol in enumerate(symbols)}, [], unk_token="<unk>")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    sizes = {"vocab_size": len(symbols), "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    albert = transformers.AlbertConfig(
        **sizes, embedding_size=8, num_hidden_layers=2, hidden_act="gelu", initializer_range=0.3
    )
    llama = transformers.LlamaConfig(**sizes, num_hidden_layers=1, bos_token_id=2, initializer_range=0.3)
    bert = transformers.BertConfig(**sizes, num_hidden_layers=2, initializer_range=0.3)
    deberta = transformers.DebertaV2Config(
        **sizes,
        num_hidden_layers=2,
        num_labels=3,
        pooler_hidden_size=16,
        initializer_range=0.3,
        relative_attention=True,
        position_buckets=256,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
        norm_rel_ebd="layer_norm",
        position_biased_input=False,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        built = {
            "albert": transformers.AlbertModel(albert),
            "language_model": transformers.LlamaForCausalLM(llama),
            "encoder": transformers.BertModel(bert),
            "entailment": transformers.DebertaV2ForSequenceClassification(deberta),
        }
    for name, model in built.items():
        model.save_pretrained(folder / name)
        tokenizer.save(str(folder / name / "tokenizer.json"))
    descriptions = {name: BaseModel(str(folder / name))._asdict() for name in built}
    return Parts(Stored(descriptions.pop("albert"), None), Stored(descriptions, None))


def random_teacher(parts):
    """With random weights wherever a real one has trained ones."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(1)
        teacher = build_teacher(parts)
        for weight in teacher.network.parameters():
            weight.normal_(std=0.3)
    return teacher


def package_tiny_checker(parts, folder, monkeypatch):
    """Make it the checker that a newly trained teacher gets."""
    teacher = random_teacher(parts)
    weights = checker_of(
        teacher.network.meaning, teacher.network.relations, teacher.head, teacher.scale
    ).state_dict()
    storing.write(Stored(parts.checker.description, weights), folder / "checker")
    monkeypatch.setattr(storing, "CHECKER_WEIGHTS", folder / "checker")
