// Firmware for an ATmega328P at 16 MHz, such as an Arduino Uno's, around any exported controller.
// It reads the inputs from the UART and writes the outputs to it, where a product would use its
// sensors and actuators. Pin PB5 is high while a step runs. Build it with the export's name:
//
//   avr-gcc -mmcu=atmega328p -std=c99 -Os -DNAME=motor -include motor.h firmware.c motor.c -lm
#include <avr/io.h>
#include <stddef.h>
#include <stdint.h>

#define JOINED(name, part) name##_##part
#define EXPANDED(name, part) JOINED(name, part)
#define OWN(part) EXPANDED(NAME, part)

static void receive(void *bytes, size_t size) {
  for (uint8_t *at = bytes; size--; ++at) {
    loop_until_bit_is_set(UCSR0A, RXC0);
    *at = UDR0;
  }
}

static void send(const void *bytes, size_t size) {
  for (const uint8_t *at = bytes; size--; ++at) {
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = *at;
  }
}

int main(void) {
  static OWN(state) state;
  static OWN(inputs) inputs;
  static OWN(outputs) outputs;

  UCSR0A = _BV(U2X0);  // 2 Mbit/s, with 8 data bits and no parity.
  UBRR0 = 0;
  UCSR0B = _BV(RXEN0) | _BV(TXEN0);
  DDRB = _BV(PB5);

#ifndef WITHOUT_SELF_TEST
  const int16_t failed_case = OWN(self_test)();
  send(&failed_case, sizeof failed_case);
#endif

  for (;;) {
    uint8_t is_first;
    receive(&is_first, 1);
    receive(&inputs, sizeof inputs);
    if (is_first) OWN(reset)(&state);
    PORTB |= _BV(PB5);
    OWN(step)(&state, &inputs, &outputs);
    PORTB &= ~_BV(PB5);
    send(&outputs, sizeof outputs);
  }
}
