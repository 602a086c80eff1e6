"""Ridge regression onto one-hot labels, in closed form.

Bertinetto et al. 2019, "Meta-learning with differentiable closed-form solvers" (R2D2). As there,
it has no intercept. The penalty is a setting, where R2D2 learns it.
"""

from pydantic import Field

from fscli.classifiers._interface import Classifier, Episodes, State
from fscli.classifiers._math import fit_ridge
from fscli.settings import Options


class Ridge(Classifier):
    class Settings(Options):
        penalty: float = Field(1.0, gt=0)
        """The weight of the squared norm: scikit-learn's `alpha`."""

    def fit(self, episodes: Episodes) -> State:
        return {"weight": fit_ridge(episodes, self.settings.penalty)}
