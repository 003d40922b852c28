"""An LSTM's tokenizer, learned from the training texts by byte-pair encoding.

Its pieces are published with the model, so they are too short to hold a name, and no number is among them.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from glotfit.models.loading import bare, pretrained
from glotfit.progress import phase

# Each merge rewrites every word that has its pair, so learning slows with the length of words.
# Text without spaces or punctuation is learned in words of this many characters. No real word is as long.
LONGEST_WORD = 256
CHEAP_PIECES = 100_000
# In characters, with the mark of a word's start.
LONGEST_PIECE = 4
# These never merge. Two or three Chinese or Korean characters are a whole name.
_LONE_CHARACTERS = r"[\p{N}\p{Han}\p{Hangul}]"
_PAD = "<pad>"
_UNKNOWN = "<unk>"
_BOS = "<s>"


def learn_tokenizer(texts: Iterable[str], pieces: int) -> Any:
    """Byte-pair merges over characters, which need no spaces between words."""
    sample = list(texts)
    tokenizer = Tokenizer(models.BPE(unk_token=_UNKNOWN))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.Lowercase(), normalizers.Replace(Regex(r"\s+"), " ")]
    )
    into_words = [
        pre_tokenizers.Metaspace(),
        pre_tokenizers.Punctuation(),
        pre_tokenizers.Split(Regex(_LONE_CHARACTERS), "isolated"),
    ]

    # The trainer reserves memory for as many pieces as it is allowed, however few the texts can give.
    pieces = min(pieces, max(sum(map(len, sample)), CHEAP_PIECES))
    # Characters come on top, or a large script would fill the vocabulary before any merge.
    characters = len(set().union(*sample))
    trainer = trainers.BpeTrainer(
        vocab_size=pieces + characters,
        min_frequency=3,
        max_token_length=LONGEST_PIECE + 1,  # the library's bound is exclusive
        special_tokens=[_PAD, _UNKNOWN, _BOS],
        show_progress=False,
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*into_words, pre_tokenizers.FixedLength(LONGEST_WORD)])
    with phase("Learning a vocabulary"):
        tokenizer.train_from_iterator(sample, trainer)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(into_words)

    # The BOS token gives even an empty text one step, and marks where the second text of a pair begins.
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{_BOS} $A", pair=f"{_BOS} $A {_BOS} $B", special_tokens=[(_BOS, tokenizer.token_to_id(_BOS))]
    )
    return _for_transformers(tokenizer)


def load_learned_tokenizer(folder: Path) -> Any:
    saved = pretrained.open_bare(bare.saved_tokenizer, folder)
    return saved or _for_transformers(Tokenizer.from_file(str(folder / "tokenizer.json")))


def _for_transformers(tokenizer: Tokenizer) -> Any:
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token=_PAD, unk_token=_UNKNOWN, bos_token=_BOS
    )
