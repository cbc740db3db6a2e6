"""The test equipment that `simduct bench` needs too, and that is therefore part of the package.

`isolation` runs a command in a loopback-only network namespace, `servers` starts a service or a Ray
cluster, `faults` makes an environment fail, and `tank` builds an FMU. Only `bench` and the tests
import it. A fixture that only tests use belongs in the folder `tests`.
"""
