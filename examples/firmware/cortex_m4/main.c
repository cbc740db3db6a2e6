/* Runs the self-test of an export. run.sh includes its header, and defines SELF_TEST. */
#include "semihosting.h"

int main(void)
{
    const int failing = SELF_TEST();
    host_print(failing ? "The self-test has failed.\n" : "The self-test has passed.\n");
    return failing;
}
