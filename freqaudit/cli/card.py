"""`freqaudit card`."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from freqaudit.base.errors import InputError, printable
from freqaudit.cli.exit_status import reporting_errors
from freqaudit.cli.options import Debug, as_keywords, option, with_options

if TYPE_CHECKING:
    from freqaudit.cards.edit import Edit
    from freqaudit.contract.results import Results

_OUR_PACKAGE = "freqaudit"


@with_options("processor", "trust_remote_code", "plugins")
def card(
    run_dir: Annotated[Path, typer.Argument(help="The folder that `freqaudit run` wrote.")],
    into: Annotated[
        Path | None, option("Where", "Put the section and its figures into this card.", "README.md")
    ] = None,
    push: Annotated[bool, option("Where", "Open a pull request on the model's repository.", name="--push")] = False,
    repo: Annotated[str | None, option("Where", "That repository, for a model audited from a folder.", "ID")] = None,
    beside: Annotated[
        Path | None, option("Output", "Add a column for this other model's run on the same sample.", "OTHER_RUN")
    ] = None,
    overwrite: Annotated[
        bool, option("Output", "Replace the earlier section even if it was edited.", name="--overwrite")
    ] = False,
    dry_run: Annotated[
        bool, option("Output", "Show the diff and files, and change nothing.", name="--dry-run")
    ] = False,
    debug: Debug = False,
    **options: Any,
) -> None:
    """Print a run's model-card section, or put it into a card. The rest of the card stays as it is."""
    with reporting_errors(debug=debug):
        if repo and not push:
            raise InputError("--repo names the repository for --push. Add --push.")
        if (into and push) or (dry_run and not (into or push)):
            raise InputError("Choose one of --into and --push.")
        from freqaudit.report.report import Report, results_of_a_run

        plugins = options["plugins"] or []
        results = _with_reference(run_dir, beside, plugins) if beside else results_of_a_run(run_dir)
        is_audited = partial(_is_audited, results, as_keywords(options, debug=debug))
        if into:
            _edit_file(results, into, plugins, is_audited, overwrite=overwrite, dry_run=dry_run)
        elif push:
            _push(results, repo, is_audited, overwrite=overwrite, dry_run=dry_run)
        else:
            typer.echo(Report(results, {}).section, nl=False)


def _with_reference(run: Path, other: Path, plugins: list[str]) -> "Results":
    from freqaudit.comparison.beside import with_reference
    from freqaudit.registry.selection import probe_classes
    from freqaudit.report.report import Report

    results, reasons = with_reference(Report.load(run), Report.load(other), probe_classes(plugins))
    for reason in reasons:
        typer.echo(printable(reason), err=True)
    return results


def _is_audited(results: "Results", options: dict[str, Any], model: str) -> bool:
    from freqaudit.audits.inputs import holds_weights
    from freqaudit.audits.request import Request

    return holds_weights(Request.of(options, model=model), results.model.weights_hash)


def _edit_file(
    results: "Results",
    target: Path,
    plugins: list[str],
    is_audited: Callable[[str], bool],
    *,
    overwrite: bool,
    dry_run: bool,
) -> None:
    from freqaudit.cards.local import plan_edit

    plan = plan_edit(target, results, overwrite=overwrite)
    folder = plan.file.parent
    if not plan.writes:
        typer.echo(f"{plan.file} has this section already. Nothing changed.")
        return
    if not results.experiment and _has_a_model_beside(plan.file, results, plugins):
        _refuse_other_weights(folder, is_audited)
    deletions = [os.path.relpath(path, folder) for path in plan.deletions]
    if dry_run:
        writes = {os.path.relpath(path, folder): content for path, content in plan.writes.items()}
        _preview(plan.edit, plan.file.name, "write", writes, deletions)
        return
    plan.apply()
    _say_what_went(plan.edit, deletions)
    typer.echo(f"The section is in {plan.file}, and its figures are in {folder / plan.edit.folder}.")


def _has_a_model_beside(card: Path, results: "Results", plugins: list[str]) -> bool:
    """Return whether a loader knows the model in the card's folder. If it has weights that none knows, say so."""
    from freqaudit.cards.local import has_weights_beside

    has_usual_weights = has_weights_beside(card)
    loading_package = (results.model.loader or _OUR_PACKAGE).partition(" ")[0]
    if not has_usual_weights and not plugins and loading_package == _OUR_PACKAGE:
        return False  # Without importing torch.
    from freqaudit.contract.location import Location
    from freqaudit.models.loaders.load import loaders

    known = loaders([Path(plugin) for plugin in plugins]).values()
    packages = {loader.plugin.package for loader in known if loader.item().accepts(Location(str(card.parent)))}
    if not has_usual_weights:  # Only a plugin's loader can know other files. Ours would accept a config alone.
        packages.discard(_OUR_PACKAGE)
    if not packages and (has_usual_weights or loading_package != _OUR_PACKAGE):
        typer.echo(
            "No weights beside the card were checked: no loader knows a model there. If a plugin's file has that "
            "loader, name it with --plugin.",
            err=True,
        )
    return bool(packages)


def _refuse_other_weights(folder: Path, is_audited: Callable[[str], bool]) -> None:
    if not is_audited(os.path.abspath(folder)):
        raise InputError(
            f"The model in {os.path.abspath(folder)} has other weights than this run audited, so its card would be "
            "wrong. Audit that model, or name the right card with --into."
        )


def _push(
    results: "Results", repo: str | None, is_audited: Callable[[str], bool], *, overwrite: bool, dry_run: bool
) -> None:
    from freqaudit.cards import hub
    from freqaudit.cards.card import README

    repo = hub.choose_repo(results, repo)
    if dry_run:
        planned = hub.plan_pull_request(repo, results, is_audited, overwrite=overwrite)
        _preview(planned.edit, README, "upload", planned.uploads, planned.deletions)
        return
    hub.require_token()
    address, planned = hub.open_pull_request(repo, results, is_audited, overwrite=overwrite)
    _say_what_went(planned.edit, planned.deletions)
    typer.echo(address or f"{repo} has all of this already. Nothing changed.")


def _preview(edit: "Edit", name: str, verb: str, files: Mapping[str, bytes], deletions: Iterable[str]) -> None:
    typer.echo("\n".join(map(printable, edit.diff(name).splitlines())))
    lines = [*edit.remarks, *(f"Would {verb} {path} ({len(content):,} bytes)" for path, content in files.items())]
    for line in [*lines, *(f"Would delete {path}" for path in deletions), "Nothing was changed."]:
        typer.echo(printable(line), err=True)


def _say_what_went(edit: "Edit", deletions: Iterable[str]) -> None:
    for line in [*edit.remarks, *(f"It deletes {path}." for path in deletions)]:
        typer.echo(printable(line), err=True)
