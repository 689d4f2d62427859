-- A new ledger keeps single records for 90 days. One that is in use keeps them until its owner chooses otherwise.
INSERT INTO settings SELECT 'retention', '90' WHERE NOT EXISTS (SELECT 1 FROM agents);

-- The newest cursor of each agent whose record was dropped for its age.
CREATE TABLE expired (agent INTEGER PRIMARY KEY, cursor INTEGER NOT NULL) STRICT;

-- Records after any of these cursors are kept, however old.
CREATE TABLE holds (holder TEXT PRIMARY KEY, cursor INTEGER NOT NULL) STRICT;

-- A rule applies to events after `since`. Its URL and environment are in `sealed`.
CREATE TABLE alert_rules (name TEXT PRIMARY KEY, rule TEXT NOT NULL, since INTEGER NOT NULL, sealed BLOB NOT NULL) STRICT;

-- What a rule last said about a subject, so that it does not say so again.
CREATE TABLE alert_marks (
    rule TEXT NOT NULL,
    agent INTEGER NOT NULL,
    subject TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (rule, agent, subject)
) STRICT, WITHOUT ROWID;

-- Alerts that no receiver has taken yet. One that keeps failing gets a higher round, and so lets others by.
CREATE TABLE alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    rule TEXT NOT NULL,
    body TEXT NOT NULL,
    round INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX alerts_in_order ON alerts (rule, round);

-- One agent's events are read in order, however many the others have.
CREATE INDEX lines_by_agent ON lines (agent);
