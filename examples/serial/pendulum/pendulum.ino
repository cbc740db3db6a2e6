// Pendulum's rod, simulated on the board. For a real one, drive the motor in apply(), read the
// encoder in measure(), and set WALL_CLOCK.
#include "SimductLink.h"

#ifndef WALL_CLOCK
#define WALL_CLOCK false
#endif

struct Pendulum {
  float angle = PI, spin = 0, torque = 0;  // rad, rad/s, N*m

  void reset(const float *start, uint32_t seed) {
    angle = isnan(start[0]) ? PI : start[0];
    spin = isnan(start[1]) ? 0 : start[1];
  }

  void apply(const float *inputs) {
    torque = inputs[0];
    digitalWrite(LED_BUILTIN, torque != 0);
  }

  void advance(float seconds) {
    spin += seconds * (15 * sin(angle) + 3 * torque);
    spin = constrain(spin, -8, 8);
    angle += seconds * spin;
  }

  void measure(float *outputs) {
    outputs[0] = angle;
    outputs[1] = spin;
  }
} pendulum;

// One input, two states to start from, and two outputs.
SimductLink<Pendulum, 1, 2, 2> host(Serial, pendulum, WALL_CLOCK);

void setup() {
  pinMode(LED_BUILTIN, OUTPUT);
  Serial.begin(115200);
  Serial.println("Pendulum is ready");  // simduct skips whatever is no frame.
}

void loop() { host.poll(); }
