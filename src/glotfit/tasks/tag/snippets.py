"""The code on a tagger's card. Each reads `folder` and `texts`."""

PIPELINE = """\
from transformers import pipeline

tagger = pipeline("token-classification", folder, aggregation_strategy="simple")
# This takes each piece's best tag alone, and cuts a long text unless you give it a `stride`.
# glotfit keeps words whole, and takes the best valid sequence.
spans = tagger(texts)
"""

ONNX_LSTM = """\
import onnxruntime

# The graph reads the features of each word, and its logits go through a CRF.
# glotfit.load(folder) does both without torch.
session = onnxruntime.InferenceSession(f"{folder}/model.onnx", providers=["CPUExecutionProvider"])
inputs = [node.name for node in session.get_inputs()]
"""

ONNX = """\
import json

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

with open(f"{folder}/export.json", encoding="utf-8") as file:
    tags = json.load(file)["tags"]
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")  # it cuts at the length limit
if hasattr(tokenizer, "compile"):  # tokenizers 1.0 and later
    tokenizer = tokenizer.compile()
session = onnxruntime.InferenceSession(f"{folder}/model.onnx", providers=["CPUExecutionProvider"])

# Each piece's best tag alone. glotfit.load(folder) gives valid spans for a text of any length, without torch.
piece_tags = []
for encoding in tokenizer.encode_batch(texts):
    length = sum(encoding.attention_mask)
    ids = np.array([encoding.ids[:length]], np.int64)
    (logits,) = session.run(["logits"], {"input_ids": ids, "attention_mask": np.ones_like(ids)})
    piece_tags.append([tags[best] for best in logits[0].argmax(1)])
"""
