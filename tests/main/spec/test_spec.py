import json

import pytest

from support.projects import AS_OF
from trimtab import InputError
from trimtab.preflight.checks import check_builders
from trimtab.spec.loading import load_pipeline, parse_assignments
from trimtab.spec.secrets import Scrubber, redact

LEAST = "name: a\nsource: {path: d.csv}\nlabel: y\ntask: regression\n"


def load(tmp_path, text, *assignments):
    (tmp_path / "p.yaml").write_text(text)
    return load_pipeline(tmp_path / "p.yaml", parse_assignments(assignments))


def test_defaults_are_those_of_the_contract(tmp_path):
    pipeline = load(tmp_path, LEAST)
    assert (pipeline.seed, pipeline.missing, pipeline.split.validation, pipeline.split.test) == (0, "fill", 0.1, 0.1)
    assert (pipeline.train.epochs, pipeline.train.batch_size, pipeline.train.workers) == (5, 64, 1)
    assert (pipeline.parity.min_share, [plan.build for plan in pipeline.model_plans()]) == (0.97, ["mlp"])
    assert pipeline.resolve(pipeline.source.path) == str(tmp_path / "d.csv")


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("train:\n  epohcs: 3\n", "line 6: unknown key 'train.epohcs'. Did you mean 'epochs'?"),
        ("models:\n- name: m\n  parms: {}\n", "line 7: unknown key 'models.0.parms'. Did you mean 'params'?"),
        ("features:\n  source: {knid: number}\n", "unknown key 'features.source.knid'. Did you mean 'kind'?"),
        ("train: {epochs: 0}\n", "line 5: train.epochs is 0. It should be greater than 0."),
        ("missing: skip\n", "line 5: missing is 'skip'. It should be 'fill', 'drop' or 'fail'."),
        ("label: z\n", "line 5: found the key 'label' twice"),
        ("train: {<<: {workers: 1}, epochs: 1, epochs: 2}\n", "line 5: found the key 'epochs' twice"),
        ("train:\n\tepochs: 1\n", "line 6: found character '\\t' that cannot start any token. Indent with spaces"),
        ("train: {averaging: {steps: often}}\n", "as an integer. It can also be 'auto' or 'epoch'."),
        ("train: {epochs: 1:30}\n", "train.epochs is '1:30'"),
        ('spark: {master: "C:\\data"}\n', "single quotes"),
        ("spark: {conf: {day: 2024-13-45}}\n", "has a key, date or number that cannot be read"),
        ("exclude: &a [*a]\n", "an alias stands inside its own anchor"),
        pytest.param("exclude: " + "[" * 5000, "is nested over 50 levels deep", id="deep"),
        pytest.param("#" * (2 << 20), "is over 2 MiB", id="large"),
        pytest.param(
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)),
            "with its aliases written out, it is over 2 MiB",
            id="aliases",
        ),
        ("features: [y]\n", "'y' is both the label and a feature"),
        ("split: {validation: 0.5, test: 0.5}\n", "line 5: split: validation and test leave no rows"),
        ("shards: 1\ntrain: {workers: 2}\n", "Use at least as many shards as workers"),
        ("models: [{name: m}, {name: m}]\n", "2 models named 'm'"),
        ("models: [{name: ../m}]\n", "models.0.name is '../m'. Use letters"),
    ],
)
def test_a_mistake_gives_the_place_and_the_way_out(tmp_path, more, message):
    with pytest.raises(InputError) as error:
        load(tmp_path, LEAST + more)
    assert message in str(error.value)
    assert "p.yaml" in str(error.value)


TYPED = "name: a\nsource: d.csv\nlabel: größe\ntask: regression\ntrain:\n  epochs: 10\n  batch_size: 1000\n"


@pytest.mark.parametrize(
    "content",
    [
        TYPED.replace("\n", "\r\n").encode("utf-8-sig"),
        TYPED.replace("\n", "\r").encode("cp1252"),
        TYPED.encode("utf-16"),
        TYPED.replace(": ", ":\t").replace("\n", "\t# why\n\t\n").encode(),
        TYPED.replace(" ", "\xa0").encode(),
        TYPED.replace("größe", "\u201cgröße\u201d").replace("d.csv", "\u2018d.csv\u2019").encode(),
        TYPED.replace("1000", "1_000").replace(" 10", " 010").encode(),
        TYPED.replace("1000", "1e3").replace("  epochs: 10", "  <<: {epochs: '10'}").encode(),
    ],
)
def test_a_file_as_people_type_it_is_the_clean_file(tmp_path, content):
    (tmp_path / "typed.yaml").write_bytes(content)
    assert load_pipeline(tmp_path / "typed.yaml") == load(tmp_path, TYPED)


def test_names_that_look_like_other_values_stay_as_written(tmp_path):
    names = ["010", "1.10", "1e3", "1_000", "1:30", "no", "True", "null", "2024-01-01", "0x1F"]
    listed = ", ".join(names)
    pipeline = load(tmp_path, f"{LEAST}features: [{listed}]\n", "label=007", f"source.columns=[{listed}]")
    assert (list(pipeline.features), pipeline.source.columns, pipeline.label) == (names, names, "007")
    assert list(load(tmp_path, f"{LEAST}features: {{{': number, '.join(names)}: number}}\n").features) == names
    source = load(tmp_path, LEAST, "source={sql: x, params: {zip: 01234}, options: {nullValue: NULL}}").source
    assert (source.params, source.options) == ({"zip": "01234"}, {"nullValue": "NULL"})


