"""Words and numbers in any script: the one definition behind accuracy, ROUGE, answer steps and candidates.

A word is a run of letters, combining marks and numbers. In scripts that do not set words apart by spaces,
and in Korean, whose particles join their noun, each letter with its marks is a word. A number is whole with
its sign, decimals and thousands. Case, Unicode's normal form and the script of digits make no difference.
"""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import regex

_UNSPACED = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]&&[\p{L}\p{Nl}]]"
)
_LETTER = rf"[[\p{{L}}\p{{Nl}}\p{{No}}]--{_UNSPACED}]"
_THOUSANDS = r"[,'’ \u00a0\u202f\u2009]"
_NUMBER = rf"""
    (?: (?<!\d,) \d{{1,3}} (?:{_THOUSANDS}\d{{3}})+ (?!\d)     # 3,500 and 3 500
      | (?<!\d,) \d{{1,2}} (?:,\d\d)+ ,\d{{3}} (?!\d)          # 1,25,000
      | \d+ )
    (?: [.:/．٫]\d+ )*                                         # 5.75, 1.2.3, 5:30 and 1/2
    (?: (?<!,\d+) ,\d+ (?!,?\d) )?                             # 5,75, but not the list 1,2,3
"""
_AT_START = rf"(?<![{_LETTER}\p{{M}}\d.)\]%–−-])"
_WORD = regex.compile(
    rf"""
    (?P<word>
        (?: {_AT_START} (?: [-−–]\.? | \. ) (?=\d) )?
        (?: {_LETTER} [\p{{M}}\u200c\u200d\u00ad]* | {_NUMBER} [万萬亿億]* )+
      | [〇零一二三四五六七八九十百千万萬亿億]+
      | (?={_UNSPACED}) \X )
    | (?P<symbol> (?=[\p{{S}}\#%]) \X )
    | (?P<punctuation> [^\s\p{{C}}] )
    """,
    regex.VERBOSE | regex.VERSION1,
)
_GROUPED = regex.compile(rf"-?[1-9]\d{{0,2}}(?:(?:,\d\d)*{_THOUSANDS}\d{{3}})+(?!\d)")
_IS_UNSPACED, _IS_LETTER = (regex.compile(pattern, regex.VERSION1) for pattern in (_UNSPACED, _LETTER))
Span = tuple[int, int]


class Word(NamedTuple):
    key: str
    """Equal for two spellings of one word or number."""
    start: int
    stop: int


def is_spaced_letter(character: str) -> bool:
    """Whether it is a letter of a script that sets words apart by spaces."""
    return bool(_IS_LETTER.match(character))


def _key(word: str) -> str:
    key = regex.sub(r"[\u200c\u200d\u00ad\ufe0f]", "", unicodedata.normalize("NFKC", word).casefold())
    if key.isalpha():
        return key
    key = regex.sub(r"\d", lambda digit: str(unicodedata.digit(digit[0], 0)), key)
    key = regex.sub(r"^[−–](?=.)", "-", key.replace("٫", "."))
    if grouped := _GROUPED.match(key):
        key = regex.sub(_THOUSANDS, "", grouped[0]) + key[grouped.end() :]
    key = regex.sub(r"^(-?)\.(?=\d)", r"\g<1>0.", key)
    key = regex.sub(r"^(-?\d+),(?=\d+$)", r"\1.", key)
    return regex.sub(r"^(-?\d+)\.00?$", r"\1", key)  # 5.000 may be five thousand


@lru_cache(maxsize=1024)
def _counted(answer: str) -> frozenset[str | None]:
    own = {match.lastgroup for match in _WORD.finditer(answer)}
    return frozenset({"word", *(own if own == {"punctuation"} else own - {"punctuation"})})


@lru_cache(maxsize=1024)  # one reply is searched for many candidates, and one candidate in many replies
def _words(text: str, counted: frozenset[str | None]) -> tuple[Word, ...]:
    return tuple(Word(_key(m[0]), *m.span()) for m in _WORD.finditer(text) if m.lastgroup in counted)


def words(text: str, like: str = "a") -> tuple[Word, ...]:
    """The words of `text`, to be compared with the answer `like`.

    Symbols count only if that answer has one, as "C++" and "$40" do, and punctuation if it has nothing else.
    """
    return _words(text, _counted(like))


def keys(text: str, like: str = "a") -> list[str]:
    return [word.key for word in words(text, like)]


def mention(phrase: str, text: str) -> Span | None:
    """Where `text` first has `phrase` as whole words."""
    wanted, found = keys(phrase, phrase), words(text, phrase)
    have = [word.key for word in found]
    for i in range(len(have) - len(wanted) + 1) if wanted else ():
        if have[i : i + len(wanted)] == wanted:
            return found[i].start, found[i + len(wanted) - 1].stop
    return None


def first_mention(phrases: Iterable[str], text: str) -> tuple[str, Span] | None:
    """The phrase that `text` has first. Of several at one place, the longest."""
    found = [(phrase, span) for phrase in phrases if (span := mention(phrase, text))]
    return min(found, key=lambda pair: (pair[1][0], -pair[1][1]), default=None)


def first_word(text: str) -> Span | None:
    """Where no spaces mark a word's end, the letters up to the first break."""
    found = words(text)
    if not found:
        return None
    _, start, stop = found[0]
    for word in found[1:] if _IS_UNSPACED.match(text[start]) else ():
        if word.start > stop or not _IS_UNSPACED.match(text[word.start]):
            break
        stop = word.stop
    return start, stop
