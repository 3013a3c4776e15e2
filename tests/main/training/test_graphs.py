"""Models with equal graphs share one compiled function, and nothing else."""

import numpy as np
import pytest

from support.jobs import TrainingJob, assert_same_weights, blobs, dense


def adding(amount, start, draw=False):
    import tensorflow as tf

    from trimtab.training.graphs import Graph

    total = tf.Variable(start, name=f"total_{int(start)}")

    def add(times):
        return total.assign_add(times * amount + (0 * tf.random.uniform([]) if draw else 0))

    return Graph(add, [tf.TensorSpec([])]), total


@pytest.mark.parametrize("way", ["plain", "compiled"])
def test_equal_graphs_share_code_and_keep_their_own_variables(way):
    (one, first), (other, second), (unlike, third) = adding(2.0, 0.0), adding(2.0, 10.0), adding(3.0, 20.0)
    assert one._kind is other._kind is not unlike._kind
    for graph in (one, other, other, unlike):
        getattr(graph, way)(np.float32(1))
    assert [float(total) for total in (first, second, third)] == [2, 14, 23]


def test_graphs_that_keep_a_generator_are_not_shared():
    assert adding(2.0, 0.0, draw=True)[0]._kind is not adding(2.0, 0.0, draw=True)[0]._kind


def test_a_shared_function_outlives_one_wave_and_a_lone_one_does_not():
    from trimtab.training import graphs

    (shared, _), _, (lone, _) = adding(4.0, 0.0), adding(4.0, 1.0), adding(5.0, 2.0)
    graphs.forget()
    later, total = adding(4.0, 30.0)
    later.plain(np.float32(1))
    assert (later._kind is shared._kind, adding(5.0, 3.0)[0]._kind is lone._kind, float(total)) == (True, False, 34)
    graphs.forget()
    assert adding(4.0, 4.0)[0]._kind is not shared._kind


def test_results_come_under_each_functions_own_keys():
    import tensorflow as tf

    from trimtab.training.graphs import Graph

    one, other = (Graph(lambda x, key=key: {key: x + 1}, [tf.TensorSpec([])]) for key in ("mae", "error"))
    assert one._kind is other._kind and other.plain(np.float32(1)) == {"error": 2}


def test_a_model_trains_to_the_same_bits_through_another_models_function(tmp_path, monkeypatch):
    from trimtab.training import graphs

    made, fingerprint = [], graphs._fingerprint
    monkeypatch.setattr(graphs, "_fingerprint", lambda *parts: made.append(fingerprint(*parts)) or made[-1])
    models = {"first": (dense(), {"rate": 0.1}), "second": (dense(), {"rate": 0.01})}
    together = TrainingJob(tmp_path / "together", blobs(300), models, epochs=1, xla=True).train_here()
    assert made and all(made.count(one) == 2 for one in made)
    alone = TrainingJob(tmp_path / "alone", blobs(300), {"second": models["second"]}, epochs=1, xla=True).train_here()
    assert_same_weights(together.weights("second"), alone.weights("second"))
    assert not np.array_equal(together.weights("first")[0], together.weights("second")[0])
