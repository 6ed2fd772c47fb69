"""R's glmnet, in a process that holds the data and times each call itself."""

import ctypes
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import sparse

PR_SET_PDEATHSIG = 1  # Linux then ends R with the contender's process, even within a call
PROGRAM = """
suppressMessages(library(glmnet))
read <- function(name) readBin(name, "double", file.size(name) / 8)
shape <- read("shape"); y <- read("y"); alphas <- read("alphas"); X <- read("values")
X <- if (file.exists("starts")) {
    sparseMatrix(i = read("rows"), p = read("starts"), x = X, dims = shape, index1 = FALSE)
} else matrix(X, shape[1])
folds <- floor((seq_along(y) - 1) * 5 / length(y)) + 1
requests <- file("stdin", "r")
cat("ready\\n"); flush(stdout())
while (length(request <- scan(requests, n = 2, quiet = TRUE))) {
    options <- list(lambda = alphas, standardize = FALSE, thresh = request[1], maxit = 1e8)
    call <- if (request[2]) c(cv.glmnet, quote(X), quote(y), foldid = quote(folds), options)
        else c(glmnet, quote(X), quote(y), options)
    started <- Sys.time()
    fit <- eval(as.call(call))
    seconds <- as.numeric(Sys.time() - started, units = "secs")
    writeBin(as.vector((if (request[2]) fit$glmnet.fit else fit)$beta), "coef")
    cat(seconds, "\\n"); flush(stdout())
}
"""


class Glmnet:
    """The LASSO with an intercept, on the columns as they are, for decreasing `alphas`."""

    def __init__(self, X, y, alphas, folder):
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self._width = X.shape[1]
        arrays = {"shape": X.shape, "y": y, "alphas": alphas}
        if sparse.issparse(X):
            X = X.tocsc()
            arrays |= {"values": X.data, "rows": X.indices, "starts": X.indptr}
        else:
            arrays["values"] = X.T
        for name, values in arrays.items():
            np.ascontiguousarray(values, float).tofile(self._folder / name)
        (self._folder / "serve.R").write_text(PROGRAM)
        self._process = subprocess.Popen(
            ["Rscript", "serve.R"],
            cwd=self._folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        self._process.stdout.readline()
        for name in arrays:
            (self._folder / name).unlink()

    def path(self, thresh, cross_validates):
        """Seconds, and a row of coefficients for each penalty."""
        print(thresh, int(cross_validates), file=self._process.stdin, flush=True)
        seconds = float(self._process.stdout.readline())
        return seconds, np.fromfile(self._folder / "coef").reshape(-1, self._width)
