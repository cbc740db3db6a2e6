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
CREATE TABLE credits (
    position INTEGER PRIMARY KEY,
    outcome INTEGER,            -- NULL for the default reward.
    decision INTEGER NOT NULL,
    reward REAL NOT NULL
);
INSERT INTO "credits" VALUES(1,2,1,1.0);
INSERT INTO "credits" VALUES(2,3,2,1.0);
INSERT INTO "credits" VALUES(3,4,3,1.0);
INSERT INTO "credits" VALUES(4,5,4,1.0);
INSERT INTO "credits" VALUES(5,6,5,1.0);
INSERT INTO "credits" VALUES(6,7,6,1.0);
INSERT INTO "credits" VALUES(7,8,7,1.0);
INSERT INTO "credits" VALUES(8,9,8,1.0);
INSERT INTO "credits" VALUES(9,10,9,1.0);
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
INSERT INTO "decisions" VALUES(1,1704067200.0,'',NULL,X'0000803E0000803F0000803E',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(2,1704068100.0,'',NULL,X'0000003F0000803F0000403F',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(3,1704069000.0,'',NULL,X'0000403F0000803F0000C03F',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(4,1704069900.0,'',NULL,X'0000803F0000803F00002040',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(5,1704070800.0,'',NULL,X'0000A03F0000004000006040',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(6,1704071700.0,'',NULL,X'0000C03F0000004000009040',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(7,1704072600.0,'',NULL,X'0000E03F000000400000B040',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(8,1704073500.0,'',NULL,X'00000040000000400000D040',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(9,1704074400.0,'',NULL,X'00001040000040400000F040',0.0,NULL,NULL,0.0,1.0,'scripted',1);
INSERT INTO "decisions" VALUES(10,1704075300.0,'',NULL,X'000020400000404000000841',0.0,NULL,NULL,0.0,1.0,'scripted',1);
CREATE TABLE ids (stream TEXT NOT NULL, until REAL NOT NULL, batch TEXT NOT NULL);
INSERT INTO "ids" VALUES('quarters',1704075300.0,'[[""], [1704075300.0]]');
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
INSERT INTO "keys" VALUES('',X'000000098864D9410000000000000000000000000000044000000000000000000000000000000840000000000000004000000000000002400000000000000440000000000000FC3F0000000000000040000000288764D941000000098864D941000000668564D941000000478664D9410000000000002440000000000000000000000000000000000000000000000000000000098864D941000000000000F87F000000000000F87F0000000000000000');
CREATE TABLE lessons (          -- What learning needs besides, while it is on.
    decision INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    drawn BLOB,                 -- The network's values, as float32. NULL for the safe policy.
    signals BLOB NOT NULL       -- The costs and what is forecast, at this event, as float32.
);
CREATE TABLE notes (name TEXT PRIMARY KEY, json TEXT NOT NULL);
INSERT INTO "notes" VALUES('about','{"format": "simduct ledger", "format_version": 1, "layout": {"streams": [{"name": "quarters", "key": null, "numbers": ["quarters"]}, {"name": "hours", "key": null, "numbers": ["hours"]}], "features": [{"name": "recent", "kind": "Sum", "of": "quarters", "count": 4, "within": 7200}], "window": null, "observations": [{"name": "quarters", "unit": null, "low": null, "high": null, "scaled": true, "levels": null}, {"name": "hours", "unit": null, "low": null, "high": null, "scaled": true, "levels": null}, {"name": "recent", "unit": null, "low": null, "high": null, "scaled": true, "levels": null}], "actions": [{"name": "a", "unit": "", "low": -1.0, "high": 1.0, "scaled": true, "levels": null}], "memory": ["a"], "waits": {"wait": 3600, "most_waiting": 1000000000}}}');
INSERT INTO "notes" VALUES('roster','{"line": ["scripted"], "given": "scripted", "candidate": null, "learned": false, "running": false, "trial": 0, "logged": false, "settled_before": 0, "looks": 0, "judged": []}');
INSERT INTO "notes" VALUES('mode','{"execute": false, "events": "recorded"}');
INSERT INTO "notes" VALUES('books','{"decisions": 10, "outcomes": 10, "clock": 1704075300.0, "first_waiting": 6}');
INSERT INTO "notes" VALUES('sentry','{"version": "scripted", "worked": true, "cause": "", "until": 1, "since": 1, "hold": 0, "newest": {"quarters": 1704075300.0, "hours": 1704074400.0}, "means": {}}');
INSERT INTO "notes" VALUES('intake','{"clock": 1704075300.0, "readers": {"hours/file": [{"events": 6, "malformed": 0, "checksum": 3448229677, "unfinished": null}, 1704085200.0, [[1704078000.0, 1704081600.0, 1704085200.0], ["", "", ""], [5, 6, 7], {"hours": [4.0, 5.0, 6.0]}, {}]], "quarters/file": [{"events": 10, "malformed": 0, "checksum": 3445122050, "unfinished": null}, 1704075300.0, [[], [], [], {"quarters": []}, {}]]}}');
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
INSERT INTO "outcomes" VALUES(1,1704067200.0,'',NULL,'paid',1.0);
INSERT INTO "outcomes" VALUES(2,1704068100.0,'',NULL,'paid',1.0);
INSERT INTO "outcomes" VALUES(3,1704069000.0,'',NULL,'paid',1.0);
INSERT INTO "outcomes" VALUES(4,1704069900.0,'',NULL,'paid',1.0);
INSERT INTO "outcomes" VALUES(5,1704070800.0,'',NULL,'paid',1.0);
INSERT INTO "outcomes" VALUES(6,1704071700.0,'',NULL,'paid',1.0);
INSERT INTO "outcomes" VALUES(7,1704072600.0,'',NULL,'paid',1.0);
INSERT INTO "outcomes" VALUES(8,1704073500.0,'',NULL,'paid',1.0);
INSERT INTO "outcomes" VALUES(9,1704074400.0,'',NULL,'paid',1.0);
INSERT INTO "outcomes" VALUES(10,1704075300.0,'',NULL,'paid',1.0);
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
INSERT INTO "settled" VALUES(1,1,1.0);
INSERT INTO "settled" VALUES(2,2,1.0);
INSERT INTO "settled" VALUES(3,3,1.0);
INSERT INTO "settled" VALUES(4,4,1.0);
INSERT INTO "settled" VALUES(5,5,1.0);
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
