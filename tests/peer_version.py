"""The installed scikit-learn's version, for tests that compare with what it does."""

import sklearn

SKLEARN = tuple(int(part) for part in sklearn.__version__.split(".")[:2])
