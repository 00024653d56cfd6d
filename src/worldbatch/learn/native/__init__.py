"""The native learner: PPO's arithmetic as SIMD kernels over flat buffers, without torch."""
