"""`freqaudit card`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from freqaudit.cli.failures import reporting_errors
from freqaudit.cli.options import Debug, Processor, TrustRemoteCode, option, quieten_transformers
from freqaudit.cli.text import printable
from freqaudit.errors import InputError

if TYPE_CHECKING:
    from freqaudit.cards.edit import Edit
    from freqaudit.results import Results


def card(
    run_dir: Annotated[Path, typer.Argument(help="The folder that `freqaudit run` wrote.")],
    into: Annotated[
        Path | None, option("Where", "Put the section and its figures into this card.", "README.md")
    ] = None,
    push: Annotated[bool, option("Where", "Open a pull request on the model's repository.", name="--push")] = False,
    repo: Annotated[str | None, option("Where", "That repository, for a model audited from a folder.", "ID")] = None,
    processor: Processor = None,
    trust_remote_code: TrustRemoteCode = False,
    dry_run: Annotated[bool, option("Output", "Show the diff, and change nothing.", name="--dry-run")] = False,
    debug: Debug = False,
) -> None:
    """Print a run's model-card section, or put it into a card. The rest of the card stays as it is."""
    with reporting_errors(debug=debug):
        if repo and not push:
            raise InputError("--repo names the repository for --push. Add --push.")
        if (into and push) or (dry_run and not (into or push)):
            raise InputError("Choose one of --into and --push.")
        from freqaudit.report.report import Report, load_results

        results = load_results(run_dir)
        if into:
            _edit_file(results, into, dry_run=dry_run)
        elif push:
            quieten_transformers(debug=debug)
            _push(results, repo, processor, trust_remote_code=trust_remote_code, dry_run=dry_run)
        else:
            typer.echo(Report(results, {}).section, nl=False)


def _edit_file(results: "Results", target: Path, *, dry_run: bool) -> None:
    from freqaudit.cards.local import plan_edit

    plan = plan_edit(target, results)
    if not plan.writes:
        typer.echo(f"{plan.file} has this section already. Nothing changed.")
    elif dry_run:
        _show(plan.edit, plan.file.name)
    else:
        plan.apply()
        typer.echo(f"The section is in {plan.file}, and its figures are in {plan.file.parent / plan.edit.folder}.")


def _push(
    results: "Results", repo: str | None, processor: str | None, *, trust_remote_code: bool, dry_run: bool
) -> None:
    from freqaudit.cards import hub
    from freqaudit.cards.card import README
    from freqaudit.results import LOCAL_PROCESSOR

    def is_audited(model: str) -> bool:
        from freqaudit.models import load
        from freqaudit.request import ModelRequest

        recorded = None if results.run.options.processor == LOCAL_PROCESSOR else results.run.options.processor
        loaded, _ = load.load_model(ModelRequest(model, processor or recorded, trust_remote_code=trust_remote_code))
        return load.has_weights(loaded.module.float(), results.model.weights_hash)

    repo = hub.choose_repo(results, repo)
    if dry_run:
        _show(hub.plan_pull_request(repo, results, is_audited)[1], README)
        return
    hub.require_token()
    typer.echo(hub.open_pull_request(repo, results, is_audited) or f"{repo} has all of this already. Nothing changed.")


def _show(edit: "Edit", name: str) -> None:
    typer.echo("\n".join(map(printable, edit.diff(name).splitlines())))
    stale = f", and {len(edit.stale)} old ones deleted" if edit.stale else ""
    typer.echo(f"{len(edit.figures)} figures would go into {edit.folder}{stale}. Nothing was changed.", err=True)
