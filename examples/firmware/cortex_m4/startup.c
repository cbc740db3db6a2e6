/*
 * Starts a Cortex-M4F in QEMU's board mps2-an386, and ends QEMU with the status that main returns.
 * On a real board, use its maker's start-up code and linker script instead.
 */
#include <stdint.h>

#include "semihosting.h"

#define CPACR (*(volatile uint32_t *)0xE000ED88u) /* Grants access to the floating-point unit. */

/* The linker script defines these. */
extern uint32_t data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];

int main(void);
void start(void);

void start(void)
{
    CPACR |= 0xFu << 20;
    __asm__ volatile("dsb\n isb" ::: "memory");
    for (uint32_t *to = data_start, *from = data_in_flash; to < data_end;) {
        *to++ = *from++;
    }
    for (uint32_t *to = bss_start; to < bss_end;) {
        *to++ = 0;
    }
    host_exit(main());
}

static void fault(void)
{
    host_print("The processor has faulted.\n");
    host_exit(255);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*reset)(void), (*nmi)(void), (*hard_fault)(void);
} vectors = {stack_top, start, fault, fault};
