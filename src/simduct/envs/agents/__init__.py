"""Tasks with several agents. Start at `instances`; `parallel` is the PettingZoo environment."""
