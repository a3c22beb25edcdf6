"""The result of `patch_paths`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go
from jaxtyping import Float

from interp.analysis.figures import head_map
from interp.analysis.ranking import HeadScores, ranked, with_head_numbers
from interp.analysis.sets.means import OverPrompts, gap_notes, in_words, mean_over_rows, metric_name
from interp.circuits.paths import PATHS
from interp.model import HeadSet, ModelInfo
from interp.runs.output import Output
from interp.runs.record import Record
from interp.stats.intervals import Estimate
from interp.wording import listed


class PathPatching(OverPrompts, HeadScores):
    """`effect` = mean m_patched − mean m_prompt, so a head that helps the answer has a negative one.

    The array `effect` is [layer, head], and `rows.effect` has each row's own. Heads that come after all
    receivers have no path to them, and so an effect of 0. `table` leaves them out.
    """

    kind = PATHS.kind
    title = "Path patching"
    main_stages = ("paths",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        rows, changes = outputs["ends"].tables["rows"], outputs["paths"].tables["changes"]
        rows, senders = rows[rows.row.isin(changes.row)].reset_index(drop=True), record.facts["sender_layers"]
        own = np.tile(ModelInfo(**record.model).blank(), (len(rows), 1, 1))
        own[:, :senders] = np.nan  # an unfinished run lacks some
        own[pd.Index(rows.row).get_indexer(changes.row), changes.layer, changes["head"]] = changes.change
        effect = mean_over_rows(own, rows.group)
        heads = ranked(np.abs(effect.value[:senders]))
        index = tuple(np.array(heads.heads).T)
        summary = pd.DataFrame(
            {"head": map(str, heads)} | Estimate(*(x[index] for x in effect)).columns("effect")
        )
        summary["n"] = np.isfinite(own).sum(0)[index]
        record.notes += gap_notes(rows)
        arrays = {"effect": effect.value, "rows.effect": own.astype(np.float32)}
        return Output({"summary": with_head_numbers(summary), "rows": rows}, arrays)

    @property
    def effect(self) -> Float[np.ndarray, "layer head"]:
        return self.arrays["effect"]

    def _of_senders(self, values: np.ndarray) -> np.ndarray:
        has_path = np.arange(len(values))[:, None] < self.record.facts["sender_layers"]
        return np.where(has_path, values, np.nan)

    def scores(self) -> Float[np.ndarray, "layer head"]:
        """−effect: how much each head's path helps the answer. NaN where there is no path."""
        return self._of_senders(-self.effect)

    def top(self, k: int = 10) -> HeadSet:
        """The `k` heads whose paths help the answer most, and so have the most negative effects."""
        return super().top(k)

    def row(self, row: int) -> pd.DataFrame:
        """One row's effects, in the order of `table`."""
        table = self.table[["head", "layer", "head_index"]]
        return table.assign(
            effect=self.arrays["rows.effect"][self._place(row), table.layer, table.head_index]
        )

    @property
    def _receivers(self) -> str:
        return listed(self.record.facts["receivers"], most=4).replace("logits", "the logits")

    def head_measures(self) -> dict[str, np.ndarray]:
        return {f"Help through its direct path into {self._receivers}": self.scores()}

    def brief(self) -> pd.DataFrame:
        return self.table.head(10)[["head", "effect", "effect_low", "effect_high"]]

    @property
    def _finding(self) -> str:
        first = self.table.iloc[0]
        effect = in_words(Estimate.in_row(first, "effect"), "+.3f")
        return (
            f"{self._ends_in_words()} Of the direct paths into {self._receivers}, patching that from head "
            f"{first['head']} changes it most, by {effect}."
        )

    def options(self) -> dict[str, Sequence[Any]]:
        return {"row": self._row_options()}

    def figures(self) -> dict[str, Callable[..., go.Figure]]:
        return {"effect": self._map}

    def _map(self, row: int | None = None, marked: Any = ()) -> go.Figure:
        values = self.effect if row is None else self.arrays["rows.effect"][self._place(row)]
        title, unit = (
            f"Patching the path from each head into {self._receivers}",
            f"change in {metric_name(self.record)}",
        )
        return head_map(
            self._of_senders(values), title, self._row_caption(row), unit, marked, ablated=self.record.ablated
        )

    def data(self) -> dict[str, Any]:
        return self._ends_data() | {
            "receivers": self.record.facts["receivers"],
            "effect": self.effect,
            "rows": self.table,
        }
