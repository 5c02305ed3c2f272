"""Video SemNet in PyTorch: the model, its text encoders, losses and training loop.

The names in `__init__.pyi` are imported on first use, so that the parts that need no torch load none.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
