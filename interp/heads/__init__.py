"""Which heads write the answer, from which tokens, and what breaks without them."""

from interp.analysis.instrument import Page

ON_A_PROMPT = Page(
    "Heads",
    "Heads on a prompt",
    "Which heads write the answer, from which words, and what happens without them?",
    takes="half a minute",
)
