#!/bin/sh
# Builds an exported controller for a Cortex-M4F, and runs its self-test in QEMU. The exit status is
# 0 for a pass, and otherwise the number of the case that fails.
#
#     apt install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm
#     sh examples/firmware/cortex_m4/run.sh motor.c [OPTIONS FOR THE COMPILER]
set -eu
here=$(dirname "$0")
source=${1:?Give the exported NAME.c.}
shift
header=${source%.*}.h
self_test=$(sed -n 's/^int \([A-Za-z0-9_]*_self_test\)(void);.*/\1/p' "$header")
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT

arm-none-eabi-gcc -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 \
    -Os -Wall -Wextra -Werror -nostartfiles --specs=nano.specs -T "$here/mps2.ld" \
    -include "$header" -DSELF_TEST="$self_test" "$@" \
    "$here/startup.c" "$here/main.c" "$source" -lm -o "$build/firmware.elf"
arm-none-eabi-size "$build/firmware.elf"
# QEMU warns that the board's network interface has no peer. That is as intended.
qemu-system-arm -machine mps2-an386 -display none -monitor none -serial none \
    -nic none -semihosting-config enable=on,target=native -kernel "$build/firmware.elf"
