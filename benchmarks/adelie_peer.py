"""adelie needs NumPy 1, so it runs under the Python in DUALFIT_ADELIE, through pickled lists."""

import os
import pickle
import subprocess
import sys
import time

import numpy as np
from scipy import sparse


def lasso_paths(X, y, alphas, tol, folds):
    """Seconds, and the coefficients on all rows, after a path on each of `folds` weightings too."""
    parts = [X.data, X.indices, X.indptr] if sparse.issparse(X) else [X]
    arrays = [(a.tobytes(), a.dtype.str, a.shape) for a in (y, np.asarray(alphas), *parts)]
    message = pickle.dumps((arrays, X.shape, tol, folds))
    reply = subprocess.run(
        [os.environ["DUALFIT_ADELIE"], __file__], input=message, capture_output=True, check=True
    )
    seconds, coef = pickle.loads(reply.stdout)
    return seconds, np.frombuffer(coef).reshape(len(alphas), -1)


def _serve():
    import adelie

    arrays, shape, tol, folds = pickle.load(sys.stdin.buffer)
    y, alphas, *parts = (np.frombuffer(b, kind).reshape(size).copy() for b, kind, size in arrays)
    X = sparse.csr_matrix(tuple(parts), shape) if len(parts) > 1 else parts[0]
    threads, started = os.cpu_count(), time.perf_counter()
    if sparse.issparse(X):
        matrix = adelie.matrix.sparse(X.tocsc(), n_threads=threads)
    else:
        matrix = adelie.matrix.dense(np.asfortranarray(X), n_threads=threads)
    for fold in [*range(folds), -1]:
        weights = 1.0 * (np.arange(len(y)) * folds // len(y) != fold)
        family = adelie.glm.gaussian(y, weights=weights / weights.sum())
        state = adelie.grpnet(
            matrix,
            family,
            lmda_path=alphas,
            tol=tol,
            early_exit=False,
            progress_bar=False,
            n_threads=threads,
        )
    pickle.dump((time.perf_counter() - started, state.betas.toarray().tobytes()), sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
