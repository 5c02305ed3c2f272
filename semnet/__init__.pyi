from .config import Architecture as Architecture
from .config import Recipe as Recipe
from .examples import ArrayExamples as ArrayExamples
from .model import VideoSemNet as VideoSemNet
from .objectives import Outputs as Outputs
from .objectives import Task as Task
from .sequences import Sequences as Sequences
from .training import Trainer as Trainer
