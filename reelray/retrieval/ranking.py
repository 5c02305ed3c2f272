"""Fusion of visual matches and transcript matches into one ranking."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from reelray.retrieval.transcripts import GOOD_STRENGTH
from reelray.retrieval.visual import Moment, SimilarityScale

# Both are in standard deviations of the visual scores.
_MIN_MARGIN = 2  # of a certain transcript match over the threshold
_AGREEMENT_BONUS = 0.25  # where a good visual match overlaps a good transcript match


def rescale_passages(
    passages: Iterable[Moment], frames: Sequence[Moment], scale: SimilarityScale
) -> list[Moment]:
    """Map `passages` onto `scale`: the thresholds coincide, and a certain match outranks all `frames`."""
    max_frame_score = max((moment.score for moment in frames), default=scale.threshold)
    margin = max(max_frame_score - scale.threshold + scale.std / 2, _MIN_MARGIN * scale.std)
    return [
        p._replace(score=scale.threshold + (p.score - GOOD_STRENGTH) / (1 - GOOD_STRENGTH) * margin)
        for p in passages
    ]


def rank_moments(moments: Iterable[Moment], scale: SimilarityScale, top: int, per_video: int) -> list[Moment]:
    """Merge overlapping `moments`, and return up to `per_video` of the `top` videos by descending score."""
    moments_by_video: dict[str, list[Moment]] = defaultdict(list)
    for moment in _sort_by_score(moments):
        merged = moments_by_video[moment.video]
        overlaps = (i for i, m in enumerate(merged) if moment.start < m.end and m.start < moment.end)
        if (i := next(overlaps, None)) is None:
            merged.append(moment)
        elif bool(moment.text) != bool(merged[i].text) and moment.score >= scale.threshold:
            score = merged[i].score + _AGREEMENT_BONUS * scale.std
            merged[i] = (moment if moment.text else merged[i])._replace(score=score)
    groups = [_sort_by_score(group)[:per_video] for group in moments_by_video.values()]
    groups.sort(key=lambda group: -group[0].score)
    return _sort_by_score(moment for group in groups[:top] for moment in group)


def _sort_by_score(moments: Iterable[Moment]) -> list[Moment]:
    return sorted(moments, key=lambda moment: -moment.score)
