"""Proximal policy optimisation (PPO), the one algorithm that simduct implements itself.

Read `learner`, which collects rollouts, then `agent`, which updates the networks from them with
`advantages` and `losses`. Three additions stand beside it: `budgets`, `forecasts`, and `backlog`
for late credit. The live loop's learner uses `agent` without any environment.
"""
