-- Times are seconds since 1970, in UTC. A command is a number; those of several actions, a JSON list.
-- `position` counts a table's rows in the order of their writing. Unlike a rowid, it outlasts VACUUM.

CREATE TABLE decisions (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    key TEXT NOT NULL,
    business_id TEXT,
    observation BLOB NOT NULL,  -- Little-endian float32.
    action NOT NULL,            -- The commands that were put in force.
    proposed,                   -- The policy's, if they were refused or not reached.
    refusal TEXT,
    penalty REAL NOT NULL,
    propensity REAL NOT NULL,   -- Of what the policy proposed.
    policy TEXT NOT NULL,
    significant INTEGER NOT NULL
);

CREATE TABLE outcomes (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    key TEXT NOT NULL,
    business_id TEXT,
    kind TEXT NOT NULL,
    reward REAL NOT NULL
);

CREATE TABLE credits (
    position INTEGER PRIMARY KEY,
    outcome INTEGER,            -- NULL for the default reward.
    decision INTEGER NOT NULL,
    reward REAL NOT NULL
);

CREATE TABLE settled (          -- In the order in which their waits ended.
    position INTEGER PRIMARY KEY,
    decision INTEGER NOT NULL,
    reward REAL NOT NULL        -- All its credits, less its penalty.
);

CREATE TABLE aside (
    stream TEXT NOT NULL,
    reader TEXT NOT NULL,
    place INTEGER NOT NULL,
    cause TEXT NOT NULL,
    reason TEXT NOT NULL,
    content TEXT NOT NULL
);

CREATE TABLE orders (
    decision INTEGER PRIMARY KEY,
    idempotency_key TEXT NOT NULL,
    previous NOT NULL,          -- The commands that stay in force unless it is sent.
    status TEXT NOT NULL,
    error TEXT
);

CREATE TABLE policies (
    version TEXT PRIMARY KEY,
    weights BLOB NOT NULL,      -- As a run's policy.safetensors.
    record TEXT NOT NULL        -- As its run.json, without the curves.
);

CREATE TABLE journal (
    position INTEGER PRIMARY KEY,
    time REAL,                  -- Of the newest event, if there has been one.
    decision INTEGER NOT NULL,  -- The first that it bears on.
    event TEXT NOT NULL,
    policy TEXT NOT NULL,
    reason TEXT NOT NULL
);

CREATE TABLE shadows (          -- A candidate beside the incumbent, at one event.
    trial INTEGER NOT NULL,
    time REAL NOT NULL,
    decision INTEGER,           -- NULL at an outcome that calls for none.
    action,
    incumbent_action,
    reward REAL,                -- As it arrives on paper. NULL if only logged rewards can tell.
    incumbent_reward REAL,
    costs TEXT                  -- A JSON list for each of the two, if there are budgets.
);
CREATE INDEX shadows_by_trial ON shadows (trial);

CREATE TABLE lessons (          -- What learning needs besides, while it is on.
    decision INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    drawn BLOB,                 -- The network's values, as float32. NULL for the safe policy.
    signals BLOB NOT NULL       -- The costs and what is forecast, at this event, as float32.
);
CREATE INDEX lessons_by_key ON lessons (key, decision);

CREATE VIEW rewards AS
SELECT id AS decision, coalesce(credited, 0) - penalty AS reward
FROM decisions LEFT JOIN (SELECT decision, total(reward) AS credited FROM credits GROUP BY decision)
ON decision = id;

-- What the loop needs in order to go on. What these hold is not meant for other readers.
CREATE TABLE keys (key TEXT PRIMARY KEY, state BLOB NOT NULL);
CREATE TABLE ids (stream TEXT NOT NULL, until REAL NOT NULL, batch TEXT NOT NULL);
CREATE INDEX ids_by_end ON ids (until);
CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT NOT NULL);
