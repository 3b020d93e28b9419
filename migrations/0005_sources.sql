-- What sources deliver, stored before it is acknowledged or a listing moves on.
create table sluis.records (
    id bigint generated always as identity primary key,
    source text not null,
    received_at timestamptz not null default clock_timestamp(),
    via text not null,
    event_id text,
    run_id bigint,
    pool sluis.pool not null,
    -- Tells a repeat of this delivery from a new one.
    fingerprint bytea not null,
    -- What the body is: a webhook's bytes, an item, or a reference to one.
    form text not null,
    body bytea not null,
    state text not null default 'new'
        check (state in ('new', 'unread', 'mapped', 'stuck', 'dismissed')),
    due_at timestamptz not null default '-infinity',
    failures integer not null default 0,
    business_key text collate "C",
    source_version text,
    source_time timestamptz,
    owner text,
    -- Why it is stuck, waits, or made no action.
    note text,
    unique (fingerprint, source)
);
create index records_new on sluis.records (pool, id) where state = 'new';
create index records_unread on sluis.records (source, pool, due_at) where state = 'unread';
create index records_stuck on sluis.records (id) where state = 'stuck';
create index records_of_key on sluis.records (business_key) where business_key is not null;
create index records_latest on sluis.records (source, received_at) where run_id is null and form = 'webhook';

-- A sweep or a backfill: one source's listing over a window.
create table sluis.runs (
    id bigint generated always as identity primary key,
    source text not null,
    kind text not null,
    since timestamptz not null,
    until timestamptz not null,
    author text not null,
    state text not null default 'running'
        check (state in ('running', 'paused', 'complete', 'incomplete', 'cancelled')),
    created_at timestamptz not null default clock_timestamp(),
    updated_at timestamptz not null default clock_timestamp(),
    due_at timestamptz not null default '-infinity',
    -- A process is at it, or died at it.
    in_hand boolean not null default false,
    failures integer not null default 0,
    pages integer not null default 0,
    records bigint not null default 0,
    position json,
    problem text
);
create index runs_running on sluis.runs (id) where state = 'running';
create index runs_of_source on sluis.runs (source, kind, id);
create index runs_backfills on sluis.runs (id) where kind <> 'sweep';
create unique index one_sweep_at_a_time on sluis.runs (source) where kind = 'sweep' and state = 'running';

create table sluis.pages (
    run_id bigint not null,
    number integer not null,
    at timestamptz not null default clock_timestamp(),
    cursor text,
    first_key text,
    last_key text,
    answer_hash text not null,
    count integer not null,
    primary key (run_id, number)
);

-- The keys that a listing under way has seen, by which it knows that it missed none. `part` is the
-- piece of its window in which each was last counted.
create table sluis.listed (
    run_id bigint not null,
    key text collate "C" not null,
    part integer not null,
    primary key (run_id, key)
);

-- The lines of a bulk file, until each child has been joined to its parent.
create table sluis.bulk_lines (
    run_id bigint not null,
    number bigint not null,
    id text collate "C",
    parent text collate "C",
    line text not null,
    primary key (run_id, number)
);
create index bulk_children on sluis.bulk_lines (parent, run_id) where parent is not null;
create index records_of_run on sluis.records (run_id, state) where state in ('new', 'unread', 'stuck');
