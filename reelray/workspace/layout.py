"""The path of every file in a workspace."""

from footage.io.storage import Location, PathLike

FORMAT = 3


class Workspace:
    def __init__(self, root: PathLike | Location) -> None:
        self.root = Location.from_path(root)
        self.marker = self.root / "workspace.json"
        self.leases = self.root / "leases"
        self.features = self.root / "features"
        self.extraction = self.root / "extraction"
        self.extraction_settings = self.extraction / "settings.json"
        self.extracted_catalogs = self.extraction / "catalogs"  # whose columns a search can filter by
        self.failure_log = self.extraction / "failures.json"
        self.video_checkpoints = self.extraction / "unfinished"  # the completed chunks of long videos
        self.precision_records = self.extraction / "arithmetic"  # an empty file per spec key and precision
        self.catalog = self.root / "catalog.json"
        self.split = self.root / "split.parquet"
        self.sweep_settings = self.root / "swept.json"  # the settings that the last sweep found best
        self.models = self.root / "models"  # STAGE/NAME/ for each model
        self.current_models = self.models / "current.json"
        self.replaced = self.root / "replaced"  # kept for a day, for commands that are still reading it
        self.replaced_features = self.replaced / "features"
        self.replaced_models = self.replaced / "models"
        self.damaged = self.replaced / "damaged"  # never expires: it may hold the only copy of imported rows
        self.runs = self.root / "runs"  # COMMAND/KEY/ for Ray's results and Optuna's studies
        self.cache = self.root / "cache"  # may be deleted at any time
        self.sentence_cache = self.cache / "sentences"
        self.training_cache = self.cache / "train"
        self.import_cache = self.cache / "import"
        self.search_cache = self.cache / "search"
        self.thumbnail_cache = self.cache / "report" / "thumbnails.json"
        self.predictions = self.root / "predictions"  # features of videos that are only being predicted
        self.held_out = self.root / "held-out"  # STAGE/COLUMN.parquet for each current model
        self.failure_csv = self.root / "failures.csv"
        self.metrics = self.root / "metrics.json"
        self.report = self.root / "report.html"
        self.demo_clips = self.root / "demo-clips"

    @property
    def top_level_names(self) -> set[str]:
        return {location.name for location in vars(self).values() if location.parent == self.root}
