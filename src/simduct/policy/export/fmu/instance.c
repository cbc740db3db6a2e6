/* An instance of the FMU: its life cycle, its errors and its saved states. */

#define MOST_SAMPLES 1e6 /* In one step of the master. */
#define REFUSE(c, message) refuse((c), __func__, (message))
#define REQUIRE(c, modes)                                                                  \
    do {                                                                                   \
        if (!(c)) return fmi2Error;                                                        \
        if (!(((Instance *)(c))->now.mode & (modes)))                                      \
            return REFUSE((c), "The standard does not allow this call in the present mode."); \
    } while (0)

enum { INSTANTIATED = 1, INITIALIZING = 2, STEPPING = 4, TERMINATED = 8, FAILED = 16, ANY = 31 };
enum { LATE_SAMPLE = 1, SEVERAL_SAMPLES = 2 };

/* All that is needed to continue a simulation. It has no pointers, so it is its own serial form. */
typedef struct {
    char guid[40];
    double time, stop_time, next_sample; /* s */
    double rounding;                     /* s. Times that are this close count as equal. */
    int mode;
    int has_new_inputs;       /* Whether any was set since the last step. */
    double values[VARIABLES]; /* By value reference: the inputs, the outputs and the memory. */
} Snapshot;

typedef struct {
    Snapshot now;
    double preview[VARIABLES]; /* The values after the sample that is due. */
    int has_preview;
    int warnings; /* Those that have been given. */
    fmi2CallbackFunctions callbacks;
    char name[];
} Instance;

static void report(const fmi2CallbackFunctions *callbacks, fmi2String instance, fmi2Status status,
                   const char *function, const char *message)
{
    char text[400]; /* Formatted here, because some importers do not format. */
    fmi2String category = status == fmi2Warning ? "logStatusWarning" : "logStatusError";
    snprintf(text, sizeof text, "%s: %s", function, message);
    if (callbacks && callbacks->logger)
        callbacks->logger(callbacks->componentEnvironment, instance, status, category, text);
}

static fmi2Status refuse(Instance *self, const char *function, const char *message)
{
    if (self) {
        self->now.mode = FAILED;
        report(&self->callbacks, self->name, fmi2Error, function, message);
    }
    return fmi2Error;
}

/* Creating and initializing. */

FMI2_Export const char *fmi2GetTypesPlatform(void) { return fmi2TypesPlatform; }

FMI2_Export const char *fmi2GetVersion(void) { return fmi2Version; }

FMI2_Export fmi2Status fmi2Reset(fmi2Component c)
{
    Instance *self = c;
    REQUIRE(c, ANY);
    memset(&self->now, 0, sizeof self->now);
    memcpy(self->now.guid, MODEL_GUID, sizeof MODEL_GUID);
    self->now.stop_time = DBL_MAX;
    self->now.mode = INSTANTIATED;
    self->has_preview = self->warnings = 0;
    for (long i = 0; i < VARIABLES; i++) self->now.values[i] = variables[i].start;
    return fmi2OK;
}

FMI2_Export fmi2Component fmi2Instantiate(fmi2String name, fmi2Type type, fmi2String guid,
                                          fmi2String resources,
                                          const fmi2CallbackFunctions *callbacks,
                                          fmi2Boolean visible, fmi2Boolean logging)
{
    Instance *self = NULL;
    const char *problem = NULL;
    (void)resources, (void)visible, (void)logging;
    if (!name || !*name)
        problem = "The instance needs a name.";
    else if (type != fmi2CoSimulation)
        problem = "This FMU offers only co-simulation.";
    else if (!guid || strcmp(guid, MODEL_GUID))
        problem = "The binary belongs to another modelDescription.xml. Unpack the FMU again.";
    else if ((self = calloc(1, sizeof *self + strlen(name) + 1)) == NULL)
        problem = "There is not enough memory.";
    if (problem) {
        report(callbacks, name ? name : "", fmi2Error, __func__, problem);
        return NULL;
    }
    memcpy(self->name, name, strlen(name));
    if (callbacks) self->callbacks = *callbacks;
    self->now.mode = INSTANTIATED;
    fmi2Reset(self);
    return self;
}

