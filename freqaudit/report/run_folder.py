"""Chooses and locks the folder for a run, so that it never costs the user an earlier audit or a file of theirs."""

import itertools
import logging
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout
from pydantic import ConfigDict

from freqaudit.base.errors import AuditError, FatalError, InputError, refusing
from freqaudit.base.files import DRAFT_SUFFIX, replace_files
from freqaudit.base.records import Record
from freqaudit.contract.results import ModelRecord, OutputFingerprint, Results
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

    model_config = ConfigDict(extra="ignore")  # Earlier releases wrote more keys.

    identity: Identity


class RunFolder:
    """A folder that one run has locked, for use in a `with`. It is refused before the expensive work, or not at all.

    Work may be stored in it at once. But it becomes this run's only with `claim`, so a run that is refused before
    then removes a folder that it made, and adds only stored work to one that it found.
    """

    def __init__(
        self, out: Path | Literal[True], identity: Identity, *, overwrite: bool, stores_work: bool = True
    ) -> None:
        """Lock the folder `out` or, for True, the first default folder that is free.

        `stores_work` is False for a finished report that is only saved. It keeps no work for resuming in the folder,
        so a later run could not bring its results back.
        """
        self._stores_work = stores_work
        self._identity = identity
        self._overwrite = overwrite
        self._is_default = out is True
        self._is_claimed = False
        self._made_folders: list[Path] = []
        """Those that did not exist before, from the innermost."""
        self.path = self._lock_a_folder(out)
        self.store = self.path / STORE
        # Only now is it known which folder's earlier claim counts.
        self._identity = _with_earlier_rounding(identity, _read_claim(self.path))
        for draft in self.store.glob(f"*{DRAFT_SUFFIX}"):
            draft.unlink(missing_ok=True)
        replace_files({self.store / ".gitignore": b"*\n"}, self.store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # After an interruption or a full disk, the stored work stays, so that the run can be resumed.
        was_refused = isinstance(error, AuditError) and not isinstance(error, FatalError) and not self._is_claimed
        if was_refused and self._made_folders:
            self._remove_what_was_made()
        self._lock.release()

    @property
    def model_outputs(self) -> OutputFingerprint | None:
        """The model's outputs to the last digit, for the keys of its stored rows."""
        return self._identity.outputs

    def claim(self) -> None:
        """Record that the folder is this audit's, so that another is refused even if this one never finishes."""
        replace_files({self.path / _CLAIM: _Claim(identity=self._identity).model_dump_json().encode()}, self.store)
        self._is_claimed = True
        earlier = _earlier_results(self.path)
        if earlier is None or self._overwrite:
            return
        loss = self._identity.would_not_repeat(Identity.of_results(earlier))
        if loss:
            log.warning("%s holds %s. They will be replaced when this run ends.", self.path, loss)

    def save(self, contents: dict[str, bytes], used_keys: Collection[str]) -> None:
        """Put these files in place of the earlier run's. With --overwrite, drop the rows that they don't rest on."""
        _written_files(self.path).replace(contents, self.store)
        if not self._stores_work:
            (self.path / _CLAIM).unlink(missing_ok=True)  # A claim says that stored rows can bring results back.
        if self._overwrite:
            for job in self.store.iterdir():
                if job.is_dir() and job.name not in used_keys:
                    shutil.rmtree(job, ignore_errors=True)

    def _lock_a_folder(self, out: Path | Literal[True]) -> Path:
        """Return the folder that this run now holds. One that the user named is refused if it is not free."""
        candidates = _numbered(DEFAULT_PARENT / self._identity.name) if out is True else [out]
        for folder in candidates:
            if self._lock_if_free(folder):
                return folder
        raise AssertionError("A named folder is locked or refused, and the default ones never run out.")

    def _lock_if_free(self, folder: Path) -> bool:
        """Return whether this run now holds the folder. If the user named it, it is refused in place of False."""
        if not self._is_free(folder):
            return False
        store = (folder / STORE).absolute()
        self._made_folders = list(itertools.takewhile(lambda path: not path.exists(), (store, *store.parents)))
        with refusing(f"{folder} is not a folder that can be written to", "Choose another --out."):
            store.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(folder / _LOCK, thread_local=False)
            with suppress(Timeout):
                self._lock.acquire(timeout=_SECONDS_FOR_A_KILLED_RUN_TO_END)
        if not self._is_free(folder):  # Another run came first.
            self._lock.release()
            return False
        if self._lock.is_locked:
            return True
        if self._is_default and _read_claim(folder) is None:  # Its run has not yet said what it is of.
            return False
        raise _in_use(folder)

    def _is_free(self, folder: Path) -> bool:
        if self._overwrite:
            return True
        obstacle = self._obstacle(folder)
        if obstacle and not self._is_default:
            raise _occupied(folder, obstacle)
        return obstacle is None

    def _obstacle(self, folder: Path) -> str | None:
        """Return words for what this run would destroy in the folder, or None if there is no such thing."""
        results = _earlier_results(folder)
        claim = _read_claim(folder)
        earlier_audits = []
        if results is not None:
            earlier_audits.append(Identity.of_results(results))
        if claim is not None:
            earlier_audits.append(claim.identity)
        # Nobody chose the default folder, so there even other settings get a folder of their own.
        # Elsewhere they replace earlier results only if stored rows can bring those back.
        may_replace_results = not self._is_default and claim is not None and self._stores_work
        for earlier in earlier_audits:
            obstacle = self._identity.other_subject(earlier)
            if obstacle is None and not may_replace_results:
                obstacle = self._identity.would_not_repeat(earlier)
            if obstacle:
                return obstacle
        probes = self._identity.probes
        files = [*SUMMARY_FILES, *map(rows_path, probes)]
        figures = [f"{probe}_*.png" for probe in probes]
        return _written_files(folder).obstacle(files, figures)

    def _remove_what_was_made(self) -> None:
        shutil.rmtree(self.store, ignore_errors=True)
        self._lock.release()
        for folder in self._made_folders:
            with suppress(OSError):  # Something else was put there meanwhile.
                folder.rmdir()


def save_finished(out: Path, results: Results, contents: dict[str, bytes], *, overwrite: bool) -> Path:
    """Write the files of an audit that ran without a folder, and return the folder."""
    with RunFolder(out, Identity.of_results(results), overwrite=overwrite, stores_work=False) as folder:
        folder.save(contents, used_keys=())
        return folder.path


def refuse_if_in_use(folder: Path) -> None:
    """Refuse a folder that another run has locked, before the model is loaded. `RunFolder` checks again."""
    if os.access(folder / _LOCK, os.W_OK):
        try:
            with FileLock(folder / _LOCK, timeout=_SECONDS_FOR_A_KILLED_RUN_TO_END):
                pass
        except Timeout:
            raise _in_use(folder) from None


def refuse_if_of_another_model(folder: Path, model: ModelRecord) -> None:
    """Refuse a folder that holds a finished audit of other weights, before any sample is read."""
    earlier = _earlier_results(folder)
    if earlier is not None and earlier.model.weights_hash != model.weights_hash:
        raise _occupied(folder, "an audit of another model")


def _occupied(folder: Path, obstacle: str) -> InputError:
    return InputError(f"{folder} holds {obstacle}. Choose another --out, or pass --overwrite.")


def _with_earlier_rounding(identity: Identity, claim: _Claim | None) -> Identity:
    """Return the identity with the outputs that the folder knows, if they differ only as devices do."""
    earlier = claim.identity.outputs if claim else None
    if earlier and identity.outputs and identity.outputs.repeats(earlier):
        return identity.model_copy(update={"outputs": earlier})
    return identity


def _in_use(folder: Path) -> InputError:
    return InputError(f"{folder} is in use by another run. Wait for it to end, or choose another --out.")


def _numbered(folder: Path) -> Iterator[Path]:
    """Yield the folder, and then the same with `-2`, `-3` and so on."""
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
