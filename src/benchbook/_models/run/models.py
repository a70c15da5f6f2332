"""Name and prepare the models of one run, on the same inputs where they all take those."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from benchbook._core.errors import BadInput, require_extra
from benchbook._models.engines.engine import Engine
from benchbook._models.engines.plugins import BrokenPlugin
from benchbook._models.loaders.naming import short_names
from benchbook._models.loaders.source import Source, identify
from benchbook._models.prepare.input_options import InputOptions, SharedInput
from benchbook._models.prepare.prepare import prepare
from benchbook._models.prepared import PreparedModel
from benchbook._models.workspace import Workspace


def named_sources(models: Any) -> dict[str, Source]:
    """Each model by a short name. One that is given twice is numbered, and timed twice."""
    listed = [models] if isinstance(models, str | os.PathLike) else models
    sources = [identify(model) for model in listed]
    if not sources:
        raise BadInput("there are no models to run")
    for source in sources:
        require_extra(*source.needs())
    distinct = {(source.location, source.function): source for source in sources}
    short = short_names(list(distinct.values()), suffixes=True)
    names = [short[distinct[source.location, source.function]] for source in sources]

    named = {}
    for number, (name, source) in enumerate(zip(names, sources, strict=True), 1):
        unique_name = name if names.count(name) == 1 else f"{name} ({number})"
        named[unique_name] = source
    return named


def prepare_together(
    sources: Mapping[str, Source],
    options: InputOptions,
    engines: Iterable[Engine],
    workspace: Workspace,
) -> dict[str, PreparedModel]:
    """Prepare each model. An input that is generated for one is offered to the rest."""
    working = [engine for engine in engines if not isinstance(engine, BrokenPlugin)]

    def prepare_one(source: Source, shared: SharedInput | None) -> PreparedModel:
        formats = [engine.form for engine in working if engine.takes(source.format)]
        return prepare(source, replace(options, shared=shared), formats, workspace)

    def prepare_others(leader_name: str, leader: PreparedModel) -> dict[str, PreparedModel]:
        """All the models, with the ``leader``'s input offered to the others."""
        shared = None
        if leader.generated_note:
            shared = SharedInput(leader.samples_file, leader.generated_note)
        return {
            name: leader if name == leader_name else prepare_one(source, shared)
            for name, source in sources.items()
        }

    first_name = next(iter(sources))
    first = prepare_one(sources[first_name], shared=None)
    models = prepare_others(first_name, first)

    # The first model may leave free a size that another fixes, which then refuses its input. The
    # input that was generated for that other model may suit them all.
    refusers = [name for name, model in models.items() if _refused_input_of(first, model)]
    if not refusers:
        return models
    retried = prepare_others(refusers[0], models[refusers[0]])
    origins = {model.inputs_origin for model in retried.values()}
    return retried if len(origins) == 1 else models


def _refused_input_of(first: PreparedModel, model: PreparedModel) -> bool:
    """Whether a model got an input of its own, although it takes the same names as the first."""
    has_same_names = model.shapes[0].keys() == first.shapes[0].keys()
    return has_same_names and model.inputs_origin != first.inputs_origin


def require_sizes_taken(options: InputOptions, models: Iterable[PreparedModel]) -> None:
    """Refuse a ``--dim`` or a ``--shape`` that none of the models has."""
    taken = {name for model in models for name in model.sizes_taken}
    unknown = sorted({*options.sizes.dims, *options.sizes.shapes} - taken)
    if unknown:
        raise BadInput(f"no model takes the size given for {unknown[0]!r}")
