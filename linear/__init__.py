"""Every model on pooled features: solvers, classifiers, calibration, ensembles and intervals.

The names in `__init__.pyi` are imported on first use, since applying a saved model needs no scikit-learn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