def test_a_grid_gives_every_combination(tmp_path):
    text = "models: [{name: m, params: {a: no, b: 'no'}, grid: {rate: [1e-3, 0.1], units: [[1], [2]]}}]"
    plans = load(tmp_path, LEAST + text).model_plans()
    assert [plan.name for plan in plans] == ["m-1", "m-2", "m-3", "m-4"]
    assert plans[1].params == {"a": False, "b": "no", "rate": 0.001, "units": [2]}


def test_overrides_take_dotted_keys_and_yaml_values(tmp_path):
    sets = "train.epochs=9", "models.0.params.units=[4, 2]", "spark.conf.spark.driver.memory=1g", "train={workers: 3}"
    pipeline = load(tmp_path, LEAST, *sets)
    assert (pipeline.train.epochs, pipeline.train.workers, pipeline.models[0].params) == (9, 3, {"units": [4, 2]})
    assert pipeline.spark.conf == {"spark.driver.memory": "1g"}
    with pytest.raises(InputError, match=r"\(overridden\): unknown key 'train.epoch'"):
        load(tmp_path, LEAST, "train.epoch=1")
    with pytest.raises(InputError, match="models is a list of 1"):
        load(tmp_path, LEAST, "models.3.name=x")


def test_secrets_are_hidden_in_settings_and_in_text(monkeypatch):
    monkeypatch.setenv("MY_API_TOKEN", "from-the-environment")
    settings = {"conf": {"fs.s3a.secret.key": "hunter22"}, "uri": "postgresql://me:p@ss@db/x", "max_tokens": "many"}
    assert redact(settings) == {
        "conf": {"fs.s3a.secret.key": "***"},
        "uri": "postgresql://me:***@db/x",
        "max_tokens": "many",
    }
    assert (
        Scrubber(settings)("a hunter22 b from-the-environment jdbc:x?password=abc") == "a *** b *** jdbc:x?password=***"
    )


@pytest.mark.parametrize(
    "settings", [{"path": "s3a://KEY:ab/cd+e@bucket/x"}, {"password": 12345678}, {"pwd": "ab/cd+e"}]
)
def test_secrets_are_hidden_however_they_are_spelt(settings):
    assert "***" in str(redact(settings)) and "cd+e" not in str(redact(settings))


@pytest.mark.parametrize(
    "given",
    [
        {"params": {"hf_token": "hunter22"}},
        {"params": {"hub": {"apiKey": "hunter22"}}},
        {"grid": {"weights": ["https://me:hunter22@host/w.h5"]}},
        {"random": {"weights": ["https://host/w.h5?sig=hunter22"]}},
    ],
)
def test_a_secret_among_a_builders_arguments_is_refused_and_not_shown(tmp_path, given):
    harmless = {"name": "a", "params": {"pad_token": "[PADDING]", "credentials_file": "/keys.json", "token": None}}
    pipeline = load(tmp_path, f"{LEAST}models: {json.dumps([harmless, {'name': 'b', **given}])}")
    with pytest.raises(InputError, match=r"Model 'b': '\w+' holds a secret") as refusal:
        check_builders(pipeline)
    assert "hunter22" not in str(refusal.value)


def test_the_name_of_a_kubernetes_secret_is_not_one():
    settings = {
        "name": "a",
        "source": "a",
        "label": "y",
        "task": "regression",
        "kubernetes": {"secrets": ["warehouse"]},
    }
    assert (redact(settings), Scrubber(settings)("the warehouse")) == (settings, "the warehouse")


@pytest.mark.parametrize("name", ["features", "kubernetes"])
def test_a_view_or_argument_with_a_sections_name_keeps_no_secret_in_sight(name):
    inner = {name: {"options": {"password": "hunter22"}}}
    for settings in (inner, {"name": "a", "source": {"views": inner}, "label": "y", "task": "regression"}):
        assert "hunter22" not in str(redact(settings)) + Scrubber(settings)("a hunter22")


@pytest.mark.parametrize(
    ("url", "secret"),
    [
        ("jdbc:oracle:thin:scott/{}@db:1521/x", "tiger123"),
        ("jdbc:db2://h:50000/db:password={};", "tiger123"),
        ("jdbc:teradata://h/USER=a,PASSWORD={}", "tiger123"),
        ("jdbc:postgresql://h/d?sslpassword={}&ssl=true", "tiger123"),
        ("jdbc:sqlserver://h:1433;accessToken={};a=b", "tig@er"),
        ("jdbc:sqlserver://h;password={};a=b", "{tig;er}"),
        ("jdbc:databricks://h;OAuth2Secret={}", "tiger123"),
    ],
)
def test_secrets_in_jdbc_urls_are_hidden(url, secret):
    assert redact(url.format(secret)) == Scrubber()(url.format(secret)) == url.format("***")


def test_a_window_binds_the_period_before_as_of(tmp_path):
    source = load(tmp_path, LEAST, "source.window=2w", "source.sql=SELECT :start, :end").source
    assert source.sql_parameters(AS_OF) == {"start": AS_OF.replace(month=2, day=15), "end": AS_OF}
    with pytest.raises(InputError, match="window has no effect until sql uses it"):
        load(tmp_path, LEAST, "source.window=2w")
