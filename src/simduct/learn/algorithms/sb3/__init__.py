"""Adapts SAC, TD3, DQN and A2C from Stable-Baselines3.

Other packages use only `StableLearner` in `learner`, which is the place to start.
"""
