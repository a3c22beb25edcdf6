"""The app's pages and their forms, as the instruments declare them."""

from dataclasses import dataclass, replace
from importlib.resources import files

from interp.analysis.instrument import Form, Instrument, Page
from interp.workbench.instruments import INSTRUMENTS


@dataclass(frozen=True, kw_only=True)
class Topic(Page):
    forms: dict[str, Form]
    """By the kind of run that they make. The first gives the page its address."""

    @property
    def kind(self) -> str:
        return next(iter(self.forms))


def _form(tool: Instrument) -> Form:
    form = tool.form
    bundled = {name: str(files("interp.probes") / file) for name, file in form.example_files.items()}
    fields = tool.settings.model_fields
    main = form.main or [name for name, field in fields.items() if field.is_required() or name == "prompt"]
    return replace(form, main=tuple(main), example={**form.example, **bundled})


def _topics() -> list[Topic]:
    pages: dict[Page, dict[str, Form]] = {}
    for kind, tool in INSTRUMENTS.items():
        page = tool.page or Page("More", tool.result.title, f"{tool.summary}.")
        pages.setdefault(page, {})[kind] = FORMS[kind]
    return [Topic(**vars(page), forms=forms) for page, forms in pages.items()]


FORMS = {kind: _form(tool) for kind, tool in INSTRUMENTS.items()}
TOPICS = {topic.kind: topic for topic in _topics()}
"""By their addresses."""


def topic_of(kind: str) -> Topic:
    return next(topic for topic in TOPICS.values() if kind in topic.forms)
