"""The search filters `--in` and `--where`."""

import operator
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from footage.catalog.sources import DIRECTORY_COLUMN, Catalog
from footage.errors import InputError, suggest_choice
from footage.features.store import FeatureSet
from footage.io.storage import Location
from reelray.embedding.model import SemanticModel
from reelray.workspace.catalogs import load_catalogs
from reelray.workspace.feature_sets import find_feature_set
from reelray.workspace.layout import Workspace
from reelray.workspace.models import SavedModel

_CONDITION = re.compile(r"(.+?)(!=|<=|>=|=|<|>)(.*)", re.DOTALL)
_MAX_LABEL_COLUMNS = 12
_MAX_SUGGESTED_VALUES = 60
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class VideoFilter:
    """Computes boolean masks over `features.ids`."""

    def __init__(self, workspace: Workspace, features: FeatureSet, models: Sequence[SavedModel]) -> None:
        self._workspace = workspace
        self._videos = [entry.video for entry in features.entries.values()]
        self._models = models
        self._columns: dict[tuple[str, bool], list[object]] = {}

    def match_name(self, name: str) -> np.ndarray:
        """Return the mask of videos that match `name` by id, else by path or directory, else by file name."""
        uri = Location.from_path(name).uri.rstrip("/")
        predicates = (
            lambda video: video.id == name,
            lambda video: video.uri == uri or video.uri.startswith(f"{uri}/"),
            lambda video: posixpath.basename(video.id) == name or video.id.startswith(f"{name.rstrip('/')}/"),
        )
        for predicate in predicates:
            if (mask := np.array(list(map(predicate, self._videos)))).any():
                return mask
        hint = suggest_choice(name, [video.id for video in self._videos[:5000]])
        raise InputError(f"{name!r} is not an extracted video or a directory of them. {hint}")

    def match_condition(self, condition: str) -> np.ndarray:
        """Return the mask of videos that satisfy `condition`. COL=VALUE ignores case and matches list items.

        A video that no catalog with the column lists, and that no model predicts, satisfies no condition.
        """
        match = _CONDITION.fullmatch(condition)
        if not match:
            raise InputError(f"{condition!r} is not a condition. Write COL=VALUE, COL!=VALUE or COL>NUMBER.")
        column, symbol, value = (part.strip() for part in match.groups())
        if symbol in _COMPARISONS:
            try:
                limit = float(value)
            except ValueError:
                message = f"The condition {condition!r} compares with {value!r}, which is not a number."
                raise InputError(message) from None
            return _COMPARISONS[symbol](np.array(self._get_column(column, as_numbers=True), float), limit)
        cells = self._get_column(column, as_numbers=False)
        texts = (str(cell).casefold() for cell in cells)
        equal = np.array([value.casefold() in (text, *re.split(r"\s*[|,;\n]\s*", text)) for text in texts])
        return np.array([cell is not None for cell in cells]) & (equal if symbol == "=" else ~equal)

    def get_labels(self, row: int) -> dict[str, str]:
        """Return the catalogs' values for the video at index `row`, by column."""
        video = self._videos[row].id
        return {column: str(cells[video]) for column, cells in self._labels.items() if video in cells}

    def suggest_conditions(self) -> list[str]:
        """Return a COL=VALUE condition for each value of the low-cardinality columns."""
        conditions = []
        directories = dict(enumerate(self._get_column(DIRECTORY_COLUMN, as_numbers=False)))
        for column, cells in {DIRECTORY_COLUMN: directories, **self._labels}.items():
            values = {part.strip() for cell in set(cells.values()) for part in str(cell or "").split("|")}
            if 1 < len(values) <= min(_MAX_SUGGESTED_VALUES, len(cells) / 2):
                conditions += [f"{column}={value}" for value in sorted(filter(None, values))]
        return conditions

    @cached_property
    def _labels(self) -> dict[str, dict[Any, object]]:
        """The catalog cells by column and id, without the id columns."""
        labels: dict[str, dict[Any, object]] = defaultdict(dict)
        for catalog in self._catalogs:
            for column in dict.fromkeys(catalog.columns[:_MAX_LABEL_COLUMNS]):
                with suppress(InputError):  # such as for a duplicate column name
                    if catalog.take_rows([0]).read_texts(column)[0].replace("\\", "/") != catalog.ids[0]:
                        cells = self._read_cells(catalog, column, as_numbers=False)
                        labels[column] |= {video: cell for video, cell in cells.items() if cell}
        return labels

    def _get_column(self, name: str, *, as_numbers: bool) -> list[object]:
        """Return each video's catalog value for `name`, else its prediction, else its empty cell or None."""
        if (name, as_numbers) not in self._columns:
            catalogs = [catalog for catalog in self._catalogs if catalog.has_table_column(name)]
            model = next((saved for saved in self._models if saved.has_target("class", name)), None)
            if not (catalogs or model or name == DIRECTORY_COLUMN):
                sources: list[Catalog | SavedModel] = [*self._catalogs, *self._models]
                columns = [column for source in sources for column in source.columns]
                hint = suggest_choice(name, dict.fromkeys([*columns, DIRECTORY_COLUMN]))
                raise InputError(f"There is no column or label {name!r}. {hint}")
            values: dict[str, object] = {}
            empty_cells: dict[str, object] = {}
            for catalog in catalogs:
                for video, cell in self._read_cells(catalog, name, as_numbers).items():
                    (empty_cells if cell == "" or cell != cell else values)[video] = cell
            if name == DIRECTORY_COLUMN and not catalogs:
                values = {v.id: Location.from_path(v.uri or v.id).parent.name for v in self._videos}
            elif model:
                values = self._predict_cells(model, name, as_numbers, values) | values
            values = empty_cells | values
            self._columns[name, as_numbers] = [values.get(video.id) for video in self._videos]
        return self._columns[name, as_numbers]

    @cached_property
    def _catalogs(self) -> list[Catalog]:
        return load_catalogs(self._workspace, self._videos)

    def _read_cells(self, catalog: Catalog, column: str, as_numbers: bool) -> dict[str, object]:
        cells = catalog.read_numbers(column).tolist() if as_numbers else catalog.read_texts(column)
        by_path = {location.uri: cell for location, cell in zip(catalog.locations, cells, strict=True)}
        by_id = dict(zip(catalog.ids, cells, strict=True))
        by_video = {v.id: by_path.get(v.uri) if v.uri else by_id.get(v.id) for v in self._videos}
        return {video: cell for video, cell in by_video.items() if cell is not None}

    def _predict_cells(
        self, saved: SavedModel, column: str, as_numbers: bool, labeled: dict[str, object]
    ) -> dict[str, object]:
        ((name, spec),) = saved.features.items()
        features = find_feature_set(self._workspace, name, spec).without_empty_videos()
        ids = [video.id for video in self._videos if video.id in features and video.id not in labeled]
        if not ids:
            return {}
        from reelray.models.predict import predict_head_tables  # loads pandas

        model = SemanticModel.load(saved)
        (head,) = (head for head in model.heads if head.name == column)
        if as_numbers and not head.rating:
            raise InputError(f"{column!r} is a label, so compare it with = or !=.")
        (table,) = predict_head_tables(replace(model, heads=[head]), features, ids)
        return dict(zip(ids, table["estimate" if as_numbers else "predicted"], strict=True))
