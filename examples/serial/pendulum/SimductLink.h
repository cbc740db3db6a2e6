// The board's side of simduct.Serial. Copy this file beside your sketch.
//
// The sketch gives it a plant with these members:
//   void reset(const float *start, uint32_t seed);  parameters, then states; NaN was not chosen
//   void apply(const float *inputs);                drive the actuators; also with the safe action
//   void advance(float seconds);                    move a simulated plant; empty for a real one
//   void measure(float *outputs);
// and calls poll() as often as it can. Floats must be little-endian, as on AVR, ARM and ESP32.
#pragma once

#include <Arduino.h>

template <class Plant, size_t Inputs, size_t Starts, size_t Outputs>
class SimductLink {
 public:
  // With wallClock, the plant runs on by itself, and two samples are sent in each period.
  SimductLink(Stream &line, Plant &plant, bool wallClock)
      : line(line), plant(plant), wallClock(wallClock) {}

  void poll() {
    const uint32_t now = micros();
    if (wallClock && now - moved >= 1000) {
      const float seconds = (now - moved) * 1e-6f;
      plant.advance(seconds);
      reply.time += seconds;
      moved = now;
    }
    if (driven && (millis() - heard) * 1e-3f > max(0.5f, 10 * period)) {  // The host is silent.
      rest();
      if (wallClock && steps) reply.kind = SAFE;
    }
    if (wallClock && reply.session && (now - told) * 1e-6f >= period / 2) tell();
    for (int count = line.available(); count > 0; count--) take(line.read());
  }

 private:
  enum : uint8_t { HELLO = 1, RESET, STEP, STOP, RUNNING, SAFE, REFUSED };
  enum : uint8_t { END = 0xC0, ESCAPE = 0xDB, ESCAPED_END = 0xDC, ESCAPED_ESCAPE = 0xDD };

  struct __attribute__((packed)) Request {
    uint8_t kind;
    uint32_t session, sequence;
    float time, period;
    uint8_t values[4 * (Inputs + 1 + Starts) + 4];  // And the checksum.
  };
  struct __attribute__((packed)) Reply {
    uint8_t kind;
    uint32_t session, sequence;
    float time;
    uint32_t number;
    uint8_t outputs[4 * Outputs];
  };

  Stream &line;
  Plant &plant;
  const bool wallClock;
  Request request;
  Reply reply = {SAFE, 0, 0, 0, 0, {}};
  size_t length = 0;
  bool escaped = false, driven = false;
  float safe[Inputs + 1] = {}, period = 1;
  uint32_t steps = 0, moved = 0, heard = 0, told = 0;

  static uint32_t crc32(const uint8_t *bytes, size_t count) {
    uint32_t crc = 0xFFFFFFFF;
    while (count--) {
      crc ^= *bytes++;
      for (uint8_t bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ 0xEDB88320 : crc >> 1;
    }
    return ~crc;
  }

  void take(uint8_t byte) {
    uint8_t *bytes = reinterpret_cast<uint8_t *>(&request);
    if (byte == END) {
      const size_t size = sizeof request - (request.kind == RESET ? 0 : 4 * (1 + Starts));
      const uint32_t crc = length == size ? crc32(bytes, size - 4) : 0;
      if (length == size && !memcmp(&crc, bytes + size - 4, 4)) serve();
      length = escaped = 0;
    } else if (byte == ESCAPE) {
      escaped = true;
    } else {
      if (escaped) byte = byte == ESCAPED_END ? END : ESCAPE;
      escaped = false;
      if (length < sizeof request) bytes[length] = byte;
      if (length <= sizeof request) length++;  // One too many spoils the frame.
    }
  }

  void serve() {
    if (request.kind < HELLO || request.kind > STOP) return;
    float values[Inputs + 1 + Starts];
    memcpy(values, request.values, sizeof values);
    if (request.kind == HELLO && request.session != reply.session) {
      reply.session = request.session;
      reply.sequence = 0;
      period = request.period;
      memcpy(safe, values, 4 * Inputs);
    }
    if (request.session != reply.session) {
      return send({REFUSED, request.session, request.sequence, 0, 0, {}});
    }
    if (request.sequence > reply.sequence) {  // Anything else is a repeat, and changes nothing.
      reply.sequence = request.sequence;
      heard = millis();
      carryOut(values);
    }
    if (!wallClock || request.kind != STEP) tell();
  }

  void carryOut(const float *values) {
    if (request.kind == RESET) {
      plant.reset(values + Inputs + 1, values[Inputs]);
      reply.kind = RUNNING;
      reply.time = steps = 0;
    } else if (request.kind != STEP || reply.kind != RUNNING) {
      reply.kind = SAFE;
      return rest();
    }
    plant.apply(values);
    driven = true;
    if (request.kind == STEP) {
      steps++;
      if (wallClock) return;
      plant.advance(period);
      reply.time = steps * period;
    }
  }

  void rest() {
    plant.apply(safe);
    driven = false;
  }

  // In lockstep, a repeated request gets the sample of the first, as nothing has advanced.
  void tell() {
    float outputs[Outputs];
    plant.measure(outputs);
    memcpy(reply.outputs, outputs, sizeof outputs);
    reply.number++;
    told = micros();
    send(reply);
  }

  void send(const Reply &packet) {
    const uint8_t *bytes = reinterpret_cast<const uint8_t *>(&packet);
    const uint32_t crc = crc32(bytes, sizeof packet);
    line.write(END);
    put(bytes, sizeof packet);
    put(reinterpret_cast<const uint8_t *>(&crc), 4);
    line.write(END);
  }

  void put(const uint8_t *bytes, size_t count) {
    for (; count--; bytes++) {
      if (*bytes == END || *bytes == ESCAPE) line.write(ESCAPE);
      line.write(*bytes == END ? ESCAPED_END : *bytes == ESCAPE ? ESCAPED_ESCAPE : *bytes);
    }
  }
};
