"""The dataset images that report.html shows, as a run's folder stores them."""

from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd


class Example(NamedTuple):
    probe: str
    kind: Literal["variant", "thumbnail"]
    id: str
    caption: str
    webp: bytes


def examples_file(examples: list[Example]) -> bytes:
    return pd.DataFrame(examples, columns=Example._fields).to_parquet()


def read_examples(file: Path) -> list[Example]:
    return [Example(**row) for row in pd.read_parquet(file).to_dict("records")]
