"""The stored index of a corpus's passages: their vectors, the sketches of those, and their keywords.

It has one segment, or two. After a small change to a large corpus, the first segment is linked from the
earlier index as it is, and only the new texts make a second. Otherwise a single one is written afresh. Either
way, only passages that the earlier index lacks are embedded. It holds no text.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from glotfit.data import Row
from glotfit.data.findings import counted
from glotfit.data.rows.passages import with_title
from glotfit.predictor import row_blocks
from glotfit.progress import phase, track
from glotfit.storage import disk
from glotfit.vectors.neighbors import fixed_positions, slices
from glotfit.vectors.search import store
from glotfit.vectors.search.filters import detected_languages
from glotfit.vectors.search.keywords import Postings
from glotfit.vectors.search.rows import CorpusRows
from glotfit.vectors.search.sketches import Sketches

# Up to so many passages, a query is compared with every one, and a change has the index written afresh.
MOST_EXACT_PASSAGES = 50_000
# It is written afresh too once the texts that came and went are this share of the first segment's.
_MOST_CHANGED_SHARE = 0.25
# An index that a new one has this much of is an earlier state of the same corpus, and is removed.
_SUPERSEDED_SHARE = 0.9
_SAMPLE_VECTORS = 1024
_WRITTEN_AT_ONCE = 4096
_GONE = -1
_LAYOUT = 1  # of the files, and of all that decides their content
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Encoder:
    """What an index needs of a model."""

    key: object  # JSON that holds all but the text that a passage and its vector depend on
    width: int
    split: Callable[[Row], list[tuple[int, int]]]  # where each of a row's passages starts and ends
    embed: Callable[[list[Row]], AbstractContextManager[Iterator[np.ndarray]]]  # gives their unit vectors


class Segment:
    """Passages, of which those of one text follow each other. All arrays are mapped."""

    def __init__(self, folder: Path) -> None:
        arrays = store.mapped_arrays(folder)
        self.folder = folder
        self.keys = arrays["keys"]  # of each passage's text
        self.hashes = arrays["hashes"]  # of the passage itself, with its title
        self.bounds = arrays["bounds"]  # [passages, 2], in its text
        self.vectors = arrays["vectors"]
        self.sample = arrays["sample"]  # of the vectors
        self.language_codes: list[str] = arrays["language_codes"].tolist()
        self.languages = arrays["languages"]  # of each passage, as a position among those
        self.postings = Postings(arrays)
        self.sketches = Sketches(arrays) if "sketches" in arrays else None

    def __len__(self) -> int:
        return len(self.keys)


class Index:
    def __init__(self, folder: Path) -> None:
        arrays = store.mapped_arrays(folder)
        self.folder = folder
        self.keys = arrays["keys"]  # of each row of the corpus
        self.segments = [Segment(path) for path in sorted(folder.glob("segment*"))]
        # For each segment, the row of each passage, or -1 if its text has left the corpus.
        self.rows = [arrays[f"rows{number}"] for number in range(len(self.segments))]
        self.is_live = [rows != _GONE for rows in self.rows]
        # For each segment, a number for each of its languages that is the same in all segments.
        codes = [code for segment in self.segments for code in segment.language_codes]
        self.language_numbers = [
            np.array(list(map(codes.index, own.language_codes))) for own in self.segments
        ]

    @staticmethod
    def open(folder: Path) -> "Index | None":
        """None if it is missing or damaged."""
        with suppress(OSError, ValueError, KeyError):  # another process may be removing it
            if store.is_whole(folder):
                count = len(list(folder.glob("rows*.npy")))
                if all(store.is_whole(folder / f"segment{number}") for number in range(count)):
                    return Index(folder)
        return None


def index_of(
    corpus: CorpusRows, encoder: Encoder, say: Callable[[str], None], replaces: Sequence[str] = ()
) -> Index:
    """The stored index, built first if need be. `replaces` has the digests of the corpus's earlier states."""
    prefix = f"index-{store.digest([_LAYOUT, encoder.key])}-"
    folder = store.root() / (prefix + corpus.digest)
    if index := Index.open(folder):
        say(f"Reusing the stored index of {counted(len(corpus), 'text')}.")
        return index

    if folder.exists():
        say("The stored index is damaged, so it is built again.")
    keys = _distinct_keys(corpus.hashes)
    earlier, shared = _most_alike([path for path in store.root().glob(f"{prefix}*") if path != folder], keys)
    store.write_entry(folder, lambda staged: _write_index(staged, corpus, keys, encoder, earlier, say))
    index = Index(folder)
    if earlier and shared >= _SUPERSEDED_SHARE * len(earlier.keys):
        store.remove(earlier.folder)
    for digest in set(replaces) - {corpus.digest}:
        store.remove(store.root() / (prefix + digest))
    return index


def _distinct_keys(hashes: np.ndarray) -> np.ndarray:
    """Each copy of a text has a key of its own, as it is a row of its own."""
    order = np.argsort(hashes)
    repeats = np.flatnonzero(np.diff(hashes[order]) == 0) + 1
    earlier_copies = repeats - np.searchsorted(hashes[order], hashes[order[repeats]])
    keys = hashes.copy()
    keys[order[repeats]] += earlier_copies.astype(np.uint64) * _ODD
    return keys


