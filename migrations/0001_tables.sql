-- The busy tables have no foreign keys: each would cost a lookup and a row lock per write.
-- Keys and ids all have one collation, since an index does not serve a comparison in another.

create type sluis.pool as enum ('live', 'backfill');
create type sluis.track as enum ('turn', 'proof', 'write', 'recheck');
create type sluis.state as enum (
    'received', 'queued', 'processing', 'write_unconfirmed', 'retry_wait',
    'verified', 'needs_review', 'failed', 'rejected', 'cancelled'
);

-- What intake must know of the configuration. Rows outlive their configuration, as actions do.
create table sluis.operations (
    id integer generated always as identity primary key,
    name text not null unique,
    -- The fields that its templates read, in the form that sluis.project takes.
    reads jsonb not null,
    sets_value boolean not null,
    takes_backfill boolean not null,
    owner text not null,
    review_within interval not null,
    -- Where it writes to, by which a renamed operation is recognised.
    destination text not null,
    former_names text[] not null default '{}',
    -- The operation that tells a caller of its outcomes.
    callback text
);

-- What was asked for, and the first delivery. A row changes only if a newer source version
-- replaces its payload before the first mark.
create sequence sluis.action_ids;
create table sluis.actions (
    id bigint primary key,
    created_at timestamptz not null default now(),
    not_before timestamptz,
    operation_id integer not null,
    revision integer not null default 1,
    -- Counts the versions of a value from 1; 0 for an operation that does not set one.
    ordinal integer not null,
    -- Counts replaced payloads, so that a claim never pairs a new queue row with an old payload.
    edition integer not null default 0,
    pool sluis.pool not null,
    priority smallint not null,
    business_key text collate "C" not null,
    idempotency_key text not null,
    source_version text,
    event_id text,
    via text not null,
    owner text,
    reason text,
    -- Who entered this revision, if it is a correction.
    corrected_by text,
    payload_hash bytea not null,
    -- The actions that must be verified first.
    after jsonb,
    payload jsonb not null,
    -- Then its payload, and the bodies in its history, were removed.
    erased_at timestamptz,
    constraint one_action_per_key unique (business_key, operation_id, ordinal, revision)
);

create index actions_by_age on sluis.actions using brin (created_at);

-- One narrow row for each action that is still open, deleted when it is settled.
create table sluis.queue (
    action_id bigint primary key,
    since timestamptz not null default now(),
    -- Null: ready. Else the end of a wait or of the lease; infinity if only an event wakes it.
    wake_at timestamptz,
    waits_for bigint,
    leased_by uuid,
    operation_id integer not null,
    pool sluis.pool not null,
    track sluis.track not null,
    state sluis.state not null,
    seq integer not null default 0,
    edition integer not null default 0,
    attempts integer not null default 0,
    first_mark integer,
    priority smallint not null,
    in_doubt boolean not null default false,
    -- In doubt, or known to be at the provider.
    may_exist boolean not null default false,
    -- Another action waits for this one.
    awaited boolean not null default false,
    reason text,
    target_id text collate "C",
    memory json,
    -- The newest source version that came too late to replace its payload, and whether it differs.
    later_version text,
    later_differs boolean,
    constraint doubt_is_never_denied check (not (may_exist and state in ('failed', 'rejected')))
) with (
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_truncate = false
);
create index queue_ready on sluis.queue (operation_id, pool, track, priority, action_id)
    where wake_at is null;
create index queue_timers on sluis.queue (wake_at) where wake_at is not null;
create index queue_waiters on sluis.queue (waits_for) where waits_for is not null;
create index queue_targets on sluis.queue (target_id) where target_id is not null;
create index queue_review on sluis.queue (action_id)
    where state in ('needs_review', 'failed', 'rejected');
create index queue_proposals on sluis.queue (operation_id, action_id)
    where reason = 'awaits_reconciliation';

-- Actions that changed while the row of one that waits for them was locked. A later round wakes it.
create table sluis.wakes (blocker bigint not null);

