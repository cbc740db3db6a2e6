/* The types of FMI 2.0 that instance.c and stepping.c use, with the layouts that the standard prescribes.
 *
 * simduct compiles an FMU's binary with this file in place of fmi2Functions.h. It is not packed:
 * the standard leaves that header to the tool that compiles the sources.
 */
#include <stddef.h>

#ifdef _WIN32
#define FMI2_Export __declspec(dllexport)
#else
#define FMI2_Export __attribute__((visibility("default")))
#endif

#define fmi2Version "2.0"
#define fmi2TypesPlatform "default"

typedef void *fmi2Component, *fmi2FMUstate;
typedef unsigned int fmi2ValueReference;
typedef double fmi2Real;
typedef int fmi2Integer, fmi2Boolean;
typedef const char *fmi2String;
typedef char fmi2Byte;

enum { fmi2False, fmi2True };
typedef enum { fmi2OK, fmi2Warning, fmi2Discard, fmi2Error } fmi2Status;
typedef enum { fmi2CoSimulation = 1 } fmi2Type;
typedef enum { fmi2LastSuccessfulTime = 2, fmi2Terminated } fmi2StatusKind;

typedef struct {
    void (*logger)(void *, fmi2String, fmi2Status, fmi2String, fmi2String, ...);
    void (*unused[3])(void);
    void *componentEnvironment;
} fmi2CallbackFunctions;
