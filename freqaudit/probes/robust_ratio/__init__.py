"""robust-ratio: Abello, Hirata and Wang (2021), section 3.3."""

from typing import Any, Self

import pandas as pd

from freqaudit import Probe, Run, Section
from freqaudit.probes.band_importance import BandImportance
from freqaudit.probes.band_importance.bands import Bands
from freqaudit.probes.robust_ratio.summary import summarize_ratios


class RobustRatio(Probe):
    """Accuracy lost for each unit of distortion, band by band.

    A high ratio marks frequencies where a change that is hard to see moves the model's prediction.
    """

    name = "robust-ratio"
    cost = "none beyond band-importance, whose rows it uses"

    source: BandImportance | None = None
    """The bands to remove. By default, those of band-importance: change its settings to change both."""

    def resolve(self, run: Run) -> Self:
        return self.model_copy(update={"source": self._band_removal(run)})

    def passes(self, run: Run) -> int:
        removal = self._band_removal(run)
        return 0 if run.reports(removal) else removal.passes(run)

    def collect(self, run: Run) -> pd.DataFrame:
        return run.rows(self._band_removal(run))

    def shared_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        source = self.source or BandImportance()
        return {"source": source.shared_settings(rows)}

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_ratios(Bands(rows), further_columns={})

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        bands = Bands(rows)
        return summarize_ratios(bands, further_columns=bands.outcome.columns(bands))

    def _band_removal(self, run: Run) -> BandImportance:
        """Return the probe whose rows this one uses. It removes its bands, even where band-importance keeps them."""
        source = self.source or run.configured(BandImportance)
        return source.model_copy(update={"keep": False}).resolve(run)
