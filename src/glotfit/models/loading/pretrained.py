"""Loading transformers models and tokenizers from a local folder, quietly and with clear errors."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from glotfit.errors import GlotfitError, ModelError, first_line


@contextmanager
def quiet_libraries() -> Iterator[None]:
    from transformers.utils import logging as library

    loggers = [logging.getLogger(name) for name in ("transformers", "huggingface_hub", "sacrebleu")]
    levels, bars = [logger.level for logger in loggers], library.is_progress_bar_enabled()
    # Saving a model imports an installed DeepSpeed, which sets its own level and logs to standard output.
    deepspeed = logging.getLogger("DeepSpeed")
    was_disabled, deepspeed.disabled = deepspeed.disabled, True
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        library.disable_progress_bar()
        try:
            yield
        finally:
            deepspeed.disabled = was_disabled
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
            if bars:
                library.enable_progress_bar()


@contextmanager
def loading(folder: Path, what: str) -> Iterator[None]:
    try:
        yield
    except GlotfitError:
        raise
    except Exception as error:  # a foreign folder can fail in any way
        reason = first_line(error)[:300]
        raise ModelError(
            f"Cannot load {what} from {folder}: {reason}\n"
            "It may be damaged, made for another task, or need code of its own, which glotfit never runs."
        ) from None


def load_config(folder: Path, dropout: float | None = None) -> Any:
    from transformers import AutoConfig

    if not (folder / "config.json").is_file():
        raise ModelError(f"{folder} has no config.json, so it is not a transformers model. Check --model.")
    with loading(folder, "the configuration"):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if dropout is not None:
        for name, value in config.to_dict().items():
            is_rate = "dropout" in name or "pdrop" in name or ("layerdrop" in name and not dropout)
            if is_rate and not isinstance(value, bool):
                setattr(config, name, dropout)
    return config


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    with loading(folder, "the tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Without its files, the library makes a tokenizer that knows only the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise ModelError(f"{folder} has no tokenizer files. Save the model's tokenizer there too.")
    if tokenizer.pad_token_id is None:
        raise ModelError(
            f"The tokenizer in {folder} has no padding token. Choose an encoder such as BERT or XLM-R."
        )
    return tokenizer


def load_model(kind: str, folder: Path, config: Any) -> Any:
    """`kind` names the library's class, such as "AutoModel". A head that the files lack is made anew."""
    import transformers

    with loading(folder, "the model"):
        model, report = getattr(transformers, kind).from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            trust_remote_code=False,
            use_kernels=False,  # they come from the hub, and refuse XLA
            output_loading_info=True,
        )
    prefix = "" if model.base_model is model else model.base_model_prefix + "."
    missing = sorted(key for key in report["missing_keys"] if key.startswith(prefix) and "pooler" not in key)
    if missing:
        raise ModelError(
            f"The weights in {folder} lack {len(missing)} of the model's tensors, such as {missing[0]}.\n"
            "They do not belong to its config.json. Download or save the model again."
        )
    return model


def default_rate(width: int) -> float:
    """Wider encoders need lower rates: 1e-4 at a width of 384, 3.5e-5 at 768, 2.3e-5 at 1,024."""
    return float(f"{1e-4 * (384 / max(width, 384)) ** 1.5:.1e}")
