"""The former home of `with_reference`."""

from freqaudit.comparison.reference import with_reference as with_reference
