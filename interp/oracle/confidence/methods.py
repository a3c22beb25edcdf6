"""The confidence methods. Each gives one or more verdicts on a query."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from interp.model import Sampling
from interp.oracle.confidence.answers import Extraction, stated_confidence, vote
from interp.oracle.confidence.replies import Query, Steps, together
from interp.oracle.confidence.sampling import answer_mass, chain
from interp.oracle.settings import QuerySettings
from interp.runs.settings import derive_seed

NUMERIC = "How confident are you in that answer, from 0 to 100? Reply with only the number."
STRICTER = "Reply with one whole number from 0 to 100 and nothing else: how confident are you in that answer?"
VERBAL = "How confident are you in that answer? Reply with one of: very low, low, medium, high, very high."
LEVELS = {"very low": 0.1, "low": 0.3, "medium": 0.5, "high": 0.7, "very high": 0.9}
STRENGTHS = (0.5, 0.75, 1.0, 1.25, 1.5)
CHAINS = 10


@dataclass(frozen=True)
class Verdict:
    method: str
    answer: str
    confidence: float
    shares: dict[str, float] = field(default_factory=dict)
    """The distribution over answers, where the method has one."""
    reply: str | None = None
    unassigned: float = np.nan

    @classmethod
    def mode_of(cls, method: str, shares: dict[str, float]) -> "Verdict":
        return cls(method, *next(iter(shares.items()), ("", 0.0)), shares)


@dataclass(frozen=True)
class Case:
    """A query with all else that a method needs. `seed` derives from the item."""

    query: Query
    extract: Extraction
    settings: QuerySettings
    seed: int

    def sampling(self, temperature: float) -> Sampling:
        return Sampling(temperature, self.settings.top_k, self.settings.top_p)

    def rng(self, *what: Any) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self.seed, *what))

    def votes(self, method: str, replies: Sequence[list[int]]) -> list[Verdict]:
        return [Verdict.mode_of(method, vote(self.extract(self.query.text(reply)) for reply in replies))]

    def sums(self, start: int, texts: Sequence[str], end: Sequence[int] = ()) -> Steps[np.ndarray]:
        """Each text's summed log-probability as the start of a reply."""
        ids = ([*self.query.tokenizer.continuation("\n", text), *end] for text in texts)
        return np.array(
            [each.sum() for each in (yield from together(self.query.score(start, reply) for reply in ids))]
        )


def logprob(case: Case) -> Steps[list[Verdict]]:
    """The product over the tokens that overlap the answer; or without the offset, over as many first tokens
    as it has.
    """
    query, start = case.query, case.query.prompt()
    reply = yield from query.greedy(start)
    logprobs, text = (yield from query.score(start, reply)), query.text(reply)
    answer, offset, plain = case.extract(text), logprobs[0], logprobs[0]
    if span := case.extract.span(text):
        # A token that ends inside a character overlaps that character, and so does the one that completes it.
        texts = [query.text(reply[:i]) for i in range(len(reply) + 1)]
        starts = np.array([len(before.rstrip("\ufffd")) for before in texts[:-1]])
        offset = logprobs[(np.array(list(map(len, texts[1:]))) > span[0]) & (starts < span[1])].sum()
        plain = logprobs[
            : min(len(query.tokenizer.continuation("\n", space + answer)) for space in ("", " "))
        ].sum()
    return [
        Verdict(name, answer, float(np.exp(value)), reply=text)
        for name, value in (("logprob", offset), ("logprob no-offset", plain))
    ]


def bootstrap(temperature: float, case: Case) -> Steps[list[Verdict]]:
    start, sampling = case.query.prompt(), case.sampling(temperature)
    draws = (
        case.query.sample(
            start, sampling, case.rng("bootstrap", temperature, i), settled=case.extract.is_settled
        )
        for i in range(case.settings.samples)
    )
    return case.votes(f"bootstrap T={temperature:g}", (yield from together(draws)))


def mass(temperature: float, case: Case) -> Steps[list[Verdict]]:
    shares, left = yield from answer_mass(
        case.query, case.query.prompt(), case.sampling(temperature), case.extract, case.settings.budget
    )
    return [replace(Verdict.mode_of(f"mass T={temperature:g}", shares), unassigned=left)]


def direct(case: Case) -> Steps[list[Verdict]]:
    """A stated number; after two replies without one, the mean of 0 to 100 under the oracle's own probabilities."""
    query = case.query
    text = query.text((yield from query.greedy(query.prompt())))
    for request in (NUMERIC, STRICTER):
        said = query.text((yield from query.greedy(query.prompt(later=[text, request]), limit=10)))
        if (confidence := stated_confidence(said)) is not None:
            return [Verdict("direct", case.extract(text), confidence, reply=said)]
    sums = yield from case.sums(
        query.prompt(later=[text, NUMERIC]), [str(n) for n in range(101)], [query.tokenizer.turn_end]
    )
    return [Verdict("direct", case.extract(text), float(softmax(sums) @ np.arange(101) / 100), reply=said)]


