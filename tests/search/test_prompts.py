"""Which of a sentence encoder's prompts go before sources and targets, and which one stays the default."""

import pytest

from glotfit.tasks.embed.sentence import Recipe, read_recipe, write_recipe

KEEP = (None, None)


@pytest.mark.parametrize(
    ("prompts", "default", "given", "in_training", "default_after"),
    [
        ({}, None, KEEP, ("", ""), None),
        ({"query": "", "document": ""}, None, KEEP, ("", ""), None),
        ({"query": "", "document": "", "sts": "s"}, "sts", KEEP, ("s", "s"), "sts"),
        ({"query": "q", "document": ""}, None, KEEP, ("q", ""), None),
        ({"query": "q"}, None, KEEP, ("q", ""), None),
        ({"query": "q", "document": ""}, "document", KEEP, ("q", ""), "document"),
        ({"query": "q", "document": "", "passage": "p"}, None, KEEP, ("q", "p"), "query"),
        ({}, None, ("q", None), ("q", ""), "query"),
        ({"query": "q", "passage": "p"}, None, (None, ""), ("q", ""), None),
        ({"sts": "s"}, "sts", ("", ""), ("", ""), None),
    ],
)
def test_prompts_survive_saving(tmp_path, prompts, default, given, in_training, default_after):
    recipe = Recipe(prompts=dict(prompts), default_prompt=default)
    recipe.set_prompts(*given)
    write_recipe(recipe, tmp_path, 8, 16)
    saved = read_recipe(tmp_path)
    assert saved.prompts.keys() >= prompts.keys()
    assert saved.training_prompts == in_training
    assert saved.default_prompt == default_after
    assert set(in_training) <= set(saved.prompts.values()) or in_training == ("", "")  # each has a name


def test_predict_uses_the_sources_prompt_where_the_model_has_no_default():
    assert Recipe(prompts={"query": "q", "document": ""}).predict_prompt_name == "query"
    assert Recipe(prompts={"query": "", "document": ""}).predict_prompt_name is None
    assert Recipe(prompts={"query": "q", "sts": "s"}, default_prompt="sts").predict_prompt_name == "sts"
