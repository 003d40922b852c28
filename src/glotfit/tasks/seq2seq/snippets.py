"""The code on an encoder-decoder's cards. Each piece reads `folder` and `texts`."""

TRANSFORMERS = """\
import json
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForSeq2SeqLM.from_pretrained(folder)
with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
# notes["frames"] has the prefix and the language tokens of each language pair. This takes the first.
frame = next(iter(notes["frames"].values()))
most_tokens = notes["max_length"] - len(frame["before"]) - len(frame["after"])

outputs = []
for text in texts:
    ids = tokenizer.encode(frame["prefix"] + text, add_special_tokens=False)
    source = frame["before"] + ids[:most_tokens] + frame["after"]
    generated = model.generate(
        torch.tensor([source]), decoder_start_token_id=frame["start"], forced_bos_token_id=frame["forced"]
    )
    first = 1 if frame["forced"] is None else 2  # leave out the start token and a forced one
    outputs.append(tokenizer.decode(generated[0, first:], skip_special_tokens=True).strip())
"""

CTRANSLATE2 = '''\
import json
import ctranslate2
from transformers import AutoTokenizer  # this part of transformers needs no torch

with open(f"{folder}/export.json", encoding="utf-8") as file:
    notes = json.load(file)
with open(f"{folder}/shared_vocabulary.json", encoding="utf-8") as file:
    pieces = json.load(file)
piece_ids = {piece: position for position, piece in enumerate(pieces)}
tokenizer = AutoTokenizer.from_pretrained(f"{folder}/tokenizer")
translator = ctranslate2.Translator(folder)
first_frame = next(iter(notes["frames"].values()))


def generate(texts, frame=first_frame, **options):
    """`notes["frames"]` has the prefix and the language tokens of each language pair."""
    most_tokens = notes["max_length"] - len(frame["before"]) - len(frame["after"])
    sources = []
    for text in texts:
        ids = tokenizer.encode(frame["prefix"] + text, add_special_tokens=False)
        sources.append([pieces[i] for i in frame["before"] + ids[:most_tokens] + frame["after"]])
    start = [pieces[i] for i in (frame["start"], frame["forced"]) if i is not None]
    results = translator.translate_batch(sources, [start] * len(texts), **(notes["generation"] | options))

    outputs = []
    for result in results:
        generated = result.hypotheses[0][len(start) - 1 :]  # leave out a forced token
        ids = [piece_ids[piece] for piece in generated]
        outputs.append(tokenizer.decode(ids, skip_special_tokens=True).strip())
    return outputs


outputs = generate(texts)
'''
