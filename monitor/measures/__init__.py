"""Pure mathematics: tensors in, named results out, no input or output."""

from monitor.measures.attention.integration import phi
from monitor.measures.dynamics.baselines import surrogates
from monitor.measures.dynamics.complexity import lempel_ziv
from monitor.measures.dynamics.criteria import emergence_criteria
from monitor.measures.dynamics.decomposition import phiid, phiid_pairs
from monitor.measures.dynamics.gaussian import gaussian_mutual_information
from monitor.measures.dynamics.interaction import causal_density, o_information, phase_synchrony
from monitor.measures.emergence.causal import (
    causal_emergence,
    pair_chain,
    temporal_emergence,
    transition_counts,
)
from monitor.measures.emergence.effective import effective_information
from monitor.measures.emergence.gaussian_ei import gaussian_effective_information
from monitor.measures.emergence.ordinal import ordinal_network, ordinal_partition
from monitor.measures.emergence.squeezer import neural_information_squeezer
from monitor.measures.layers.activity import activity_phi
from monitor.measures.layers.feedforward import layer_information, layer_summary
from monitor.measures.layers.perturbation import perturbational_complexity

__all__ = [
    "activity_phi",
    "causal_density",
    "causal_emergence",
    "effective_information",
    "emergence_criteria",
    "gaussian_effective_information",
    "gaussian_mutual_information",
    "layer_information",
    "layer_summary",
    "lempel_ziv",
    "neural_information_squeezer",
    "o_information",
    "ordinal_network",
    "ordinal_partition",
    "pair_chain",
    "perturbational_complexity",
    "phase_synchrony",
    "phi",
    "phiid",
    "phiid_pairs",
    "surrogates",
    "temporal_emergence",
    "transition_counts",
]
