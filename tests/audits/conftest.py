"""A machine of a known speed, for the tests of `--time`."""

import pytest
from huggingface_hub import constants

from freqaudit.audits import plan
from freqaudit.audits.sizing import by_time


@pytest.fixture
def seconds_a_pass(monkeypatch, tmp_path):
    """Stands in for every reading of the clock, so that no test depends on how fast it runs. A test may change it."""
    speed = {plan.CLEAN: 0.1}
    monkeypatch.setattr(plan, "measure_speeds", lambda *_: plan.Speeds(0, speed, 1))
    monkeypatch.setattr(by_time, "_seconds_already_spent", lambda *_: 0)
    monkeypatch.setattr(by_time, "_seconds_to_load_again", lambda *_: 0)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "assets")
    return speed
