from itertools import count

import datasets
import pandas as pd
import pytest

from interp.errors import InterpError
from interp.inputs import iter_texts, long_texts

TEXTS = ["One text.", "Another."]


def test_every_source_gives_the_same_texts(tmp_path):
    frame = pd.DataFrame({"text": [TEXTS[0], " ", None, TEXTS[1]]})
    data = datasets.Dataset.from_pandas(frame)
    data.save_to_disk(tmp_path / "saved")
    datasets.DatasetDict(test=data.rename_column("text", "body")).save_to_disk(tmp_path / "splits")
    (tmp_path / "folder").mkdir()
    for i, text in enumerate(TEXTS):
        (tmp_path / f"folder/{i}.txt").write_text(text)
    on_disk = [tmp_path / "folder", f"hf:{tmp_path}/saved", f"hf:{tmp_path}/splits::test:body"]
    for source in (TEXTS, iter(TEXTS), frame, frame.text, data, *on_disk):
        assert list(iter_texts(source)) == TEXTS


def test_the_hub_is_streamed(monkeypatch):
    monkeypatch.setattr("interp.inputs.datasets._commit", lambda name: "")

    def load_dataset(name, config, split, streaming, revision):
        if name != "org/books":
            raise FileNotFoundError("no such data set")
        assert (config, split, streaming) == ("en", "test", True)
        return ({"text": f"text {i}"} for i in count())

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert long_texts("hf:org/books:en:test", 10, count=2) == ["text 0\n\ntext 1", "text 2\n\ntext 3"]
    with pytest.raises(InterpError, match="no column 'body', only text"):
        iter_texts("hf:org/books:en:test:body")
    with pytest.raises(InterpError, match="no such data set"):
        iter_texts("hf:org/other")


def test_a_short_corpus_gives_one_text():
    assert long_texts(TEXTS, 1000, count=3) == ["\n\n".join(TEXTS)]


@pytest.mark.parametrize("source", [[], [" "], [1], 3, [{"body": "a"}]])
def test_what_is_no_corpus_is_refused(source):
    with pytest.raises(InterpError):
        iter_texts(source)
