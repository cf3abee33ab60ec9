"""Whether the numbers that a card shows are those of a repeated audit, but for rounding and other hardware."""

import re
from collections.abc import Iterator
from decimal import Decimal

from freqaudit.stats import Metric

# Shares of an interval's width. Other hardware flips a few close predictions, and more in half precision.
TOLERANCE = {"fp32": 0.1, "bf16": 0.25, "fp16": 0.25}
_FLOAT_NOISE = 1e-4
_NUMBER = re.compile(r"[−-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[−+-]?\d{1,3})?")


def without_numbers(text: str) -> str:
    return _NUMBER.sub("#", text)


def numbers_hold(claim: str, own: str, metrics: list[Metric], share: float) -> bool:
    """A number that shows one of the metrics gets that metric's tolerance. Any other must be the same."""
    for stated, written in zip(_NUMBER.findall(claim), _NUMBER.findall(own), strict=True):
        if stated == written:
            continue
        value, (shown, rounding) = _read(stated)[0], _read(written)
        behind = [(exact, slack) for exact, slack in _readings(metrics, share) if abs(exact - shown) <= rounding]
        if value != shown and not any(abs(value - exact) <= rounding + slack for exact, slack in behind):
            return False
    return True


def entry_holds(text: str, value: float, metric: Metric, share: float) -> bool:
    """For a number in `model-index`, which has four digits."""
    allowed = _tolerance(metric, share) + 5e-4 * abs(value)
    return bool(_NUMBER.fullmatch(text)) and abs(_read(text)[0] - value) <= allowed


def _readings(metrics: list[Metric], share: float) -> Iterator[tuple[float, float]]:
    """Each metric's numbers as they might be shown, with the tolerance at that scale."""
    for metric in metrics:
        slack = _tolerance(metric, share)
        for number in (metric.value, metric.low, metric.high):
            if number is not None:
                yield from ((number, slack), (100 * number, 100 * slack), (100 - 100 * number, 100 * slack))


def _tolerance(metric: Metric, share: float) -> float:
    width = 0 if metric.low is None or metric.high is None else metric.high - metric.low
    return max(share * width, _FLOAT_NOISE * abs(metric.value or 0))


def _read(text: str) -> tuple[float, float]:
    """A number, and the most by which it was rounded."""
    number = Decimal(text.replace("−", "-").replace(",", ""))
    return float(number), float(Decimal("0.500001").scaleb(int(number.as_tuple().exponent)))
