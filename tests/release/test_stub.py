"""The instruments' functions are made from their declarations, and editors must still know them."""

import inspect
import pickle

import pytest

import interp
from interp.workbench.instruments import BUILT_IN
from tests import tiny
from tests.release import stub


def test_the_stub_is_that_of_the_declarations():
    assert stub.STUB.read_text(encoding="utf-8") == stub.current(), "Run `python -m tests.release.stub`."


@pytest.mark.parametrize("tool", BUILT_IN, ids=lambda tool: tool.kind)
def test_a_declaration_names_what_exists(tool):
    function, fields = getattr(interp, tool.name), tool.settings.model_fields
    assert tool.result.kind == tool.kind and callable(tool.parts.get("plan"))
    assert {*tool.arguments, *tool.reads, *tool.form.main, *tool.form.example} <= fields.keys()
    assert inspect.isfunction(function) and pickle.loads(pickle.dumps(function)) is function
    assert all(f"    {name}: " in function.__doc__ for name in fields if name not in tool.omits)


def test_wrong_calls_fail_as_those_of_any_function():
    model = tiny.model()
    with pytest.raises(TypeError, match=r"sweep_ablation\(\) missing a required argument: 'heads'"):
        interp.sweep_ablation(model)
    with pytest.raises(interp.InterpError, match="'prompt' is required"):
        interp.attribute(model)
    with pytest.raises(TypeError, match="too many positional"):
        interp.attribute(model, "The tide", " is")
    with pytest.raises(interp.InterpError, match="'target'"):
        interp.attribute(model=model, prompt="The tide", targte=" is")
