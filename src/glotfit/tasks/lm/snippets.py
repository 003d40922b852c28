"""The code on a language model's cards. Each piece reads `folder` and `texts`."""

TORCH = """\
import json
import torch
from safetensors.torch import load_file

with open(f"{folder}/glotfit.json", encoding="utf-8") as file:
    notes = json.load(file)
shape = notes["shape"]
weights = load_file(f"{folder}/model.safetensors")
cell = torch.nn.LSTM if shape["cell"] == "lstm" else torch.nn.GRU
rnn = cell(shape["embedding_size"], shape["hidden_size"], shape["layers"])
rnn.load_state_dict({name: weights[f"rnn.{name}"] for name in rnn.state_dict()})
token_ids = {token: position for position, token in enumerate(notes["dictionary"])}

losses = []  # of each text, in nats a token
for text in texts:
    if notes["level"] == "char":
        tokens = list(text)
        delimiter = list(notes["delimiter"])
    else:
        tokens = text.split()
        delimiter = [notes["delimiter"]]
    if notes["backward"]:
        tokens.reverse()
        delimiter.reverse()
    # A text begins after a delimiter and ends with one. An unknown token has the id 0.
    ids = torch.tensor([token_ids.get(token, 0) for token in delimiter[-1:] + tokens + delimiter])
    states, _ = rnn(weights["encoder.weight"][ids[:-1]])  # [tokens, hidden size]
    if shape["projection_size"]:
        states = states @ weights["proj.weight"].T + weights["proj.bias"]
    logits = states @ weights["decoder.weight"].T + weights["decoder.bias"]
    losses.append(torch.nn.functional.cross_entropy(logits, ids[1:]).item())
"""

# NAME stands for the file's name.
FLAIR = """\
from flair.data import Sentence
from flair.embeddings import FlairEmbeddings

sentences = [Sentence(text) for text in texts]
FlairEmbeddings(f"{folder}/NAME").embed(sentences)
vectors = [[token.embedding for token in sentence] for sentence in sentences]
"""
