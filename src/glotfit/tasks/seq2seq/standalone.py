"""Encoder-decoders that run without torch: exports for CTranslate2."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from glotfit.config.commands import EvaluateOptions
from glotfit.data import Row
from glotfit.errors import SettingsError, missing_extra, unreadable_export
from glotfit.models.backends import Executor
from glotfit.predictor import Predictor
from glotfit.runs import disk
from glotfit.runs.records import ModelInfo
from glotfit.tasks.seq2seq.base import BaseSeq2Seq, Summarizing
from glotfit.tasks.seq2seq.frames import Frame
from glotfit.tasks.seq2seq.info import Seq2SeqInfo
from glotfit.tasks.seq2seq.output import Output
from glotfit.tasks.seq2seq.translating import Translating


class CTranslate2Info(Seq2SeqInfo):
    """The further key in export.json."""

    generation: dict[str, Any]  # keywords of `translate_batch`


class CTranslate2Model(BaseSeq2Seq):
    uses_torch = False

    def __init__(self, folder: Path, info: CTranslate2Info, threads: int) -> None:
        missing_extra("ctranslate2", "A CTranslate2 export")
        import ctranslate2
        from transformers import AutoTokenizer  # Marian and M2M100 have no tokenizer.json

        self._arguments = folder, info, threads
        with unreadable_export(folder):
            self.tokenizer = AutoTokenizer.from_pretrained(folder / "tokenizer", trust_remote_code=False)
            self._translator = ctranslate2.Translator(str(folder), intra_threads=threads)
        self._pieces: list[str] = disk.read_json(folder / "shared_vocabulary.json")
        self._piece_ids = {piece: position for position, piece in enumerate(self._pieces)}
        self._generation = info.generation
        self._frames = info.frames
        self.frame = self._stored_frame
        self.directions = info.pairs
        self.max_length = info.max_length
        self.max_target_length = info.max_target_length
        self.text_rules = info.text_rules

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """A translator cannot be pickled, so a copy opens the files again."""
        return type(self), self._arguments

    def _stored_frame(self, source: str, target: str) -> Frame:
        if (source, target) not in self.directions:
            raise SettingsError(
                f"This export has the language pairs {', '.join(self._frames)}, and not {source}-{target}.\n"
                "Give one of them with --source-lang and --target-lang."
            )
        stored = self._frames[f"{source}-{target}"]
        return replace(Frame(**stored), before=tuple(stored["before"]), after=tuple(stored["after"]))

    def outputs(
        self, rows: Sequence[Row], sources: list[list[int]], executor: Executor, options: EvaluateOptions
    ) -> list[Output]:
        settings = dict(self._generation)
        if options.beams:
            settings["beam_size"] = options.beams
        if options.max_output_length:
            settings["max_decoding_length"] = options.max_output_length
        outputs: dict[int, Output] = {}
        for frame, positions in self.positions_by_frame(rows).items():
            own_sources = [sources[position] for position in positions]
            generate = partial(self._generate, frame=frame, settings=settings)
            generated = executor.map(generate, own_sources, [len(ids) for ids in own_sources])
            outputs.update(zip(positions, generated, strict=True))
        return [outputs[position] for position in range(len(rows))]

    def _generate(self, sources: list[list[int]], frame: Frame, settings: dict[str, Any]) -> list[Output]:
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
        return [self._decode([self._piece_ids[piece] for piece in own]) for own in generated]


class CTranslate2Translator(Translating, CTranslate2Model):
    pass


class CTranslate2Summarizer(Summarizing, CTranslate2Model):
    pass


def _open(kind: type[CTranslate2Model], folder: Path, info: ModelInfo, threads: int) -> Predictor | None:
    """See `TaskSpec.standalone`."""
    if info.export_format == "ctranslate2":
        return kind(folder, CTranslate2Info.of(info), threads)
    return None


open_translator = partial(_open, CTranslate2Translator)
open_summarizer = partial(_open, CTranslate2Summarizer)
