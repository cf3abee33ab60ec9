"""Keeps one probe's failure from costing the others their results."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from freqaudit.base.errors import AuditError, FatalError, InputError, describe, portable
from freqaudit.engine.ranks.group import Ranks

_FOLDERS = re.compile(r"(?<![\w./:])(?:[A-Za-z]:|~)?(?:[/\\]+[^\s/\\'\":]+)+[/\\]")

log = logging.getLogger(__name__)


class FailedProbes:
    def __init__(self, ranks: Ranks) -> None:
        self.errors: dict[str, AuditError] = {}
        self._ranks = ranks

    @contextmanager
    def isolating(self, probe: str, *, may_refuse: bool = False) -> Iterator[None]:
        """Record what `probe` raises on any rank, on every rank, and go on."""
        try:
            with self._ranks.together():
                yield
        except Exception as error:
            if isinstance(error, FatalError) or (may_refuse and isinstance(error, InputError)):
                raise
            self.errors[probe] = portable(error)
            if self._ranks.is_main:
                log.warning("%s failed: %s.", probe, describe(error))

    def for_publication(self, probe: str) -> str | None:
        """The probe's error without local paths."""
        return _FOLDERS.sub("…/", describe(self.errors[probe])) if probe in self.errors else None
