"""`dedupe` beside SemHash, both at their defaults, on copies that are planted among Banking77's queries.

Every planted copy counts, however far a model puts it from its original. Any other row that is joined counts
as wrong, though Banking77 has near-copies of its own. No rule of `dedupe` was chosen on Banking77.
"""

import argparse
import io
import random
import string
from contextlib import redirect_stderr
from pathlib import Path

import glotfit
from benchmarks import jobs
from benchmarks.mining import expected_precision
from glotfit.config.models import DEFAULT_ENCODER

PLANTED_SHARE = 0.1
FRAMES = ["Hello, {}", "{} Thank you.", "Quick question: {}", "{} Please advise."]
SYNONYMS = {
    "can": "could",
    "need": "have",
    "get": "receive",
    "want": "would like",
    "money": "funds",
    "my": "the",
}


def copy_of(text: str, rng: random.Random) -> str:
    """With a typo, a word less, two words swapped, a greeting, other case, or a synonym."""
    words = text.split()
    word = rng.randrange(len(words) - 1)
    letter = rng.choice([place for place, character in enumerate(text) if character.isalpha()])
    copies = [
        text[:letter] + rng.choice(["", *string.ascii_lowercase]) + text[letter + 1 :],
        " ".join(words[:word] + words[word + 1 :]),
        " ".join([*words[:word], words[word + 1], words[word], *words[word + 2 :]]),
        rng.choice(FRAMES).format(text),
        text.lower().rstrip("?.!"),
    ]
    if known := [own for own in words if own in SYNONYMS]:
        copies.append(" ".join(SYNONYMS[own] if own == known[0] else own for own in words))
    return rng.choice([copy for copy in copies if copy != text])


def planted(data: Path, split: str, seed: int) -> dict[str, str]:
    """Each text with its original, in a random order."""
    rng = random.Random(seed)
    queries = sorted({row["text"].strip() for row in jobs.read_table(data / f"banking77/{split}.csv")})
    originals = rng.sample([text for text in queries if " " in text], int(PLANTED_SHARE * len(queries)))
    original_of = {copy_of(text, rng): text for text in originals} | {text: text for text in queries}
    return dict(rng.sample(list(original_of.items()), len(original_of)))


def by_glotfit(model: str, texts: list[str]) -> tuple[dict[str, str], float | None]:
    """Each text that would be dropped with the one that is kept for it, and the expected precision."""
    with redirect_stderr(io.StringIO()) as said:
        rows = glotfit.dedupe(model, [{"text": text} for text in texts])
    firsts: dict[int, str] = {}
    kept_for = {row["text"]: firsts.setdefault(row["group"], row["text"]) for row in rows}
    return {text: kept for text, kept in kept_for.items() if text != kept}, expected_precision(
        said.getvalue()
    )


def by_semhash(model: str | None, texts: list[str]) -> dict[str, str]:
    from semhash import SemHash

    class Encoder:
        def encode(self, inputs: list[str], **_: object) -> object:
            return glotfit.load(model)(list(inputs))

    result = SemHash.from_records(texts, model=Encoder() if model else None).self_deduplicate()
    return {dropped.record: dropped.duplicate_of for dropped in result.filtered}


def report(name: str, kept_for: dict[str, str], original_of: dict[str, str], expected: float | None) -> None:
    true = len(original_of) - len(set(original_of.values()))
    right = sum(original_of[text] == original_of[kept] for text, kept in kept_for.items())
    scores = right / max(len(kept_for), 1), right / true, 2 * right / (len(kept_for) + true)
    cells = " | ".join(f"{score:.3f}" for score in scores)
    print(f"| {name} | {len(kept_for):,} | {expected or ''} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="folder with the public data sets")
    parser.add_argument("--models", nargs="+", default=[DEFAULT_ENCODER])
    parser.add_argument("--split", choices=["test", "train"], default="test")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--same-encoder", action="store_true", help="give SemHash each model in place of its own"
    )
    args = parser.parse_args()
    original_of = planted(args.data, args.split, args.seed)
    texts = list(original_of)

    print(f"| {len(texts):,} texts | Dropped | Expected | Precision | Recall | F1 |\n{'|---' * 6}|")
    for model in args.models:
        kept_for, expected = by_glotfit(model, texts)
        report(f"glotfit, {Path(model).name}", kept_for, original_of, expected)
    for model in args.models if args.same_encoder else [None]:
        report(f"SemHash, {Path(model or 'its own model').name}", by_semhash(model, texts), original_of, None)


if __name__ == "__main__":
    main()
