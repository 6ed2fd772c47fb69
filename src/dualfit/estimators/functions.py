"""The functions of `sklearn.linear_model` and `sklearn.svm`, on dualfit's estimators."""

import inspect
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dualfit.estimators import inputs
from dualfit.estimators.lasso import ElasticNet, Path
from dualfit.estimators.parameters import BOOLEAN, POSITIVE, check_value, one_of
from dualfit.estimators.ridge import Ridge, RidgeClassifier
from dualfit.runtime.arrays import Array, Matrix
from dualfit.solvers.lasso.elastic_net import largest_useful_l1


def enet_path(
    X: Matrix,
    y: ArrayLike,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    n_alphas: int = 100,
    alphas: int | ArrayLike | None = None,
    precompute: bool | str | ArrayLike = "auto",
    Xy: ArrayLike | None = None,
    copy_X: bool = True,
    coef_init: ArrayLike | None = None,
    verbose: bool = False,
    return_n_iter: bool = False,
    positive: bool = False,
    check_input: bool = True,
    fit_intercept: bool = False,
    **params: Any,
) -> Path:
    """Solve the elastic net for a decreasing sequence of penalties.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
        The rows. They are never modified.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The target. Several are a multi-task problem, which is passed on to scikit-learn.
    l1_ratio : float, default=0.5
        The share ρ of the penalty that is on |w|. 1 is LASSO, and 0 is ridge.
    eps : float, default=0.001
        The least penalty of the grid over its largest.
    n_alphas : int, default=100
        The size of the grid, if `alphas` is None.
    alphas : int or array-like, default=None
        The penalties, or how many to spread down from the one that keeps no feature.
    precompute : bool or str, default='auto'
        No effect: a Gram matrix is used where it pays.
    Xy : array-like, default=None
        No effect.
    copy_X : bool, default=True
        No effect: X is never modified.
    coef_init : array-like of shape (n_features,), default=None
        Coefficients to start from.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    return_n_iter : bool, default=False
        Whether to return the solver's steps too.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    check_input : bool, default=True
        No effect: the input is always checked.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is never penalised, and return it too. A sparse X stays
        sparse.
    **params : dict
        `sample_weight`, `penalty_factor`, `tol`, `max_iter`, `time_limit` and `n_jobs`, as in
        `ElasticNet`.

    Returns
    -------
    tuple
        The penalties; the coefficients, with a column for each; their duality gaps; then, with
        `return_n_iter`, the steps; and last, with `fit_intercept`, the intercepts.

    Examples
    --------
    >>> from dualfit.linear_model import enet_path
    >>> alphas, coefs, gaps = enet_path([[1, 0], [0, 1]], [4, 2], alphas=[1.0])
    >>> coefs[:, 0].round(9)
    array([1.5, 0.5])
    """
    params.pop("do_screening", None)  # it changes no result
    params |= {
        "l1_ratio": l1_ratio,
        "eps": eps,
        "alphas": n_alphas if alphas is None else alphas,
        "coef_init": coef_init,
        "verbose": verbose,
        "return_n_iter": return_n_iter,
        "positive": positive,
    }
    shape = y.shape if hasattr(y, "shape") else np.shape(y)
    if len(shape) == 2 and shape[1] > 1:
        check_value("enet_path", "fit_intercept", fit_intercept, BOOLEAN)
        return (_centred_multi_task_path if fit_intercept else _multi_task_path)(X, y, params)
    return ElasticNet.path(X, y, fit_intercept=fit_intercept, **params)


def _centred_multi_task_path(X: Matrix, y: ArrayLike, params: dict[str, Any]) -> Path:
    """Give the multi-task path intercepts, by centring a copy of the data."""
    X = inputs.matrix(X, "X")
    if not isinstance(X, np.ndarray) or params.get("sample_weight") is not None:
        raise ValueError(
            "With fit_intercept, a multi-task path needs a dense X and no sample_weight. "
            "ElasticNet.path takes both, and fits the targets apart."
        )
    Y = inputs.numbers(y, "y")
    x_mean = X.mean(axis=0, dtype=np.float64)
    y_mean = Y.mean(axis=0)
    path = _multi_task_path(X - x_mean, Y - y_mean, params)
    return (*path, y_mean[:, None] - x_mean @ path[1])


