"""Whether the numbers that a card shows are those of a repeated audit, but for rounding and other hardware.

A stated number holds if |stated - exact| ≤ rounding + tolerance. `exact` is a value or limit of the repeat's metric,
`rounding` is half a unit of the last digit shown, and `tolerance` is a share of the width of that metric's interval.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from freqaudit.stats import Metric

TOLERANCE = {"fp32": 0.1, "bf16": 0.25, "fp16": 0.25}
"""The tolerance as a share of the width of a metric's interval, by precision. Functions here take it as `share`.

Other hardware flips a few close predictions, and more of them in half precision.
"""

_FLOAT_NOISE = 1e-4  # The tolerance is at least this share of the metric's value.
_ROUNDING_TO_FOUR_DIGITS = 5e-4  # Rounding to four significant digits moves a value by at most this share of it.
_NUMBER = re.compile(r"[−-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[−+-]?\d{1,3})?")


class _ExactNumber(NamedTuple):
    """A metric's value or limit at a scale in which a section might show it, with the tolerance at that scale."""

    value: float
    tolerance: float


def differ_only_in_numbers(claim: str, repeated: str) -> bool:
    return _NUMBER.sub("#", claim) == _NUMBER.sub("#", repeated)


def numbers_hold(claim: str, repeated: str, metrics: list[Metric], share: float) -> bool:
    """Return whether each number in the claim holds against that in the same place of the repeated statement."""
    pairs = zip(_NUMBER.findall(claim), _NUMBER.findall(repeated), strict=True)
    return all(_number_holds(stated, shown, metrics, share) for stated, shown in pairs)


def entry_holds(text: str, value: float, metric: Metric, share: float) -> bool:
    """Return whether a number in `model-index`, which has four digits, holds against the metric's value or limit."""
    if not _NUMBER.fullmatch(text):
        return False
    allowed = _tolerance(metric, share) + _ROUNDING_TO_FOUR_DIGITS * abs(value)
    return abs(float(_parse(text)) - value) <= allowed


def _number_holds(stated_text: str, shown_text: str, metrics: list[Metric], share: float) -> bool:
    """Return whether the card's number holds against the one that the repeat shows.

    If the repeat's number is a rounded value or limit of one of the metrics, the card's gets that metric's tolerance.
    Any other number, such as a count of images, must be the same in both.
    """
    if stated_text == shown_text:
        return True
    stated = float(_parse(stated_text))
    shown = float(_parse(shown_text))
    if stated == shown:
        return True
    rounding = _largest_rounding(shown_text)
    for exact in _exact_numbers(metrics, share):
        is_shown = abs(exact.value - shown) <= rounding
        if is_shown and abs(stated - exact.value) <= rounding + exact.tolerance:
            return True
    return False


def _exact_numbers(metrics: list[Metric], share: float) -> Iterator[_ExactNumber]:
    """Yield each value and limit of the metrics in three forms: as it is, as a percentage, and as 100% minus that."""
    for metric in metrics:
        tolerance = _tolerance(metric, share)
        for number in (metric.value, metric.low, metric.high):
            if number is not None:
                yield _ExactNumber(number, tolerance)
                yield _ExactNumber(100 * number, 100 * tolerance)
                yield _ExactNumber(100 - 100 * number, 100 * tolerance)


def _tolerance(metric: Metric, share: float) -> float:
    """Return this share of the width of the metric's interval, and at least the noise of floating point."""
    width = 0 if metric.low is None or metric.high is None else metric.high - metric.low
    return max(share * width, _FLOAT_NOISE * abs(metric.value or 0))


def _parse(text: str) -> Decimal:
    return Decimal(text.replace("−", "-").replace(",", ""))


def _largest_rounding(text: str) -> float:
    """Return the most by which a written number was rounded: just over half a unit of its last digit."""
    last_digit_exponent = int(_parse(text).as_tuple().exponent)
    return float(Decimal("0.500001").scaleb(last_digit_exponent))
