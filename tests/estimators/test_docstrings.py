"""Every public class and function documents all that it takes and has, with an example."""

import doctest
import inspect
import re
from operator import attrgetter

import matplotlib.pyplot as plt
import pytest
from peer_version import SKLEARN
from saved_models import CLASSES, FRAME, LABELS

import dualfit
from docs.docstrings import write

MODULES = ["plot", "svm", "linear_model", "kernel_ridge"]
PUBLIC = [name for name in dualfit.__all__ if name not in MODULES]
PUBLIC += [
    f"{module}.{name}"
    for module in MODULES
    for name in getattr(dualfit, module).__all__
    if name not in dualfit.__all__
]


def documented(thing, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(\n\n|\Z)", inspect.getdoc(thing), re.M | re.S)
    return re.findall(r"^\**(\w+) : ", found[1], re.M)


def test_the_docstrings_are_those_of_the_tables():
    stale = [
        thing.__name__
        for thing, text in write.docstrings()
        if inspect.getdoc(thing) != inspect.cleandoc(text)
    ]
    assert not stale, "Run python docs/docstrings/write.py."


@pytest.mark.parametrize("name", PUBLIC)
def test_each_parameter_is_documented_and_the_example_runs(name, tmp_path, monkeypatch):
    thing = attrgetter(name)(dualfit)
    title = "Parameters" if name in write.OBJECTS else "Attributes"  # users do not make the others
    assert set(documented(thing, title)) >= inspect.signature(thing).parameters.keys()
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(thing.__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    plt.close("all")
    assert attempted > 1
    assert not failed


@pytest.mark.filterwarnings("ignore:The chosen")
@pytest.mark.parametrize("kind", CLASSES, ids=lambda kind: kind.__name__)
def test_each_fitted_attribute_is_documented(kind):
    model = kind().fit(FRAME, LABELS % 2)
    found = {name for name in dir(model) if re.fullmatch("[a-zA-Z].*_", name)}
    listed = set(documented(kind, "Attributes"))
    assert found <= listed
    assert listed - found <= {"coef_", "cv_results_"}  # these need a linear kernel, or a request


@pytest.mark.skipif(SKLEARN < (1, 8), reason="its view has no descriptions yet")
def test_scikit_learns_html_view_shows_the_parameters():
    assert "Whether the coefficients must not be negative." in dualfit.LassoCV()._repr_html_()
