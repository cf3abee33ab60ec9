"""`freqaudit card`."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from freqaudit.base.errors import InputError, printable
from freqaudit.cli.console import print_to_stderr
from freqaudit.cli.exit_status import reporting_errors
from freqaudit.cli.options import Debug, as_keywords, option, set_log_level, with_options

if TYPE_CHECKING:
    from freqaudit.cards.edit import Edit
    from freqaudit.cards.hub import IsAudited
    from freqaudit.contract.results import Results

_OUR_PACKAGE = "freqaudit"
_WOULD_WRITE = "Would write {path} ({size:,} bytes)"
_WOULD_UPLOAD = "Would upload {path} ({size:,} bytes)"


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
        has_two_destinations = into is not None and push
        has_nothing_to_preview = dry_run and into is None and not push
        if has_two_destinations or has_nothing_to_preview:
            raise InputError("Choose one of --into and --push.")
        from freqaudit.report.report import Report, results_of_a_run

        plugins = options["plugins"] or []
        results = _results_beside(run_dir, beside, plugins) if beside else results_of_a_run(run_dir)
        set_log_level(debug=debug)
        is_audited = partial(_has_the_audited_weights, results=results, keywords=as_keywords(options))
        if into:
            _edit_local_card(into, results, is_audited, plugins=plugins, overwrite=overwrite, dry_run=dry_run)
        elif push:
            _push(repo, results, is_audited, overwrite=overwrite, dry_run=dry_run)
        else:
            typer.echo(Report(results, {}).section, nl=False)


def _results_beside(run_dir: Path, reference_dir: Path, plugins: list[str]) -> "Results":
    """Return a run's results with those of a reference model. Print why any probe is left without a reference."""
    from freqaudit.comparison.reference import with_reference
    from freqaudit.registry.selection import probe_classes
    from freqaudit.report.report import Report

    results, reasons = with_reference(Report.load(run_dir), Report.load(reference_dir), probe_classes(plugins))
    for reason in reasons:
        print_to_stderr(reason)
    return results


def _has_the_audited_weights(model: str, *, results: "Results", keywords: dict[str, Any]) -> bool:
    """Load a model with the command's options, and return whether it has the weights that the run audited."""
    from freqaudit.audits.opened_model import holds_weights
    from freqaudit.audits.request import Request

    return holds_weights(Request.of(keywords, model=model), results.model.weights_hash)


def _edit_local_card(
    target: Path, results: "Results", is_audited: "IsAudited", *, plugins: list[str], overwrite: bool, dry_run: bool
) -> None:
    """Put the run into a card on disk, unless other weights than were audited lie beside it."""
    from freqaudit.cards.local import plan_edit
    from freqaudit.report.subject import subject_of

    plan = plan_edit(target, results, overwrite=overwrite)
    if not plan.writes:
        typer.echo(f"{plan.card_file} has this section already. Nothing changed.")
        return
    folder = plan.card_file.parent
    if subject_of(results).has_weights and _has_a_model_beside(plan.card_file, results, plugins):
        _refuse_other_weights(os.path.abspath(folder), is_audited)
    deletions = [os.path.relpath(file, folder) for file in plan.deletions]
    if dry_run:
        writes = {os.path.relpath(file, folder): content for file, content in plan.writes.items()}
        _print_preview(plan.edit, plan.card_file.name, files=writes, file_line=_WOULD_WRITE, deletions=deletions)
        return
    plan.apply()
    _print_losses(plan.edit, deletions)
    typer.echo(f"The section is in {plan.card_file}, and its figures are in {folder / plan.edit.figures_folder}.")


def _has_a_model_beside(card_file: Path, results: "Results", plugins: list[str]) -> bool:
    """Return whether a loader knows a model in the card's folder.

    If none does, though the folder may hold weights, print that no weights were checked.
    """
    from freqaudit.cards.local import has_weights_beside

    has_usual_weights = has_weights_beside(card_file)
    # The run records its loader as "PACKAGE VERSION". A plugin's loader may read weights from files of any name.
    loader_package = (results.model.loader or _OUR_PACKAGE).partition(" ")[0]
    may_hold_weights = has_usual_weights or loader_package != _OUR_PACKAGE
    if not may_hold_weights and not plugins:
        return False  # There is nothing to ask the loaders, which would import torch.
    packages = _packages_that_can_load(card_file.parent, plugins)
    if not has_usual_weights:  # Only a plugin's loader can know other files. Ours would accept a config alone.
        packages.discard(_OUR_PACKAGE)
    if may_hold_weights and not packages:
        print_to_stderr(
            "No weights beside the card were checked: no loader knows a model there. If a plugin's file has that "
            "loader, name it with --plugin."
        )
    return bool(packages)


def _packages_that_can_load(folder: Path, plugins: list[str]) -> set[str]:
    """Return the names of the packages that have a loader which accepts the folder."""
    from freqaudit.contract.location import Location
    from freqaudit.models.loaders.load import loaders

    packages = set()
    for provided in loaders([Path(plugin) for plugin in plugins]).values():
        loader = provided.item()
        if loader.accepts(Location(str(folder))):
            packages.add(provided.plugin.package)
    return packages


def _refuse_other_weights(model_folder: str, is_audited: "IsAudited") -> None:
    if not is_audited(model_folder):
        raise InputError(
            f"The model in {model_folder} has other weights than this run audited, so its card would be wrong. Audit "
            "that model, or name the right card with --into."
        )


def _push(repo: str | None, results: "Results", is_audited: "IsAudited", *, overwrite: bool, dry_run: bool) -> None:
    """Open a pull request that puts the run into a card on the Hub, and print its address."""
    from freqaudit.cards import hub
    from freqaudit.cards.card import README

    repo = hub.choose_repo(results, repo)
    if dry_run:
        plan = hub.plan_pull_request(repo, results, is_audited, overwrite=overwrite)
        _print_preview(plan.edit, README, files=plan.uploads, file_line=_WOULD_UPLOAD, deletions=plan.deletions)
        return
    hub.require_token()
    address, pull_request = hub.open_pull_request(repo, results, is_audited, overwrite=overwrite)
    _print_losses(pull_request.edit, pull_request.deletions)
    typer.echo(address or f"{repo} has all of this already. Nothing changed.")


def _print_preview(
    edit: "Edit", card_name: str, *, files: Mapping[str, bytes], file_line: str, deletions: Iterable[str]
) -> None:
    """Print a dry run's diff, and to standard error all else that it would do.

    `file_line` is the template of the line that is printed for each of `files`, with the fields `path` and `size`.
    """
    diff_lines = edit.diff(card_name).splitlines()
    typer.echo("\n".join(printable(line) for line in diff_lines))
    for remark in edit.remarks:
        print_to_stderr(remark)
    for path, content in files.items():
        print_to_stderr(file_line.format(path=path, size=len(content)))
    for path in deletions:
        print_to_stderr(f"Would delete {path}")
    print_to_stderr("Nothing was changed.")


def _print_losses(edit: "Edit", deletions: Iterable[str]) -> None:
    """Print what an edit replaces, drops and deletes."""
    for remark in edit.remarks:
        print_to_stderr(remark)
    for path in deletions:
        print_to_stderr(f"It deletes {path}.")
