"""ROS 2 topics, spoken through Cyclone DDS."""