FMI2_Export void fmi2FreeInstance(fmi2Component c) { free(c); }

/* There are only warnings and errors, and the standard has both logged whenever they occur. */
FMI2_Export fmi2Status fmi2SetDebugLogging(fmi2Component c, fmi2Boolean logging, size_t count,
                                           const fmi2String categories[])
{
    (void)logging, (void)count, (void)categories;
    return c ? fmi2OK : fmi2Error;
}

FMI2_Export fmi2Status fmi2SetupExperiment(fmi2Component c, fmi2Boolean has_tolerance,
                                           fmi2Real tolerance, fmi2Real start_time,
                                           fmi2Boolean has_stop_time, fmi2Real stop_time)
{
    Instance *self = c;
    (void)has_tolerance, (void)tolerance;
    REQUIRE(c, INSTANTIATED);
    if (!isfinite(start_time)) return REFUSE(c, "The start time must be finite.");
    self->now.time = self->now.next_sample = start_time;
    self->now.stop_time = has_stop_time ? stop_time : DBL_MAX;
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2EnterInitializationMode(fmi2Component c)
{
    REQUIRE(c, INSTANTIATED);
    ((Instance *)c)->now.mode = INITIALIZING;
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2ExitInitializationMode(fmi2Component c)
{
    REQUIRE(c, INITIALIZING);
    ((Instance *)c)->now.mode = STEPPING;
    return fmi2OK;
}

/* Importers call it after an error too, and a second error would hide the first. */
FMI2_Export fmi2Status fmi2Terminate(fmi2Component c)
{
    REQUIRE(c, ANY);
    ((Instance *)c)->now.mode = TERMINATED;
    return fmi2OK;
}

/* Saving and restoring. */

static fmi2Status copy_snapshot(fmi2Component c, const void *source, fmi2FMUstate *copy)
{
    if (!*copy && (*copy = malloc(sizeof(Snapshot))) == NULL)
        return REFUSE(c, "There is not enough memory.");
    memcpy(*copy, source, sizeof(Snapshot));
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2GetFMUstate(fmi2Component c, fmi2FMUstate *state)
{
    REQUIRE(c, ANY);
    return copy_snapshot(c, &((Instance *)c)->now, state);
}

FMI2_Export fmi2Status fmi2SetFMUstate(fmi2Component c, fmi2FMUstate state)
{
    Instance *self = c;
    REQUIRE(c, ANY);
    if (!state) return REFUSE(c, "The state is a null pointer.");
    memcpy(&self->now, state, sizeof self->now);
    self->has_preview = 0;
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2FreeFMUstate(fmi2Component c, fmi2FMUstate *state)
{
    (void)c;
    if (state) {
        free(*state);
        *state = NULL;
    }
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2SerializedFMUstateSize(fmi2Component c, fmi2FMUstate state, size_t *size)
{
    (void)c, (void)state;
    *size = sizeof(Snapshot);
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2SerializeFMUstate(fmi2Component c, fmi2FMUstate state, fmi2Byte bytes[],
                                             size_t size)
{
    if (!state || size < sizeof(Snapshot))
        return REFUSE(c, "The state is missing or does not fit.");
    memcpy(bytes, state, sizeof(Snapshot));
    return fmi2OK;
}

FMI2_Export fmi2Status fmi2DeSerializeFMUstate(fmi2Component c, const fmi2Byte bytes[], size_t size,
                                               fmi2FMUstate *state)
{
    if (size != sizeof(Snapshot) || memcmp(bytes, MODEL_GUID, sizeof MODEL_GUID))
        return REFUSE(c, "These bytes are not a state of this FMU.");
    *state = NULL; /* The standard does not say that it holds anything on entry. */
    return copy_snapshot(c, bytes, state);
}
