"""`serve`: answer over HTTP until a signal comes."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from glotfit.commands.engines import ModelOnEngine, open_engine, public_name
from glotfit.commands.inputs import Data
from glotfit.commands.model import warn_ignored
from glotfit.commands.model_files import find_model
from glotfit.config.commands import InferenceOptions, ModelOptions, ResultOptions
from glotfit.config.search import SearchOptions
from glotfit.config.serve import CORPUS_OPTIONS, ServeOptions
from glotfit.config.train import DeviceOptions
from glotfit.data.findings import counted
from glotfit.engine.threads import limited_libraries, release_workers
from glotfit.errors import ModelError, SettingsError, missing_extra
from glotfit.predictor import LabelPredictor, VectorPredictor
from glotfit.report.terminal.screen import Screen
from glotfit.server.model import ServedModel
from glotfit.terminal import printable

if TYPE_CHECKING:
    from glotfit.server.corpus import ServedCorpus
    from glotfit.server.service import Service

Run = str | os.PathLike[str]

API_KEY_VARIABLE = "GLOTFIT_API_KEY"
_TRIAL_QUERY = "Where is my parcel?"


def serve(
    runs: Sequence[Run],
    options: ServeOptions,
    announce: Callable[[str], None],
    owns_process: bool = False,
) -> None:
    """`announce` is given the server's URL once it answers."""
    if options.processes not in (None, 1):
        raise SettingsError(
            "A server is one process. In place of --processes, start several, each with its own --port,\n"
            "behind a load balancer."
        )
    if options.rerank and not options.corpus:
        raise SettingsError(
            "--rerank orders the hits of a search, so it needs --corpus.\n"
            "To answer /rerank with a model, give it as a further RUN."
        )
    api_key = _api_key()
    for module in ("fastapi", "uvicorn", "prometheus_client", "python_multipart"):
        missing_extra(module, "`serve`", "serve")
    from glotfit.server.listening import Address, bound, run_server

    address = Address.of(options.host, options.port)
    if not address.is_loopback and api_key is None and options.auth:
        raise SettingsError(
            f"With --host {printable(options.host)}, whoever can reach this machine could use the model.\n"
            f"Set {API_KEY_VARIABLE} to a key, or give --no-auth if a proxy guards the server."
        )
    screen = Screen()
    # The address comes first, so that one that is taken shows before the model has been loaded.
    with bound(address) as listener, limited_libraries(options.threads), ExitStack() as sessions:
        opened = open_models(runs, options, screen)
        service = open_service(opened, options, api_key, address.is_loopback, screen)
        release_workers()  # from here on, the models run in a thread of their own

        def on_start(url: str) -> None:
            for model in service.models:
                screen.say(f"Serving {model.name} with {model.engine}, in {model.precision}.")
            if corpus := service.corpus:
                screen.say(f"Searching {counted(corpus.info()['rows'], 'row')} with {corpus.model.name}.")
            if options.explain:
                screen.say("With --explain, every client can read the training rows that `similar` shows.")
            screen.say("Ctrl-C stops the server. Its page is at:")
            announce(url)

        for loaded, _ in opened if owns_process else ():
            sessions.enter_context(loaded.session())
        run_server(service, listener, on_start)


def open_models(runs: Sequence[Run], options: ServeOptions, screen: Screen) -> list[ModelOnEngine]:
    """Each takes those of the options that it has a use for."""
    if not runs:
        raise SettingsError("`serve` needs a run or a model.")
    ((name, count),) = Counter(map(public_name, runs)).most_common(1)
    if count > 1:
        raise SettingsError(
            f"Clients choose a model by its folder's name, and {count} are named {printable(name)}.\n"
            "Give each once, and rename a folder or give a link to it."
        )
    if len(runs) == 1:
        return [open_engine(runs[0], options, screen)]
    return [open_engine(run, _without_known(run, options, screen), screen) for run in runs]


def open_service(
    opened: Sequence[ModelOnEngine],
    options: ServeOptions,
    api_key: str | None,
    on_loopback: bool,
    screen: Screen,
) -> "Service":
    from glotfit.server.service import Service

    models = _with_positive([model for _, model in opened], options.positive)
    _check_use(models, options, screen)
    for model in models:
        model.predictor.prepare(model.options, screen.show)
    corpus = _open_corpus(opened, options, screen) if options.corpus else None
    return Service(models, options, api_key, on_loopback, corpus)


