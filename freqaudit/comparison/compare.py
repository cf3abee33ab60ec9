"""The former home of `compare`."""

from freqaudit.comparison.comparison import compare as compare
