"""Which special tokens stand around a generator's sources and texts. The tokeniser and the model decide."""

from dataclasses import dataclass
from typing import Any

from fairseq_coherence.errors import UserError
from fairseq_coherence.pretrained.chat import ChatTemplate
from fairseq_coherence.pretrained.loading import Pretrained


def listed_ids(ids: int | list[int] | None) -> list[int]:
    """A setting of transformers that holds one token, several or none."""
    if ids is None:
        return []
    return [ids] if isinstance(ids, int) else list(map(int, ids))


@dataclass
class TokenLayout:
    """A checkpoint stores it, so that the model is always spoken to as it was in training.

    Attributes:
        ends: the tokens that end a text. Training teaches the first.
        decoder_start: an encoder-decoder's first input
        first_token: what every text must open with, such as the code of its language
        source_language, target_language: a multilingual tokeniser's codes
        moves_ends: whether a text's own end tokens are removed, and targets are tokenised as sources
    """

    ends: list[int]
    decoder_start: int | None = None
    first_token: int | None = None
    uses_chat_template: bool = False
    source_language: str | None = None
    target_language: str | None = None
    moves_ends: bool = False

    @classmethod
    def of(
        cls,
        loaded: Pretrained,
        name: str,
        wants_chat: bool,
        source_language: str | None = None,
        target_language: str | None = None,
    ) -> "TokenLayout":
        """The layout of a generator that was loaded from `name`."""
        model, tokenizer = loaded.model, loaded.tokenizer
        uses_chat = wants_chat and bool(tokenizer.chat_template)
        ends = _end_of_turn(tokenizer, name) if uses_chat else []
        ends += listed_ids(tokenizer.eos_token_id) + listed_ids(model.generation_config.eos_token_id)
        size = model.config.get_text_config(decoder=True).vocab_size
        ends = [end for end in dict.fromkeys(ends) if end < size]
        if not ends:
            raise UserError(f"--pretrained {name}: its tokeniser has no end-of-text token")
        layout = cls(ends, uses_chat_template=uses_chat)
        layout._choose_languages(loaded, name, source_language, target_language)
        if model.config.is_encoder_decoder:
            layout._choose_starts(loaded, name)
        return layout

    @classmethod
    def of_release_0_1(cls, config: Any, tokenizer: Any) -> "TokenLayout":
        """For a checkpoint that stores no layout."""
        return cls([tokenizer.eos_token_id], getattr(config, "decoder_start_token_id", None), moves_ends=True)

    def set_languages(self, tokenizer: Any) -> None:
        if self.source_language:
            tokenizer.src_lang = self.source_language
            tokenizer.tgt_lang = self.target_language

    def _choose_languages(
        self, loaded: Pretrained, name: str, source: str | None, target: str | None
    ) -> None:
        tokenizer, settings = loaded.tokenizer, loaded.model.generation_config
        if not (loaded.model.config.is_encoder_decoder and getattr(tokenizer, "src_lang", None)):
            if source or target:
                raise UserError(
                    f"--src-lang and --tgt-lang need a tokeniser with language codes, unlike {name}'s"
                )
            return
        codes = dict(getattr(tokenizer, "lang_code_to_id", None) or tokenizer.get_added_vocab())
        for token in tokenizer.special_tokens_map.values():
            codes.pop(str(token), None)
        # A model that was tuned for one language names it among its first tokens.
        starts = settings.forced_bos_token_id, settings.decoder_start_token_id
        tuned_for = next((code for code, number in codes.items() if number in starts), None)
        self.source_language = source or tokenizer.src_lang
        self.target_language = target or tokenizer.tgt_lang or tuned_for or self.source_language
        for flag, code in (("--src-lang", source), ("--tgt-lang", target)):
            if code and code not in codes:
                raise UserError(f"{flag} {code} is no language of {name}, such as {tokenizer.src_lang}")
        self.set_languages(tokenizer)

    def _choose_starts(self, loaded: Pretrained, name: str) -> None:
        settings = loaded.model.generation_config
        known = (
            settings.decoder_start_token_id,
            getattr(loaded.model.config, "decoder_start_token_id", None),
            settings.bos_token_id,
        )
        self.decoder_start = next((start for start in known if start is not None), None)
        self.first_token = settings.forced_bos_token_id
        if self.target_language:
            # mBART's labels close with the language, which its decoder starts from. NLLB's open with it.
            labels = loaded.tokenizer(text_target="")["input_ids"]
            if labels[-1] in self.ends:
                self.first_token = labels[0]
            else:
                self.decoder_start = labels[-1]
        if self.decoder_start is None:
            raise UserError(f"--pretrained {name}: its config.json has no decoder_start_token_id")


def _end_of_turn(tokenizer: Any, name: str) -> list[int]:
    """The special token with which the chat template closes an answer, if there is one."""
    try:
        closing = ChatTemplate(tokenizer).after_answer.strip()
    except Exception as error:  # a template may raise whatever it likes
        raise UserError(
            f"--pretrained {name}: its chat template fails ({error}): use --chat-template off"
        ) from None
    ids = tokenizer(closing, add_special_tokens=False)["input_ids"]
    return [number for number in ids if number in tokenizer.added_tokens_decoder][:1]
