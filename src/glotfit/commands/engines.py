"""Which engine `serve` runs a model on: torch, or one that runs a cached export of it."""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import filelock

from glotfit._version import __version__
from glotfit.commands.explain import prepare_explaining
from glotfit.commands.model import LoadedModel
from glotfit.commands.model_files import find_model
from glotfit.config.base import Options
from glotfit.config.commands import ExportOptions, LoadOptions, PredictOptions
from glotfit.config.serve import ServeOptions
from glotfit.data import Row
from glotfit.data.languages import fits_direction
from glotfit.data.rows.row import UNDETERMINED
from glotfit.errors import GlotfitError, SettingsError, first_line
from glotfit.events import Notice
from glotfit.predictor import TextPredictor, TranslationPredictor
from glotfit.report.terminal.screen import Screen
from glotfit.server.model import Question, ServedModel
from glotfit.storage import disk
from glotfit.storage.disk import expand_home
from glotfit.tasks import task_spec

if TYPE_CHECKING:
    from glotfit.exporters.exporter import Format

# The most tokens taken from the queue at once. More would be no faster, and a newcomer waits for them.
CPU_BATCH_TOKENS = 2048
_CHECK_ROWS = 40
_TRIAL_TEXT = "The parcel came two days late, but the shop answered at once and sent another one."
_TRIAL_REPEATS = 3
_RECORD = "engine.json"  # beside a cached export: its model's folder, and each file's checksum
_UNREADABLE = (OSError, ValueError, LookupError, TypeError)
_CACHE_FIX = "Set GLOTFIT_CACHE to a folder that you may write to, or give --engine torch"

SomeOptions = TypeVar("SomeOptions", bound=Options)


class ModelOnEngine(NamedTuple):
    loaded: LoadedModel
    served: ServedModel  # the same model, as the server sees it


def open_engine(run: str | os.PathLike[str], options: ServeOptions, screen: Screen) -> ModelOnEngine:
    """The model on the engine that `options` ask for. It has answered once, so its options are sound."""
    name = public_name(run)
    if options.engine == "auto":
        opened = _open(run, name, options, screen)
        return _faster_engine(opened, options, screen) or opened

    found = find_model(run, options, screen.say)
    own_engine = found.export.export_format if found.export else "torch"
    if options.explain and options.engine != "torch":
        raise SettingsError(f"--explain needs gradients, which {options.engine} lacks. Leave out --engine.")
    if options.engine == own_engine:
        return _open(run, name, options, screen)
    if found.export:
        raise SettingsError(
            f"{found.name} is an export for {own_engine}, so --engine cannot be {options.engine}.\n"
            "Leave it out, or serve the run."
        )
    engines = ["torch", *(format_.name for format_ in _engine_formats(found.task))]
    if options.engine not in engines:
        raise SettingsError(
            f"--engine {options.engine} cannot run a {found.task} model. Use {' or '.join(engines)}."
        )
    return _open_export(found.folder, options.engine, name, options, screen)


def public_name(run: str | os.PathLike[str]) -> str:
    """What clients are told the model is called. It does not show where the model is kept."""
    name = os.fsdecode(run)
    path = Path(expand_home(name))
    if "://" not in name and not os.path.exists(path):  # noqa: PTH110 - pathlib raises for a name that is too long
        return name  # the hub's
    path = Path(os.path.abspath(path))  # noqa: PTH100 - `resolve` would name a link's target
    return path.parent.name if path.name == "model" else path.name


def _open(run: str | os.PathLike[str], name: str, options: ServeOptions, screen: Screen) -> ModelOnEngine:
    loaded = LoadedModel.open(run, _narrowed(options, LoadOptions))
    predict_options = _narrowed(options, PredictOptions)
    if options.explain and "explain" in loaded.predictor.own_options:
        with screen.watching():
            prepare_explaining(loaded, predict_options, screen)
    running = partial(loaded.running, predict_options, screen)

    engine = loaded.predictor.backend.engine
    runtime: Any
    with running() as runtime:
        if engine == "torch":
            precision = runtime.precision
            batch_tokens = runtime.token_budget(CPU_BATCH_TOKENS)
        else:
            precision = "int8" if loaded.info.to_json().get("export", {}).get("int8") else "fp32"
            batch_tokens = options.micro_batch_tokens or CPU_BATCH_TOKENS
    served = ServedModel(
        name, loaded.predictor, loaded.info, predict_options, running, engine, precision, batch_tokens
    )
    _warm_up(served)
    return ModelOnEngine(loaded, served)


def _narrowed(options: ServeOptions, kind: type[SomeOptions]) -> SomeOptions:
    """Those of the options that this other class has too."""
    return kind.parse(options.model_dump(include=set(kind.model_fields), exclude_unset=True))


def _warm_up(model: ServedModel) -> None:
    """Answer one text, so that the first request is as quick as any, and a wrong option stops the command."""
    predictor = model.predictor
    source, target = model.options.source_lang, model.options.target_lang
    directions = predictor.directions if isinstance(predictor, TextPredictor) else ()
    if isinstance(predictor, TranslationPredictor) and not directions and not (source and target):
        return  # only a request can say what to translate into
    # Where the options leave a choice of languages, requests will make it.
    fitting = (direction for direction in directions if fits_direction((source, target), direction))
    source, target = next(fitting, (source, target))
    row = Row(_TRIAL_TEXT, source or UNDETERMINED, target_lang=target or "")
    model.answer(Question(explain=model.options.explain), [row])


