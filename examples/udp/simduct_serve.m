function simduct_serve(plant, port, host_port, wall_clock)
  % Serve a plant to simduct.Udp, on loopback, until this program is stopped.
  %
  % plant.inputs and plant.start count the inputs, and the parameters and states.
  % state = plant.reset(inputs, start, seed) begins an episode. A start of NaN was not chosen.
  % state = plant.advance(state, inputs, seconds) moves it on.
  % plant.outputs(state) gives a row.
  %
  % With wall_clock, the plant runs on by itself and sends four samples in a period.
  HELLO = 1; RESET = 2; STEP = 3; RUNNING = 5; SAFE = 6; REFUSED = 7;
  pkg load instrument-control
  socket = udpport("LocalHost", "127.0.0.1", "LocalPort", port, "Timeout", 0.05);
  count = plant.inputs + 1 + plant.start;

  session = 0; last = 0; sent = 0; time = 0; period = 1; status = SAFE; stepped = false;
  safe = zeros(1, plant.inputs); inputs = safe;
  state = plant.reset(inputs, nan(1, plant.start), 0);
  clock = tic; moved = 0; heard = 0; told = 0;
  fprintf("Listening on port %d\n", port); fflush(stdout);

  while true
    frame = receive(socket, count);
    now = toc(clock);
    if wall_clock
      state = plant.advance(state, inputs, now - moved);
      time = time + now - moved; moved = now;
    end
    if now - heard > max(0.5, 10 * period)  % The host has fallen silent.
      inputs = safe;
      if wall_clock && stepped, status = SAFE; end
    end

    answer = wall_clock && session && now - told >= period / 4;
    if ~isempty(frame)
      kind = frame(1); given = frame(7:6 + plant.inputs);
      if kind == HELLO && frame(2) ~= session
        session = frame(2); last = 0; safe = given; period = frame(5);
        if wall_clock, socket.Timeout = max(period / 4, 0.001); end
      end
      if frame(2) ~= session
        reply = [REFUSED, frame(2:3), 0, 0, plant.outputs(state)];
        write(socket, reply, "double", "127.0.0.1", host_port);
        continue
      end
      if frame(3) > last  % Anything else is a repeat or a straggler, and changes nothing.
        last = frame(3); heard = now;
        if kind == RESET
          inputs = given; time = 0; status = RUNNING; stepped = false;
          state = plant.reset(inputs, frame(8 + plant.inputs:end), frame(7 + plant.inputs));
        elseif kind == STEP && status == RUNNING
          inputs = given; stepped = true;
          if ~wall_clock
            state = plant.advance(state, inputs, period); time = time + period;
          end
        else
          inputs = safe; status = SAFE;
        end
      end
      answer = answer || ~wall_clock || kind ~= STEP;
    end
    if answer
      sent = sent + 1; told = now;
      reply = [status, session, last, time, sent, plant.outputs(state)];
      write(socket, reply, "double", "127.0.0.1", host_port);
    end
  end
end

function frame = receive(socket, count)
  % A read joins short datagrams and cuts long ones, so only the request's own count tells.
  frame = [];
  bytes = read(socket, 8 * (6 + count), "uint8");
  if numel(bytes) >= 48
    header = typecast(bytes(1:48), "double");
    if any(header(1) == 1:4) && header(6) ~= count
      fprintf(stderr, "A request has %d values, but this plant takes %d.\n", header(6), count);
    elseif any(header(1) == 1:4) && numel(bytes) == 8 * (6 + count)
      frame = typecast(bytes, "double");
    end
  end
end
