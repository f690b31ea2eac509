"""Small models from KerasHub and KerasRS. Their releases that suit the oldest Keras are used."""

import keras
import numpy as np

from tests.support.keras_scripts import fit, scope

_random = np.random.default_rng(0)
_LENGTHS = _random.integers(2, 8, (11, 1))
MASK = np.arange(7) < _LENGTHS
TOKENS = (_random.integers(1, 20, (11, 7)) * MASK).astype("int32")
SIZES = {"vocabulary_size": 20, "num_layers": 1, "num_heads": 2, "hidden_dim": 8}
SIZES |= {"intermediate_dim": 8, "max_sequence_length": 7}


def bert_classifier(strategy):
    import keras_hub

    with scope(strategy):
        backbone = keras_hub.models.BertBackbone(**SIZES)
        model = keras_hub.models.BertTextClassifier(backbone, num_classes=3, preprocessor=None)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.SGD(0.1), loss, metrics=["accuracy"], jit_compile=False)
    inputs = {"token_ids": TOKENS, "segment_ids": 0 * TOKENS, "padding_mask": MASK}
    results = fit(model, {k: v[:10] for k, v in inputs.items()}, TOKENS[:10, 0] % 3, batch_size=5)
    return results, model.predict(inputs, batch_size=11, verbose=0)


def gpt2_with_lora_and_perplexity(strategy):
    import keras_hub

    with scope(strategy):
        backbone = keras_hub.models.GPT2Backbone(**SIZES)
        model = keras_hub.models.GPT2CausalLM(backbone, preprocessor=None)
    backbone.enable_lora(2)  # Outside the scope, as is the rest.
    model.compile(
        keras.optimizers.SGD(0.5),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=[keras_hub.metrics.Perplexity(from_logits=True, mask_token_id=0)],
        jit_compile=False,
    )
    inputs = {"token_ids": TOKENS[:, :-1], "padding_mask": MASK[:, :-1]}
    return fit(model, inputs, TOKENS[:, 1:], batch_size=7, sample_weight=MASK[:, 1:])


def two_towers(strategy):
    """Each row's negatives are the other rows of the batch."""
    import keras_rs

    class TwoTowers(keras.Model):
        def __init__(self):
            super().__init__()
            self.queries, self.candidates = (keras.layers.Embedding(20, 4) for _ in range(2))
            self.remove_hits = keras_rs.layers.RemoveAccidentalHits()
            self.hardest = keras_rs.layers.HardNegativeMining(2)

        def call(self, x):
            return self.queries(x)

        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            scores = keras.ops.matmul(y_pred, keras.ops.transpose(self.candidates(y)))
            labels = keras.ops.eye(keras.ops.shape(y)[0])
            scores, labels = self.hardest(self.remove_hits(scores, labels, y), labels)
            return keras.losses.CategoricalCrossentropy(from_logits=True)(labels, scores)

    with scope(strategy):
        model = TwoTowers()
        model.candidates.build()
        model.compile(keras.optimizers.Adagrad(0.5), jit_compile=False)
    return fit(model, TOKENS[:, 0], TOKENS[:, 1], batch_size=7)
