import pytest
from absl.testing import parameterized

from tests.support import soak
from tests.support.layouts import combinations


@pytest.mark.slow
class SoakTest(parameterized.TestCase):
    @combinations(transport=soak.TRANSPORTS)
    def test_nothing_grows(self, transport):
        allocated_kib, _, threads, descriptors = soak.growth(transport, 10_000)
        self.assertEqual((threads, descriptors), (0, 0))
        self.assertLess(allocated_kib, 256)  # A buffer may still reach its largest size.

    @combinations(transport=soak.TRANSPORTS)
    def test_kills_at_random_moments(self, transport):
        self.assertLess(soak.kills(transport, 4), 1)
