"""Makes random tf.data pipelines. A row has its number and some tokens, of a varying count."""

import random

import numpy as np
import tensorflow as tf

Dataset = tf.data.Dataset
ROWS = 24


def write_files(folder):
    """Writes the numbers of the rows into TFRecord files of unequal lengths."""
    for index, numbers in enumerate(np.split(np.arange(ROWS), [3, 12, 16])):
        with tf.io.TFRecordWriter(str(folder / f"{index}.rows")) as writer:
            for number in numbers:
                writer.write(str(number))


def random_pipeline(seed, folder):
    """Returns a dataset of batches, and the names of its stages. One seed gives one dataset."""
    chance = random.Random(seed)
    tf.random.set_seed(seed)
    source = chance.choice(_SOURCES)
    stages = [
        *chance.choices(_ANYWHERE + _ON_ROWS, k=chance.randint(0, 4)),
        chance.choice(_BATCHES),
        *chance.choices(_ANYWHERE + _ON_BATCHES, k=chance.choice([0, 0, 1, 2])),
    ]
    stages = [each for index, each in enumerate(stages) if not _is_racy(each, set(stages[:index]))]
    dataset = source(chance, folder).map(_row, num_parallel_calls=_calls(chance))
    for stage in stages:
        dataset = stage(dataset, chance, folder)
    tf.random.set_seed(None)
    return dataset, [each.__name__ for each in (source, *stages)]


def _is_racy(stage, earlier):
    """Whether, even on one device, the batches would depend on how far tf.data has read ahead."""
    ends_early, draws = {take, zipped}, {noise, noise_in_a_function, noise_of_each_shape}
    if stage is repeat:
        return bool(earlier & ends_early and earlier & draws)
    return stage in ends_early and bool(earlier & {cache, repeat})


def _row(number):
    return {"number": tf.cast(number, tf.float64), "tokens": tf.range(1, 2 + number % 4)}


def _calls(chance):
    return chance.choice([None, 1, 3, tf.data.AUTOTUNE])


def _parsed(records):
    return records.map(lambda text: tf.strings.to_number(text, tf.int64))


def _plus(row, amount):
    return {**row, "number": row["number"] + tf.cast(amount, tf.float64)}


def counted(chance, folder):
    return Dataset.range(ROWS)


def arrays(chance, folder):
    return Dataset.from_tensor_slices(np.arange(ROWS)[::-1])


def generated(chance, folder):
    return Dataset.from_generator(lambda: range(ROWS), output_signature=tf.TensorSpec([], tf.int64))


def files(chance, folder):
    return _parsed(tf.data.TFRecordDataset(sorted(map(str, folder.glob("*.rows")))))


def interleaved_files(chance, folder):
    names = Dataset.list_files(str(folder / "*.rows"), seed=chance.randrange(99))
    return _parsed(names.interleave(tf.data.TFRecordDataset, 2, 2, _calls(chance) and 2))


def mixed(chance, folder):
    return Dataset.sample_from_datasets([Dataset.range(9), Dataset.range(9, ROWS)])


def shuffle(dataset, chance, folder):
    return dataset.shuffle(chance.choice([3, 50]), None, chance.random() < 0.8)


def doubled(dataset, chance, folder):
    return dataset.map(lambda row: _plus(row, row["number"]), _calls(chance))


def noise(dataset, chance, folder):
    return dataset.map(lambda row: _plus(row, tf.random.uniform([]) + tf.random.normal([])))


def noise_in_a_function(dataset, chance, folder):
    noisy = tf.function(lambda row: _plus(row, tf.random.uniform([])))
    return dataset.map(lambda row: noisy(noisy(row)))


def noise_of_each_shape(dataset, chance, folder):
    return dataset.map(lambda row: _plus(row, tf.random.uniform(tf.shape(row["number"]))))


def take(dataset, chance, folder):
    return dataset.take(chance.choice([2, 13, 19]))


def skip(dataset, chance, folder):
    return dataset.skip(chance.randint(1, 3))


def repeat(dataset, chance, folder):
    return dataset.repeat(2)


def prefetch(dataset, chance, folder):
    return dataset.prefetch(chance.choice([2, tf.data.AUTOTUNE]))


def zipped(dataset, chance, folder):
    others = Dataset.range(20).shuffle(20).map(lambda number: 1000 * number)
    return Dataset.zip(dataset, others).map(_plus)


def cache(dataset, chance, folder):
    return dataset.cache()


def filtered(dataset, chance, folder):
    return dataset.filter(lambda row: row["number"] % 3 >= 1)


def interleave(dataset, chance, folder):
    return dataset.interleave(lambda row: Dataset.range(2).map(lambda x: _plus(row, 500 * x)), 3)


def shard(dataset, chance, folder):
    return dataset.shard(2, 1)


def centered(dataset, chance, folder):
    return dataset.map(lambda batch: _plus(batch, -tf.reduce_mean(batch["number"])), _calls(chance))


def batch(dataset, chance, folder):
    alike = dataset.map(lambda row: {**row, "tokens": tf.tile(row["tokens"], [2])[-2:]})
    return alike.batch(chance.randint(2, 8), chance.random() < 0.3, _calls(chance))


def padded(dataset, chance, folder):
    return dataset.padded_batch(chance.randint(2, 8), drop_remainder=chance.random() < 0.3)


def ragged(dataset, chance, folder):
    return dataset.ragged_batch(chance.randint(2, 8))


def bucketed(dataset, chance, folder):
    return dataset.bucket_by_sequence_length(lambda row: tf.size(row["tokens"]), [3], [5, 4])


_SOURCES = [counted, arrays, generated, files, interleaved_files, mixed]
_ANYWHERE = [shuffle, shuffle, doubled, noise, take, skip, repeat, prefetch, zipped, cache]
_ON_ROWS = [noise_in_a_function, filtered, interleave, shard]
_BATCHES = [batch, batch, batch, padded, ragged, bucketed]
_ON_BATCHES = [centered, noise_of_each_shape]