def _multi_task_path(X: Matrix, y: ArrayLike, params: dict[str, Any]) -> Path:
    """Call scikit-learn, whose penalty on several targets ties them together. We have no such."""
    from sklearn.linear_model import enet_path as theirs

    counts_apart = inspect.signature(theirs).parameters["alphas"].default is None  # before 1.9
    if counts_apart and isinstance(params["alphas"], Integral):
        params["n_alphas"] = params.pop("alphas")
    return tuple(theirs(X, y, **params))


def lasso_path(
    X: Matrix,
    y: ArrayLike,
    *,
    eps: float = 1e-3,
    n_alphas: int = 100,
    alphas: int | ArrayLike | None = None,
    precompute: bool | str | ArrayLike = "auto",
    Xy: ArrayLike | None = None,
    copy_X: bool = True,
    coef_init: ArrayLike | None = None,
    verbose: bool = False,
    return_n_iter: bool = False,
    positive: bool = False,
    fit_intercept: bool = False,
    **params: Any,
) -> Path:
    """Solve the LASSO for a decreasing sequence of penalties.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
        The rows. They are never modified.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The target. Several are a multi-task problem, which is passed on to scikit-learn.
    eps : float, default=0.001
        The least penalty of the grid over its largest.
    n_alphas : int, default=100
        The size of the grid, if `alphas` is None.
    alphas : int or array-like, default=None
        The penalties, or how many to spread down from the one that keeps no feature.
    precompute : bool or str, default='auto'
        No effect: a Gram matrix is used where it pays.
    Xy : array-like, default=None
        No effect.
    copy_X : bool, default=True
        No effect: X is never modified.
    coef_init : array-like of shape (n_features,), default=None
        Coefficients to start from.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    return_n_iter : bool, default=False
        Whether to return the solver's steps too.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    fit_intercept : bool, default=False
        Whether to fit an intercept, which is never penalised, and return it too. A sparse X stays
        sparse.
    **params : dict
        `sample_weight`, `penalty_factor`, `tol`, `max_iter`, `time_limit` and `n_jobs`, as in
        `ElasticNet`.

    Returns
    -------
    tuple
        The penalties; the coefficients, with a column for each; their duality gaps; then, with
        `return_n_iter`, the steps; and last, with `fit_intercept`, the intercepts.

    Examples
    --------
    >>> from dualfit.linear_model import lasso_path
    >>> alphas, coefs, gaps = lasso_path([[1, 0], [0, 1]], [4, 2], alphas=[1.5, 0.5])
    >>> coefs.round(9)
    array([[1., 3.],
           [0., 1.]])
    >>> *_, intercepts = lasso_path([[0], [2]], [1, 5], alphas=[2, 1], fit_intercept=True)
    >>> intercepts.round(9)
    array([3., 2.])
    """
    return enet_path(
        X,
        y,
        l1_ratio=1.0,
        eps=eps,
        n_alphas=n_alphas,
        alphas=alphas,
        coef_init=coef_init,
        verbose=verbose,
        return_n_iter=return_n_iter,
        positive=positive,
        fit_intercept=fit_intercept,
        **params,
    )


