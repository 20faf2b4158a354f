"""A `Problem` built through the steps that `fit` takes."""

from nbperc.estimators.config import DEFAULT_PARAMETERS, validate_parameters
from nbperc.estimators.defaults import TaskSummary
from nbperc.estimators.preparation import plan_fit, prepare_rows


def make_problem(X, y):
    parameters = validate_parameters(DEFAULT_PARAMETERS | {"solver": "gd", "max_iter": 1})
    plan = plan_fit(parameters, TaskSummary(*X.shape, 1, is_classification=False))
    return prepare_rows(plan, X, y[:, None], None, 0, create_splitter=None).problem
