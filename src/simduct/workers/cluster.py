"""What other packages need in order to run work of their own on a Ray cluster.

Call `join`, and give an `ActorFactory` a `Shipment` and a function that makes the remote object.
Each `ActorHandle` then calls the methods of one such object on some node.
"""

from simduct.workers.ray.driver import ActorFactory, ActorHandle, NodeError, join
from simduct.workers.ray.shipping import Shipment

__all__ = ["ActorFactory", "ActorHandle", "NodeError", "Shipment", "join"]
