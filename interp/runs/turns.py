"""Which turn of a run's conversation each token belongs to."""

from typing import Any

import numpy as np
import pandas as pd

from interp.runs.record import Record


def turns_of(record: Record) -> pd.DataFrame:
    return pd.DataFrame(record.facts.get("turns", []), columns=["turn", "role", "start", "stop"])


def turns_at(record: Record, positions: Any) -> pd.DataFrame:
    """`turn` and `role` of each position. Tokens after the prompt belong to its last turn, the reply."""
    turns = turns_of(record)
    index = np.searchsorted(turns.stop.to_numpy()[:-1], positions, side="right")
    return turns[["turn", "role"]].iloc[index].reset_index(drop=True)


def with_turns(record: Record, table: pd.DataFrame) -> pd.DataFrame:
    """A table that has positions in a conversation gets their turns."""
    if "turns" not in record.facts or "position" not in table or "turn" in table:
        return table
    found = turns_at(record, table.position.to_numpy())
    return table.assign(**{name: found[name].to_numpy() for name in found if name not in table})
