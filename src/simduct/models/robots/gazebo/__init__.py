"""An SDF world on Gazebo, which runs under a Python of its own."""
