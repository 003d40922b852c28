"""An embedder's prompts, and its records in glotfit.json and export.json."""

from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel

from glotfit.config.models import LongTexts
from glotfit.runs.records import MODEL_FORMAT, ModelInfo
from glotfit.tasks.embed.spec import EMBED

_DOCUMENT_PROMPTS = ("document", "passage", "corpus")


@dataclass(kw_only=True)
class Prompting:
    """What a sentence encoder does to a text before it is tokenized."""

    lower_case: bool = False
    prompts: dict[str, str] = field(default_factory=dict)  # by name; an empty one adds nothing to a text
    default_prompt: str | None = None  # the name of the one that sentence-transformers' `encode` uses

    def cased(self, text: str) -> str:
        return text.lower() if self.lower_case else text

    @property
    def training_prompts(self) -> tuple[str, str]:
        """What goes before each source and before each target, in training and scoring."""
        query = self.prompts.get("query", "")
        # sentence-transformers adds an empty "query" and "document" to every model, even beside a "passage".
        document = next((self.prompts[name] for name in _DOCUMENT_PROMPTS if self.prompts.get(name)), "")
        if query:
            return query, document
        default = self.prompts[self.default_prompt] if self.default_prompt else ""
        return default, document or default

    @property
    def predict_prompt_name(self) -> str | None:
        """The prompt of `predict` where none is named: the model's default, or else the sources'."""
        if self.default_prompt is None and self.prompts.get("query"):
            return "query"
        return self.default_prompt

    def set_prompts(self, source: str | None, target: str | None) -> None:
        """Settle the prompts for training. None keeps the model's own."""
        came_with_query = bool(self.prompts.get("query"))
        if source is not None:
            self.prompts["query"] = source
        if target is not None:
            self.prompts["document"] = target
        if target == "":
            self.prompts |= {name: "" for name in _DOCUMENT_PROMPTS if name in self.prompts}
        if "" in (source, target) and self.default_prompt != "query":
            self.default_prompt = None  # it would stand in for the prompt that was turned off

        if not self.prompts.get("query"):
            return
        documents_are_bare = not self.training_prompts[1]
        if documents_are_bare:
            self.prompts["document"] = ""  # so that they have a name to be embedded by
        # Such a model's users embed their documents with a plain `encode`, which must go on adding nothing.
        if came_with_query and documents_are_bare:
            return
        self.default_prompt = self.default_prompt or "query"


class StaticRecipe(BaseModel):
    """What a transformer keeps in the files of sentence-transformers."""

    prompts: dict[str, str]
    default_prompt: str | None  # its name
    lower_case: bool
    normalizes: bool

    def prompting(self) -> Prompting:
        return Prompting(lower_case=self.lower_case, prompts=self.prompts, default_prompt=self.default_prompt)


class EmbedderInfo(ModelInfo):
    """The keys in glotfit.json."""

    max_length: int
    temperature: float  # of the loss, which evaluation reports too
    long_texts: LongTexts = "cut"  # how training read them
    dimensions: tuple[int, ...] = ()  # the Matryoshka widths that it was trained for
    static: StaticRecipe | None = None  # of a static student

    @classmethod
    def new(cls, **keys: Any) -> Self:
        """For a model that has not been saved."""
        return cls(format_version=MODEL_FORMAT, task=EMBED.name, **keys)


class OnnxEmbedderInfo(EmbedderInfo):
    """The further keys in export.json."""

    prompts: dict[str, str]
    lower_case: bool
    default_prompt: str  # the text, and not its name
    prompt_tokens: dict[str, int] | None = None  # for each prompt's text, if the pooling leaves it out

    def prompting(self) -> Prompting:
        default_name = next(
            (name for name, text in self.prompts.items() if text == self.default_prompt), None
        )
        return Prompting(lower_case=self.lower_case, prompts=self.prompts, default_prompt=default_name)
