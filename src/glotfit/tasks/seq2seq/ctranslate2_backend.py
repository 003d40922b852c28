"""An encoder-decoder on CTranslate2, which runs an export without torch."""

from functools import partial
from pathlib import Path
from typing import Any

from glotfit.errors import SettingsError, missing_extra, unreadable_export
from glotfit.models.backends import Executor
from glotfit.runs.records import ModelInfo
from glotfit.storage import disk
from glotfit.tasks.seq2seq.frames import Frame, StoredFrames
from glotfit.tasks.seq2seq.info import Seq2SeqInfo
from glotfit.tasks.seq2seq.predictor import Search, Seq2SeqBackend, Seq2SeqPredictor, Summarizer
from glotfit.tasks.seq2seq.translator import Translator


class CTranslate2Info(Seq2SeqInfo):
    """The further key in export.json."""

    generation: dict[str, Any]  # keywords of `translate_batch`


class CTranslate2Backend(Seq2SeqBackend):
    """The library takes and gives tokens by name, so ids are turned into its pieces and back."""

    engine = "ctranslate2"

    def __init__(self, folder: Path, generation: dict[str, Any], threads: int) -> None:
        missing_extra("ctranslate2", "A CTranslate2 export")
        import ctranslate2

        self._arguments = folder, generation, threads
        self._generation = generation
        with unreadable_export(folder):
            self._translator = ctranslate2.Translator(str(folder), intra_threads=threads)
        self._pieces: list[str] = disk.read_json(folder / "shared_vocabulary.json")
        self._piece_ids = {piece: position for position, piece in enumerate(self._pieces)}

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A translator cannot be pickled, so a copy opens the files again."""
        return type(self), self._arguments

    @property
    def beams(self) -> int:
        return int(self._generation["beam_size"])

    def generate(
        self, sources: list[list[int]], frame: Frame, asked: Search, executor: Executor
    ) -> list[list[int]]:
        settings = dict(self._generation)
        if asked.beams:
            settings["beam_size"] = asked.beams
        if asked.limit:
            settings["max_decoding_length"] = asked.limit
        if asked.no_repeat_ngram_size:
            settings["no_repeat_ngram_size"] = asked.no_repeat_ngram_size
        if asked.banned:
            banned = [[self._pieces[token]] for token in asked.banned]
            settings["suppress_sequences"] = [*settings["suppress_sequences"], *banned]
            settings["disable_unk"] = True
        run = partial(self._search, frame=frame, settings=settings)
        return executor.map(run, sources, [len(ids) for ids in sources])

    def _search(self, sources: list[list[int]], frame: Frame, settings: dict[str, Any]) -> list[list[int]]:
        start = [self._pieces[token] for token in frame.target_start]
        pieces = [[self._pieces[token] for token in ids] for ids in sources]
        try:
            results = self._translator.translate_batch(
                pieces, [start] * len(sources), return_end_token=True, **settings
            )
        except (RuntimeError, ValueError) as error:  # such as a length beyond the model's positions
            raise SettingsError(
                f"CTranslate2 cannot generate: {error}.\nLower --beams or --max-output-length."
            ) from None
        # The decoder's start is no part of a hypothesis, but a forced token is.
        generated = [result.hypotheses[0][len(start) - 1 :] for result in results]
        return [[self._piece_ids[piece] for piece in output] for output in generated]


def open_export(
    predictor_class: type[Seq2SeqPredictor], folder: Path, info: ModelInfo, threads: int
) -> Seq2SeqPredictor | None:
    """See `TaskSpec.standalone`."""
    if info.export_format != "ctranslate2":
        return None
    info = CTranslate2Info.of(info)
    backend = CTranslate2Backend(folder, info.generation, threads)

    from transformers import AutoTokenizer  # Marian and M2M100 have no tokenizer.json

    with unreadable_export(folder):
        tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer", trust_remote_code=False)
    return predictor_class.from_record(backend, tokenizer, StoredFrames(info), info, folder)


open_translator = partial(open_export, Translator)
open_summarizer = partial(open_export, Summarizer)
