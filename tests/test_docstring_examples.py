"""The examples in the public docstrings."""

import doctest

import pytest

from freqaudit import fourier
from freqaudit.stats import differences, estimates, intervals


@pytest.mark.parametrize("module", [fourier, differences, estimates, intervals])
def test_the_examples_give_what_they_show(module):
    failed, attempted = doctest.testmod(module)
    assert failed == 0 < attempted
