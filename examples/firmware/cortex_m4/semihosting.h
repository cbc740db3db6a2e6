/* Prints and exits through Arm's semihosting, which QEMU and debug probes offer. */
#ifndef SEMIHOSTING_H
#define SEMIHOSTING_H

#include <stdint.h>

static inline void host_call(uint32_t operation, const void *argument)
{
    register uint32_t r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static inline void host_print(const char *text)
{
    host_call(0x04, text); /* SYS_WRITE0 */
}

static inline void host_exit(int status)
{
    const uint32_t reason[2] = {0x20026, (uint32_t)status}; /* ADP_Stopped_ApplicationExit */
    host_call(0x20, reason);                                /* SYS_EXIT_EXTENDED */
    for (;;) {
    }
}

#endif
