"""A model's card on the Hub: read at one commit, and changed only through a pull request."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token, hf_hub_download
from huggingface_hub.errors import HfHubHTTPError

from freqaudit.base.diagnosis import hub_is_unreachable, known_cause
from freqaudit.base.errors import AuditError, InputError, describe, listing, refusing
from freqaudit.cards.card import README, Card
from freqaudit.cards.edit import Edit, edit_card
from freqaudit.cards.published import published_results
from freqaudit.contract.results import Results
from freqaudit.report.layout import RESULTS
from freqaudit.report.markdown import escape
from freqaudit.report.public import public_results
from freqaudit.report.summary import sample_text, training_text

_ATTEMPTS = 3
_BRANCH_MOVED = (409, 412)
_SECONDS_TO_ANSWER = 30

IsAudited = Callable[[str], bool]
"""Loads the model `ID@COMMIT`, and tells whether it has the weights that were audited."""


@dataclass(frozen=True)
class HubCard:
    repo: str
    commit: str
    files: list[str]
    card: Card

    def file(self, name: str) -> Path | None:
        with refusing(f"{name} can't be read from {self.repo}"):
            return Path(hf_hub_download(self.repo, name, revision=self.commit)) if name in self.files else None


@dataclass(frozen=True)
class PullRequest:
    held: HubCard
    edit: Edit
    uploads: dict[str, bytes]
    deletions: list[str]


def read_hub_card(name: str) -> HubCard:
    repo, _, revision = name.partition("@")
    with refusing(f"The card of {name} can't be read"):
        info = HfApi().model_info(repo, revision=revision or None, timeout=_SECONDS_TO_ANSWER)
        assert info.sha is not None
        files = [sibling.rfilename for sibling in info.siblings or []]
        file = hf_hub_download(info.id, README, revision=info.sha) if README in files else None
    return HubCard(info.id, info.sha, files, Card.read(Path(file)) if file else Card.parse(""))


def choose_repo(results: Results, repo: str | None) -> str:
    """Refuses what must not be published, before anything is asked of the Hub."""
    if results.dataset.origin == "built-in":
        raise InputError("This run is a demonstration, which is not for publishing. Audit with a --dataset first.")
    if failed := [name for name, probe in results.probes.items() if probe.error]:
        raise InputError(f"{listing(failed)} failed in this run. Run it again, or without that probe, before --push.")
    if repo is None and results.model.origin != "hub":
        raise InputError("This model was not audited from the Hub. Name its repository with --repo OWNER/NAME.")
    if repo and "@" in repo:
        raise InputError("--repo takes OWNER/NAME with no revision: a pull request is always against the main branch.")
    return repo or results.model.id


def plan_pull_request(repo: str, results: Results, is_audited: IsAudited, *, overwrite: bool) -> PullRequest:
    held = read_hub_card(repo)
    edit = edit_card(held.card, results, overwrite=overwrite)
    is_audited_commit = (held.repo, held.commit) == (results.model.id, results.model.revision)
    if not (is_audited_commit or results.experiment) and not is_audited(f"{held.repo}@{held.commit}"):
        raise InputError(
            f"{held.repo} holds other weights than this run audited, so its card would be wrong. Audit what it "
            "holds now, or name the right repository with --repo."
        )
    uploads = {README: edit.after.encode(), f"{edit.folder}/{RESULTS}": published_results(results)} | edit.figures
    return PullRequest(held, edit, uploads, [path for path in edit.stale if path in held.files])


def require_token() -> None:
    if get_token() is None:
        raise InputError("A pull request needs a Hub token that may write. Run `hf auth login`, or set HF_TOKEN.")


def open_pull_request(
    repo: str, results: Results, is_audited: IsAudited, *, overwrite: bool
) -> tuple[str | None, PullRequest]:
    """Its address, or None if the repository has all of this already, and what it changes."""
    for _ in range(_ATTEMPTS):
        planned = plan_pull_request(repo, results, is_audited, overwrite=overwrite)
        try:
            return _commit(planned, results), planned
        except Exception as error:
            if not (isinstance(error, HfHubHTTPError) and error.response.status_code in _BRANCH_MOVED):
                raise _failure(planned.held.repo, error) from error
    raise AuditError(f"{repo} kept changing, so no pull request was opened. Try again.")


def commit_text(results: Results, remarks: list[str]) -> tuple[str, str]:
    """Return a pull request's title and its description."""
    results = public_results(results)
    description = (
        "This adds a section on the image frequencies that the model depends on, with its figures, its results and "
        "entries in `model-index`. The rest of the card is unchanged. `freqaudit verify` repeats the audit."
    )
    subject = "a frequency-bias audit"
    if results.experiment:
        subject = f"a {results.experiment.name} experiment"
        description = (
            f"This adds a section with its figures and results. {training_text(results)} No weights were audited."
        )
    title = f"Add {subject} on {' '.join(sample_text(results).split())}"[:200]
    return title, " ".join([description, *map(escape, remarks)])


def _commit(planned: PullRequest, results: Results) -> str | None:
    additions = [CommitOperationAdd(path, content) for path, content in planned.uploads.items()]
    deletions = [CommitOperationDelete(path) for path in planned.deletions]
    title, description = commit_text(results, planned.edit.remarks)
    return (
        HfApi()
        .create_commit(
            planned.held.repo,
            [*additions, *deletions],
            commit_message=title,
            commit_description=description,
            create_pr=True,
            parent_commit=planned.held.commit,
        )
        .pr_url
    )


def _failure(repo: str, error: Exception) -> AuditError:
    if hub_is_unreachable(error):
        return AuditError(
            f"The Hub gave no answer ({describe(error)}). It may still have opened the pull request: look at those "
            f"of {repo} before you try again."
        )
    if isinstance(error, HfHubHTTPError) and error.response.status_code == 403:
        return InputError(
            f"The Hub denies a pull request on {repo} (403). Either you need a token that may write, or its owner "
            "has turned pull requests off."
        )
    return InputError(f"No pull request was opened on {repo}: {known_cause(error) or describe(error)}.")
