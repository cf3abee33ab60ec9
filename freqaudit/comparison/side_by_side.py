"""The former home of `check_count`."""

from freqaudit.comparison.requirements import check_count as check_count
