"""Loading transformers models and tokenizers from a local folder, quietly and with clear errors."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import torch

from glotfit.errors import GlotfitError, ModelError, first_line
from glotfit.models import folding, lora
from glotfit.models.loading import bare
from glotfit.models.shared_state import TORCH_STATE_LOCK, shared_by_threads
from glotfit.runs.records import refuse_blend

_NOISY_LOGGERS = ("transformers", "huggingface_hub", "sacrebleu")
# A library's warning counts as coming from that library, or from the line of ours that called it.
_NOISY_MODULES = (
    r"(glotfit|torch\w*|transformers|huggingface_hub|tokenizers|sentencepiece|sacrebleu|sklearn|scipy|numpy"
    r"|deepspeed|peft|onnx\w*|ctranslate2|wandb|tensorboard|copyreg|contextlib|importlib\S*|sys)(\.|$)"
)

_offered_tokenizers: ContextVar[dict[Path, Any] | None] = ContextVar("offered_tokenizers", default=None)
_only_answers: ContextVar[bool] = ContextVar("only_answers", default=False)

Opened = TypeVar("Opened")


@shared_by_threads
@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Keep other libraries' logs, progress bars and warnings off the screen. The caller's own still show."""
    from huggingface_hub import utils as hub_utils
    from transformers.utils import logging as transformers_logging

    with _without_library_warnings(), ExitStack() as undo:
        for logger in map(logging.getLogger, _NOISY_LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)

        # Saving a model imports an installed DeepSpeed, which sets its own level and logs to standard output.
        deepspeed = logging.getLogger("DeepSpeed")
        undo.callback(setattr, deepspeed, "disabled", deepspeed.disabled)
        deepspeed.disabled = True

        # transformers switches the hub's progress bars together with its own.
        if hub_utils.are_progress_bars_disabled():
            undo.callback(hub_utils.disable_progress_bars)
        else:
            undo.callback(hub_utils.enable_progress_bars)
        if transformers_logging.is_progress_bar_enabled():
            undo.callback(transformers_logging.enable_progress_bar)
        transformers_logging.disable_progress_bar()
        yield


def quiet_imported_libraries() -> AbstractContextManager[None]:
    """The same for work that may never import transformers. The loaders here quieten it if they do."""
    return quiet_libraries() if "transformers" in sys.modules else _without_library_warnings()


@shared_by_threads
@contextmanager
def _without_library_warnings() -> Iterator[None]:
    """Add one filter and remove it again. `catch_warnings` would also undo what other threads have added."""
    warnings.filterwarnings("ignore", module=_NOISY_MODULES)
    first_filters = warnings.filters
    ours = first_filters[0]
    try:
        yield
    finally:
        # While another thread is inside `catch_warnings`, the filters are a copy of those that will return.
        for filters in (first_filters, warnings.filters):
            with suppress(ValueError):
                filters.remove(ours)  # type: ignore[attr-defined]


@contextmanager
def loading(folder: Path, what: str) -> Iterator[None]:
    """Enclose the reading of `what` from a folder, and turn any failure into a message."""
    try:
        with TORCH_STATE_LOCK:
            yield
    except GlotfitError:
        raise
    except Exception as error:  # a foreign folder can fail in any way
        reason = first_line(error)[:300]
        raise ModelError(
            f"Cannot load {what} from {folder}: {reason}\n"
            "It may be damaged, made for another task, or need code of its own, which glotfit never runs."
        ) from None


@contextmanager
def only_answering(is_so: bool = True) -> Iterator[None]:
    """What the block loads will only answer, on the fast path. So it may be opened bare, as in `bare.py`."""
    token = _only_answers.set(is_so)
    try:
        yield
    finally:
        _only_answers.reset(token)


def open_bare(opener: Callable[..., Opened | None], *arguments: Any) -> Opened | None:
    """None if the library is to open these files."""
    if not _only_answers.get():
        return None
    try:
        return opener(*arguments)
    except MemoryError:
        raise
    except Exception:  # such as weights in several files, or with older names. The library knows them all
        return None


