"""Three stories, as a corpus that a tiny generator can learn by heart."""

import json

from tests.commands import coherence

STORIES = {
    "Tom had a dog.": ["It ran to Mr. Lee.", "Tom wouldn't follow!"],
    "Ann baked 3.5 pies for the fair.": ["They burned.", "Ann was sad.", "She went home."],
    "Rain fell.": ["The café closed."],
}
TEXTS = [" ".join(sentences) for sentences in STORIES.values()]
HELD_OUT = {
    "valid": {"Tom had pies.": ["They burned.", "Tom was sad."]},
    "test": {"Ann had a dog.": ["It ran home."], "Rain fell for the fair.": ["The fair closed."]},
}


def prepare_stories(folder, source=True):
    folder.mkdir(parents=True, exist_ok=True)
    for split, stories in {"train": STORIES, **HELD_OUT}.items():
        records = (json.dumps({"first": first, "rest": rest}) + "\n" for first, rest in stories.items())
        (folder / f"{split}.jsonl").write_text("".join(records))
    files = f"{folder}/train.jsonl --valid {folder}/valid.jsonl --test {folder}/test.jsonl"
    fields = "--text-field rest" + " --source-field first" * source
    result = coherence(f"prepare documents {files} {fields} --destdir {folder}/bin")
    assert result.code == 0, result.err
    return folder / "bin"


def write_reward(path, name, expression):
    """A --reward-module whose reward is `expression` of each `source` and `text`."""
    path.write_text(
        "from fairseq_coherence import register_reward\n"
        f"@register_reward({name!r})\n"
        "def reward(sources, texts, references):\n"
        f"    return [{expression} for source, text in zip(sources, texts)]\n"
    )
    return f"--reward {name} --reward-module {path}"


def read_dump(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
