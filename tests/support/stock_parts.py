"""How to make and feed each of Keras's own layers, losses and metrics."""

import inspect

import keras
import numpy as np
from keras import layers


def names_in(module, base):
    classes = {each for each in vars(module).values() if inspect.isclass(each)}
    return sorted(each.__name__ for each in classes if issubclass(each, base) and each is not base)


def real(*shape):
    return lambda chance, rows: chance.uniform(0.05, 0.95, (rows, *shape)).astype("float32")


def ids(count, *shape):
    return lambda chance, rows: chance.integers(0, count, (rows, *shape))


def one_hot(count):
    return lambda chance, rows: np.eye(count, dtype="float32")[ids(count)(chance, rows)]


def words(chance, rows):
    return chance.choice(["a b", "b", "c a c"], (rows, 1)).astype(object)


VECTOR, SEQUENCE, IMAGE, VOLUME = real(4), real(6, 4), real(6, 6, 3), real(4, 4, 4, 2)
_BY_RANK = {"1D": SEQUENCE, "2D": IMAGE, "3D": VOLUME}
_MERGES = "Add Average Concatenate Maximum Minimum Multiply Subtract"
# These stand for other layers, or for code of the user's.
_NOT_LAYERS = "InputLayer Wrapper TFSMLayer JaxLayer FlaxLayer TorchModuleWrapper"
_BOXES_ONLY = "MaxNumBoundingBoxes"

# Values for arguments that have no default.
_ARGUMENTS = {
    **{"filters": 2, "kernel_size": 2, "units": 3, "pool_size": 2, "output_size": 2, "n": 2},
    **{"rate": 0.4, "stddev": 0.5, "activation": "gelu", "height": 4, "width": 4, "scale": 2.0},
    **{"factor": 0.3, "height_factor": 0.3, "width_factor": 0.3, "value_range": (0, 1)},
    **{"num_heads": 2, "key_dim": 2, "head_dim": 2, "num_query_heads": 2, "num_key_value_heads": 1},
    **{"num_bins": 5, "input_dim": 5, "output_dim": 3, "axes": 1, "dims": (2, 1)},
    **{"target_shape": (4, 6), "function": lambda x: x * x},
    **dict.fromkeys(("precision", "recall", "sensitivity", "specificity"), 0.5),
    **{"num_classes": 4, "target_class_ids": [0, 2]},
}
_SPECIAL_LAYERS = {
    "BatchNormalization": lambda: layers.BatchNormalization(synchronized=True),
    "AugMix": lambda: layers.AugMix((0, 1), num_chains=1, chain_depth=1),
    "Bidirectional": lambda: layers.Bidirectional(layers.GRU(2, return_sequences=True)),
    "CategoryEncoding": lambda: layers.CategoryEncoding(5, "count"),
    "Cropping2D": lambda: layers.Cropping2D(1),
    "Discretization": lambda: layers.Discretization([0.3, 0.6], output_mode="one_hot"),
    "EinsumDense": lambda: layers.EinsumDense("abc,cd->abd", (None, 3), bias_axes="d"),
    "GroupNormalization": lambda: layers.GroupNormalization(2),
    "IntegerLookup": lambda: layers.IntegerLookup(vocabulary=[1, 3]),
    "LSTM": lambda: layers.LSTM(3, dropout=0.3, recurrent_dropout=0.3),
    "MelSpectrogram": lambda: layers.MelSpectrogram(8, 4, num_mel_bins=3),
    "Normalization": lambda: layers.Normalization(mean=0.5, variance=2.0),
    "Pipeline": lambda: layers.Pipeline([layers.Rescaling(2.0), layers.Dropout(0.5)]),
    "RandomPosterization": lambda: layers.RandomPosterization(3, (0, 1)),
    "RNN": lambda: layers.RNN([layers.LSTMCell(2), layers.GRUCell(2)], go_backwards=True),
    "STFTSpectrogram": lambda: layers.STFTSpectrogram("log", 4, 2, 4),
    "SpectralNormalization": lambda: layers.SpectralNormalization(layers.Dense(2)),
    "StackedRNNCells": lambda: layers.RNN(layers.StackedRNNCells([layers.SimpleRNNCell(2)])),
    "StringLookup": lambda: layers.StringLookup(vocabulary=["b"], output_mode="one_hot"),
    "TextVectorization": lambda: layers.TextVectorization(
        vocabulary=["a", "b"], output_sequence_length=4
    ),
    "TimeDistributed": lambda: layers.TimeDistributed(layers.Dense(2)),
}
_LAYER_INPUTS = {
    **dict.fromkeys([*_MERGES.split(), "Attention", "AdditiveAttention"], [SEQUENCE] * 2),
    **dict.fromkeys(("MultiHeadAttention", "GroupedQueryAttention"), (SEQUENCE, SEQUENCE)),
    **dict.fromkeys(("Embedding", "ReversibleEmbedding", "CategoryEncoding"), ids(5, 6)),
    **dict.fromkeys(("IntegerLookup", "Hashing"), ids(5, 6)),
    **dict.fromkeys(("StringLookup", "TextVectorization"), words),
    **{"Dot": [VECTOR] * 2, "RepeatVector": VECTOR, "HashedCrossing": [ids(5, 1)] * 2},
    **{"MelSpectrogram": real(24), "STFTSpectrogram": real(12, 1)},
    **{
        "ConvLSTM1D": real(2, 4, 2),
        "ConvLSTM2D": real(2, 3, 3, 1),
        "ConvLSTM3D": real(2, 2, 2, 2, 1),
    },
}

