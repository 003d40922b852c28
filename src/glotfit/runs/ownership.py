"""Which files in a run folder glotfit wrote. Only those are ever replaced or removed.

Most have fixed names. The others, such as the model's, are listed in `run.json` as they are written.
"""

import re
from pathlib import Path, PurePosixPath

from glotfit.runs.records import RunRecord
from glotfit.storage import disk

# Hashes of the texts that a run and its ancestors have learned.
LEARNED = "learned.npy"
# What is read of a finished run.
RESULTS = (
    "run.json",
    "config.toml",
    "log.jsonl",
    "model",
    "predictions",
    "report.html",
    "metrics.json",
    LEARNED,
)
# All that a run may write at its top.
TOP_NAMES = (*RESULTS, "rows", "checkpoints", "tensorboard")

_FIXED = re.compile(
    r"run\.json|config\.toml|log\.jsonl|report\.html|metrics\.json|learned\.npy|checkpoints/baseline\.json"
    r"|checkpoints/fold-\d+\.npz|rows/(train|valid|test|predict|split|passages-\d+)\.arrow|rows/corpus\.json"
)
_TOKENS = re.compile(r"checkpoints/tokens/[0-9a-f]{32}/[^/]+")
STEP_FOLDER = re.compile(r"step-\d{8,}")
STEP_FILE = re.compile(r"state\.json|(weights|optimizer|average|best|carried|scaler)\.safetensors")
_STEP = re.compile(rf"checkpoints/(fold-\d+/)?{STEP_FOLDER.pattern}/({STEP_FILE.pattern})")
EVENTS_MARK = ".glotfit-"
EVENTS = "tensorboard/events.out.tfevents."

# What glotfit, transformers and sentence-transformers save, for a folder that has no list of its files.
MODEL_FILE = re.compile(
    r"""(?x)
    README\.md | glotfit\.json | (\w+_)?config\.json | config_sentence_transformers\.json | modules\.json
    | (model(-\d+-of-\d+)?|head)\.safetensors | model\.safetensors\.index\.json
    | (tokenizer|special_tokens_map|added_tokens|vocab|target_vocab)\.json | (vocab|merges)\.txt
    | (spiece|spm|tokenizer|sentencepiece\.bpe)\.model | (source|target)\.spm
    | bpe\.codes | chat_template\.jinja | \d+_[A-Z]\w+/(config\.json|model\.safetensors)
    """
)


def has_fixed_name(name: str) -> bool:
    """Whether a file of this name is the run's even if `run.json` does not list it."""
    return bool(_FIXED.fullmatch(name) or _STEP.fullmatch(name)) or is_token_file(name)


def is_token_file(name: str) -> bool:
    """Whether this file is of the run's tokens, which can be made again from its rows."""
    return _TOKENS.fullmatch(name) is not None


def is_inside_run(name: str) -> bool:
    """Whether a run could have a file of this name. A run from elsewhere must not reach beyond itself."""
    parts = PurePosixPath(name).parts
    return bool(parts) and parts[0] in TOP_NAMES and ".." not in parts and "\\" not in name


def is_result(name: str) -> bool:
    """Whether this file is needed to use or describe a finished run, as opposed to resuming it."""
    return name.partition("/")[0] in RESULTS


def events_suffix(record: RunRecord) -> str:
    """Ends the names of this run's TensorBoard files."""
    return EVENTS_MARK + record.id


def is_own(name: str, record: RunRecord) -> bool:
    """Whether the file `name`, relative to the run folder, is the run's."""
    if has_fixed_name(name):
        return True
    if name.startswith(EVENTS) and name.endswith(events_suffix(record)):
        return True
    return name in record.files


def files_under_own_names(folder: Path) -> list[str]:
    """Every file that lies where a run writes, whoever wrote it."""
    names = []
    for top in TOP_NAMES:
        path = folder / top
        if path.is_dir():
            names += [f"{top}/{name}" for name in disk.files_in(path)]
        elif path.exists():
            names.append(top)
    return names


def own_files(folder: Path, record: RunRecord) -> list[str]:
    return [name for name in files_under_own_names(folder) if is_own(name, record)]
