"""Talks to ROS 2 topics through Cyclone DDS. Start at `model`, which holds `Ros2`.

`fields` maps signals to the parts of `messages`. `link` publishes and subscribes through `node`,
and `matching` chooses the samples that answer a request.
"""
