"""Transductive: class means refined by soft k-means over the queries.

Ren et al. 2018, "Meta-Learning for Semi-Supervised Few-Shot Classification", with the queries as
the unlabeled rows, a temperature, and more than their one step. Scores are logits.
"""

from functools import partial

from pydantic import Field
from torch import Tensor

from fscli.classifiers._batching import map_in_chunks
from fscli.classifiers._center_refinement import count_elements_per_episode, refine_centers
from fscli.classifiers._interface import Classifier, Episodes, State
from fscli.classifiers._math import compute_squared_distances
from fscli.settings import Options


class SoftKMeans(Classifier):
    transductive = True

    class Settings(Options):
        steps: int = Field(10, ge=0)
        """Rounds of assigning the queries and moving the means."""
        temperature: float = Field(10.0, gt=0)
        """The factor on squared distances. The default suits L2-normalized features."""

    def fit(self, episodes: Episodes) -> State:
        def assign(distances: Tensor) -> Tensor:
            return (-self.settings.temperature * distances).softmax(1)

        refine = partial(refine_centers, assign=assign, steps=self.settings.steps, rate=1)
        return {"centers": map_in_chunks(refine, episodes, count_elements_per_episode(episodes))}

    def score(self, state: State, query: Tensor) -> Tensor:
        return -self.settings.temperature * compute_squared_distances(query, state["centers"])
