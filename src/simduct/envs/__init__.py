"""Runners: a task and a model become a batch of instances, behind Gymnasium's interfaces."""
