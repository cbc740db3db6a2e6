% MotorSpeed's motor, as a peer:  octave-cli motor.m PORT HOST_PORT [wall_clock]
% Inputs: duty, load (N*m). Outputs and states: current (A), speed (rad/s).
1;

function state = motor_reset(inputs, start, seed)
  state = start(:);
  state(isnan(state)) = 0;
end

function state = motor_advance(state, inputs, seconds)
  % The motor is linear, so with the inputs held this is exact.
  persistent last transition
  if ~isequal(seconds, last)
    supply = 48; resistance = 0.365; inductance = 1.6e-4; flux = 0.123; inertia = 6e-4;
    rates = [[-resistance, -flux, supply, 0] / inductance; [flux, 0, 0, -1] / inertia];
    transition = expm([rates; zeros(2, 4)] * seconds);
    last = seconds;
  end
  state = transition(1:2, :) * [state; inputs(:)];
end

addpath(fileparts(mfilename("fullpath")));
given = argv();
plant = struct("inputs", 2, "start", 2, "reset", @motor_reset, "advance", @motor_advance, ...
               "outputs", @(state) state');
simduct_serve(plant, str2double(given{1}), str2double(given{2}), numel(given) > 2);
