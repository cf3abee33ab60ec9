"""A model's card on the Hub: read at one commit, and changed only through a pull request."""

from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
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
from freqaudit.report.subject import subject_of

_ATTEMPTS = 3
_BRANCH_MOVED = (HTTPStatus.CONFLICT, HTTPStatus.PRECONDITION_FAILED)
_SECONDS_TO_ANSWER = 30
_LONGEST_TITLE = 200

IsAudited = Callable[[str], bool]
"""A function that loads the model `ID@COMMIT`, and returns whether it has the weights that were audited."""


@dataclass(frozen=True)
class HubCard:
    """A repository's card at one commit."""

    repo: str
    commit: str
    files: list[str]
    """The paths of all the files in the repository."""
    card: Card
    """The card, which is empty if the repository has none."""

    @property
    def pinned_model(self) -> str:
        """The repository's model at this commit, as `ID@COMMIT`."""
        return f"{self.repo}@{self.commit}"

    def download(self, path: str) -> Path | None:
        """Return a local copy of one of the repository's files, or None if it has no such file."""
        if path not in self.files:
            return None
        with refusing(f"{path} can't be read from {self.repo}"):
            return Path(hf_hub_download(self.repo, path, revision=self.commit))


@dataclass(frozen=True)
class PullRequest:
    """All that a pull request would change."""

    base: HubCard
    """The card and commit that it starts from."""
    edit: Edit
    uploads: dict[str, bytes]
    """The content of each file to upload, by its path in the repository."""
    deletions: list[str]


def read_hub_card(name: str) -> HubCard:
    """Return the card of the model `ID` or `ID@REVISION`."""
    repo, _, revision = name.partition("@")
    with refusing(f"The card of {name} can't be read"):
        info = HfApi().model_info(repo, revision=revision or None, timeout=_SECONDS_TO_ANSWER)
        assert info.sha is not None
        files = [sibling.rfilename for sibling in info.siblings or []]
        readme = hf_hub_download(info.id, README, revision=info.sha) if README in files else None
    card = Card.read(Path(readme)) if readme else Card.parse("")
    return HubCard(repo=info.id, commit=info.sha, files=files, card=card)


def choose_repo(results: Results, repo: str | None) -> str:
    """Return the repository that was named, or else the audited model's.

    A run that must not be published is refused here, before anything is asked of the Hub.
    """
    if results.dataset.origin == "built-in":
        raise InputError("This run is a demonstration, which is not for publishing. Audit with a --dataset first.")
    failed = [name for name, probe in results.probes.items() if probe.error]
    if failed:
        raise InputError(f"{listing(failed)} failed in this run. Run it again, or without that probe, before --push.")
    if repo is None and results.model.origin != "hub":
        raise InputError("This model was not audited from the Hub. Name its repository with --repo OWNER/NAME.")
    if repo and "@" in repo:
        raise InputError("--repo takes OWNER/NAME with no revision: a pull request is always against the main branch.")
    return repo or results.model.id


def plan_pull_request(repo: str, results: Results, is_audited: IsAudited, *, overwrite: bool) -> PullRequest:
    """Return the pull request that adds the run to the card. Refuse a repository that holds other weights."""
    base = read_hub_card(repo)
    edit = edit_card(base.card, results, overwrite=overwrite)
    is_audited_commit = base.repo == results.model.id and base.commit == results.model.revision
    must_compare_weights = subject_of(results).has_weights and not is_audited_commit
    if must_compare_weights and not is_audited(base.pinned_model):
        raise InputError(
            f"{base.repo} holds other weights than this run audited, so its card would be wrong. Audit what it "
            "holds now, or name the right repository with --repo."
        )
    uploads = {
        README: edit.after.encode(),
        f"{edit.figures_folder}/{RESULTS}": published_results(results),
        **edit.figures,
    }
    deletions = [path for path in edit.stale_files if path in base.files]
    return PullRequest(base=base, edit=edit, uploads=uploads, deletions=deletions)


def require_token() -> None:
    if get_token() is None:
        raise InputError("A pull request needs a Hub token that may write. Run `hf auth login`, or set HF_TOKEN.")


def open_pull_request(
    repo: str, results: Results, is_audited: IsAudited, *, overwrite: bool
) -> tuple[str | None, PullRequest]:
    """Open the pull request, and return its address and what it changes.

    The address is None if the repository has all of it already. If the card changes meanwhile, it is edited again.
    """
    for _ in range(_ATTEMPTS):  # It tries again only if the Hub says that the branch has moved since the card was read.
        pull_request = plan_pull_request(repo, results, is_audited, overwrite=overwrite)
        try:
            return _submit(pull_request, results), pull_request
        except Exception as error:
            if _http_status(error) not in _BRANCH_MOVED:
                raise _explained(error, pull_request.base.repo) from error
    raise AuditError(f"{repo} kept changing, so no pull request was opened. Try again.")


def commit_text(results: Results, remarks: list[str]) -> tuple[str, str]:
    """Return a pull request's title and its description."""
    subject = subject_of(public_results(results))
    sentences = [subject.pull_request_description, *map(escape, remarks)]
    return subject.pull_request_title[:_LONGEST_TITLE], " ".join(sentences)


def _submit(pull_request: PullRequest, results: Results) -> str | None:
    """Send the pull request to the Hub, and return its address, or None if it would change nothing."""
    additions = [CommitOperationAdd(path, content) for path, content in pull_request.uploads.items()]
    deletions = [CommitOperationDelete(path) for path in pull_request.deletions]
    title, description = commit_text(results, pull_request.edit.remarks)
    commit = HfApi().create_commit(
        pull_request.base.repo,
        [*additions, *deletions],
        commit_message=title,
        commit_description=description,
        create_pr=True,
        parent_commit=pull_request.base.commit,
    )
    return commit.pr_url


def _http_status(error: Exception) -> int | None:
    return error.response.status_code if isinstance(error, HfHubHTTPError) else None


def _explained(error: Exception, repo: str) -> AuditError:
    """Return the error that tells the user why the Hub did not take a pull request."""
    if hub_is_unreachable(error):
        return AuditError(
            f"The Hub gave no answer ({describe(error)}). It may still have opened the pull request: look at those "
            f"of {repo} before you try again."
        )
    if _http_status(error) == HTTPStatus.FORBIDDEN:
        return InputError(
            f"The Hub denies a pull request on {repo} (403). Either you need a token that may write, or its owner "
            "has turned pull requests off."
        )
    return InputError(f"No pull request was opened on {repo}: {known_cause(error) or describe(error)}.")