LAYERS = [
    name
    for name in names_in(layers, keras.Layer)
    if name not in f"{_NOT_LAYERS} {_BOXES_ONLY}".split()
]
LOSSES = names_in(keras.losses, keras.Loss)
METRICS = names_in(keras.metrics, keras.Metric)


def _make(module, name, **given):
    [cls] = {each for each in vars(module).values() if getattr(each, "__name__", "") == name}
    parameters = inspect.signature(cls.__init__).parameters.values()
    required = [each.name for each in parameters if each.default is each.empty]
    return cls(**{each: _ARGUMENTS[each] for each in required if each in _ARGUMENTS} | given)


def layer(name):
    """The layer, and the makers of its inputs. A tuple of them stands for several arguments."""
    made = _SPECIAL_LAYERS[name]() if name in _SPECIAL_LAYERS else _make(layers, name)
    for each in made._flatten_layers():
        if isinstance(each, layers.Equalization):
            each.bins = 3  # It has a dozen ops for each.
    if name.endswith("Cell"):
        made = layers.RNN(made)
    for_images = "image_preprocessing" in type(made).__module__
    return made, _LAYER_INPUTS.get(name, _BY_RANK.get(name[-2:]) or _default(name, for_images))


def _default(name, for_images):
    ranks = [each for rank, each in _BY_RANK.items() if rank in name]
    return ranks[0] if ranks else IMAGE if for_images else SEQUENCE


def _targets_and_predictions(name):
    if name == "CTC":
        return (lambda chance, rows: 1 + ids(3, 2)(chance, rows)), real(5, 4)
    if name in ("IoU", "MeanIoU"):
        return ids(4), ids(4)
    if name.startswith("Sparse") or name in ("Circle", "CategoricalGeneralizedCrossEntropy"):
        return ids(4 if name != "Circle" else 2), VECTOR
    return one_hot(4), VECTOR


def loss(name):
    return _make(keras.losses, name), _targets_and_predictions(name)


def metric(name):
    given = {"fn": keras.losses.mean_squared_error} if name == "MeanMetricWrapper" else {}
    return _make(keras.metrics, name, **given), _targets_and_predictions(name)
