import numpy as np
import pytest

from shardline.errors import UsageError

pytestmark = pytest.mark.heavy


def build(ids=5, tags=3, classes=2, width=4, *, joined=False):
    import keras

    class Tower(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.embedding, self.norm = keras.layers.Embedding(ids, width), keras.layers.BatchNormalization()

        def call(self, values):
            return self.norm(self.embedding(values))

    inputs = keras.Input((), dtype="int64"), keras.Input((tags,))
    parts = [Tower()(inputs[0]), inputs[1] if joined else keras.layers.Dense(4)(inputs[1])]
    return keras.Model(inputs, keras.layers.Dense(classes)(keras.layers.Concatenate()(parts)))


def test_a_grown_model_predicts_old_ids_as_the_earlier_one_did():
    from shardline.reader import warm_start

    earlier, model = build(), build(ids=9, tags=5, classes=3)
    earlier.set_weights([np.random.default_rng(0).random(weight.shape) for weight in earlier.weights])
    [embedding] = [weight for weight in model.weights if weight.name == "embeddings"]
    initial = embedding.numpy()
    warm_start(model, earlier)
    ids, tags = np.arange(5), np.eye(5, 3)
    np.testing.assert_allclose(model([ids, np.pad(tags, [(0, 0), (0, 2)])])[:, :2], earlier([ids, tags]), rtol=1e-5)
    np.testing.assert_array_equal(embedding.numpy()[5:], initial[5:])


def test_named_layers_are_paired_by_name_in_any_order():
    import keras

    from shardline.reader import warm_start

    def build_in_order(*names):
        inputs = {name: keras.Input((), dtype="int64", name=name) for name in names}
        vectors = [keras.layers.Embedding(3, 2, name=f"{name}_ids")(inputs[name]) for name in names]
        return keras.Model(inputs, keras.layers.Add()(vectors))

    earlier, model = build_in_order("a", "b"), build_in_order("b", "a")
    warm_start(model, earlier)
    for name in ("a_ids", "b_ids"):
        np.testing.assert_array_equal(*(found.get_layer(name).get_weights() for found in (model, earlier)))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ({}, {"ids": 4}, "can only grow"),
        ({}, {"width": 5}, "an embedding can only gain rows"),
        ({"joined": True}, {"joined": True, "tags": 4}, "which of its inputs are new cannot be told"),
        ({}, {"joined": True}, "The model has 3 layers with weights, and the earlier one 4"),
    ],
)
def test_models_that_do_not_fit_are_refused_and_left_alone(old, new, words):
    from shardline.reader import warm_start

    model = build(**new)
    before = model.get_weights()
    with pytest.raises(UsageError, match=words):
        warm_start(model, build(**old))
    assert all(map(np.array_equal, before, model.get_weights()))


def test_a_model_without_weights_and_a_path_are_refused():
    import keras

    from shardline.reader import warm_start

    with pytest.raises(UsageError, match="The model has no weights yet"):
        warm_start(keras.Sequential([keras.layers.Dense(1)]), build())
    with pytest.raises(UsageError, match="The earlier model is a str"):
        warm_start(build(), "model.keras")
