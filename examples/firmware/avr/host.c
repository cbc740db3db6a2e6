// Runs firmware on simavr's ATmega328P, one exchange over its UART at a time.
//
// A request on standard input is two uint32, the sizes of a message and of its reply, and then the
// message. The answer is the reply and two uint32: the cycles for which pin PB5 was last high, and
// the bytes of stack that were used in that time. The chip stands still between requests, so every
// run gives the same counts.
#include <stdarg.h>
#include <stdio.h>

#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>

enum { HERTZ = 16000000, MOST_SECONDS = 60 };

static avr_t *avr;
static uint32_t awaited, cycles, lowest_stack;
static int has_room = 1, is_stepping;

static void on_byte(avr_irq_t *irq, uint32_t value, void *unused) {
  putchar(value);
  --awaited;
}

static void on_room(avr_irq_t *irq, uint32_t value, void *room) { has_room = room != NULL; }

static void on_pin(avr_irq_t *irq, uint32_t value, void *unused) {
  static avr_cycle_count_t start;
  if (value && !is_stepping) start = avr->cycle, lowest_stack = avr->ramend;
  if (!value && is_stepping) cycles = avr->cycle - start;
  is_stepping = value;
}

static void quiet(avr_t *chip, int level, const char *format, va_list arguments) {
  if (level <= LOG_ERROR) vfprintf(stderr, format, arguments);
}

int main(int count, char **arguments) {
  static elf_firmware_t firmware;
  avr_global_logger_set(quiet);
  if (count != 2 || elf_read_firmware(arguments[1], &firmware)) {
    fputs("Usage: host FIRMWARE.elf\n", stderr);
    return 2;
  }
  avr = avr_make_mcu_by_name("atmega328p");
  avr_init(avr);
  firmware.frequency = HERTZ;
  avr_load_firmware(avr, &firmware);

  uint32_t flags = 0;  // It would print the UART's text, and sleep whenever that is polled.
  avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
  avr_irq_t *uart = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), 0);
  avr_irq_register_notify(uart + UART_IRQ_OUTPUT, on_byte, NULL);
  avr_irq_register_notify(uart + UART_IRQ_OUT_XON, on_room, avr);
  avr_irq_register_notify(uart + UART_IRQ_OUT_XOFF, on_room, NULL);
  avr_irq_register_notify(avr_io_getirq(avr, AVR_IOCTL_IOPORT_GETIRQ('B'), 5), on_pin, NULL);

  uint32_t last_stack = 0, steady = 0;
  for (uint32_t sizes[2]; fread(sizes, sizeof sizes, 1, stdin);) {
    const avr_cycle_count_t deadline = avr->cycle + (avr_cycle_count_t)MOST_SECONDS * HERTZ;
    for (awaited = sizes[1]; awaited;) {
      for (; sizes[0] && has_room; --sizes[0]) avr_raise_irq(uart + UART_IRQ_INPUT, getchar());
      const int state = avr_run(avr);
      if (state == cpu_Done || state == cpu_Crashed || avr->cycle > deadline) {
        fputs("The firmware has stopped, or does not answer.\n", stderr);
        return 1;
      }
      const uint32_t stack = avr->data[R_SPL] | avr->data[R_SPH] << 8;
      // The pointer is moved a byte at a time, so it counts only once it has stood for a while.
      steady = stack == last_stack ? steady + 1 : 0;
      last_stack = stack;
      if (is_stepping && steady > 2 && stack < lowest_stack) lowest_stack = stack;
    }
    const uint32_t measured[2] = {cycles, avr->ramend - lowest_stack};
    fwrite(measured, sizeof measured, 1, stdout);
    fflush(stdout);
  }
  return 0;
}
