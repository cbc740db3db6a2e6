/* A cart-pole as one writes it in C for speed: float32, fixed constants, no checks for faults. */

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    float position, velocity, angle, spin;
    int32_t steps, ended;
} Cart;

static uint32_t noise = 1;

static float near_zero(void) {
    noise = noise * 1664525u + 1013904223u;
    return (float)(noise >> 8) * (0.1f / (1 << 24)) - 0.05f;
}

void step(int count, Cart *restrict carts, const int64_t *restrict actions,
          float (*restrict observations)[4], float *restrict rewards,
          bool *restrict terminated, bool *restrict truncated) {
    for (int i = 0; i < count; i++) {
        Cart c = carts[i];
        rewards[i] = !c.ended;
        if (c.ended) {
            c = (Cart){near_zero(), near_zero(), near_zero(), near_zero(), 0, 0};
        } else {
            float s = sinf(c.angle), k = cosf(c.angle);
            float push = (20.0f * actions[i] - 10.0f + 0.05f * c.spin * c.spin * s) * (1 / 1.1f);
            float tipping = (9.8f * s - k * push) / (2.0f / 3 - 0.05f / 1.1f * k * k);
            c.position += 0.02f * c.velocity;
            c.velocity += 0.02f * (push - 0.05f / 1.1f * tipping * k);
            c.angle += 0.02f * c.spin;
            c.spin += 0.02f * tipping;
            c.steps++;
        }
        terminated[i] = (fabsf(c.position) > 2.4f) | (fabsf(c.angle) > 0.20943951f);
        truncated[i] = c.steps >= 500;
        c.ended = terminated[i] | truncated[i];
        observations[i][0] = c.position;
        observations[i][1] = c.velocity;
        observations[i][2] = c.angle;
        observations[i][3] = c.spin;
        carts[i] = c;
    }
}
