import pandas as pd
import plotly.express as px

from interp import extend


class SurpriseSettings(extend.TemplateSettings):
    texts: extend.Several[str]
    """The texts to score, separated by commas."""


def score(model, prompts):
    rows = []
    for number, ids in prompts:
        logprobs = model.logits(ids).log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        rows.append({"text": number, "tokens": len(ids), "nats": -logprobs.mean().item()})
    return extend.Output({"summary": pd.DataFrame(rows)})


def plan(model, settings):
    prompts = [settings.framed(model, text) for text in settings.texts]
    units = [extend.Unit(score, [(number, p.ids)], len(p.ids)) for number, p in enumerate(prompts)]
    return extend.Plan([extend.Stage("score", units)], framing=prompts[0].framing)


class Surprise(extend.Result):
    kind, title, main_stages = "surprise", "Surprise", ("score",)

    @classmethod
    def reduce(cls, record, outputs):
        return outputs["score"]

    def figures(self):
        return {"texts": lambda: px.bar(self.table, x="text", y="nats", title="Nats a token")}


SURPRISE = extend.Instrument(
    kind=Surprise.kind,
    name="measure_surprise",
    summary="Score how much each text surprises the model",
    parts=extend.Parts(SurpriseSettings, plan, Surprise),
    arguments=("texts",),
    form=extend.Form(example={"texts": ["The tide is high", "Tide high the is"], "chat": False}),
)
