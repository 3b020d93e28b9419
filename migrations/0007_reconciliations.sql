create table sluis.reconciliations (
    id bigint generated always as identity primary key,
    name text not null,
    occasion text not null,
    since timestamptz not null,
    until timestamptz not null,
    time_zone text not null,
    -- For a batch: only the keys of these actions are judged.
    batch bigint[],
    released bigint[] not null default '{}',
    hold_id bigint,
    author text not null,
    state text not null default 'running'
        check (state in ('running', 'closes', 'does_not_close', 'incomplete')),
    due_at timestamptz not null default now(),
    ended_at timestamptz,
    problem text,
    report json,
    is_purged boolean not null default false
);
create index reconciliations_running on sluis.reconciliations (id) where state = 'running';
create index reconciliations_of_name on sluis.reconciliations (name, occasion, id);
create index reconciliations_of_hold on sluis.reconciliations (hold_id) where hold_id is not null;
create unique index one_routine_at_a_time on sluis.reconciliations (name, occasion)
    where state = 'running' and occasion in ('schedule', 'release');

-- Each key on which source and target did not agree.
create table sluis.findings (
    run_id bigint not null,
    key text collate "C" not null,
    standing text not null,
    -- The same for as long as its values are.
    fingerprint bytea not null,
    finding jsonb not null,
    primary key (run_id, key)
);

-- For those of `ids` that are of this operation: when its record says that it came about, or else when it came in.
create function sluis.source_times(ids bigint[], operation text, source text) returns setof timestamptz
language sql stable
begin atomic
    select coalesce(
        (select max(source_time) from sluis.records r where r.business_key = a.business_key and r.source = source_times.source),
        created_at)
    from sluis.actions a
    where id = any(ids) and operation_id = (select id from sluis.operations where name = operation);
end;
