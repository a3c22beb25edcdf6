"""Whether a space belongs between two texts."""

import regex

_JOINS_WHAT_FOLLOWS = regex.compile(
    r"""
    (?: [\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\u3000-\u303f\u30fc\uff00-\uffef]   # Korean has spaces
      | [\p{Ps}\p{Pi}]                  # an opening bracket or quote
      | (?<=[\s:=,\p{Ps}]) '
      | (?<!\d) \p{Sc}                  # the sign of a currency, before its amount
      | (?<=\S[ ]) (?: \# | @ | \*\* )  # a number sign, a handle, or the start of bold text
      | <[^</>\s]+>                     # an opening tag
    ) \Z
    """,
    regex.VERBOSE,
)
_MINUS = regex.compile(r"[^\d\s] [-−]\Z")
_LOOKED_AT = 64


def spaced(before: str, text: str) -> str:
    """`text` as it would be written after `before`: with a space first, unless none belongs there."""
    if not before or not text or before[-1].isspace() or text[0].isspace():
        return text
    ending, last_line = before[-_LOOKED_AT:], before[before.rfind("\n") + 1 :]
    opens_quote = before[-1] in '"`' and last_line.count(before[-1]) % 2 == 1
    is_negative = text[0].isdigit() and _MINUS.search(ending)
    return text if opens_quote or is_negative or _JOINS_WHAT_FOLLOWS.search(ending) else " " + text
