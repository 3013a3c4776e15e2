"""Which columns become text, and what is fitted and stored for them."""

import uuid
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from support.projects import AS_OF, materialized, project, whole
from support.texts import CLS, SEP, WORDS, phrases, write_tokenizer
from trimtab import InputError, open_dataset
from trimtab.compare.seen_rows import seen_rows
from trimtab.dataset.format.layout import SPLITS
from trimtab.ingest.materialize import materialize
from trimtab.serving import ColumnError, Encoding
from trimtab.serving.terms import words
from trimtab.spec.loading import load_pipeline
from trimtab.store.location import Location
from trimtab.store.packing import pack_project, unpack_project
from trimtab.store.tokenizer_files import read_tokenizer

ROWS, TRAIN = 150, 120
FOLDS = {"source": {"path": "d.parquet"}, "split": {"column": "fold"}}


@pytest.fixture(scope="module")
def fitted(spark, tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("text"), range(ROWS)
    frame = pd.DataFrame(
        {
            "review": [*phrases(TRAIN - 1), None, *(f"{text} unseen" for text in phrases(ROWS - TRAIN, 1))],
            "chinese": phrases(ROWS, 2, ["电影", "很好", "不", "演员", "故事", "太长"], ""),
            "russian": phrases(ROWS, 3, ["Фильм", "очень", "хороший", "плохой", "сюжет"]),
            "title": [None, *phrases(ROWS - 1, 4)],
            "degree": [f"Bachelor of fine arts, part {n % 9}" for n in numbers],
            "token": [str(uuid.UUID(int=n * 7**40 % 2**128)) for n in numbers],
            "part": [f"AB{n} X{n}7 QZ-{n}" for n in numbers],
            "page": [f"https://example.org/some/long/path/{n}" for n in numbers],
            "session_id": phrases(ROWS, 5),
            "declared": phrases(ROWS, 6),
        }
    )
    title = {"tokenizer": "tokenizer.json", "length": 8, "keep": "last"}
    features = dict.fromkeys(frame) | {"title": title, "declared": "category"}
    file = project(folder, **FOLDS, features=features, materialize={"shuffle": False})
    frame = frame.assign(y=np.arange(ROWS) % 2, fold=["train"] * TRAIN + ["validation"] * (ROWS - TRAIN))
    frame.to_parquet(folder / "d.parquet")
    write_tokenizer(folder / "tokenizer.json")
    made, output, _ = materialized(spark, file)
    made.encoding = Encoding.from_json(made.encoding.to_json())
    made.features = {feature.name: feature for feature in made.encoding.features}
    return made, frame, output, file


def test_phrases_of_any_script_are_text_and_ids_codes_and_a_few_long_names_are_not(fitted):
    kinds = {name: feature.kind for name, feature in fitted[0].features.items() if feature.kind != "category"}
    assert kinds == {"review": "text", "chinese": "text", "russian": "text", "title": "tokens"}


def test_stored_and_served_text_is_scikit_learns_tf_idf_of_the_training_rows(fitted):
    made, frame, output, _ = fitted
    review, texts = made.features["review"], frame["review"].fillna("")
    oracle = TfidfVectorizer(token_pattern=r"\w+", ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(texts[:TRAIN])
    assert sorted(review.values) == list(oracle.get_feature_names_out())
    expected = oracle.transform(texts).toarray()[:, [oracle.vocabulary_[term] for term in review.values]]
    for split, part in (("train", slice(TRAIN)), ("validation", slice(TRAIN, None))):
        stored = review.feed(whole(open_dataset(output / split)))
        for fed in (stored["review"], review.encode(review.raw(frame["review"][part]))["review"]):
            dense = np.zeros((len(fed), fed.width))
            dense[fed.row_numbers(), fed.indices] = fed.values
            np.testing.assert_allclose(dense, expected[part], atol=5e-4)
    assert made.filled == {"review": 1, "title": 1}


def test_a_tokenizer_gives_its_own_ids_and_a_cut_text_keeps_its_special_tokens(fitted):
    made, frame, output, _ = fitted
    stored = whole(open_dataset(output / "train"))
    ids = [[WORDS.index(word) + 1 for word in text.split()] for text in frame["title"][1:]]
    expected = [[], *([CLS, *row[-6:], SEP] for row in ids)]
    found = [row[mask].tolist() for row, mask in zip(stored["title"], stored["title_mask"], strict=True)]
    assert found == expected[:TRAIN] and made.features["title"].vocabulary_size == SEP + 1
    assert made.cut == {"title": sum(len(row) > 6 for row in ids)}


def test_a_warm_start_keeps_kinds_terms_and_tokenizer_whatever_the_new_rows_look_like(spark, fitted, tmp_path):
    made, frame, _, _ = fitted
    earlier = replace(made.encoding, features=[made.features[name] for name in ("review", "title", "declared")])
    file = project(tmp_path, **FOLDS, features=["review", "title", "declared"])
    frame.assign(review="good").to_parquet(tmp_path / "d.parquet")
    places = Location.of(tmp_path / "out"), Location.of(tmp_path / "raw")
    encoding, _ = materialize(spark, load_pipeline(file), AS_OF, *places, print, earlier)
    assert [replace(f, mean_bytes=0) for f in encoding.features] == [replace(f, mean_bytes=0) for f in earlier.features]


@pytest.mark.parametrize("name", ["review", "title"])
def test_a_served_text_may_be_odd_and_is_refused_only_as_a_list_or_as_missing_under_fail(fitted, name):
    column = fitted[0].features[name]
    for cells in ([None, np.nan], ["", " \n"], [12, 13], [1.5, "good"], ["\0 😀", "good " * 20_000]):
        assert len(column.encode(column.raw(pd.Series(cells)))[name]) == 2
    with pytest.raises(ColumnError, match="as one string"):
        column.raw(pd.Series([["good"], ["bad"]]))
    strict, raw = replace(column, fill=None), pa.array(["good", None, ""])
    with pytest.raises(ColumnError, match="missing or not finite in row 1"):
        strict.encode(raw)
    faults = {what: rows.tolist() for what, rows in strict.faults(strict.store(raw)) if rows.any()}
    assert faults == {"a missing value": [False, True, False]}


def test_words_are_cut_as_stored_models_expect():
    rows, found = words(pa.array(["Don't STOP—\uff21b!", None, "我爱tea😀 $5", "नमस्ते दुनिया", "วันดี 한국"]))
    assert [" ".join(np.array(found.to_pylist())[rows == row]) for row in range(5)] == [
        "don t stop ab !",
        "",
        "我 爱 tea 😀 $ 5",
        "नमस्ते दुनिया",
        "วั น ดี 한 국",
    ]


def test_a_tokenizer_file_travels_with_the_packed_project(fitted, tmp_path):
    unpack_project(pack_project(fitted[3]), tmp_path)
    assert read_tokenizer(load_pipeline(tmp_path / "pipeline.yaml"), "title") == fitted[0].features["title"].tokenizer


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ({"tokenizer": "absent.json"}, "features.t.tokenizer: .*absent.json does not exist"),
        ({"tokenizer": "config.json"}, "is no tokenizer.json of the tokenizers library"),
        ({"tokenizer": "bert"}, "neither a .json file nor a model's name with its owner"),
        ({"kind": "number", "tokenizer": "a/b"}, "tokenizer is for kind: text"),
        ({"kind": "text", "length": 5}, "cut only if it has a tokenizer"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, feature, message):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match=message):
        read_tokenizer(load_pipeline(project(tmp_path, features={"t": feature})), "t")


def test_compare_knows_a_trained_text_by_its_content_when_the_ids_have_changed(fitted):
    made, frame, output, _ = fitted
    theirs = replace(made.encoding, features=[made.features["review"]])
    rows = frame.iloc[[3, TRAIN + 1, 40, TRAIN + 2]]
    held = SimpleNamespace(ids=np.arange(4), chosen=np.ones(4, bool), frames=lambda names: [rows])
    splits = {name: open_dataset(output / name) for name in SPLITS}
    assert seen_rows(held, splits, theirs, {"review": "review"}).tolist() == [True, False, True, False]