def _most_alike(folders: list[Path], keys: np.ndarray) -> tuple[Index | None, int]:
    """The sound index that has the most of these texts, and how many. Else the latest, for its passages."""
    ranked = []
    for folder in folders:
        with suppress(OSError, ValueError, EOFError):
            theirs = np.load(folder / "keys.npy", mmap_mode="r")
            shared = len(np.intersect1d(theirs, keys, assume_unique=True))
            ranked.append((shared, folder.stat().st_mtime_ns, folder))
    for shared, _, folder in sorted(ranked, reverse=True):
        if index := Index.open(folder):
            return index, shared
    return None, 0


def _write_index(
    folder: Path,
    corpus: CorpusRows,
    keys: np.ndarray,
    encoder: Encoder,
    earlier: Index | None,
    say: Callable[[str], None],
) -> None:
    donors = earlier.segments if earlier else []
    is_new = np.ones(len(keys), bool)
    rows = []
    if donors and len(donors[0]) > MOST_EXACT_PASSAGES:
        kept = store.positions_in(keys, donors[0].keys)
        is_kept = np.zeros(len(keys), bool)
        is_kept[kept[kept != _GONE]] = True
        if (kept == _GONE).mean() + (~is_kept).sum() / max(1, is_kept.sum()) <= _MOST_CHANGED_SHARE:
            for path in donors[0].folder.iterdir():
                disk.link_or_copy(path, folder / "segment0" / path.name)
            is_new = ~is_kept
            rows.append(kept)

    embedded = 0
    if is_new.any():
        owners, bounds, passages = _passages(corpus, np.flatnonzero(is_new).tolist(), encoder)
        arrays = {"keys": keys[owners], "bounds": bounds}
        embedded = _write_segment(folder / f"segment{len(rows)}", arrays, passages, encoder, donors)
        rows.append(owners)
    store.save_arrays(
        folder, {"keys": keys} | {f"rows{n}": own.astype(np.int32) for n, own in enumerate(rows)}
    )
    total = sum(np.count_nonzero(own != _GONE) for own in rows)
    if embedded < total:
        say(f"Reusing the cached vectors of {total - embedded:,} of {counted(int(total), 'passage')}.")


def _passages(
    corpus: CorpusRows, positions: list[int], encoder: Encoder
) -> tuple[np.ndarray, np.ndarray, list[Row]]:
    """The passages of these rows: the row of each, its bounds, and itself."""
    owners = []
    bounds = []
    passages = []
    rows = (row for block in row_blocks(positions) for row in corpus.take(block))
    for position, row in zip(positions, track(rows, "Dividing", len(positions), "texts"), strict=True):
        for start, end in encoder.split(row):
            owners.append(position)
            bounds.append((start, end))
            passages.append(Row(row.text[start:end], extra=row.extra, file=row.file, line=row.line))
    return np.array(owners), np.array(bounds, np.int32), passages


def _write_segment(
    folder: Path, arrays: dict[str, np.ndarray], passages: list[Row], encoder: Encoder, donors: list[Segment]
) -> int:
    """Returns how many of the passages had to be embedded."""
    folder.mkdir()
    texts = list(map(with_title, passages))
    hashes = store.hashes_of(texts)
    store.save_arrays(folder, arrays | {"hashes": hashes} | _languages(texts))
    store.save_arrays(folder, Postings.build(texts))

    sources = [(donor.vectors, store.positions_in(donor.hashes, hashes)) for donor in donors]
    is_missing = np.ones(len(hashes), bool)
    for _, positions in sources:
        is_missing &= positions < 0
    with encoder.embed(list(compress(passages, is_missing))) as computed:
        vectors = _write_vectors(folder / "vectors.npy", encoder.width, sources, is_missing, computed)
        sample = vectors[fixed_positions(len(vectors), _SAMPLE_VECTORS)]
        store.save_arrays(folder, {"sample": sample})
        if len(vectors) > MOST_EXACT_PASSAGES:
            store.save_arrays(folder, Sketches.build(vectors, sample))
        store.seal(folder)
    return int(is_missing.sum())


def _languages(texts: list[str]) -> dict[str, np.ndarray]:
    with phase("Detecting the languages"):
        codes, positions = detected_languages(texts)
    return {"language_codes": np.array(codes), "languages": positions.astype(np.uint8)}


def _write_vectors(
    path: Path,
    width: int,
    sources: list[tuple[np.ndarray, np.ndarray]],
    is_missing: np.ndarray,
    computed: Iterator[np.ndarray],
) -> np.ndarray:
    """They go to the disk as they come, and are then mapped. A source has vectors, and where each one is."""
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(is_missing), width)}
        np.lib.format.write_array_header_1_0(file, header)
        for part in slices(len(is_missing), _WRITTEN_AT_ONCE):
            vectors = np.empty((part.stop - part.start, width), "<f4")
            for known, positions in sources:
                is_there = positions[part] >= 0
                vectors[is_there] = known[positions[part][is_there]]
            for place in np.flatnonzero(is_missing[part]).tolist():
                vectors[place] = next(computed)
            file.write(vectors.data)
    next(computed, None)  # at its end, the model says how many texts it cut
    return np.asarray(np.load(path, mmap_mode="r"))
