"""The LSTM tagger as an ONNX graph for one text, with its character models. The CRF stays outside."""

from pathlib import Path

import torch

from glotfit.exporters.onnx_recurrent import Graph
from glotfit.tasks.tag.features import FEATURES
from glotfit.tasks.tag.lstm import LstmTagger


def write(tagger: LstmTagger, path: Path, int8: bool) -> None:
    """The inputs are what `feature_ids` and each `CharReader` give."""
    network = tagger.network
    graph = Graph()
    inputs: dict[str, list[str | int]] = {"features": ["words", FEATURES]}

    table = network.embedding.weight.detach().clone()
    table[0] = 0  # an unknown feature adds nothing
    embedded = graph.add("ReduceSum", graph.embed("features", table, int8), [1], keepdims=0)  # [words, width]

    vectors = []
    for number, model in enumerate(tagger.char_models.networks):
        characters, steps = f"characters_{number}", f"steps_{number}"
        inputs |= {characters: [characters], steps: ["words"]}
        states = _of_one_text(graph, graph.embed(characters, model.encoder.weight, int8=False), model.rnn)
        states = graph.add("Gather", states, steps)
        vectors.append(graph.linear(states, model.proj) if model.proj else states)
    if network.projection:
        joined = graph.add("Concat", *vectors, axis=1)
        normalised = graph.add("Mul", graph.add("Sub", joined, network.vector_mean), network.vector_scale)
        embedded = graph.add("Add", embedded, graph.linear(normalised, network.projection))

    graph.linear(_of_one_text(graph, embedded, network.lstm), network.output, output="logits")
    graph.save(inputs, {"logits": ["words", network.shape.labels]}, path, int8)


def _of_one_text(graph: Graph, inputs: str, rnn: torch.nn.LSTM | torch.nn.GRU) -> str:
    """[steps, width] in and out."""
    return graph.add("Squeeze", graph.recurrent(graph.add("Unsqueeze", inputs, [1]), rnn), [1])
