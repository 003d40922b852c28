import pytest

from tests.support import write_jsonl
from tests.tiny import labelled_rows, parallel_rows, tagged_rows


@pytest.fixture(scope="session")
def tasks(encoder, encoder_decoder, tmp_path_factory):
    """A small job of each kind, without dropout. 17 rows make batches of 8, 8 and 1."""
    folder = tmp_path_factory.mktemp("jobs")
    labelled, held = (
        write_jsonl(folder / f"l{seed}.jsonl", labelled_rows(n, seed)) for seed, n in enumerate((17, 11))
    )
    parallel = write_jsonl(folder / "p.jsonl", parallel_rows(17))
    pairs = {"data": parallel, "source_lang": "en", "target_lang": "de"}
    (folder / "t.txt").write_text("\n".join(row["text"] for row in labelled_rows(30)))
    classify = {"task": "classify", "data": labelled, "test": held, "class_weights": "calm=3"}
    tag = {"task": "tag", "data": write_jsonl(folder / "tagged.jsonl", tagged_rows(17))}
    jobs = {
        "classify": classify | {"model": encoder()},
        "classify-plain": classify | {"model": encoder(), "plain": True},
        "lora": classify | {"model": encoder(), "lora": 4},
        "lstm": classify | {"model": "lstm", "hidden_size": 8},
        "embed": {"task": "embed", "model": encoder(), **pairs},
        "translate": {"task": "translate", "model": encoder_decoder(), **pairs},
        "summarize": {"task": "summarize", "model": encoder_decoder("bart"), "data": parallel}
        | {"source": "en", "target": "de"},
        "tag": tag | {"model": encoder()},
        "lstm-tagger": tag | {"model": "lstm", "hidden_size": 8, "embedding_size": 8},
        "lm": {"task": "lm", "data": folder / "t.txt", "hidden_size": 8, "sequence_length": 12},
    }
    exact = {"dropout": 0, "precision": "fp32", "batch_size": 8, "valid": "none", "device": "cpu"}
    return {name: job | exact for name, job in jobs.items()}
