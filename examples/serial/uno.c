// Runs a sketch on simavr's ATmega328P, no faster than the real chip, with its UART on a
// pseudo-terminal. It prints that terminal's name, and then the built-in LED whenever it changes.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>

enum { HERTZ = 16000000, SLICE = HERTZ / 2000 };

static int terminal, has_room = 1;

static void on_byte(avr_irq_t *irq, uint32_t value, void *unused) {
  unsigned char byte = value;
  if (write(terminal, &byte, 1) < 0) return;  // Like a wire, it drops what nobody reads.
}

static void on_room(avr_irq_t *irq, uint32_t value, void *room) { has_room = room != NULL; }

static void on_led(avr_irq_t *irq, uint32_t value, void *unused) {
  static uint32_t last;
  if (value != last) dprintf(STDOUT_FILENO, "LED %s\n", (last = value) ? "on" : "off");
}

static void quiet(avr_t *avr, int level, const char *format, va_list arguments) {
  if (level <= LOG_ERROR) vfprintf(stderr, format, arguments);
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}

int main(int count, char **arguments) {
  static elf_firmware_t firmware;
  avr_global_logger_set(quiet);
  if (count != 2 || elf_read_firmware(arguments[1], &firmware)) {
    fputs("Usage: uno SKETCH.elf\n", stderr);
    return 2;
  }
  avr_t *avr = avr_make_mcu_by_name("atmega328p");
  avr_init(avr);
  firmware.frequency = HERTZ;
  avr_load_firmware(avr, &firmware);

  uint32_t flags = 0;  // It would print the UART's text, and sleep whenever that is polled.
  avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
  avr_irq_t *uart = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), 0);
  avr_irq_register_notify(uart + UART_IRQ_OUTPUT, on_byte, NULL);
  avr_irq_register_notify(uart + UART_IRQ_OUT_XON, on_room, avr);
  avr_irq_register_notify(uart + UART_IRQ_OUT_XOFF, on_room, NULL);
  avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('B'), 5), on_led, NULL);

  terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
  if (terminal < 0 || grantpt(terminal) || unlockpt(terminal)) return perror("pty"), 1;
  int other_end = open(ptsname(terminal), O_RDWR | O_NOCTTY);  // Kept, so that it never hangs up.
  struct termios settings;
  tcgetattr(other_end, &settings);
  cfmakeraw(&settings);
  tcsetattr(other_end, TCSANOW, &settings);
  dprintf(STDOUT_FILENO, "%s\n", ptsname(terminal));
  fcntl(STDOUT_FILENO, F_SETFL, O_NONBLOCK);  // The chip goes on if nobody reads of its LED.

  for (double due = seconds();;) {
    unsigned char byte;
    while (has_room && read(terminal, &byte, 1) == 1) avr_raise_irq(uart + UART_IRQ_INPUT, byte);
    for (avr_cycle_count_t end = avr->cycle + SLICE; avr->cycle < end;) {
      int state = avr_run(avr);
      if (state == cpu_Done || state == cpu_Crashed) return 1;
    }
    double ahead = (due += (double)SLICE / HERTZ) - seconds();
    if (ahead > 0) usleep(ahead * 1e6);
    if (ahead < -0.01) due -= ahead;  // A slow machine has a slow chip, and no bursts.
  }
}
