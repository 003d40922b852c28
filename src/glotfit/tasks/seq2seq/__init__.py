"""Translation and summarization with a pretrained encoder-decoder.

`predictor.py` answers, over the backend in `model.py` (torch) or in `ctranslate2_backend.py`.
"""
