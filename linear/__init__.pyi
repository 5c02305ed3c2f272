from .estimators import ElasticNet as ElasticNet
from .estimators import KernelRidge as KernelRidge
from .estimators import LassoLogistic as LassoLogistic
from .estimators import LinearSVR as LinearSVR
from .estimators import Ridge as Ridge
