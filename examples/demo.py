"""Fit and score a ridge model and an SVM on data that ship with scikit-learn."""

from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import train_test_split

from dualfit import SVC, Ridge

print("The first run compiles the solvers, which takes some seconds.")
for name, load, model, measure in [
    ("diabetes", load_diabetes, Ridge(alpha=0.1), "R²"),
    ("digits", load_digits, SVC(C=10), "accuracy"),
]:
    X, X_test, y, y_test = train_test_split(*load(return_X_y=True), random_state=0)
    model.fit(X, y)
    print(f"\n{model} on {name}: held-out {measure} {model.score(X_test, y_test):.3f}")
    print(f"  {model.certificate_}")
