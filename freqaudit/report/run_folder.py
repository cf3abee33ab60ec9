"""Chooses and locks the folder for a run, so that it never costs the user an earlier audit or a file of theirs."""

import itertools
import logging
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout
from pydantic import ConfigDict

from freqaudit.base.errors import AuditError, FatalError, InputError, refusing
from freqaudit.base.files import DRAFT_SUFFIX, replace_files
from freqaudit.base.records import Record
from freqaudit.contract.results import OutputFingerprint, Results
from freqaudit.report.guard import DEFAULT_PARENT, WrittenFiles
from freqaudit.report.identity import Identity
from freqaudit.report.layout import SUMMARY_FILES, read_results, rows_path

STORE = "rows/_resume"
_CLAIM = f"{STORE}/claim.json"
_WRITTEN = ".freqaudit-run.json"
_LOCK = f"{STORE}/lock"
_SECONDS_FOR_A_KILLED_RUN_TO_END = 2

log = logging.getLogger(__name__)


class _Claim(Record):
    """The audit that last worked in a folder, finished or not."""

    model_config = ConfigDict(extra="ignore")

    identity: Identity


class RunFolder:
    """A folder that this run holds until it is closed. It is refused before the expensive work, or not at all."""

    def __init__(
        self, out: Path | Literal[True], identity: Identity, *, overwrite: bool, stores_work: bool = True
    ) -> None:
        """Without `stores_work`, no rows are left from which this run's results could be brought back."""
        self._stores_work = stores_work
        self._identity = identity
        self._overwrite = overwrite
        self._is_default = out is True
        self.path = next(filter(self._take, _numbered(DEFAULT_PARENT / identity.name) if out is True else [out]))
        self.store = self.path / STORE
        self._earlier_claim = _read_claim(self.path)
        self._identity = _with_earlier_rounding(identity, self._earlier_claim)
        for draft in self.store.glob(f"*{DRAFT_SUFFIX}"):
            draft.unlink(missing_ok=True)
        self._write_claim(_Claim(identity=self._identity))
        earlier = _earlier_results(self.path)
        if earlier and not overwrite and (loss := identity.would_not_repeat(Identity.of_results(earlier))):
            log.warning("%s holds %s. They will be replaced when this run ends.", self.path, loss)

    @property
    def model_outputs(self) -> OutputFingerprint | None:
        """The model's outputs to the last digit, for the keys of its stored rows."""
        return self._identity.outputs

    def close(self) -> None:
        self._lock.release()

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Leave the folder as it was found, if the inputs turn out to be unusable."""
        try:
            yield
        except AuditError as error:
            if not isinstance(error, FatalError):
                self._withdraw()
            raise

    def save(self, contents: dict[str, bytes], used_keys: Collection[str]) -> None:
        """Put these files in place of the earlier run's. With --overwrite, drop the rows that they don't rest on."""
        _written_files(self.path).replace(contents, self.store)
        self._write_claim(_Claim(identity=self._identity))
        if not self._stores_work:
            (self.path / _CLAIM).unlink()
        for job in self.store.iterdir() if self._overwrite else ():
            if job.is_dir() and job.name not in used_keys:
                shutil.rmtree(job, ignore_errors=True)

    def _take(self, folder: Path) -> bool:
        if not self._is_free(folder):
            return False
        store = (folder / STORE).absolute()
        self._made = list(itertools.takewhile(lambda path: not path.exists(), (store, *store.parents)))
        with refusing(f"{folder} is not a folder that can be written to", "Choose another --out."):
            store.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(folder / _LOCK, thread_local=False)
            with suppress(Timeout):
                self._lock.acquire(timeout=_SECONDS_FOR_A_KILLED_RUN_TO_END)
        if not self._is_free(folder):  # Another run came first.
            self.close()
            return False
        if not self._lock.is_locked:
            raise _in_use(folder)
        return True

    def _is_free(self, folder: Path) -> bool:
        obstacle = None if self._overwrite else self._obstacle(folder)
        if obstacle and not self._is_default:
            raise InputError(f"{folder} holds {obstacle}. Choose another --out, or pass --overwrite.")
        return obstacle is None

    def _obstacle(self, folder: Path) -> str | None:
        results, claim = _earlier_results(folder), _read_claim(folder)
        finished = Identity.of_results(results) if results else None
        for earlier in filter(None, [finished, claim.identity if claim else None]):
            # Nobody chose the default folder, so there even other settings get a folder of their own.
            # Elsewhere they replace earlier results only if stored rows can bring those back.
            is_final = self._is_default or claim is None or not self._stores_work
            loss = self._identity.would_not_repeat(earlier) if is_final else None
            if obstacle := self._identity.other_subject(earlier) or loss:
                return obstacle
        probes = self._identity.probes
        names, figures = (*SUMMARY_FILES, *map(rows_path, probes)), (f"{probe}_*.png" for probe in probes)
        return _written_files(folder).obstacle(names, figures)

    def _write_claim(self, claim: _Claim) -> None:
        contents = {self.path / _CLAIM: claim.model_dump_json().encode(), self.store / ".gitignore": b"*\n"}
        replace_files(contents, self.store)

    def _withdraw(self) -> None:
        if self._earlier_claim:
            self._write_claim(self._earlier_claim)
            return
        (self.path / _CLAIM).unlink()
        if self._made:
            shutil.rmtree(self.store, ignore_errors=True)
            self.close()
        for folder in self._made:
            with suppress(OSError):
                folder.rmdir()


def save_finished(out: Path, results: Results, contents: dict[str, bytes], *, overwrite: bool) -> Path:
    """For an audit that ran without this folder."""
    with closing(RunFolder(out, Identity.of_results(results), overwrite=overwrite, stores_work=False)) as folder:
        folder.save(contents, used_keys=())
        return folder.path


def refuse_if_in_use(folder: Path) -> None:
    """Answers before the model is loaded. `RunFolder` has the last word."""
    if os.access(folder / _LOCK, os.W_OK):
        try:
            with FileLock(folder / _LOCK, timeout=_SECONDS_FOR_A_KILLED_RUN_TO_END):
                pass
        except Timeout:
            raise _in_use(folder) from None


def _with_earlier_rounding(identity: Identity, claim: _Claim | None) -> Identity:
    """Return the identity with the outputs that the folder knows, if they differ only as devices do."""
    earlier = claim.identity.outputs if claim else None
    if earlier and identity.outputs and identity.outputs.repeats(earlier):
        return identity.model_copy(update={"outputs": earlier})
    return identity


def _in_use(folder: Path) -> InputError:
    return InputError(f"{folder} is in use by another run. Wait for it to end, or choose another --out.")


def _numbered(folder: Path) -> Iterator[Path]:
    yield folder
    yield from (Path(f"{folder}-{number}") for number in itertools.count(2))


def _earlier_results(folder: Path) -> Results | None:
    with suppress(OSError, ValueError):
        return read_results(folder)
    return None


def _read_claim(folder: Path) -> _Claim | None:
    with suppress(OSError, ValueError):
        return _Claim.model_validate_json((folder / _CLAIM).read_bytes())
    return None


def _written_files(folder: Path) -> WrittenFiles:
    return WrittenFiles(folder, _WRITTEN)
