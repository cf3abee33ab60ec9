"""Keeps one probe's failure from costing the others their results."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from freqaudit.base.errors import AuditError, FatalError, InputError, describe, picklable_copy
from freqaudit.engine.ranks.group import Ranks

# The folders of an absolute path, such as `/home/me/` or `C:\data\`, but not of a web address.
_FOLDERS = re.compile(r"(?<![\w./:])(?:[A-Za-z]:|~)?(?:[/\\]+[^\s/\\'\":]+)+[/\\]")

log = logging.getLogger(__name__)


class FailedProbes:
    """The error of each probe that has failed. Every rank holds the same ones."""

    def __init__(self, ranks: Ranks) -> None:
        self.errors: dict[str, AuditError] = {}
        self._ranks = ranks

    @contextmanager
    def isolating(self, probe: str, *, may_refuse: bool = False) -> Iterator[None]:
        """If the block raises on any rank, record that as the failure of `probe` on all of them, and go on.

        A `FatalError` ends the whole audit instead, and so does an `InputError` with `may_refuse`.
        """
        try:
            with self._ranks.together():
                yield
        except Exception as error:
            if isinstance(error, FatalError) or (may_refuse and isinstance(error, InputError)):
                raise
            self.errors[probe] = picklable_copy(error)
            if self._ranks.is_main:
                log.warning("%s failed: %s.", probe, describe(error))

    def error_without_folders(self, probe: str) -> str | None:
        """Return the probe's error with only the last part of any path, or None if it has not failed."""
        if probe not in self.errors:
            return None
        return _FOLDERS.sub("…/", describe(self.errors[probe]))