-- Everything that happened to an action after its intake. Append-only.
create table sluis.transitions (
    action_id bigint not null,
    at timestamptz not null,
    seq integer not null,
    attempts integer not null,
    state sluis.state not null,
    -- A state that the same commit took it through.
    passed sluis.state,
    reason text,
    target_id text collate "C",
    -- The request's method, path and headers; the answer, the wait, the note, the author.
    detail json,
    body bytea,
    primary key (action_id, seq)
);
create index transitions_targets on sluis.transitions (target_id)
    where state = 'verified' and target_id is not null;
create index transitions_without_effect on sluis.transitions (state)
    where state = 'cancelled' or reason in ('acknowledged', 'declined', 'corrected');

-- The exact request of each batch, under its first member's mark. Each member's mark names it.
create table sluis.batches (
    leader bigint not null,
    mark integer not null,
    members bigint[] not null,
    request json not null,
    body bytea not null,
    primary key (leader, mark)
);

-- What a worker learned after it had lost its lease.
create table sluis.late_answers (
    action_id bigint not null references sluis.actions,
    mark integer not null,
    at timestamptz not null default clock_timestamp(),
    detail json not null,
    primary key (action_id, mark)
);

-- Every delivery of an action but the first.
create table sluis.deliveries (
    action_id bigint not null,
    at timestamptz not null default clock_timestamp(),
    via text not null,
    event_id text,
    source_version text,
    payload_hash bytea not null,
    outcome text not null,
    -- What it replaced, if anything.
    former_version text,
    former_payload jsonb
);
create index deliveries_of_action on sluis.deliveries (action_id);

-- Facts at odds with an action, and notices that a flow or a reconciliation gives. They have an
-- owner and leave every action's state alone.
create table sluis.conflicts (
    id bigint generated always as identity primary key,
    action_id bigint,
    -- For a notice; any other conflict has its action's.
    business_key text collate "C",
    owner text,
    cause text not null default 'conflict',
    link text,
    -- The one that found it, if it is a difference.
    reconciliation text,
    opened_at timestamptz not null default clock_timestamp(),
    note text not null,
    source_version text,
    payload jsonb,
    -- Tells a repeat of this conflict from a new one.
    fingerprint bytea not null,
    closed_at timestamptz,
    -- Null if it closed because its cause had gone.
    closed_by text,
    why text,
    unique nulls not distinct (action_id, fingerprint)
);
create index conflicts_open on sluis.conflicts (opened_at) where closed_at is null;
create index conflicts_of_key on sluis.conflicts (business_key) where business_key is not null;

-- The feed of outcomes: a row for each commit that has some. A reader numbers the rows once they
-- are visible, so that a slow commit cannot slip in behind a cursor.
create table sluis.news (
    id bigint generated always as identity primary key,
    -- The number of its last entry.
    last bigint unique,
    action_ids bigint[] not null,
    seqs integer[] not null
);

create table sluis.holds (
    id bigint generated always as identity primary key,
    scope jsonb not null,
    cause text not null,
    evidence text not null,
    author text not null,
    placed_at timestamptz not null default clock_timestamp(),
    until timestamptz,
    stage integer not null default 0,
    members bigint[] not null default '{}',
    lifted_at timestamptz
);
create unique index one_hold_per_cause on sluis.holds (scope, cause) where lifted_at is null;

create table sluis.hold_events (
    hold_id bigint not null references sluis.holds,
    at timestamptz not null default clock_timestamp(),
    author text not null,
    event text not null
);

-- The shared state of each budget and each endpoint. Claims lock these rows, in key order.
create table sluis.meters (
    key text collate "C" primary key,
    state json not null default '{}'
) with (fillfactor = 20, toast_tuple_target = 8160);

-- The OAuth tokens of each endpoint, encrypted.
create table sluis.grants (
    endpoint text primary key,
    generation bigint not null default 0,
    sealed bytea,
    received_at timestamptz,
    expires_at timestamptz,
    -- It was fetched because the provider refused the one before.
    forced boolean not null default false,
    -- Until then one replica is asking for a new one, or all wait after a failure.
    busy_until timestamptz,
    problem text
);

create table sluis.tokens (
    id bigint generated always as identity primary key,
    name text not null,
    roles text[] not null,
    hash bytea not null unique,
    created_at timestamptz not null default now(),
    revoked_at timestamptz
);
create unique index one_token_per_name on sluis.tokens (name) where revoked_at is null;
