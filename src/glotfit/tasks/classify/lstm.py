from glotfit.tasks.classify.bpe import learn_tokenizer  # noqa: F401  # MOVED
