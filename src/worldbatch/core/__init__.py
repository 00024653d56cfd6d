"""The RL contract that every family shares: the env, episodes, observations and options."""
