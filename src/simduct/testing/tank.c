/* A small FMU for tests and benchmarks: FMI 2 or 3, as co-simulation and as model exchange.
 *
 * A tank drains with the time constant `lag`. While `open`, `pumps` times `flow` runs in. It is
 * emptied whenever it passes 10 m, and at 0.25 s it is topped up by 1 m. FMI 3 adds an array.
 *
 * Flaws that exported FMUs have: `lag` is a global; with FORGETFUL, a reset keeps the count of
 * spills; with LEAK, a reset leaks that many bytes; with LIVES, that many instances crash it.
 */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { double level, flow, time, pair[2]; int pumps, open, spills, topped; } Tank;
typedef const unsigned *References;
enum { LEVEL, RATE, FLOW, LAG, PUMPS, OPEN, SPILLS, PAIR, SUM };
enum { OK, ERROR = 3 };

static double lag;

static int reset(Tank *t) {
#ifdef FORGETFUL
    *t = (Tank){.pumps = 1, .open = 1, .spills = t->spills + (t->time > 0)};
#else
    *t = (Tank){.pumps = 1, .open = 1};
#endif
#ifdef LEAK
    static void *volatile lost;
    lost = memset(malloc(LEAK), 1, LEAK);
#endif
    lag = 2;
    return OK;
}

static Tank *create(void) {
#ifdef LIVES
    static int lives;
    if (++lives > LIVES) abort();
#endif
    Tank *t = calloc(1, sizeof *t);
    reset(t);
    return t;
}

static double inflow(Tank *t) { return t->open * t->pumps * t->flow; }

static void events(Tank *t) {
    if (!t->topped && t->time >= 0.25 - 1e-12) t->topped = 1, t->level += 1;
    if (t->level >= 10) t->level = 0, t->spills++;
}

static int step(Tank *t, double now, double length) {
    if (fabs(now - t->time) > 1e-9 || t->flow == -5) {
        printf("tank: the pump has run dry\n");
        return ERROR;
    }
    t->level += (inflow(t) * lag - t->level) * -expm1(-length / lag);
    t->time = now + length;
    events(t);
    return OK;
}

static int get_reals(Tank *t, References r, size_t n, double *v) {
    for (size_t k = 0; k < n; k++)
        switch (r[k]) {
        case LEVEL: *v++ = t->level; break;
        case SUM: *v++ = t->pair[0] + 10 * t->pair[1]; break;
        default: return ERROR;
        }
    return OK;
}

static int set_reals(Tank *t, References r, size_t n, const double *v) {
    for (size_t k = 0; k < n; k++)
        switch (r[k]) {
        case LEVEL: t->level = *v++; break;
        case FLOW: t->flow = *v++; break;
        case LAG: lag = *v++; break;
        case PAIR: t->pair[0] = *v++, t->pair[1] = *v++; break;
        default: return ERROR;
        }
    return OK;
}

/* Trailing arguments that are not needed are left undeclared. */
#if FMI == 2
#define F(name) fmi2##name
typedef int Boolean;
typedef struct { int again, ended, nominals, values, timed; double when; } EventInfo;
Tank *fmi2Instantiate(void) { return create(); }
int fmi2GetReal(Tank *t, References r, size_t n, double *v) { return get_reals(t, r, n, v); }
int fmi2SetReal(Tank *t, References r, size_t n, double *v) { return set_reals(t, r, n, v); }
int fmi2GetInteger(Tank *t, References r, size_t n, int *v) { return *v = t->spills, OK; }
int fmi2SetInteger(Tank *t, References r, size_t n, int *v) { return t->pumps = *v, OK; }
int fmi2GetDerivatives(Tank *t, double *v) { return *v = inflow(t) - t->level / lag, OK; }
int fmi2NewDiscreteStates(Tank *t, EventInfo *e) {
    events(t);
    *e = (EventInfo){.values = 1, .timed = !t->topped, .when = 0.25};
    return OK;
}
#else
#define F(name) fmi3##name
typedef bool Boolean;
Tank *fmi3InstantiateCoSimulation(void) { return create(); }
Tank *fmi3InstantiateModelExchange(void) { return create(); }
int fmi3GetFloat64(Tank *t, References r, size_t n, double *v) { return get_reals(t, r, n, v); }
int fmi3SetFloat64(Tank *t, References r, size_t n, double *v) { return set_reals(t, r, n, v); }
int fmi3GetInt32(Tank *t, References r, size_t n, int *v) { return *v = t->spills, OK; }
int fmi3SetInt32(Tank *t, References r, size_t n, int *v) { return t->pumps = *v, OK; }
int fmi3GetContinuousStateDerivatives(Tank *t, double *v) {
    return *v = inflow(t) - t->level / lag, OK;
}
int fmi3UpdateDiscreteStates(Tank *t, bool *again, bool *ended, bool *nominals, bool *values,
                             bool *timed, double *when) {
    events(t);
    *again = *ended = *nominals = false, *values = true, *timed = !t->topped, *when = 0.25;
    return OK;
}
#endif

void F(FreeInstance)(Tank *t) { free(t); }
int F(Reset)(Tank *t) { return reset(t); }
int F(DoStep)(Tank *t, double now, double length) { return step(t, now, length); }
int F(SetBoolean)(Tank *t, References r, size_t n, Boolean *v) { return t->open = *v, OK; }
int F(SetTime)(Tank *t, double time) { return t->time = time, OK; }
int F(GetContinuousStates)(Tank *t, double *v) { return *v = t->level, OK; }
int F(SetContinuousStates)(Tank *t, double *v) { return t->level = *v, OK; }
int F(GetNominalsOfContinuousStates)(Tank *t, double *v) { return *v = 1, OK; }
int F(GetEventIndicators)(Tank *t, double *v) { return *v = t->level - 10, OK; }
