"""Proximal policy optimisation (PPO), the one algorithm that simduct implements itself.

Start with `learner`, which collects rollouts, and go on to `agent`, which updates the networks from
them. The live loop's learner uses `agent` and `rollouts` without any environment.
"""
