"""A fitted estimator, together with all that turns a table into its input."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from dualfit.data.layout import with_layout
from dualfit.runtime.arrays import Array, Matrix
from dualfit.runtime.certificate import Certificate
from dualfit.tabular.encoder import Encoder
from dualfit.tabular.profile import Profile
from dualfit.tabular.report import Report
from dualfit.tabular.schema import Schema
from dualfit.tabular.table import Frame, Spelling, Table
from dualfit.tabular.tails import compressed_names
from dualfit.tabular.target import Target


@dataclass(frozen=True, repr=False)
class TableModel:
    """What `dualfit fit` saves. Its methods take a pandas or Polars frame, or a dict of columns.

    If it was fitted on LIBSVM's text, they take a matrix whose column j is index j + 1, or
    index j if that text had a feature 0.

    Attributes
    ----------
    estimator : estimator
        Fitted on the encoded columns, `feature_names`, and on classes numbered as in `classes_`.
        With `--log-target`, it is fitted on the target's logarithm.
    schema : Schema
        The columns that it uses, and how it reads each.
    encoder : Encoder
        Their means and scales, and the categories that training saw.
    target : Target or None
        The column that it predicts.
    feature_names : list of str
        The names of the encoded columns.
    classes_ : ndarray
        A classifier's labels.
    certificate_ : Certificate
        The estimator's.
    report : dict
        How the table was read, and how the model scored.
    profile : Profile or None
        The training range of each number, and a linear model's effect of each encoded column.

    Examples
    --------
    >>> import pathlib, subprocess, sys, dualfit
    >>> _ = pathlib.Path("flats.csv").write_text("area,rent\\n31,320\\n45,460\\n80,810\\n")
    >>> command = "dualfit fit flats.csv --target rent --model linear-regression -o flats.dualfit"
    >>> _ = subprocess.check_output([sys.executable, "-m", *command.split()])
    >>> dualfit.load("flats.dualfit").predict({"area": [60]}).round(6)
    array([610.])
    """

    schema: Schema
    encoder: Encoder
    estimator: BaseEstimator
    target: Target | None
    report: Report = field(default_factory=dict)
    profile: Profile | None = None

    def __repr__(self) -> str:
        return f"TableModel({self.estimator!r}, target={self.target and self.target.name!r})"

    @property
    def certificate_(self) -> Certificate:
        return self.estimator.certificate_

    @property
    def feature_names(self) -> list[str]:
        texts = zip(self.schema.textual, self.encoder.vocabularies, strict=True)
        terms = (f"{name}: {term}" for name, vocabulary in texts for term in vocabulary.names)
        return [*compressed_names(self.schema.encoded_names(), self.encoder.knees), *terms]

    @property
    def classes_(self) -> Array:
        if self.target is None or (classes := self.target.classes) is None:
            raise AttributeError("Only a classifier has classes_.")
        if not classes.are_numbers:
            return np.array(classes.names, object)
        return np.array(
            [int(key) if key.lstrip("-").isdigit() else float(key) for key in classes.keys]
        )

    def transform(self, frame: Frame) -> Matrix:
        """Encode the frame's rows as the estimator's input."""
        if self.schema.indices is None:
            spelling = Spelling.after(self.schema.decimal, self.schema.markers)
            names = [feature.name for feature in self.schema.features]
            table = Table.of_frame(frame, spelling, names)
        else:
            table = Table.of_matrix(frame, self.schema.first_index)
        schema = self.schema.for_source(table)
        return self.encoder.encode(schema.records(schema.parse(table)))

    def predict(self, frame: Frame) -> Array:
        predicted = self.predict_encoded(self.transform(frame))
        return self.classes_[predicted] if is_classifier(self.estimator) else predicted

    def predict_encoded(self, X: Matrix) -> Array:
        """Predict for rows from `transform`: numbers in the target's unit, or classes' codes."""
        predicted = np.asarray(self.estimator.predict(X))
        return predicted if self.target is None else self.target.in_own_units(predicted)

    def predict_proba(self, frame: Frame) -> Array:
        return np.asarray(self.estimator.predict_proba(self.transform(frame)))

    def decision_function(self, frame: Frame) -> Array:
        return np.asarray(self.estimator.decision_function(self.transform(frame)))

    def coefficients(self) -> tuple[Array, Array]:
        """Return a linear model's `coef_`, each in its column's own unit, and its intercepts."""
        coef = with_layout(self.estimator.coef_, False)
        return self.encoder.in_own_units(coef, self.estimator.intercept_)


#: What a model file may hold.
Model: TypeAlias = TableModel | BaseEstimator
