"""Columns whose values sort rows into classes or groups."""

from collections.abc import Iterable


def case_notes(values: Iterable[str], what: str) -> list[str]:
    """A note if some differ only in case. That is often a slip, but A and a can be two classes."""
    spellings: dict[str, list[str]] = {}
    for value in dict.fromkeys(values):
        spellings.setdefault(value.casefold(), []).append(value)
    twins = [found for found in spellings.values() if len(found) > 1]
    if not twins:
        return []
    first, second = twins[0][:2]
    others = f", as do {len(twins) - 1} more sets" if len(twins) > 1 else ""
    return [
        f"The {what} {first!r:.40} and {second!r:.40} differ only in case{others}. They count as different "
        f"{what}; if they are one, spell them alike."
    ]
