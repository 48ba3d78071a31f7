//! The tables of runs. Times are microseconds since the Unix epoch.

/// `runs` is rewritten by each commit, so all that can be large is in the other tables.
pub(crate) const TABLES: &str = "
    CREATE TABLE runs (
        id TEXT PRIMARY KEY,
        user_id TEXT NOT NULL,
        profile TEXT NOT NULL,
        scope TEXT,
        storage TEXT NOT NULL,
        thread_id TEXT,
        is_chat BOOLEAN NOT NULL,
        schedule_id TEXT,
        key_name TEXT,
        key_request TEXT,
        created_at BIGINT NOT NULL,

        status TEXT NOT NULL DEFAULT 'queued',
        place TEXT NOT NULL DEFAULT 'behind',
        node TEXT,
        tie TEXT,
        tie_node TEXT,
        has_begun BOOLEAN NOT NULL DEFAULT FALSE,
        is_stopping BOOLEAN NOT NULL DEFAULT FALSE,
        wake_at BIGINT,
        ended_at BIGINT,
        is_urgent BOOLEAN NOT NULL DEFAULT FALSE,
        needs_a_node BOOLEAN NOT NULL DEFAULT FALSE,

        is_accepted BOOLEAN NOT NULL DEFAULT FALSE,
        fence BIGINT NOT NULL DEFAULT 0,
        journal_end BIGINT NOT NULL DEFAULT 0,
        released_by TEXT,
        crashes BIGINT NOT NULL DEFAULT 0,
        can_continue BOOLEAN NOT NULL DEFAULT FALSE,
        last_command BIGINT NOT NULL DEFAULT 0,
        last_request BIGINT NOT NULL DEFAULT 0,
        open_requests BIGINT NOT NULL DEFAULT 0,
        bytes BIGINT NOT NULL DEFAULT 0,
        usage TEXT,
        updated_at BIGINT NOT NULL);

    CREATE INDEX runs_by_time ON runs (created_at, id);
    CREATE INDEX runs_by_status ON runs (status, created_at, id);
    CREATE INDEX runs_of_user ON runs (user_id, created_at, id);
    CREATE INDEX runs_of_user_by_status ON runs (user_id, status, created_at, id);
    CREATE INDEX runs_of_user_by_profile ON runs (user_id, profile, created_at, id);
    CREATE INDEX runs_of_thread ON runs (user_id, thread_id, created_at, id) WHERE thread_id IS NOT NULL;
    CREATE INDEX runs_of_key ON runs (user_id, key_name, created_at) WHERE key_name IS NOT NULL;
    CREATE INDEX runs_open_in_thread ON runs (user_id, thread_id, ended_at, created_at)
        WHERE thread_id IS NOT NULL AND ended_at IS NULL;
    CREATE INDEX runs_not_stopping ON runs (id, is_stopping, ended_at) WHERE ended_at IS NULL AND NOT is_stopping;
    CREATE INDEX runs_ready ON runs (user_id, is_stopping DESC, is_urgent DESC, created_at)
        WHERE place = 'ready';
    CREATE INDEX runs_asleep ON runs (wake_at) WHERE wake_at IS NOT NULL;
    CREATE INDEX runs_on_nodes ON runs (needs_a_node) WHERE needs_a_node = TRUE;
    CREATE INDEX runs_ended ON runs (ended_at) WHERE ended_at IS NOT NULL;
    CREATE INDEX runs_ended_of_user ON runs (user_id, ended_at) WHERE ended_at IS NOT NULL;

    CREATE TABLE run_texts (
        run_id TEXT NOT NULL, name TEXT NOT NULL, part BIGINT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (run_id, name, part));
    CREATE TABLE run_pieces (
        run_id TEXT NOT NULL, last_position BIGINT NOT NULL, first_position BIGINT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (run_id, last_position));
    CREATE TABLE run_checkpoints (
        run_id TEXT NOT NULL, number BIGINT NOT NULL, part BIGINT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (run_id, number, part));
    CREATE TABLE run_commands (
        run_id TEXT NOT NULL, number BIGINT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run_id, number));
    CREATE TABLE run_request_ids (run_id TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run_id, body));
    CREATE TABLE run_open_requests (
        run_id TEXT NOT NULL, request_id TEXT NOT NULL, number BIGINT NOT NULL, asked_at BIGINT NOT NULL,
        body TEXT NOT NULL, PRIMARY KEY (run_id, request_id));

    CREATE TABLE run_users (
        id TEXT PRIMARY KEY, issuer TEXT NOT NULL, tenant TEXT, subject TEXT NOT NULL,
        open_runs BIGINT NOT NULL DEFAULT 0, bytes BIGINT NOT NULL DEFAULT 0);
    CREATE INDEX run_users_by_issuer ON run_users (issuer);
    CREATE INDEX run_users_by_subject ON run_users (subject);
    CREATE TABLE run_totals (
        shard TEXT PRIMARY KEY, queued BIGINT NOT NULL, running BIGINT NOT NULL, waiting BIGINT NOT NULL,
        bytes BIGINT NOT NULL);
";
