/* An FMU that tells what its importer has done to it: FMI 2 or 3, of both kinds.
 *
 * Each value reference is a cell of one table, so a test can describe the cells as it likes.
 * Reading cell ECHO + k gives cell FREE + k, and ARRAY has three elements. The one state follows
 * der(x) = rate - decay * x. A setting that is 0 is switched off.
 */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

enum {
    TIME, X, DERIVATIVE, RATE, DECAY,
    CALLS,       /* Of DoStep or CompletedIntegratorStep. */
    TOLERANCE,   /* As the importer gave it. */
    STOP,        /* The time at which it ends its simulation. */
    GRID,        /* Its co-simulation advances only in whole steps of this length. */
    REFUSE,      /* 1: DoStep discards. 2: it returns early. */
    STEP_LIMIT,  /* A completed step with x above this is an event, which sets x to 0. */
    LEVEL,       /* The event indicator is x - LEVEL. */
    CROSSED,     /* The time of the first event at which the indicator was positive, or -1. */
    ALARM,       /* The time of a time event. */
    EVENTS,      /* Step events and time events that have happened. */
    GAP,         /* The longest time between two completed steps. */
    LATEST,      /* The greatest time that was ever set. */
    GUARDED,     /* The first two derivatives after 0.5 s are 1: discarded; 2: errors. */
    DISCARDS,
    STICKY,      /* A reset keeps the x that was last set before initialisation. */
    FREE = 20, ARRAY = 37, ECHO = 40,
    COMPLETED = 60, CHOSEN, CELLS
};
enum { OK, DISCARD = 2, ERROR };
typedef long double *Cells; /* They hold any 64-bit integer. */

static int cell(unsigned reference) { return reference >= ECHO ? reference - 20 : reference; }
static int width(unsigned reference) { return cell(reference) == ARRAY ? 3 : 1; }

#if FMI == 2
#define F(name) fmi2##name
typedef int Boolean;
#else
#define F(name) fmi3##name
typedef bool Boolean;
#endif

int F(Reset)(Cells c) {
    long double kept = c[STICKY] ? c[CHOSEN] : 0;
    for (int k = 0; k < CELLS; k++) c[k] = 0;
    c[X] = kept, c[CROSSED] = -1;
    return OK;
}

static Cells create(void) {
    Cells c = calloc(CELLS, sizeof *c);
    F(Reset)(c);
    return c;
}

static int set_up(Cells c, bool defined, double tolerance, double start) {
    c[TOLERANCE] = defined ? tolerance : 0, c[TIME] = c[COMPLETED] = start, c[CHOSEN] = c[X];
    return OK;
}

static bool stopped(Cells c) { return c[STOP] && c[TIME] >= c[STOP] - 1e-12; }

static void step(Cells c, double now, double length) {
    double until = now + length;
    if (c[GRID]) until = floor(until / c[GRID] + 1e-9) * c[GRID];
    if (c[STOP]) until = fmin(until, c[STOP]);
    c[X] += (until - c[TIME]) * (c[RATE] - c[DECAY] * c[X]);
    c[TIME] = until, c[CALLS]++;
}

static void update(Cells c) {
    if (c[STEP_LIMIT] && c[X] > c[STEP_LIMIT]) c[X] = 0, c[EVENTS]++;
    if (c[ALARM] && c[TIME] >= c[ALARM]) c[ALARM] = 0, c[EVENTS]++;
    if (c[X] > c[LEVEL] && c[CROSSED] < 0) c[CROSSED] = c[TIME];
}

static int derivative(Cells c, double *v) {
    if (c[GUARDED] && c[TIME] > 0.5 && c[DISCARDS] < 2)
        return c[DISCARDS]++, c[GUARDED] == 1 ? DISCARD : ERROR;
    return *v = c[RATE] - c[DECAY] * c[X], OK;
}

#define ACCESS(get, set, Type)                                                  \
    int get(Cells c, const unsigned *r, size_t n, Type *v) {                    \
        for (size_t k = 0; k < n; k++)                                          \
            for (int e = 0; e < width(r[k]); e++) *v++ = c[cell(r[k]) + e];     \
        return OK;                                                              \
    }                                                                           \
    int set(Cells c, const unsigned *r, size_t n, const Type *v) {              \
        for (size_t k = 0; k < n; k++)                                          \
            for (int e = 0; e < width(r[k]); e++) c[r[k] + e] = *v++;           \
        return OK;                                                              \
    }

