"""The card in a model folder."""


def model_card(task: str, snippet: str) -> str:
    return (
        f"# A glotfit model for `{task}`\n\n"
        "It loads without glotfit. Set `folder` to this folder's path and `texts` to a list of strings:\n\n"
        f"```python\n{snippet}```\n"
    )
