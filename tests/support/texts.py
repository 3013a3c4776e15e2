"""Made-up phrases, and a small tokenizer for them."""

import json

import numpy as np

WORDS = ["the", "film", "was", "very", "good", "bad", "slow", "long", "and", "not", "a", "plot", "cast", "score"]
CLS, SEP = len(WORDS) + 1, len(WORDS) + 2


def phrases(rows, seed=0, words=WORDS, between=" "):
    random = np.random.default_rng(seed)
    return [between.join(random.choice(words, random.integers(4, 14))) for _ in range(rows)]


def write_tokenizer(file, words=WORDS):
    """A word's id is 1 more than its place in `words`, and a text stands between `CLS` and `SEP`."""
    ids = {word: number for number, word in enumerate(["[UNK]", *words, "[CLS]", "[SEP]"])}
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": ids}
    content = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["[SEP]", SEP], "cls": ["[CLS]", CLS]},
        "model": {**model, "max_input_chars_per_word": 100},
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))
