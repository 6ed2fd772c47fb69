"""Fast least squares and support vector machines, each fit with a duality-gap certificate."""

from dualfit.estimators.svc import SVC
from dualfit.runtime.certificate import Certificate

__all__ = ["SVC", "Certificate"]
