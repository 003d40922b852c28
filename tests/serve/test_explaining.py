"""`serve --explain`."""

import pytest
import torch

import glotfit
from glotfit.errors import SettingsError
from glotfit.progress import on_pause
from glotfit.server.model import Question
from tests.serving import server_thread
from tests.support import roughly

pytestmark = pytest.mark.xdist_group("serve")
TEXTS = ["red cat runs", "", "dog green " * 30]


def test_the_flag_adds_the_keys_and_a_request_may_do_without(trained):
    run = trained("classifier")
    expected = glotfit.load(run, precision="fp32")(TEXTS, explain=True)
    with server_thread(run, explain=True, engine="auto") as server:
        assert server.post("/v1/predict", texts=TEXTS)["results"] == roughly(expected)
        assert "words" not in server.post("/v1/predict", texts=TEXTS, explain=False)["results"][0]
        assert server.post("/predict", inputs="red cat")[0].keys() == {"label", "score"}
        schemas = server.client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Result"]["properties"].keys() == {"words", "similar"}
    assert schemas["Word"]["required"] == list(expected[0]["words"][0])
    assert schemas["SimilarRow"]["required"] == list(expected[0]["similar"][0])


def test_no_request_gets_training_rows_from_a_server_without_the_flag(trained):
    with server_thread(trained("classifier")) as server:
        assert "similar" not in server.post("/v1/predict", texts=TEXTS)["results"][0]
        assert "started with --explain" in server.post("/v1/predict", 422, texts=TEXTS, explain=True)["error"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [("tagger", {}, "is for classifiers"), ("classifier", {"engine": "onnx"}, "Leave out --engine")],
)
def test_a_server_that_could_not_explain_does_not_start(trained, name, options, message):
    with pytest.raises(SettingsError, match=message), server_thread(trained(name), explain=True, **options):
        pass


class Unwanted(BaseException):
    pass


@pytest.mark.parametrize("plain", [False, True])
def test_other_requests_run_in_every_pause_and_any_pause_can_end_the_work(trained, plain):
    with server_thread(trained("classifier"), explain=True, plain=plain) as server:
        model = server.service.model
        own, other = (server.service.rows([text]) for text in ("red cat runs", "dog green"))
        questions = [Question(), Question(explain=True)]
        expected = model.answer(questions[1], own)
        others = [model.answer(question, other) for question in questions]
        in_backward = []

        def give_way():
            in_backward.append(torch._C._current_graph_task_id() >= 0)
            with on_pause(lambda: None):
                assert [model.answer(question, other) for question in questions] == others

        with on_pause(give_way):
            assert model.answer(questions[1], own, is_short=False) == expected
        assert any(in_backward)

        for last in (in_backward.index(True) - 1, in_backward.index(True)):
            pauses = iter(range(last))

            def end(pauses=pauses):
                if next(pauses, None) is None:
                    raise Unwanted

            with pytest.raises(Unwanted), on_pause(end):
                model.answer(questions[1], own, is_short=False)
            assert model.answer(questions[1], own) == expected
