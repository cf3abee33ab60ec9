"""Wording that several probes share."""

from collections.abc import Sequence


def listed(items: Sequence[str]) -> str:
    """Return one or more items as a list within a sentence.

    >>> listed(["blur"]), listed(["blur", "noise", "JPEG"])
    ('blur', 'blur, noise and JPEG')
    """
    *earlier, last = items
    if not earlier:
        return last
    return f"{', '.join(earlier)} and {last}"


def short_name(class_name: str, most_letters: int) -> str:
    """Return the start of a class's name. ImageNet's names add synonyms after a comma, which are dropped."""
    return class_name.partition(",")[0][:most_letters]
