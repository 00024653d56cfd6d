"""Online planning: where each arriving box goes, by a learnt score and Monte Carlo rollouts."""