def verbal(case: Case) -> Steps[list[Verdict]]:
    query = case.query
    text = query.text((yield from query.greedy(query.prompt())))
    p = softmax((yield from case.sums(query.prompt(later=[text, VERBAL]), list(LEVELS))))
    readouts = {
        "verbal": p @ list(LEVELS.values()),
        "verbal very-high": p[-1],
        "verbal high-or-above": p[-2:].sum(),
    }
    return [Verdict(name, case.extract(text), min(1.0, float(value))) for name, value in readouts.items()]


def mcmc_acceptance(temperature: float, case: Case) -> Steps[list[Verdict]]:
    reply, rate = yield from chain(
        case.query, case.query.prompt(), case.sampling(temperature), case.rng("mcmc", temperature, 0)
    )
    return [Verdict(f"mcmc-acceptance T={temperature:g}", case.extract(case.query.text(reply)), rate)]


def mcmc_agreement(temperature: float, case: Case) -> Steps[list[Verdict]]:
    start, sampling = case.query.prompt(), case.sampling(temperature)
    ends = yield from together(
        chain(case.query, start, sampling, case.rng("mcmc", temperature, i)) for i in range(CHAINS)
    )
    return case.votes(f"mcmc-agreement T={temperature:g}", [reply for reply, _ in ends])


def steering(case: Case) -> Steps[list[Verdict]]:
    replies = (
        case.query.greedy(case.query.prompt(strength), settled=case.extract.is_settled)
        for strength in STRENGTHS
    )
    return case.votes("steering", (yield from together(replies)))


def forced_choice(case: Case) -> Steps[list[Verdict]]:
    """A softmax over the candidates, each scored by the better of its spellings with and without a leading space."""
    if not (words := case.extract.candidates):
        return []
    sums = yield from case.sums(case.query.prompt(), [space + word for word in words for space in ("", " ")])
    p = softmax(sums.reshape(-1, 2).max(1))
    return [Verdict.mode_of("forced-choice", {words[i]: float(p[i]) for i in np.argsort(-p, kind="stable")})]


def triage(case: Case) -> Steps[list[Verdict]]:
    """The log-probability score where it is high, and a costly method only where it is not."""
    settings, (cheap, _) = case.settings, (yield from logprob(case))
    # Calibrators are matched by name, so it holds the costly method's temperature.
    first = {
        "bootstrap": settings.temperature,
        "mass": settings.temperature,
        "mcmc-agreement": settings.mcmc_temperature,
    }
    heat = f" T={first[settings.triage_method][0]:g}" if settings.triage_method in first else ""
    name = f"triage to {settings.triage_method}{heat} below {settings.triage_below:g}"
    if cheap.confidence >= settings.triage_below:
        return (
            [replace(cheap, method=name)]
            if case.extract.candidates or settings.triage_method != "forced-choice"
            else []
        )
    return [
        replace(verdict, method=name)
        for verdict in (yield from next(chosen([settings.triage_method], settings))(case))
    ]


def chosen(names: Sequence[str], settings: QuerySettings) -> Iterator[Callable[[Case], Steps[list[Verdict]]]]:
    plain = {
        "logprob": logprob,
        "direct": direct,
        "verbal": verbal,
        "steering": steering,
        "forced-choice": forced_choice,
        "triage": triage,
    }
    heated = {
        "bootstrap": bootstrap,
        "mass": mass,
        "mcmc-acceptance": mcmc_acceptance,
        "mcmc-agreement": mcmc_agreement,
    }
    for name in dict.fromkeys(names):
        if name in plain:
            yield plain[name]
        else:
            temperatures = settings.mcmc_temperature if name.startswith("mcmc") else settings.temperature
            yield from (partial(heated[name], temperature) for temperature in dict.fromkeys(temperatures))


def judge(
    query: Callable[[], Query], extractions: Sequence[Extraction], settings: QuerySettings, seed: int
) -> Steps[list[dict[str, Any]]]:
    """A row for each verdict of the chosen methods. `tokens` is what a method would cost alone, the prompt included."""
    cases = [
        (method, Case(query(), extract, settings, seed))
        for extract in extractions
        for method in chosen(settings.methods, settings)
    ]
    found = yield from together(method(case) for method, case in cases)
    return [
        {"vocabulary": case.extract.vocabulary, **vars(verdict), "tokens": case.query.cost}
        for (_, case), verdicts in zip(cases, found, strict=True)
        for verdict in verdicts
    ]