def ridge_regression(
    X: Matrix,
    y: ArrayLike,
    alpha: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    solver: str = "auto",
    max_iter: int | None = None,
    tol: float = 1e-8,
    verbose: bool = False,
    positive: bool = False,
    random_state: int | np.random.RandomState | None = None,
    return_n_iter: bool = False,
    return_intercept: bool = False,
    check_input: bool = True,
) -> Array | tuple[Array, ...]:
    """Return the coefficients of `Ridge`, with no intercept unless one is asked for.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
        The rows. They are never modified.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets, or a classifier's labels.
    alpha : float or array-like of shape (n_targets,)
        The penalty, or one for each target.
    sample_weight : array-like of shape (n_samples,), default=None
        A weight of k equals k copies of the row, and 0 deletes it.
    solver : str, default='auto'
        No effect: the shape of X and its conditioning decide.
    max_iter : int, default=None
        The most steps of an iterative solver. With None, one that makes no progress stops by
        itself.
    tol : float, default=1e-08
        Bounds the error of the fitted values, relative to y. Direct solves go on to rounding.
    verbose : bool, default=False
        Whether to show a progress bar on standard error.
    positive : bool, default=False
        Whether the coefficients must not be negative.
    random_state : int or RandomState, default=None
        No effect: the fit is deterministic.
    return_n_iter : bool, default=False
        Whether to return the solver's steps too.
    return_intercept : bool, default=False
        Whether to fit an intercept, which is never penalised, and return it too.
    check_input : bool, default=True
        No effect: the input is always checked.

    Returns
    -------
    ndarray or tuple
        The coefficients, with a row for each of several targets; and, if asked for, the steps and
        the intercept.

    Examples
    --------
    >>> from dualfit.linear_model import ridge_regression
    >>> ridge_regression([[1, 0], [0, 1]], [4, 2], alpha=1.0).round(9)
    array([2., 1.])
    """
    model = Ridge(
        alpha,
        fit_intercept=return_intercept,
        max_iter=max_iter,
        tol=tol,
        solver=solver,
        positive=positive,
        random_state=random_state,
        verbose=verbose,
    ).fit(X, y, sample_weight)
    extras = []
    if return_n_iter:
        extras.append(model.n_iter_)
    if return_intercept:
        extras.append(np.squeeze(model.intercept_)[()])
    return (model.coef_, *extras) if extras else model.coef_


def l1_min_c(
    X: Matrix,
    y: ArrayLike,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """Return the C up to which `LinearSVC(penalty="l1")` keeps no feature.

    Any larger C keeps one, if the rows and the classes have no weights. The intercept is not
    penalised, so the bound differs from scikit-learn's unless the classes are balanced or the
    columns centred.

    Parameters
    ----------
    X : array-like, sparse matrix or Dask collection of shape (n_samples, n_features)
        The rows. They are never modified.
    y : array-like of shape (n_samples,)
        The target or class of each row.
    loss : {'squared_hinge', 'log'}, default='squared_hinge'
        The loss. 'log' gives scikit-learn's bound, for its `LogisticRegression`.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    intercept_scaling : float, default=1.0
        No effect with the squared hinge, since the intercept is not penalised.

    Returns
    -------
    float
        The bound.

    Examples
    --------
    >>> from dualfit.svm import l1_min_c
    >>> round(l1_min_c([[0], [1], [2], [3]], [0, 0, 1, 1]), 9)
    0.125
    """
    check_value("l1_min_c", "loss", loss, one_of("squared_hinge", "log"))
    check_value("l1_min_c", "fit_intercept", fit_intercept, BOOLEAN)
    check_value("l1_min_c", "intercept_scaling", intercept_scaling, POSITIVE)
    if loss == "log":
        from sklearn.svm import l1_min_c as theirs

        options = {"fit_intercept": fit_intercept, "intercept_scaling": intercept_scaling}
        return float(theirs(X, y, loss=loss, **options))
    # At w = 0 every row is within the margin, so the loss is that of least squares on y = ±1. Its
    # gradient is −2C Xᵀ(y − b), and w stays 0 while no entry of that exceeds 1.
    model = RidgeClassifier(fit_intercept=fit_intercept)
    correlation = largest_useful_l1(model._problem(*model._checked_data(X, y, None)), False)
    if not correlation:
        raise ValueError(
            "Ill-posed l1_min_c calculation: no column is correlated with y, so w = 0 at any C."
        )
    return 0.5 / float(correlation)
