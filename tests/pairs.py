"""Tiny models and data for pairs of texts."""

import random

from tokenizers import processors

from tests.tiny import save_encoder, sentence, word_tokenizer


def pair_tokenizer():
    """It gives segment ids, as BERT's does."""
    tokenizer = word_tokenizer()
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> $B:1 </s>:1", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return type(tokenizer)(
        tokenizer_object=tokenizer.backend_tokenizer,
        model_input_names=["input_ids", "token_type_ids", "attention_mask"],
        **tokenizer.special_tokens_map,
    )


def save_pair_encoder(folder):
    save_encoder(folder, "bert")
    pair_tokenizer().save_pretrained(folder)
    return folder


def pair_rows(count, seed=0):
    """The label says which of the two texts has the word 0, so a bag of words will not do."""
    rng = random.Random(seed)
    rows = []
    for number in range(count):
        texts = [rng.choices(range(4, 12), k=rng.randint(2, 7)) for _ in range(2)]
        texts[number % 2].insert(rng.randrange(2), 0)
        premise, hypothesis = (sentence(text, "en") for text in texts)
        rows.append({"premise": premise, "hypothesis": hypothesis, "label": ["first", "second"][number % 2]})
    return rows
