"""One PPO trainer for every task. Start at `ppo`, the algorithm, or `trainer`, a whole run.

Only `pytorch` imports torch.
"""
