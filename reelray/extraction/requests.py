"""Resolve the feature sets to extract from the settings and the sets that the workspace already has."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from footage.encoders.backbones import Backbone, find_backbone
from footage.encoders.names import DEFAULT_BACKBONE, Precision, derive_set_name
from footage.errors import InputError
from footage.features.spec import FeatureSpec, Role, get_default_pooling
from footage.features.store import FeatureSet
from footage.speech.sources import DEFAULT_SPEECH_MODEL, SPEECH, TranscriptSource
from footage.speech.whisper import prepare_whisper_model
from footage.video.sampling import DEFAULT_SAMPLING, Sampling
from reelray.settings.extract import ExtractSettings
from reelray.workspace.feature_sets import find_feature_set, open_feature_sets
from reelray.workspace.layout import Workspace
from reelray.workspace.models import load_current_models

SCORE_BACKBONES = {  # the backbones to extract for scores, by the workspace's backbone
    "siglip2": ("siglip2", "siglip2-layers"),
    "clip": ("clip", "clip-layers", "resnet50"),
}
PAPER_SEMNET = "resnet101"
PAPER_SCORES = ("resnet50", "densenet121", "inception", "r3d", "colour", "lbp", "motion")
PAPER_FRAMES = (0, 56, 112)


@dataclass(frozen=True)
class RequestedSet:
    name: str
    spec: FeatureSpec
    backbone: Backbone | TranscriptSource


def resolve_requested_sets(
    workspace: Workspace, settings: ExtractSettings, *, semnet: bool = False, scores: bool = False
) -> list[RequestedSet]:
    """Return the sets for a job that trains SemNet (`semnet`), tunes `scores`, both or neither.

    Options that `settings` leaves unset take the workspace's values.
    """
    stored = open_feature_sets(workspace)
    current = {name: s for name, s in stored.items() if s.spec.is_visual and not s.spec.superseded}
    general = [features for features in current.values() if features.spec.role == "general"]
    largest = max(general, key=lambda features: len(features.entries), default=None)
    default_sampling = largest.spec.sampling if largest else DEFAULT_SAMPLING

    def request_set(backbone: str, name: str | None = None, role: Role = "general") -> RequestedSet:
        name = name or derive_set_name(backbone)
        previous = current[name].spec if name in current else None
        sampling = settings.resolve_sampling(previous.sampling if previous else default_sampling)
        if role == "paper-semnet":
            sampling = sampling if sampling.segments or settings.every else Sampling(exact=sampling.exact)
        elif role == "paper-scores":
            frames = previous.sampling.frames if previous else ()
            sampling = Sampling(frames=sampling.frames if settings.frames else frames or PAPER_FRAMES)
        source = previous.pinned_backbone if previous and previous.backbone == backbone else backbone
        return _create_request(name, source, sampling, role)

    if settings.preset:
        paper_sets = _list_paper_sets(settings, semnet, scores)
        sets = [request_set(backbone, settings.name or name, role) for backbone, name, role in paper_sets]
    elif settings.backbones:
        sets = [request_set(backbone, settings.name) for backbone in dict.fromkeys(settings.backbones)]
    elif settings.name:
        stored_backbone = current[settings.name].spec.backbone if settings.name in current else None
        sets = [request_set(stored_backbone or DEFAULT_BACKBONE, settings.name)]
    else:
        sets = _request_existing_sets(workspace, current, settings)
        backbones = {str(features.spec.backbone) for features in current.values()}
        has_scores = any(model.stage == "tune" for model in load_current_models(workspace))
        if scores and not has_scores:
            family = next((names for names in SCORE_BACKBONES.values() if backbones <= set(names)), ())
            sets += [request_set(backbone) for backbone in family if backbone not in backbones]
        sets = sets or [request_set(DEFAULT_BACKBONE)]

    if settings.views:
        first = next(s for s in sets if not s.spec.views)
        assert isinstance(first.backbone, Backbone)
        spec = replace(first.spec, views=settings.views)
        augmented = RequestedSet(f"{first.name}-views", spec, first.backbone.with_views(settings.views))
        sets = [*(s for s in sets if s.name != augmented.name), augmented]
    sets += _request_transcript_sets(stored, settings)
    if len({s.name for s in sets}) < len(sets):
        raise InputError("Two feature sets would share a name. Extract them one at a time, each with --name.")
    precisions = {name: features.spec.precision for name, features in stored.items()}
    default_precision: Precision = largest.spec.precision if largest else "auto"
    return [_with_precision(s, settings.precision or precisions.get(s.name, default_precision)) for s in sets]


def request_stored_set(name: str, spec: FeatureSpec) -> RequestedSet:
    """Request the set `name` with the stored `spec`. Raises InputError if the weights have changed."""
    if spec.role == "words":
        return RequestedSet(name, spec, TranscriptSource.from_spec(spec))
    backbone = replace(find_backbone(spec.pinned_backbone), precision=spec.precision)
    if backbone.weights != spec.weights:
        raise InputError(
            f"The weights of {spec.backbone} are not those that {name!r} was extracted with. Restore them, "
            f"or extract with --backbone {spec.backbone} and train again."
        )
    return RequestedSet(name, spec, backbone.with_views(spec.views) if spec.views else backbone)


def _with_precision(requested: RequestedSet, precision: Precision) -> RequestedSet:
    backbone = requested.backbone
    if isinstance(backbone, Backbone):
        backbone = replace(backbone, precision=precision)
    return RequestedSet(requested.name, replace(requested.spec, precision=precision), backbone)


def _request_existing_sets(
    workspace: Workspace, current: Mapping[str, FeatureSet], settings: ExtractSettings
) -> list[RequestedSet]:
    """Request every set in `current`, and the superseded sets that a model still reads."""
    if settings.has_sampling:
        general = {name: s.spec for name, s in current.items() if s.spec.role == "general"}
        return [
            request_stored_set(name, replace(spec, sampling=settings.resolve_sampling(spec.sampling)))
            for name, spec in general.items()
        ]
    sets = dict(current)
    if not settings.prune:
        specs = [pair for model in load_current_models(workspace) for pair in model.features.items()]
        used = (find_feature_set(workspace, name, spec) for name, spec in specs if spec.is_visual)
        sets |= {s.name: s for s in used if s.spec.superseded and s.entries}
    return [request_stored_set(name, features.spec) for name, features in sets.items()]


def _request_transcript_sets(
    stored: Mapping[str, FeatureSet], settings: ExtractSettings
) -> list[RequestedSet]:
    """Request subtitles, and speech if `settings` asks for it or `stored` already has it."""
    sources = [TranscriptSource()]
    previous = stored[SPEECH].spec if SPEECH in stored and stored[SPEECH].spec.role == "words" else None
    if settings.speech or settings.speech_model or previous:
        default_model = (
            TranscriptSource.from_spec(previous).speech_model if previous else DEFAULT_SPEECH_MODEL
        )
        model = settings.speech_model or default_model
        sources.append(TranscriptSource(os.path.abspath(model) if os.path.isdir(model) else model))
        prepare_whisper_model(sources[-1].speech_model)
    # A user-defined set may already have the name.
    taken = {name for name, features in stored.items() if features.spec.role != "words"}
    names = [f"{s.set_name}-read" if s.set_name in taken else s.set_name for s in sources]
    return [RequestedSet(name, s.spec, s) for name, s in zip(names, sources, strict=True)]


def _create_request(name: str, backbone_name: str, sampling: Sampling, role: Role) -> RequestedSet:
    backbone = find_backbone(backbone_name)
    pooling = get_default_pooling(backbone.name, name)
    spec = FeatureSpec(
        backbone.name, backbone.weights, sampling, revision=backbone.revision, pooling=pooling, role=role
    )
    return RequestedSet(name, spec, backbone)


def _list_paper_sets(settings: ExtractSettings, semnet: bool, scores: bool) -> list[tuple[str, str, Role]]:
    """Return the backbone, name and role of each of the paper preset's sets."""
    sets: list[tuple[str, str, Role]] = []
    if semnet or not scores:
        backbone = settings.backbones[0] if settings.backbones else PAPER_SEMNET
        sets.append((backbone, f"paper-segments-{derive_set_name(backbone)}", "paper-semnet"))
    if scores or not semnet:
        backbones = dict.fromkeys(settings.backbones or PAPER_SCORES)
        sets += [(backbone, f"paper-{derive_set_name(backbone)}", "paper-scores") for backbone in backbones]
    return sets
