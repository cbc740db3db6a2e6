/* Stepping. A sample is taken at the start time, and then once every period. It reads the inputs
 * as they were set before the step that begins with it, or that passes over it.
 */

/* Return by how much the master's time may miss a sample, after it has summed a period's steps. */
static double rounding_of(double time, double step)
{
    double rounding = 1e-6 * period + DBL_EPSILON * fabs(time) * (4 + period / step);
    return fmin(rounding, fmin(step, period) / 4);
}

static fmi2Status warn_once(Instance *self, int warning, double time, double step)
{
    char text[300];
    if (self->warnings & warning) return fmi2OK;
    self->warnings |= warning;
    snprintf(text, sizeof text,
             "The step of %g s at %g s %s. Choose a communication step that divides the "
             "controller's period of %g s.",
             step, time,
             warning == SEVERAL_SAMPLES
                 ? "holds several samples, which all read the same inputs, unlike in training"
                 : "passes over a sample, which reads the inputs from the start of the step",
             period);
    report(&self->callbacks, self->name, fmi2Warning, "fmi2DoStep", text);
    return fmi2Warning;
}

static fmi2Status take_samples(Instance *self, double time, double step)
{
    Snapshot *now = &self->now;
    double first = now->next_sample - time; /* s after the start of the step */
    long count = 0;
    now->rounding = rounding_of(time, step);
    /* Counting on from the master's own time keeps its rounding errors from adding up. */
    if (fabs(first) <= now->rounding) first = 0;
    for (; first + count * period < step - now->rounding; count++) SAMPLE(now->values);
    if (count == 0) return fmi2OK;
    now->next_sample = time + (first + count * period);
    if (count > 1) return warn_once(self, SEVERAL_SAMPLES, time, step);
    return first > 0 ? warn_once(self, LATE_SAMPLE, time, step) : fmi2OK;
}

FMI2_Export fmi2Status fmi2DoStep(fmi2Component c, fmi2Real time, fmi2Real step,
                                  fmi2Boolean is_final)
{
    Instance *self = c;
    double scale = period > 0 ? period : step;
    (void)is_final;
    REQUIRE(c, STEPPING);
    if (!(step >= 0 && step <= MOST_SAMPLES * scale && isfinite(step)))
        return REFUSE(c, "The step must be positive, and at most a million periods.");
    if (step == 0) return fmi2OK;
    if (!(fabs(time - self->now.time) <= scale / 100 + 4 * DBL_EPSILON * fabs(self->now.time)))
        return REFUSE(c, "The step does not begin at the start time, or where the last one ended.");
    if (time + step - self->now.stop_time > fmax(step, scale) / 2)
        return REFUSE(c, "The step ends after the stop time.");
    self->now.time = time + step;
    self->now.has_new_inputs = self->has_preview = 0;
    if (period > 0) return take_samples(self, time, step);
    SAMPLE(self->now.values);
    return fmi2OK;
}

/* Reading and writing. */

/* Return the values from which the outputs are read.
 *
 * FMI 2.0 does not let a master set inputs and get outputs with no step between, but some do. If a
 * sample is due, they get its outputs at once. The memory advances only in the step.
 */
static const double *outputs_of(Instance *self)
{
    const Snapshot *now = &self->now;
    int is_due = !(period > 0) || now->next_sample <= now->time + now->rounding;
    if (!(now->mode == STEPPING && now->has_new_inputs && is_due)) return now->values;
    if (!self->has_preview) {
        memcpy(self->preview, now->values, sizeof self->preview);
        SAMPLE(self->preview);
        self->has_preview = 1;
    }
    return self->preview;
}

static fmi2Status get(Instance *self, char type, fmi2ValueReference reference, double *value)
{
    int is_output = reference >= FIRST_OUTPUT && reference < FIRST_MEMORY;
    if (reference >= VARIABLES || variables[reference].type != type)
        return refuse(self, "fmi2Get", "No variable of this type has that value reference.");
    *value = (is_output ? outputs_of(self) : self->now.values)[reference];
    return fmi2OK;
}

static fmi2Status set(Instance *self, char type, fmi2ValueReference reference, double value)
{
    if (reference >= VARIABLES || variables[reference].type != type)
        return refuse(self, "fmi2Set", "No variable of this type has that value reference.");
    if (reference >= FIRST_OUTPUT && reference < FIRST_MEMORY)
        return refuse(self, "fmi2Set", "An output cannot be set.");
    if (reference >= FIRST_MEMORY && self->now.mode == STEPPING)
        return refuse(self, "fmi2Set", "The memory can be set only until initialization ends.");
    self->now.values[reference] = value;
    self->now.has_new_inputs = self->now.mode == STEPPING;
    self->has_preview = 0;
    return fmi2OK;
}