def _open_corpus(opened: Sequence[ModelOnEngine], options: ServeOptions, screen: Screen) -> "ServedCorpus":
    """For the first embedder. It has answered a query, so that the first request is as quick as any."""
    from glotfit.commands.search_corpus import file_states
    from glotfit.commands.searcher import Reranker, Searcher
    from glotfit.server.corpus import ServedCorpus

    embedders = [own for own in opened if isinstance(own.served.predictor, VectorPredictor)]
    if not embedders:
        raise SettingsError(
            "--corpus needs an embedder among the models.\n"
            "Add a run of `glotfit train embed`, or a sentence-transformers model."
        )
    loaded, model = embedders[0]
    # With other device options than the server's own calls have, the weights would move at each query.
    values = model.options.model_dump(include={"long_texts", *DeviceOptions.model_fields}, exclude_unset=True)
    values |= options.model_dump(include=set(CORPUS_OPTIONS), exclude_unset=True)
    corpus = Data(options.corpus)
    with screen.watching():
        reranker = Reranker.open(options.rerank, options, screen) if options.rerank else None
        searcher = Searcher.open(loaded, corpus, SearchOptions.parse(values), screen)
    searcher.search([_TRIAL_QUERY], 1, reranker=reranker)
    return ServedCorpus(model, searcher, reranker, partial(file_states, corpus), screen.show)


def _without_known(run: Run, options: ServeOptions, screen: Screen) -> ServeOptions:
    """Among several models, --task and --label-names are only for those whose files leave them open."""
    if not options.changed(ModelOptions.model_fields):
        return options
    known = set()
    with suppress(ModelError), screen.watching():  # its files do not say the task
        found = find_model(run, ModelOptions.parse({}), screen.say)
        known = {"task"} if found.pretrained else {"task", "label_names"}
    return ServeOptions.parse(options.model_dump(exclude=known, exclude_unset=True))


def _with_positive(models: list[ServedModel], positive: str | None) -> list[ServedModel]:
    """--positive is for the classifiers that have this label, and one of them must."""
    classifiers = {own: own.predictor.labels for own in models if isinstance(own.predictor, LabelPredictor)}
    refusals = {}
    for model, labels in classifiers.items():
        try:
            labels.with_positive(positive)
        except SettingsError as error:
            refusals[model] = error
    if refusals and len(refusals) == len(classifiers):
        raise next(iter(refusals.values()))
    return [
        replace(model, options=model.options.model_copy(update={"positive": None}))
        if model in refusals
        else model
        for model in models
    ]


def _check_use(models: list[ServedModel], options: ServeOptions, screen: Screen) -> None:
    """Speak up about each option that was given, and that no model has a use for."""
    tasks = " or ".join(dict.fromkeys(model.info.task for model in models))
    if options.explain and not any(model.explains for model in models):
        raise SettingsError(f"--explain is for classifiers, and not for a {tasks} model.")
    used = {name for model in models for name in model.own_options}
    if options.corpus:
        used.add("top_k")
    else:
        warn_ignored(options, CORPUS_OPTIONS, "it is for --corpus", screen)
    unused = [name for name in InferenceOptions.model_fields | ResultOptions.model_fields if name not in used]
    for name in options.changed(unused):
        for model in models:
            if name in model.predictor.own_options:
                flag = options.spelling(name)
                raise SettingsError(f"{model.name} predicts a number, so it has no probabilities for {flag}.")
    warn_ignored(options, unused, f"a {tasks} model has no use for it", screen)


def _api_key() -> str | None:
    key = os.environ.get(API_KEY_VARIABLE)
    if key is None:
        return None
    key = key.strip()  # a secret that is read from a file often ends in a line break
    if not key or not key.isascii() or not key.isprintable():
        raise SettingsError(
            f"{API_KEY_VARIABLE} is empty, or has a character that a header cannot carry.\n"
            "Set it to a key of ASCII characters, or unset it to serve without a key."
        )
    return key
