PRAGMA application_id = 0;
PRAGMA user_version = 0;
BEGIN TRANSACTION;
CREATE TABLE aside (
    stream TEXT NOT NULL,
    reader TEXT NOT NULL,
    place INTEGER NOT NULL,
    cause TEXT NOT NULL,
    reason TEXT NOT NULL,
    content TEXT NOT NULL
);
INSERT INTO "aside" VALUES('events','file',2,'malformed','"time" is "s", which is not a time','s,MW');
CREATE TABLE credits (
    position INTEGER PRIMARY KEY,
    outcome INTEGER,            -- NULL for the default reward.
    decision INTEGER NOT NULL,
    reward REAL NOT NULL
);
INSERT INTO "credits" VALUES(1,2,1,0.0);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    key TEXT NOT NULL,
    business_id TEXT,
    observation BLOB NOT NULL,  -- Little-endian float32.
    action NOT NULL,            -- The commands that were put in force.
    proposed,                   -- The policy's, if they were refused.
    refusal TEXT,
    penalty REAL NOT NULL,
    propensity REAL NOT NULL,   -- Of what the policy proposed.
    policy TEXT NOT NULL,
    significant INTEGER NOT NULL
);
INSERT INTO "decisions" VALUES(1,1.0,'',NULL,X'0000803F',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(2,2.0,'',NULL,X'00000040',0.0,NULL,NULL,0.0,1.0,'scripted',1);
CREATE TABLE ids (stream TEXT NOT NULL, until REAL NOT NULL, batch TEXT NOT NULL);
CREATE TABLE journal (
    position INTEGER PRIMARY KEY,
    time REAL,                  -- Of the newest event, if there has been one.
    decision INTEGER NOT NULL,  -- The first that it bears on.
    event TEXT NOT NULL,
    policy TEXT NOT NULL,
    reason TEXT NOT NULL
);
INSERT INTO "journal" VALUES(1,NULL,1,'appointment','scripted','it was given to the loop');
CREATE TABLE keys (key TEXT PRIMARY KEY, state BLOB NOT NULL);
INSERT INTO "keys" VALUES('',X'00000000000000400000000000000000000000000000004000000000000000400000000000000000000000000000000000000000000000000000000000000040000000000000F87F000000000000F87F0000000000000000');
CREATE TABLE lessons (          -- What learning needs besides, while it is on.
    decision INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    drawn BLOB,                 -- The network's values, as float32. NULL for the safe policy.
    signals BLOB NOT NULL       -- The costs and what is forecast, at this event, as float32.
);
CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT NOT NULL);
INSERT INTO "notes" VALUES('about','{"format": "simduct ledger", "format_version": 1, "layout": {"streams": [{"name": "events", "key": null, "numbers": ["x"]}], "features": [], "window": null, "observations": [{"name": "x", "unit": null, "low": null, "high": null, "scaled": true, "levels": null}], "actions": [{"name": "a", "unit": "", "low": -1.0, "high": 1.0, "scaled": true, "levels": null}], "memory": ["a"], "waits": {"wait": 7200, "most_waiting": 1000000000}}}');
INSERT INTO "notes" VALUES('roster','{"line": ["scripted"], "given": "scripted", "candidate": null, "learned": false, "running": false, "trial": 0, "logged": false, "settled_before": 0, "looks": 0, "judged": []}');
INSERT INTO "notes" VALUES('mode','{"execute": false, "events": "recorded"}');
INSERT INTO "notes" VALUES('books','{"decisions": 2, "outcomes": 2, "clock": 2.0, "first_waiting": 1}');
INSERT INTO "notes" VALUES('sentry','{"version": "scripted", "worked": true, "cause": "", "until": 1, "since": 1, "hold": 0, "newest": {"events": 2.0}, "means": {}}');
INSERT INTO "notes" VALUES('intake','{"clock": 2.0, "readers": {"events/file": [{"events": 2, "malformed": 1, "checksum": 4169319395, "unfinished": null}, 2.0, [[], [], [], {"x": []}, {}]]}}');
CREATE TABLE orders (
    decision INTEGER PRIMARY KEY,
    idempotency_key TEXT NOT NULL,
    previous NOT NULL,          -- The commands that stay in force unless it is sent.
    status TEXT NOT NULL,
    error TEXT
);
CREATE TABLE outcomes (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    key TEXT NOT NULL,
    business_id TEXT,
    kind TEXT NOT NULL,
    reward REAL NOT NULL
);
INSERT INTO "outcomes" VALUES(1,1.0,'',NULL,'paid',0.0);
INSERT INTO "outcomes" VALUES(2,2.0,'',NULL,'paid',0.0);
CREATE TABLE policies (
    version TEXT PRIMARY KEY,
    weights BLOB NOT NULL,      -- As a run's policy.safetensors.
    record TEXT NOT NULL        -- As its run.json, without the curves.
);
CREATE TABLE settled (          -- In the order in which their waits ended.
    position INTEGER PRIMARY KEY,
    decision INTEGER NOT NULL,
    reward REAL NOT NULL        -- All its credits, less its penalty.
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
CREATE INDEX lessons_by_key ON lessons (key, decision);
CREATE VIEW rewards AS
SELECT id AS decision, coalesce(credited, 0) - penalty AS reward
FROM decisions LEFT JOIN (SELECT decision, total(reward) AS credited FROM credits GROUP BY decision)
ON decision = id;
CREATE INDEX ids_by_end ON ids (until);
COMMIT;
