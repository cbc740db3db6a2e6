"""Steps many instances of a task on a model. It is internal to `envs`; start at `batch`."""
