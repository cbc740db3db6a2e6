"""The last stage of training, which makes a deterministic policy precise and calm.

PPO learns from noisy actions, so it cannot see an offset or an oscillation that is smaller than its
noise. This stage plays almost without noise, and follows the gradient of the return through the
compiled simulator. Start at `refiner`. `plant` steps the task and differentiates it by finite
differences, `adjoint` carries the derivatives back through time, and `natural` turns them into a
step of the weights. An end condition has no gradient, so `margins` measures how near it is, and
`near_misses` keeps the states that came nearest.

Arrays have their samples along the last axes, which are (step, instance) or both in one.
"""