def load_config(folder: Path, dropout: float | None = None) -> Any:
    """The model's configuration. `dropout` replaces every dropout probability in it."""
    if not (folder / "config.json").is_file():
        refuse_blend(folder)
        if (folder / "adapter_config.json").is_file():
            raise ModelError(f"{folder} holds a PEFT adapter, and not a whole model. {lora.MERGE_FIRST}")
        raise ModelError(f"{folder} has no config.json, so it is not a transformers model. Check --model.")
    if dropout is None and (saved := open_bare(bare.saved_config, folder)):
        return saved
    with loading(folder, "the configuration"), quiet_libraries():
        from transformers import AutoConfig

        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if dropout is not None:
        _set_dropout(config, dropout)
    return config


def _set_dropout(config: Any, dropout: float) -> None:
    for key, value in config.to_dict().items():
        is_dropout = ("dropout" in key or "pdrop" in key) and not isinstance(value, bool)
        # Dropping whole layers is another thing, but a dropout of 0 asks for no randomness at all.
        turns_off_layerdrop = "layerdrop" in key and dropout == 0
        if is_dropout or turns_off_layerdrop:
            setattr(config, key, dropout)


@contextmanager
def reusing_tokenizers() -> Iterator[None]:
    """Within the block, `load_tokenizer` takes what `offer_tokenizer` was given, and reads no file."""
    token = _offered_tokenizers.set({})
    try:
        yield
    finally:
        _offered_tokenizers.reset(token)


def offer_tokenizer(folder: Path, tokenizer: Any) -> None:
    """`tokenizer` is that of `folder`. Its owner must be done with it by the time that it is taken."""
    offered = _offered_tokenizers.get()
    # Only this class is exactly its file. The others build a new tokenizer from parts of theirs.
    if offered is not None and type(tokenizer).__name__ == "TokenizersBackend":
        offered[folder] = tokenizer


def load_tokenizer(folder: Path, needs_library: bool = False) -> Any:
    """The model's tokenizer, which must be able to pad. One that is to decode `needs_library`."""
    offered = _offered_tokenizers.get() or {}
    if folder in offered:
        return offered.pop(folder)
    if not needs_library and (saved := open_bare(bare.saved_tokenizer, folder)):
        return saved
    with loading(folder, "the tokenizer"), quiet_libraries():
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Without its files, the library makes a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ModelError(f"{folder} has no tokenizer files. Save the model's tokenizer there too.")
    if tokenizer.pad_token_id is None:
        tokenizer.pad_token = tokenizer.eos_token  # a decoder such as GPT-2 or Llama was never padded
    if tokenizer.pad_token_id is None:
        raise ModelError(
            f"The tokenizer in {folder} has no padding token. Choose an encoder such as BERT or XLM-R."
        )
    return tokenizer


def load_model(auto_class: str, folder: Path, config: Any, needs_head: bool = False) -> Any:
    """`auto_class` names the library's class, such as "AutoModel".

    A head that the files lack is new, or with `needs_head` an error.
    """
    model = open_bare(bare.bare_model, auto_class, folder, config)
    if model is None:
        if isinstance(config, bare.SavedConfig):
            with only_answering(False):
                config = load_config(folder)
        model = _library_model(auto_class, folder, config, needs_head)
    if auto_class == "AutoModel" and folding.is_folded(model):
        folding.drop_pooling_layer(model)  # it belongs to a classifier's head, and not to the encoder
    return model


def _library_model(auto_class: str, folder: Path, config: Any, needs_head: bool) -> Any:
    with loading(folder, "the model"), quiet_libraries():
        import transformers

        model, report = getattr(transformers, auto_class).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            use_kernels=False,  # they come from the hub, and refuse XLA
            output_loading_info=True,
        )
    body_prefix = "" if model.base_model is model else f"{model.base_model_prefix}."
    missing = [key for key in report["missing_keys"] if key.startswith(body_prefix) and "pooler" not in key]
    if missing:
        raise ModelError(
            f"The weights in {folder} lack {len(missing)} of the model's tensors, such as {min(missing)}.\n"
            "They do not belong to its config.json. Download or save the model again."
        )
    if needs_head and report["missing_keys"]:
        raise ModelError(
            f"The model in {folder} has no trained head: its weights lack {min(report['missing_keys'])}, "
            "so its answers would be random.\nTrain it first: give it to `glotfit train` as --model."
        )
    return model


def default_lr(width: int) -> float:
    """Wider encoders need lower learning rates: 1e-4 at a width of 384, 3.5e-5 at 768, 2.3e-5 at 1,024."""
    lr = 1e-4 * (384 / max(width, 384)) ** 1.5
    return float(f"{lr:.1e}")
