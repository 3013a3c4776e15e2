import pytest

from support import AS_OF, ROOT
from trimtab import InputError
from trimtab.spec.loading import load_pipeline, parse_assignments
from trimtab.spec.reference import reference_page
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
        ("label: z\n", "line 5: 'label' is given twice"),
        ("train:\n\tepochs: 1\n", "line 6: found character"),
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


def test_the_name_of_a_kubernetes_secret_is_not_one():
    settings = {"kubernetes": {"secrets": ["warehouse"]}}
    assert (redact(settings), Scrubber(settings)("the warehouse")) == (settings, "the warehouse")


def test_a_window_binds_the_period_before_as_of(tmp_path):
    source = load(tmp_path, LEAST, "source.window=2w", "source.sql=SELECT :start, :end").source
    assert source.sql_parameters(AS_OF) == {"start": AS_OF.replace(month=2, day=15), "end": AS_OF}
    with pytest.raises(InputError, match="window has no effect until sql uses it"):
        load(tmp_path, LEAST, "source.window=2w")


def test_the_reference_page_is_current():
    assert (ROOT / "docs" / "pipeline-file.md").read_text() == reference_page(), "run `make docs`"
