"""The model names, in their own module so that settings can be validated without importing the solvers."""

from typing import Literal

ModelName = Literal["lasso-logistic", "svr", "elastic-net", "ridge", "kernel-ridge"]