#define ACCESSORS(getter, setter, Type, letter)                                                  \
    FMI2_Export fmi2Status getter(fmi2Component c, const fmi2ValueReference references[],        \
                                  size_t count, Type values[])                                   \
    {                                                                                            \
        double value;                                                                            \
        REQUIRE(c, ANY);                                                                         \
        for (size_t i = 0; i < count; i++) {                                                     \
            if (get(c, letter, references[i], &value) != fmi2OK) return fmi2Error;               \
            values[i] = (Type)value;                                                             \
        }                                                                                        \
        return fmi2OK;                                                                           \
    }                                                                                            \
    FMI2_Export fmi2Status setter(fmi2Component c, const fmi2ValueReference references[],        \
                                  size_t count, const Type values[])                             \
    {                                                                                            \
        REQUIRE(c, INSTANTIATED | INITIALIZING | STEPPING);                                      \
        for (size_t i = 0; i < count; i++)                                                       \
            if (set(c, letter, references[i], values[i]) != fmi2OK) return fmi2Error;            \
        return fmi2OK;                                                                           \
    }

ACCESSORS(fmi2GetReal, fmi2SetReal, fmi2Real, 'R')
ACCESSORS(fmi2GetInteger, fmi2SetInteger, fmi2Integer, 'I')
ACCESSORS(fmi2GetBoolean, fmi2SetBoolean, fmi2Boolean, 'B')

FMI2_Export fmi2Status fmi2GetRealStatus(fmi2Component c, const fmi2StatusKind kind,
                                         fmi2Real *value)
{
    REQUIRE(c, ANY);
    if (kind != fmi2LastSuccessfulTime) return fmi2Discard;
    *value = ((Instance *)c)->now.time;
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2GetBooleanStatus(fmi2Component c, const fmi2StatusKind kind,
                                            fmi2Boolean *value)
{
    REQUIRE(c, ANY);
    if (kind != fmi2Terminated) return fmi2Discard;
    *value = fmi2False;
    return fmi2OK;
}

/* The standard requires these functions to exist. This FMU has no use for them. */

#define NO_STATUS(function, Type)                                                                \
    FMI2_Export fmi2Status function(fmi2Component c, const fmi2StatusKind kind, Type *value)     \
    {                                                                                            \
        (void)c, (void)kind, (void)value;                                                        \
        return fmi2Discard;                                                                      \
    }

NO_STATUS(fmi2GetStatus, fmi2Status)
NO_STATUS(fmi2GetIntegerStatus, fmi2Integer)
NO_STATUS(fmi2GetStringStatus, fmi2String)

FMI2_Export fmi2Status fmi2GetString(fmi2Component c, const fmi2ValueReference references[],
                                     size_t count, fmi2String values[])
{
    (void)references, (void)values;
    return count ? REFUSE(c, "This FMU has no strings.") : fmi2OK;
}

FMI2_Export fmi2Status fmi2SetString(fmi2Component c, const fmi2ValueReference references[],
                                     size_t count, const fmi2String values[])
{
    (void)references, (void)values;
    return count ? REFUSE(c, "This FMU has no strings.") : fmi2OK;
}

FMI2_Export fmi2Status fmi2SetRealInputDerivatives(fmi2Component c,
                                                   const fmi2ValueReference references[],
                                                   size_t count, const fmi2Integer orders[],
                                                   const fmi2Real values[])
{
    (void)references, (void)orders, (void)values;
    return count ? REFUSE(c, "This FMU does not interpolate its inputs.") : fmi2OK;
}

FMI2_Export fmi2Status fmi2GetRealOutputDerivatives(fmi2Component c,
                                                    const fmi2ValueReference references[],
                                                    size_t count, const fmi2Integer orders[],
                                                    fmi2Real values[])
{
    (void)references, (void)orders, (void)values;
    return count ? REFUSE(c, "This FMU provides no derivatives.") : fmi2OK;
}

FMI2_Export fmi2Status fmi2GetDirectionalDerivative(fmi2Component c,
                                                    const fmi2ValueReference unknowns[],
                                                    size_t unknown_count,
                                                    const fmi2ValueReference knowns[],
                                                    size_t known_count, const fmi2Real seeds[],
                                                    fmi2Real derivatives[])
{
    (void)unknowns, (void)unknown_count, (void)knowns, (void)known_count;
    (void)seeds, (void)derivatives;
    return REFUSE(c, "This FMU provides no derivatives.");
}

FMI2_Export fmi2Status fmi2CancelStep(fmi2Component c)
{
    return REFUSE(c, "No step of this FMU is ever pending.");
}
