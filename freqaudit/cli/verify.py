"""`freqaudit verify`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Column

from freqaudit.base.errors import InputError, printable
from freqaudit.cli.console import plain_console, print_to_stderr, simple_table
from freqaudit.cli.exit_status import FAILURE, REFUSED, SUCCESS, reporting_errors
from freqaudit.cli.options import Debug, as_keywords, option, set_log_level, with_options

if TYPE_CHECKING:
    from freqaudit.audits.verify import Verification
    from freqaudit.cards.card import Card, CardSection
    from freqaudit.cards.claims import Verdict
    from freqaudit.report.recipe import Recipe


@with_options("processor", "labels", "trust_remote_code", "settings", "plugins", "device", "processes", "batch_size")
def verify(
    source: Annotated[str, typer.Argument(metavar="MODEL_OR_README", help="A Hub id, a model's folder or a card.")],
    model: Annotated[str | None, option("Model", "Your copy of the model. Its hash is checked.", "PATH")] = None,
    dataset: Annotated[str | None, option("Data", "Your copy of the dataset. Its hash is checked.", "PATH")] = None,
    beside: Annotated[str | None, option("Model", "Your copy of the card's reference model.", "PATH")] = None,
    section: Annotated[int | None, option("Data", "Check only this one of the card's sections, from 1.", "N")] = None,
    out: Annotated[Path | None, option("Output", "Keep the repeated audits here, so that they resume.", "DIR")] = None,
    debug: Debug = False,
    **options: Any,
) -> None:
    """Repeat the audit behind a card's section, and say whether its numbers hold. Exits with 1 if not."""
    with reporting_errors(debug=debug):
        set_log_level(debug=debug)
        keywords = as_keywords(options)  # This refuses a malformed --set before the slow imports.
        from freqaudit.audits.request import Request
        from freqaudit.audits.verify import open_card, read_recipe, verify_section

        given = Request.of(keywords | {"dataset": dataset}, model=model)
        opened = open_card(source, given.plugins)
        chosen = _choose_sections(opened.card, source, section)
        has_several = len(chosen) > 1
        verdicts: set[Verdict] = set()
        for number, card_section in chosen.items():
            for_section = given.changed(out=out / f"section-{number}" if out else None)
            try:
                recipe = read_recipe(card_section)
                # With several sections, --dataset is meant for those whose dataset can't be had from the Hub.
                if has_several and recipe.dataset.on_hub:
                    for_section = for_section.changed(dataset=None)
                verification = verify_section(opened, card_section, recipe, given=for_section, reference_copy=beside)
            except InputError as error:
                if not has_several:
                    raise InputError(f"The section on line {card_section.line} can't be checked. {error}") from error
                print_to_stderr(f"Section {number}, on line {card_section.line}, can't be checked. {error}")
                verdicts.add("not checked")
            else:
                _print_verification(number, recipe, verification)
                verdicts.update(check.verdict for check in verification.checks)
    raise typer.Exit(_exit_status(verdicts))


def _choose_sections(card: "Card", source: str, wanted_number: int | None) -> dict[int, "CardSection"]:
    """Return the sections to check by their numbers, from 1: the one that --section names, or else all."""
    written = [section for section in card.sections if section.recipe]
    if not written:
        raise InputError(f"{source} has no freqaudit section.")
    sections = dict(enumerate(written, 1))
    if wanted_number is None:
        return sections
    if wanted_number not in sections:
        raise InputError(f"--section takes 1 to {len(sections)} for this card, not {wanted_number}.")
    return {wanted_number: sections[wanted_number]}


def _exit_status(verdicts: set["Verdict"]) -> int:
    if "differs" in verdicts:
        return FAILURE
    if "not checked" in verdicts:
        return REFUSED
    return SUCCESS


def _print_verification(number: int, recipe: "Recipe", verification: "Verification") -> None:
    """Print a table of checks, then the remarks, and then how many checks got each verdict.

    The table lists the measures that hold, followed by every check that differs or was not checked.
    """
    from freqaudit.cards.tolerance import TOLERANCE

    console = plain_console()
    console.print(printable(f"Section {number}, on {recipe.dataset.id}"), style="bold")

    checks = verification.checks
    confirmed_measures = [check for check in checks if check.verdict == "holds" and check.is_measure]
    unconfirmed = [check for check in checks if check.verdict != "holds"]
    text_columns = [Column(name, overflow="fold") for name in ("Measure", "In the card", "Repeated")]
    table = simple_table(*text_columns, Column("", no_wrap=True))
    for check in confirmed_measures + unconfirmed:
        table.add_row(
            printable(check.subject),
            printable(_cells_as_text(check.stated)),
            printable(_cells_as_text(check.repeated)),
            check.verdict,
            style=None if check.verdict == "holds" else "bold",
        )
    console.print(table)

    for remark in verification.remarks:
        console.print(printable(remark))
    counts = Counter(check.verdict for check in checks)
    console.print(
        f"Of {len(checks)} statements in the section, its figures and model-index, {counts['holds']} hold, "
        f"{counts['differs']} do not, and {counts['not checked']} were not checked. A number holds within "
        f"{TOLERANCE[recipe.precision]:.0%} of its interval's width, beyond rounding."
    )


def _cells_as_text(statement: str) -> str:
    """Return a row that has lost its label as "value (interval); other cells", and any other statement as it is."""
    from freqaudit.report.statements import CELLS

    if CELLS not in statement:
        return statement
    value, interval, *other_cells = statement.split(CELLS)
    return "; ".join([f"{value} ({interval})", *other_cells])
