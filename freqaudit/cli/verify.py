"""`freqaudit verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.table import Column, Table

from freqaudit.base.errors import InputError, printable
from freqaudit.cli.exit_status import reporting_errors
from freqaudit.cli.options import Debug, as_keywords, option, with_options
from freqaudit.cli.text import plain_console

if TYPE_CHECKING:
    from freqaudit.audits.verify import Verification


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
        options = as_keywords(options, debug=debug)
        from freqaudit.audits.request import Request
        from freqaudit.audits.verify import open_card, read_recipe, verify_section

        reader = Request.of(options | {"dataset": dataset}, model=model)
        opened = open_card(source, reader.plugins)
        sections = dict(enumerate((placed for placed in opened.card.sections if placed.recipe), 1))
        if not sections:
            raise InputError(f"{source} has no freqaudit section.")
        if section is not None and section not in sections:
            raise InputError(f"--section takes 1 to {len(sections)} for this card, not {section}.")
        chosen = {section: sections[section]} if section else sections
        verdicts = set()
        for number, placed in chosen.items():
            try:
                recipe = read_recipe(placed)
                own = reader.changed(out=out and out / f"section-{number}")
                own = own.changed(dataset=None) if len(chosen) > 1 and recipe.dataset.on_hub else own
                verification = verify_section(opened, placed, recipe, own, beside)
            except InputError as error:
                if len(chosen) == 1:
                    raise InputError(f"The section on line {placed.line} can't be checked. {error}") from error
                typer.echo(printable(f"Section {number}, on line {placed.line}, can't be checked. {error}"), err=True)
                verdicts.add("not checked")
            else:
                _print(f"Section {number}, on {recipe.dataset.id}", verification, recipe.precision)
                verdicts |= {check.verdict for check in verification.checks}
    raise typer.Exit(1 if "differs" in verdicts else 2 if "not checked" in verdicts else 0)


def _from_cells(text: str) -> str:
    value, *rest = text.split(" | ")
    return "; ".join([f"{value} ({rest[0]})", *rest[1:]]) if rest else value


def _print(title: str, verification: "Verification", precision: str) -> None:
    from freqaudit.cards.tolerance import TOLERANCE

    console = plain_console()
    console.print(printable(title), style="bold")
    columns = [Column(name, overflow="fold") for name in ("Measure", "In the card", "Repeated")]
    table = Table(*columns, Column("", no_wrap=True), box=box.SIMPLE_HEAD, pad_edge=False)
    rows = [check for check in verification.checks if " | " in check.stated and check.verdict == "holds"]
    rows = [check for check in rows if check.subject != "Measure"]  # The table's own heading.
    others = [check for check in verification.checks if check.verdict != "holds"]
    for check in rows + others:
        texts = map(_from_cells, (check.stated, check.found))
        style = None if check.verdict == "holds" else "bold"
        table.add_row(*map(printable, (check.subject, *texts)), check.verdict, style=style)
    console.print(table)
    for remark in verification.remarks:
        console.print(printable(remark))
    count = {verdict: sum(check.verdict == verdict for check in others) for verdict in ("differs", "not checked")}
    console.print(
        f"Of {len(verification.checks)} statements in the section, its figures and model-index, "
        f"{len(verification.checks) - len(others)} hold, {count['differs']} do not, and {count['not checked']} were "
        f"not checked. A number holds within {TOLERANCE[precision]:.0%} of its interval's width, beyond rounding."
    )
