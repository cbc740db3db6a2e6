"""The program that runs under Gazebo's Python, and so imports nothing else of simduct."""
