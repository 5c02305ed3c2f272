"""A workspace's status and its HTML report, for both the commands and the service."""

from dataclasses import asdict

from footage.digest import compute_checksum, compute_digest
from footage.speech.sources import SUBTITLES
from reelray.results import SetSummary, Status
from reelray.workspace.failures import exclude_audio_files, read_failures
from reelray.workspace.feature_sets import open_feature_sets
from reelray.workspace.layout import Workspace
from reelray.workspace.models import load_current_models


def read_status(workspace: Workspace) -> Status:
    """Return the feature sets, held-out metrics and failed videos of `workspace`."""
    models = load_current_models(workspace)
    precision_records = [file.name.partition("-") for file in workspace.precision_records.list_files()]
    summaries = []
    decode_warnings: dict[str, str] = {}
    sets = open_feature_sets(workspace)
    failures = exclude_audio_files(read_failures(workspace.failure_log), sets.values())
    for name, features in sets.items():
        spec = features.spec
        origin = (spec.backbone, str(spec.sampling)) if spec.backbone else ("imported", "")
        if spec.role == "words":
            features = features.without_empty_videos()
            origin = str(spec.backbone), "passages"
            if spec.backbone == SUBTITLES and not features.entries:
                continue
        decode_warnings |= {
            video: entry.decode_warning for video, entry in features.entries.items() if entry.decode_warning
        }
        row_count = sum(entry.row_count for entry in features.entries.values())
        precisions = [precision for key, _, precision in precision_records if key == spec.key]
        summaries.append(
            SetSummary(name, *origin, len(features.entries), row_count, features.width, precisions)
        )
    return Status(
        features=summaries,
        losses=decode_warnings,
        figures=[metric for model in models for metric in model.figures],
        notes=[note for model in models for note in model.notes],
        failures={video: failure.cause for video, failure in failures.items()},
    )


def write_report(workspace: Workspace, *, only_if_changed: bool = False) -> None:
    """Write `workspace.report`. With `only_if_changed`, keep an intact report of the same inputs."""
    status = read_status(workspace)
    models = load_current_models(workspace)
    input_digest = compute_digest(asdict(status), [model.name for model in models])
    if only_if_changed and workspace.report.exists():
        html, _, trailer = workspace.report.read_bytes().rpartition(b"\n")
        if trailer == _format_trailer(html, input_digest):
            return
    from reelray.models.report import render_model_section  # these load matplotlib
    from reelray.reporting.page import render_report

    sections = list(map(render_model_section, models))
    html = render_report(workspace, status, models, sections).encode()
    workspace.report.write_bytes(html + b"\n" + _format_trailer(html, input_digest))


def _format_trailer(html: bytes, input_digest: str) -> bytes:
    """Return the report's last line: a checksum of `html` and of the inputs it was rendered from."""
    return f"<!-- {compute_checksum(html, input_digest.encode())} -->".encode()
