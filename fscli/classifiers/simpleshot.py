"""SimpleShot: the nearest class mean, after centering on the base classes and L2 normalization.

Wang et al. 2019, "SimpleShot: Revisiting Nearest-Neighbor Classification for Few-Shot Learning"
(CL2N). Nearness is the cosine, as in easyfsl. The paper's Euclidean distance ranks the classes
alike at one shot; for more shots it is `--classifier euclidean --transform center+l2`.
"""

from fscli.classifiers.prototype import Prototype


class SimpleShot(Prototype):
    default_transform = "center+l2"
