"""Words and numbers in any script: the one definition behind accuracy, ROUGE, answer steps and candidates.

A word is a run of letters, combining marks and numbers. In scripts that do not set words apart by spaces,
and in Korean, whose particles join their noun, each letter with its marks is a word. A number is whole with
its sign, decimals and thousands. Case, Unicode's normal form and the script of digits make no difference.
"""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

import regex

_UNSPACED = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]&&[\p{L}\p{Nl}]]"
)
_LETTER = rf"[[\p{{L}}\p{{Nl}}\p{{No}}]--{_UNSPACED}]"
_THOUSANDS = r"[,'’ \u00a0\u202f\u2009]"
_YEAR = r"(?:1[5-9]|20)\d\d(?!\d)"
_TENS = "(?i:twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety)"
_UNITS = "(?i:one|two|three|four|five|six|seven|eight|nine)"
_NUMBER = rf"""
    (?: (?<!\d,) \d{{1,3}} (?:{_THOUSANDS}\d{{3}})+ (?!\d)     # 3,500 and 3 500
      | (?<!\d,) \d{{1,2}} (?:,\d\d)+ ,\d{{3}} (?!\d)          # 1,25,000
      | \d+ )
    (?: (?! /{_YEAR} | (?<=\.\d+) \.{_YEAR} ) [.:/．٫]\d+ )*    # 5.75, 1.2.3, 5:30 and 1/2, but not 2018/2019
    (?: (?<!,\d+) (?! (?<!\b0) ,{_YEAR} ) ,\d+ (?!,?\d) )?     # 5,75, but not 1,2,3 or July 20,1969
"""
_AT_START = rf"(?<![{_LETTER}\p{{M}}\d.)\]%–−-])(?!(?<=\d[ ])–)"
_WORD = regex.compile(
    rf"""
    (?P<word>
        {_TENS} [ -] {_UNITS} \b
      | (?P<owed> (?<= {_AT_START} [-−] \p{{Sc}} ) (?=\d) )?    # -$40
        (?: {_AT_START} (?: [-−–]\.? | \. ) (?=\d) )?
        (?: {_LETTER} [\p{{M}}\u200c\u200d\u00ad]* | {_NUMBER} [十百千万萬亿億십백천만억]* )+
      | [〇零一二三四五六七八九十百千万萬亿億]+
      | (?={_UNSPACED}) \X )
    | (?P<symbol> (?=[\p{{S}}\#%]) \X )
    | (?P<punctuation> [^\s\p{{C}}] )
    """,
    regex.VERBOSE | regex.VERSION1,
)
_GROUPED = regex.compile(rf"-?[1-9]\d{{0,2}}(?:(?:,\d\d)*{_THOUSANDS}\d{{3}})+(?!\d)")
_IS_UNSPACED, _IS_LETTER = (regex.compile(pattern, regex.VERSION1) for pattern in (_UNSPACED, _LETTER))
_UNSAID = regex.compile(r"[\u200c\u200d\u00ad\ufe0f\u0640\u064b-\u0652\u0670\u05b0-\u05c7]|(?<=i)\u0307")
"""What a word has in one spelling and not in another: joiners, Arabic's and Hebrew's vowels, the dot of İ."""
_SOUND = regex.compile(rf"[{_UNSPACED}--\p{{Han}}]", regex.VERSION1)
_INSIDE_KOREAN = regex.compile(r"(?<=\p{Hangul})\p{Hangul}")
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
    if word.isascii() and word.isalpha():
        return word.lower()
    word = regex.sub(r"(?<=\d)(?=[⁰¹²³⁴-⁹])", "^", word)  # or 10² would become 102
    key = _UNSAID.sub("", unicodedata.normalize("NFKC", word).casefold())
    key = regex.sub(rf"^({_TENS}) ", r"\1-", key)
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
    found = (match for match in _WORD.finditer(text) if match.lastgroup in counted)
    return tuple(
        Word(("" if match["owed"] is None else "-") + _key(match[0]), *match.span()) for match in found
    )


def words(text: str, like: str = "a") -> tuple[Word, ...]:
    """The words of `text`, to be compared with the answer `like`.

    Symbols count only if that answer has one, as "C++" and "$40" do, and punctuation if it has nothing else.
    """
    return _words(text, _counted(like))


def keys(text: str, like: str = "a") -> list[str]:
    return [word.key for word in words(text, like)]


def overlap_keys(text: str, like: str) -> list[str]:
    """Like `keys`, for scores that count what two texts share in any order, as ROUGE does.

    Any two texts in Thai, kana or Korean share most letters, so there each pair of neighbours counts. A letter
    counts alone if it stands alone in `text` or in `like`.
    """
    alone = {run[0] for run in _runs(like, like) if len(run) == 1}
    found = []
    for run in _runs(text, like):
        for key, following in zip_longest(run, run[1:]):
            found += [key] if len(run) == 1 or key in alone else []
            found += [key + following] if following else []
    return found


def _runs(text: str, like: str) -> list[list[str]]:
    """The keys, where neighbouring letters that stand for sounds are one run, and each other word is its own."""
    runs: list[list[str]] = []
    joins_at = -1
    for word in words(text, like):
        is_sound = _SOUND.match(word.key)
        if is_sound and word.start == joins_at:
            runs[-1].append(word.key)
        else:
            runs.append([word.key])
        joins_at = word.stop if is_sound else -1
    return runs


@lru_cache(maxsize=1024)
def spellings(phrase: str) -> set[tuple[str, ...]]:
    """The phrase's keys, also with and without a space between a number and its unit."""
    respaced = (regex.sub(r"(?<=\d)\s?(?=\p{L})", gap, phrase) for gap in ("", " "))
    return {tuple(keys(text, phrase)) for text in (phrase, *respaced)} - {()}


def mention(phrase: str, text: str) -> Span | None:
    """Where `text` first has `phrase` as whole words. In Korean only a word's end is open, for its particles."""
    found = words(text, phrase)
    have = tuple(word.key for word in found)
    for i, word in enumerate(found):
        for wanted in spellings(phrase):
            if have[i : i + len(wanted)] == wanted and not _INSIDE_KOREAN.match(text, word.start):
                return word.start, found[i + len(wanted) - 1].stop
    return None


def is_closed(text: str, stop: int) -> bool:
    """Whether the word that ends at `stop` stays as it is, however `text` goes on."""
    if text[stop - 1].isdigit():  # "3," and "3 5" can still become 3,500
        return any(map(str.isalpha, text[stop:]))
    if regex.search(rf"{_TENS}\Z", text[:stop]):
        return len(text) > stop + len("-seven")
    return stop < len(text)


def first_mention(phrases: Iterable[str], text: str) -> tuple[str, Span] | None:
    """The phrase that `text` has first. Of several at one place, the longest."""
    found = [(phrase, span) for phrase in phrases if (span := mention(phrase, text))]
    return min(found, key=lambda pair: (pair[1][0], -pair[1][1]), default=None)


def first_word(text: str) -> Span | None:
    """Where no spaces mark a word's end, the letters up to the first break."""
    found = words(text)
    if regex.match(r"\s*1[.)]\s+\p{L}", text):  # the reply is a list
        found = found[1:]
    if not found:
        return None
    _, start, stop = found[0]
    for word in found[1:] if _IS_UNSPACED.match(text[start]) else ():
        if word.start > stop or not _IS_UNSPACED.match(text[word.start]):
            break
        stop = word.stop
    return start, stop
