"""An encoder-decoder that glotfit did not train. It generates by its own settings."""

import copy
from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from glotfit.config.commands import ExportOptions, ModelOptions
from glotfit.data.rows.row import UNDETERMINED, Row
from glotfit.models.loading import pretrained
from glotfit.models.loading.hub import stated
from glotfit.models.loading.lengths import own_limit
from glotfit.predictor import Predictor
from glotfit.tasks.pretrained import Pretrained
from glotfit.tasks.seq2seq.frames import Framer
from glotfit.tasks.seq2seq.info import DEFAULT_TEXT_RULES, TextRules
from glotfit.tasks.seq2seq.model import TorchSeq2Seq, decoder_positions, load_model
from glotfit.tasks.seq2seq.predictor import Seq2SeqPredictor, Summarizer
from glotfit.tasks.seq2seq.translator import Translator
from glotfit.tasks.seq2seq.vocabulary import load_tokenizer

# For a model that states no limit. The library's own default, 20 tokens, would cut most outputs short.
DEFAULT_OUTPUT_LENGTH = 256
_TRANSLATING_FAMILIES = ("marian", "m2m_100", "nllb-moe", "fsmt")


class PretrainedSeq2Seq(Pretrained):
    predictor_class: ClassVar[type[Seq2SeqPredictor]]
    # The library's name for the task, in a configuration and on a card.
    library_task: ClassVar[str]
    text_rules: ClassVar[TextRules] = DEFAULT_TEXT_RULES

    def why_unsupported(self, config: Any) -> str | None:
        if not config.is_encoder_decoder:
            return "that needs an encoder-decoder such as T5, BART or Marian"
        if any(name.endswith("Classification") for name in config.architectures or []):
            return "it was trained to classify"
        return None

    def recognizes(self, folder: Path, config: Any) -> bool:
        if stated_tasks := getattr(config, "task_specific_params", None):
            return any(name.startswith(self.library_task) for name in stated_tasks)
        on_card = stated(folder, "pipeline_tag")
        if on_card in (PretrainedTranslator.library_task, PretrainedSummarizer.library_task):
            return on_card == self.library_task
        return self.is_of_family(config)

    @abstractmethod
    def is_of_family(self, config: Any) -> bool:
        """Whether the architecture was made for this task alone."""

    def open(self, folder: Path, options: ModelOptions, plain: bool) -> Seq2SeqPredictor:
        model = load_model(folder, pretrained.load_config(folder))
        tokenizer = load_tokenizer(folder)
        model.generation_config = _generation_config(model)
        # Only a T5 has learned to be told its task in words.
        prefix = None if "t5" in model.config.model_type else ""
        translates = self.predictor_class.translates
        framer = Framer(model.config, tokenizer, translates, prefix, {}, model.generation_config)
        limit = own_limit(folder)
        backend = TorchSeq2Seq(model, tokenizer, plain)
        directions = framer.native_directions()
        return self.predictor_class(backend, tokenizer, framer, directions, limit, limit, self.text_rules)

    def prepare_export(self, predictor: Predictor, options: ExportOptions) -> None:
        """An export's code needs the frame of a language pair."""
        assert isinstance(predictor, Seq2SeqPredictor)
        rows = [
            Row("", source, target_lang=target)
            for source in _codes(options.source_lang)
            for target in _codes(options.target_lang)
        ]
        predictor.directions = [predictor.checked_direction(row) for row in rows]


class PretrainedTranslator(PretrainedSeq2Seq):
    predictor_class = Translator
    library_task = "translation"
    # Such models have learned from single sentences, and copy a number in brackets.
    text_rules = TextRules(placeholders="numbered-markers", split_sentences=True, tolerated=())

    def is_of_family(self, config: Any) -> bool:
        return config.model_type in _TRANSLATING_FAMILIES


class PretrainedSummarizer(PretrainedSeq2Seq):
    predictor_class = Summarizer
    library_task = "summarization"

    def is_of_family(self, config: Any) -> bool:
        return "pegasus" in config.model_type


TRANSLATE_PRETRAINED = PretrainedTranslator()
SUMMARIZE_PRETRAINED = PretrainedSummarizer()


def _codes(flag: str | None) -> list[str]:
    return [code.strip() for code in (flag or UNDETERMINED).split(",")]


def _generation_config(model: Any) -> Any:
    """The model's own, with the beams and the limit spelled out, and with one repeatable output a text."""
    from transformers import GenerationConfig

    settings = copy.deepcopy(model.generation_config.to_diff_dict())
    # What is left out here changes no output, or only a sampled one, and would rule out the fast search.
    idle = ("_from_model_config", "use_cache", "output_attentions", "output_hidden_states")
    for name in (*idle, "do_sample", "temperature", "top_k", "top_p", "num_return_sequences"):
        settings.pop(name, None)
    if settings.get("decoder_start_token_id") is not None:
        settings.pop("bos_token_id", None)

    max_length = settings.pop("max_length", None)  # it counts the decoder's start token
    limit = settings.get("max_new_tokens") or (max_length - 1 if max_length else DEFAULT_OUTPUT_LENGTH)
    if positions := decoder_positions(model):
        limit = min(limit, positions - 1)
    settings["max_new_tokens"] = limit
    settings.setdefault("num_beams", 1)
    return GenerationConfig(**settings)
