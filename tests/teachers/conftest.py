import pytest

from tests.recipe_run import AT_THE_END

NEXT_STEP = (
    "--task sentence_order --arch order_teacher --criterion sentence_order --order next_step "
    f"--encoder-embed-dim 16 --encoder-hidden-size 32 --dropout 0.1 --batch-size 16 --lr 1e-2 {AT_THE_END}"
)


@pytest.fixture(scope="session")
def next_step_checkpoint(recipe_run):
    return recipe_run.trained("next-step", f"{NEXT_STEP} --max-update 80")


@pytest.fixture(scope="session")
def tiny_tokenizer(recipe_run):
    """It knows the synthetic recipes' words, in both cases."""
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = sorted(set((recipe_run.bin / "train.ref").read_text().split()))
    symbols = dict.fromkeys(["<pad>", "</s>", "<unk>", *words, *map(str.capitalize, words)])
    tokenizer = Tokenizer(models.WordLevel({word: row for row, word in enumerate(symbols)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="</s>", unk_token="<unk>"
    )