ACCESS(F(GetBoolean), F(SetBoolean), Boolean)

#if FMI == 2
typedef struct { int again, ended, nominals, values, timed; double when; } EventInfo;
ACCESS(F(GetReal), F(SetReal), double)
ACCESS(F(GetInteger), F(SetInteger), int)
Cells fmi2Instantiate(void) { return create(); }
int fmi2SetupExperiment(Cells c, int defined, double tolerance, double start) {
    return set_up(c, defined, tolerance, start);
}
int fmi2DoStep(Cells c, double now, double length) {
    step(c, now, length);
    return stopped(c) || c[REFUSE] ? DISCARD : OK;
}
int fmi2GetBooleanStatus(Cells c, int kind, int *v) { return *v = kind == 3 && stopped(c), OK; }
int fmi2GetRealStatus(Cells c, int kind, double *v) { return *v = kind == 2 ? c[TIME] : -1, OK; }
int fmi2GetDerivatives(Cells c, double *v) { return derivative(c, v); }
int fmi2NewDiscreteStates(Cells c, EventInfo *e) {
    update(c);
    *e = (EventInfo){.values = 1, .timed = c[ALARM] != 0, .when = c[ALARM]};
    return OK;
}
#else
ACCESS(F(GetFloat64), F(SetFloat64), double)
ACCESS(F(GetFloat32), F(SetFloat32), float)
ACCESS(F(GetInt8), F(SetInt8), signed char)
ACCESS(F(GetUInt8), F(SetUInt8), unsigned char)
ACCESS(F(GetInt32), F(SetInt32), int)
ACCESS(F(GetInt64), F(SetInt64), long long)
ACCESS(F(GetUInt64), F(SetUInt64), unsigned long long)
Cells fmi3InstantiateCoSimulation(void) { return create(); }
Cells fmi3InstantiateModelExchange(void) { return create(); }
int fmi3EnterInitializationMode(Cells c, bool defined, double tolerance, double start) {
    return set_up(c, defined, tolerance, start);
}
int fmi3DoStep(Cells c, double now, double length, bool no_rollback, bool *event, bool *ended,
               bool *early, double *reached) {
    step(c, now, length);
    *event = false, *ended = stopped(c), *early = c[REFUSE] == 2, *reached = c[TIME];
    return c[REFUSE] == 1 ? DISCARD : OK;
}
int fmi3GetContinuousStateDerivatives(Cells c, double *v) { return derivative(c, v); }
int fmi3UpdateDiscreteStates(Cells c, bool *again, bool *ended, bool *nominals, bool *values,
                             bool *timed, double *when) {
    update(c);
    *again = *ended = *nominals = false, *values = true, *timed = c[ALARM], *when = c[ALARM];
    return OK;
}
#endif

int F(CompletedIntegratorStep)(Cells c, Boolean no_rollback, Boolean *event, Boolean *ended) {
    c[GAP] = fmax(c[GAP], c[TIME] - c[COMPLETED]), c[COMPLETED] = c[TIME], c[CALLS]++;
    *event = c[STEP_LIMIT] && c[X] > c[STEP_LIMIT], *ended = stopped(c);
    return OK;
}
int F(SetTime)(Cells c, double time) {
    c[TIME] = time, c[LATEST] = fmax(c[LATEST], time);
    return time < c[COMPLETED] ? ERROR : OK; /* The standard forbids going back so far. */
}
void F(FreeInstance)(Cells c) { free(c); }
int F(GetContinuousStates)(Cells c, double *v) { return *v = c[X], OK; }
int F(SetContinuousStates)(Cells c, double *v) { return c[X] = *v, OK; }
int F(GetNominalsOfContinuousStates)(Cells c, double *v) { return *v = c[FREE] ?: 1, OK; }
int F(GetEventIndicators)(Cells c, double *v) { return *v = c[X] - c[LEVEL], OK; }
