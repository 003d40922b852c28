"""Tiny random models with their real classes, and made-up data that they can learn."""

import io
import json
import random

import sentencepiece
import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

_LINES = {
    "en": "red green blue cat dog bird runs sleeps sings today never often",
    "de": "rot grün blau katze hund vogel rennt schläft singt heute nie oft",
    "fr": "rouge vert bleu chat chien oiseau court dort chante demain jamais souvent",
}
WORDS = {lang: line.split() for lang, line in _LINES.items()}
OTHER_WORDS = ["query", "passage", ":", "translate", "summarize", "to", "English", "German", "French"]
ALL_WORDS = [word for words in WORDS.values() for word in words] + OTHER_WORDS
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]


def sentence(indices, lang):
    return " ".join(WORDS[lang][index] for index in indices)


def labelled_rows(count, seed=0, labels=("calm", "loud")):
    """Texts of uneven length, in which one word tells the label."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        label, lang = number % len(labels), rng.choice(["en", "de"])
        indices = [rng.randrange(4, 12) for _ in range(rng.randint(2, 14))]
        indices.insert(rng.randrange(len(indices)), label)
        rows.append(
            {"id": f"r{seed}-{number}", "text": sentence(indices, lang), "lang": lang, "label": labels[label]}
        )
    return rows


def tagged_rows(count, seed=0):
    """Tokens with their tags. Each run of colours is a span, and so is each animal."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        lang = rng.choice(["en", "de"])
        indices = [rng.randrange(12) for _ in range(rng.randint(3, 14))]
        tags = []
        for previous, index in zip([12, *indices], indices, strict=False):
            colour = "I-COLOUR" if previous < 3 else "B-COLOUR"
            tags.append(colour if index < 3 else "B-ANIMAL" if index < 6 else "O")
        rows.append({"tokens": sentence(indices, lang).split(), "tags": tags, "lang": lang})
    return rows


def tagged_for(label, rows):
    """The rows with every other type left untagged."""
    return [row | {"tags": [tag if tag.endswith(label) else "O" for tag in row["tags"]]} for row in rows]


def as_conll(rows):
    lines = [[*map("\t".join, zip(row["tokens"], row["tags"], strict=True)), ""] for row in rows]
    return "".join(f"{line}\n" for own in lines for line in own)


def parallel_rows(count, seed=0, langs=("en", "de"), longest=6):
    rng, seen = random.Random(seed), {}
    while len(seen) < count:
        seen[tuple(rng.randrange(12) for _ in range(rng.randint(2, longest)))] = None
    return [{lang: sentence(indices, lang) for lang in langs} for indices in seen]


def word_tokenizer(template="<s> $A </s>"):
    vocabulary = {
        token: position for position, token in enumerate(SPECIAL + ["▁" + w for w in ALL_WORDS] + [":"])
    }
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    names = ("bos_token", "pad_token", "eos_token", "unk_token")
    return hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **dict(zip(names, SPECIAL, strict=True)))


def save_encoder(folder, family, width=32):
    torch.manual_seed(0)
    tokenizer = word_tokenizer()
    sizes = {"hidden_size": width, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"hidden_dim" if family == "distilbert" else "intermediate_size": 64}
    if family in ("distilbert", "mpnet", "modernbert"):
        sizes["initializer_range"] = 0.1  # so that texts differ in their first tokens too
    if family == "modernbert":  # a window that is shorter than most texts
        sizes |= {"local_attention": 4, "classifier_pooling": "mean"}
        sizes |= {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
    # The spare rows stand for the words that no training text uses.
    config = hf.AutoConfig.for_model(
        family, vocab_size=len(tokenizer) + 20, pad_token_id=1, max_position_embeddings=80, **sizes
    )
    hf.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_decoder(folder, family):
    """As real ones do, its tokenizer has no padding token and adds no special ones."""
    torch.manual_seed(0)
    tokenizer = word_tokenizer("$A")
    tokenizer.pad_token = None
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    if family != "gpt2":
        sizes |= {"intermediate_size": 64, "num_key_value_heads": 1, "head_dim": 16}
    config = hf.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=2, **sizes
    )
    hf.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _piece_model(path, words, kind="word"):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join(words)] * 3),
        model_writer=model,
        model_type=kind,
        vocab_size=200,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    path.write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return [pieces.id_to_piece(position) for position in range(3, len(pieces))]


def _write_vocabulary(path, pieces):
    path.write_text(
        json.dumps({piece: position for position, piece in enumerate(dict.fromkeys(SPECIAL + pieces))})
    )
    return str(path)


def _seq2seq_tokenizer(family, scratch):
    scored = [(token, 0.0) for token in SPECIAL] + [("▁" + word, -1.0) for word in ALL_WORDS]
    if family in ("t5", "t5-untied", "mt5"):
        return word_tokenizer("$A </s>")
    if family in ("bart", "pegasus"):
        return word_tokenizer()
    if family == "mbart":
        return hf.MBartTokenizer(vocab=scored + [(code, 0.0) for code in ("en_XX", "de_DE", "fr_XX")])
    if family == "mbart50":
        return hf.MBart50Tokenizer(vocab=scored + [(code, 0.0) for code in ("en_XX", "de_DE", "fr_XX")])
    if family == "nllb":
        letters = sorted(set("▁" + "".join(ALL_WORDS)))
        return hf.NllbTokenizer(vocab={token: position for position, token in enumerate(SPECIAL + letters)})
    if family == "m2m100":
        pieces = _piece_model(scratch / "pieces.model", ALL_WORDS)
        return hf.M2M100Tokenizer(
            _write_vocabulary(scratch / "vocab.json", pieces), str(scratch / "pieces.model")
        )
    # Marian splits sources into words and targets into letters, so that a mix-up shows.
    pieces = _piece_model(scratch / "source.spm", ALL_WORDS) + _piece_model(
        scratch / "target.spm", ALL_WORDS, "char"
    )
    vocabulary = _write_vocabulary(scratch / "vocab.json", [*pieces, ">>deu<<", ">>fra<<"])
    return hf.MarianTokenizer(
        str(scratch / "source.spm"), str(scratch / "target.spm"), vocabulary, source_lang="en"
    )


def save_encoder_decoder(folder, family):
    torch.manual_seed(0)
    (folder / "scratch").mkdir()
    tokenizer = _seq2seq_tokenizer(family, folder / "scratch")
    size = max([*tokenizer.get_vocab().values(), *getattr(tokenizer, "lang_token_to_id", {}).values()]) + 1
    ids = {"vocab_size": size, "pad_token_id": 1, "eos_token_id": 2, "d_model": 32}
    kind = {"t5-untied": "t5", "mbart50": "mbart", "nllb": "m2m_100", "m2m100": "m2m_100"}.get(family, family)
    if "t5" in kind:
        shape = {"d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 1}
        if family != "t5":
            shape |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    else:
        parts = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
        shape = {f"{half}_{name}": value for half in ("encoder", "decoder") for name, value in parts.items()}
        shape |= {"max_position_embeddings": 128, "decoder_start_token_id": 1 if kind == "marian" else 2}
        shape |= {"scale_embedding": kind != "bart", "init_std": 0.1}
    model = hf.AutoModelForSeq2SeqLM.from_config(hf.AutoConfig.for_model(kind, **ids, **shape))
    if family in ("t5-untied", "mt5"):
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.2)
    if kind == "marian":
        model.final_logits_bias.normal_()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