def _engine_formats(task: str) -> "list[Format]":
    """The task's export formats that glotfit can run."""
    exporter = task_spec(task).exporter
    return [format_ for format_ in exporter().writers() if format_.is_engine] if exporter else []


def _faster_engine(opened: ModelOnEngine, options: ServeOptions, screen: Screen) -> ModelOnEngine | None:
    """Another engine, if one is installed that gives torch's answers, and is faster in a trial."""
    loaded, model = opened
    if model.engine != "torch" or model.info.members or options.plain or options.explain:
        return None
    if not _may_be_beaten(model):
        return None
    exporter = task_spec(model.info.task).exporter
    if exporter is None or exporter().exact_options:  # its exports answer alike only under other options
        return None
    for format_ in _engine_formats(model.info.task):
        if not all(map(find_spec, format_.modules)):
            continue
        screen.say(f"Trying whether {format_.name} is faster for this model. --engine torch skips this.")
        try:
            rival = _open_export(loaded.folder, format_.name, model.name, options, screen)
        except GlotfitError as error:  # among them: the export does not answer as the run does
            screen.show(Notice(f"Staying with torch: {first_line(error)}"))
            continue
        takes_same_inputs = rival.served.predictor.takes_pairs == model.predictor.takes_pairs
        if takes_same_inputs and _is_faster(rival.served, model):
            return rival
    return None


def _may_be_beaten(model: ServedModel) -> bool:
    """An export runs on the CPU and answers as torch does in fp32. Its padded batches lose to packed ones."""
    from glotfit.models.packed.encoder import PackedEncoder  # it imports torch

    with model.running() as executor:
        on_cpu = executor.layout.device.type == "cpu"
    network = model.predictor.torch_backend.network
    is_packed = any(isinstance(module, PackedEncoder) for module in network.modules())
    return on_cpu and model.precision == "fp32" and not is_packed


def _is_faster(rival: ServedModel, model: ServedModel) -> bool:
    """On a batch of texts of uneven length, as a busy server has them."""
    words = _TRIAL_TEXT.split() * 2
    rows = [Row(" ".join(words[:count])) for count in range(4, len(words), 2)]

    def seconds(contender: ServedModel) -> float:
        began = time.perf_counter()
        contender.answer(Question(), rows)
        return time.perf_counter() - began

    rival_times = []
    own_times = []
    for _ in range(_TRIAL_REPEATS):  # in turns, so that a busy moment slows both
        rival_times.append(seconds(rival))
        own_times.append(seconds(model))
    return min(rival_times) < min(own_times)


def _open_export(
    folder: Path, engine: str, name: str, options: ServeOptions, screen: Screen
) -> ModelOnEngine:
    """The model in `folder`, as an exact export for this engine."""
    # The export has its task and its labels, and it runs in fp32 without being told.
    settled = {"task", "label_names"}
    if options.precision == "fp32":
        settled.add("precision")
    remaining = ServeOptions.parse(options.model_dump(exclude=settled, exclude_unset=True))
    with _cached_export(folder, engine, options, screen) as export_folder:
        return _open(export_folder, name, remaining, screen)


@contextmanager
def _cached_export(folder: Path, engine: str, options: ServeOptions, screen: Screen) -> Iterator[Path]:
    """It is written and checked once, and kept until the model changes. Within the block it is locked."""
    about = {"task", "label_names", "source_lang", "target_lang"}  # a model from elsewhere may need them
    export_options = options.model_dump(include=about, exclude_unset=True)
    files = [(file, (folder / file).stat()) for file in disk.files_in(folder)]
    version = [__version__, export_options, [(file, stat.st_size, stat.st_mtime_ns) for file, stat in files]]
    home = disk.cache_folder() / "engines" / _digest([engine, str(folder.absolute())])
    out = home / _digest(version)

    lock = filelock.FileLock(home.with_suffix(".lock"))  # replicas start at the same time
    with disk.writing(home, _CACHE_FIX):
        home.parent.mkdir(parents=True, exist_ok=True)
        _remove_orphans(home.parent)
        lock.acquire()
    try:
        if not _is_whole(out):
            from glotfit.commands.export import export  # it imports torch, which a later start does without

            if out.exists():
                screen.say(f"The cached {engine} export is damaged, so it is written again.")
            shutil.rmtree(home, ignore_errors=True)  # with any export of an earlier state of the model
            with disk.writing(home, _CACHE_FIX):
                home.mkdir(mode=0o700, exist_ok=True)  # the model itself may be private
            what_to_write = {"format": engine, "out": out, "check_rows": _CHECK_ROWS}
            export(folder, ExportOptions.from_user(export_options | what_to_write))
            disk.write_json(home / _RECORD, {"model": str(folder.absolute()), "crc32": _checksums(out)})
        yield out
    finally:
        lock.release()


def _checksums(folder: Path) -> dict[str, int]:
    return {name: disk.checksum(folder / name) for name in disk.files_in(folder)}


def _is_whole(out: Path) -> bool:
    """Whether a cached export is as it was written."""
    with suppress(*_UNREADABLE):
        return bool(json.loads((out.parent / _RECORD).read_bytes())["crc32"] == _checksums(out))
    return False


def _remove_orphans(cache: Path) -> None:
    """An export does not outlive its model, whose vocabulary may have been learned from the user's texts."""
    for record in cache.glob(f"*/{_RECORD}"):
        with suppress(*_UNREADABLE):
            if not Path(json.loads(record.read_bytes())["model"]).exists():
                shutil.rmtree(record.parent)


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
