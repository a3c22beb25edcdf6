"""Another project's file of heads as a result, to be browsed, compared and ablated like our own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.analysis.study import Plan
from interp.errors import InterpError
from interp.heads.find import IMPORT_HEADS
from interp.heads.find.duo import SUFFIX, is_duo_file, read_duo_file
from interp.heads.find.interchange import HeadsFile, read_heads_json
from interp.heads.find.result import RetrievalHeads, label, score_arrays, score_tables
from interp.heads.settings import ImportSettings
from interp.inputs import file_digest
from interp.model import HeadSet, parse_head
from interp.runs.job import Stage, Unit
from interp.runs.output import Output
from interp.runs.record import Record
from interp.stats.intervals import mean_interval
from interp.wording import counted


class ImportedHeads(RetrievalHeads):
    """It has scores, but neither trials nor examples."""

    kind = IMPORT_HEADS.kind
    title = "Imported heads"
    main_stages = ("read",)

    @classmethod
    def reduce(cls, record: Record, outputs: Mapping[str, Output]) -> Output:
        values, name = outputs["read"].arrays["values"], record.facts["detector"]
        _, low, high = mean_interval(values, range(len(values)))
        counts = np.isfinite(values).sum(0)  # the file's lists can differ in length
        scores = np.where(counts > 0, np.nansum(values, 0) / np.maximum(counts, 1), np.nan)
        if unscored := int(np.isnan(scores).sum()):
            record.notes.append(
                f"The file has no values for {counted(unscored, 'head')}, which the ranking leaves out."
            )
        if record.facts.get("by_group"):
            record.notes.append("These are key-value heads. A sweep gives each query head its group's score.")
        arrays = score_arrays(name, scores, low, high) | {f"trial.{name}": values}
        tables = score_tables(arrays, {name: len(values)})
        for table in tables.values():
            table["n"] = [counts[parse_head(head)] for head in table["head"]]
        return Output(tables, arrays)

    @property
    def is_by_group(self) -> bool:
        """Whether its heads are key-value heads, as in DuoAttention's file."""
        return bool(self.record.facts.get("by_group"))

    def _highest(self, scores: np.ndarray, k: int) -> HeadSet:
        return replace(super()._highest(scores, k), by_group=self.is_by_group)

    def export(
        self, path: str | Path, *, detector: str | None = None, flat: bool = False, overwrite: bool = False
    ) -> Path:
        if self.is_by_group and Path(path).suffix.lower() != SUFFIX:
            raise InterpError(
                f"A heads JSON lists query heads, and these are key-value heads. Write a {SUFFIX} file."
            )
        return super().export(path, detector=detector, flat=flat, overwrite=overwrite)

    def _by_group(self, detector: str) -> np.ndarray:
        if not self.is_by_group:
            raise InterpError("This file does not say which heads share a cache. Export a heads run instead.")
        return self.scores(detector)

    @property
    def caption(self) -> str:
        facts = self.record.facts
        return f"{facts['meta'].get('model', 'an unnamed model')}, imported from {facts['file']}"

    @property
    def examples(self) -> pd.DataFrame:
        return pd.DataFrame(columns=["trial", "answer"])

    @property
    def _finding(self) -> str:
        heads, trials = counted(len(self.table), "head"), counted(self.table.n.max(), "trial")
        if self.is_by_group:
            return f"DuoAttention's scores of {counted(len(self.table), 'key-value head')}. {self.top(1)[0]} leads."
        return f"{label(self.detectors[0])[0]} scores of {heads}, over {trials}. Head {self.top(1)[0]} leads."

    def data(self) -> dict[str, Any]:
        return {"scores": {self.detectors[0]: self.scores()}, "top": self.table.head(20)}


def _values(found: HeadsFile, _: None, items: Sequence[Any]) -> Output:
    return Output(arrays={"values": found.values})


def plan(_: None, settings: ImportSettings) -> Plan:
    path = Path(settings.file).expanduser()
    name, by_group = path.name, path.suffix.lower() == SUFFIX or is_duo_file(path)
    found = read_duo_file(path) if by_group else read_heads_json(settings.file)
    facts = {"detector": found.detector, "meta": found.meta, "file": name, "complete": found.complete}
    facts |= {"by_group": True} if by_group else {}
    stages = [Stage("read", [Unit(partial(_values, found), [name])])]
    inputs = {"file": file_digest(settings.file)}
    read = {"read": Output(arrays={"values": found.values})}
    return Plan(stages, inputs, facts, stand_in=lambda record: ImportedHeads.reduce(record, read))
