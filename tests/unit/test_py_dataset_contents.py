"""What comparing a PyDataset's data costs in each pass."""

import zlib
from unittest import mock

import keras
import numpy as np
from absl.testing import parameterized

from collective_strategy.keras.py_datasets.contents import DataDigest


class DataDigestTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("encoded_images", lambda: [bytes(1 << 20)] * 65),
        ("arrays", lambda: {"x": [np.zeros(1 << 20, np.uint8)] * 65}),
        ("labels", lambda: list(range(70_000))),
    )
    def test_large_data_is_hashed_once(self, make):
        dataset = keras.utils.PyDataset()
        dataset.held = make()
        digest = DataDigest(dataset)
        first = digest.without_scratch(digest.by_attribute())
        with mock.patch.object(zlib, "crc32") as crc32:
            self.assertEqual(digest.without_scratch(digest.by_attribute()), first)
        crc32.assert_not_called()
        self.assertEqual(list(first), ["held"])
