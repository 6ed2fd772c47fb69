"""The records of what `dualfit fit` saves: an estimator, and how a table becomes its input."""

from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from dualfit.models.record import (
    Record,
    are_indices,
    are_texts,
    has_shape,
    is_count,
    is_flag,
    is_number,
    is_vector,
    record,
    require,
)
from dualfit.runtime.arrays import Array
from dualfit.tabular.categories import Categories
from dualfit.tabular.encoder import Encoder
from dualfit.tabular.kinds import CATEGORY, DATE, NUMBER, TEXT
from dualfit.tabular.model import TableModel
from dualfit.tabular.profile import Profile
from dualfit.tabular.report import Report
from dualfit.tabular.schema import Feature, Schema
from dualfit.tabular.target import Target
from dualfit.tabular.text import Vocabulary


@record("categories", Categories)
class CategoriesRecord(Record):
    keys: list[str]
    names: list[str]

    def check(self) -> None:
        require(are_texts(self.keys) and are_texts(self.names), "categories")
        require(len(self.keys) == len(self.names) > 0, "categories")


@record("feature", Feature)
class FeatureRecord(Record):
    name: str
    kind: str
    day_first: bool | None = None
    categories: Categories | None = None
    unit: str = ""
    short_years: bool = True
    fewest_rows: int = 1

    def check(self) -> None:
        require(are_texts([self.name, self.kind, self.unit]), "schema")
        require(self.kind in (NUMBER, DATE, CATEGORY, TEXT), "schema")
        require(is_count(self.fewest_rows), "schema")
        require(is_flag(self.short_years), "schema")
        require(self.day_first is None or is_flag(self.day_first), "schema")
        expected = Categories if self.kind == CATEGORY else type(None)
        require(isinstance(self.categories, expected), "schema")


@record("schema", Schema)
class SchemaRecord(Record):
    features: list[Feature]
    missing: tuple[str, ...]
    is_sparse: bool
    not_missing: tuple[str, ...] = ()
    indices: Array | None = None
    decimal: str | None = None

    def check(self) -> None:
        require(isinstance(self.features, list), "schema")
        require(all(isinstance(feature, Feature) for feature in self.features), "schema")
        require(are_texts(self.missing) and are_texts(self.not_missing), "schema")
        require(is_flag(self.is_sparse), "schema")
        if self.decimal is not None:
            require(isinstance(self.decimal, str) and self.decimal in ".,", "schema")
        if (indices := self.indices) is not None:
            require(are_indices(indices, np.inf) and indices.ndim == 1 and indices.size, "schema")
            require((np.diff(indices) > 0).all() and not self.features, "schema")


@record("vocabulary", Vocabulary)
class VocabularyRecord(Record):
    terms: list[str]
    idf: Array
    length: float

    def check(self) -> None:
        require(are_texts(self.terms) and len(set(self.terms)) == len(self.terms), "vocabulary")
        require(is_vector(self.idf, len(self.terms)), "vocabulary")
        require(is_number(self.length) and 0 < self.length < np.inf, "vocabulary")


@record("encoder", Encoder)
class EncoderRecord(Record):
    fill: Array
    centre: Array
    scale: Array
    sizes: Array
    seen: Array
    vocabularies: Sequence[Vocabulary] = ()
    knees: Array | None = None

    def check(self) -> None:
        require(isinstance(self.vocabularies, list | tuple), "encoder")
        require(all(isinstance(part, Vocabulary) for part in self.vocabularies), "encoder")
        require(is_vector(self.fill) and is_vector(self.centre, len(self.fill)), "encoder")
        require(is_vector(self.scale, len(self.fill)) and self.scale.all(), "encoder")
        if self.knees is not None:
            require(is_vector(self.knees, len(self.fill)) and (self.knees >= 0).all(), "encoder")
        require(are_indices(self.sizes, np.inf) and self.sizes.ndim == 1, "encoder")
        require(has_shape(self.seen, self.sizes.sum(), kinds="b"), "encoder")


@record("target", Target)
class TargetRecord(Record):
    name: str
    classes: Categories | None = None
    unit: str = ""
    log_shift: float | None = None

    def check(self) -> None:
        require(are_texts([self.name, self.unit]), "target")
        if (shift := self.log_shift) is not None:
            require(is_number(shift) and np.isfinite(shift) and self.classes is None, "target")
        require(isinstance(self.classes, Categories | None), "target")


@record("profile", Profile)
class ProfileRecord(Record):
    least: Array
    most: Array
    effects: Array | None = None

    def check(self) -> None:
        require(is_vector(self.least) and is_vector(self.most, len(self.least)), "profile")
        require(self.effects is None or is_vector(self.effects), "profile")


@record("table_model", TableModel)
class TableModelRecord(Record):
    schema: Schema
    encoder: Encoder
    estimator: BaseEstimator
    report: Report
    target: Target | None = None
    profile: Profile | None = None

    def check(self) -> None:
        schema = self.schema
        encoder = self.encoder
        estimator = self.estimator
        require(isinstance(schema, Schema) and isinstance(self.report, dict), "schema")
        require(isinstance(self.target, Target | None), "target")
        require(isinstance(encoder, Encoder) and isinstance(estimator, BaseEstimator), "encoder")
        numbers = len(schema.numeric if schema.indices is None else schema.indices)
        require(len(encoder.fill) == numbers, "encoder")
        require(np.array_equal(encoder.sizes, schema.sizes), "encoder")
        require(len(encoder.vocabularies) == len(schema.textual), "encoder")
        require(encoder.width == estimator.n_features_in_, "encoder")
        if (profile := self.profile) is not None:
            require(isinstance(profile, Profile) and len(profile.least) == numbers, "profile")
            require(profile.effects is None or len(profile.effects) == encoder.width, "profile")
        classes = None if self.target is None else self.target.classes
        require(is_classifier(estimator) == (classes is not None), "target")
        require(classes is None or are_indices(estimator.classes_, len(classes.keys)), "classes")
